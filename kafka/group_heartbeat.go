package kafka

import (
	"cmp"
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group/consumer"
)

// About what each takes in an assignment in a response.
const (
	assignedTopicBytes     = 96
	assignedPartitionBytes = 8
)

// consumerGroupHeartbeat is all that a member of the consumer protocol sends: it joins,
// subscribes, learns of its partitions, gives them up and leaves by it. In v1 the
// member chooses its own id, and can subscribe by a regular expression.
func (c *conn) consumerGroupHeartbeat(ctx context.Context, req *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	response := kmsg.NewPtrConsumerGroupHeartbeatResponse()
	refuse := func(err error) kmsg.Response {
		response.ErrorCode, response.ErrorMessage = c.errorCode(kmsg.ConsumerGroupHeartbeat, err), errorMessage(err)
		return response
	}
	if err := cmp.Or(c.principal.Check(auth.Read, auth.Group(req.Group)), checkConsumerHeartbeat(req)); err != nil {
		return refuse(err)
	}
	beat, err := c.groups.ConsumerHeartbeat(c.principal, req.Group, c.consumerHeartbeatOf(req)).Wait(ctx)
	if err != nil {
		return refuse(err)
	}
	response.MemberID, response.MemberEpoch = new(string(beat.MemberID)), beat.Epoch
	response.HeartbeatIntervalMillis = int32(beat.Interval.Milliseconds())
	if beat.Assigned == nil {
		return response
	}
	if !c.reserve(assignmentBytes(*beat.Assigned)) {
		return nil
	}
	response.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
	for partitions := range beat.Assigned.ByTopic {
		response.Assignment.Topics = append(response.Assignment.Topics,
			kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: partitions[0].TopicID, Partitions: partitions.Indexes()})
	}
	return response
}

func checkConsumerHeartbeat(req *kmsg.ConsumerGroupHeartbeatRequest) error {
	blank := func(s *string) bool {
		return s != nil && strings.TrimFunc(*s, func(r rune) bool { return r <= ' ' }) == ""
	}
	invalid := func(message string) error { return &refusal{kerr.InvalidRequest, message} }
	joining := req.MemberEpoch == consumer.JoinEpoch
	switch {
	case blank(&req.MemberID) && (req.Version >= 1 || req.MemberEpoch > 0 || req.MemberEpoch == consumer.LeaveEpoch):
		return invalid("the member id is empty")
	case blank(&req.Group):
		return invalid("the group id is empty")
	case blank(req.InstanceID), blank(req.RackID):
		return invalid("an instance id or a rack is empty, and not null")
	case joining && req.RebalanceTimeoutMillis == -1:
		return invalid("a member that joins must give its rebalance timeout")
	case joining && (req.Topics == nil || len(req.Topics) > 0):
		return invalid("a member that joins must say that it owns no partitions")
	case joining && req.SubscribedTopicNames == nil && req.SubscribedTopicRegex == nil:
		return invalid("a member that joins must give topics or a regular expression")
	case req.MemberEpoch == consumer.PauseEpoch && req.InstanceID == nil:
		return invalid("only a static member can leave for a while")
	case req.MemberEpoch < consumer.PauseEpoch:
		return invalid("the member epoch is below -2")
	case req.ServerAssignor != nil && !consumer.Assignor(*req.ServerAssignor).Exists():
		return consumer.ErrUnknownAssignor
	}
	return nil
}

func (c *conn) consumerHeartbeatOf(req *kmsg.ConsumerGroupHeartbeatRequest) consumer.HeartbeatRequest {
	client, _ := parseAddress(c.socket.RemoteAddr().String())
	beat := consumer.HeartbeatRequest{
		Identity: identity(req.MemberID, req.InstanceID), Epoch: req.MemberEpoch,
		ClientID: c.clientID, ClientHost: client.host, RackID: emptyIfNull(req.RackID),
		Assignor: consumer.Assignor(emptyIfNull(req.ServerAssignor)),
		Names:    consumer.NormalizeNames(req.SubscribedTopicNames), Pattern: req.SubscribedTopicRegex,
	}
	if req.RebalanceTimeoutMillis != -1 {
		beat.RebalanceTimeout = new(milliseconds(req.RebalanceTimeoutMillis))
	}
	if req.Topics != nil {
		var owned []consumer.Partition
		for _, t := range req.Topics {
			for _, index := range t.Partitions {
				owned = append(owned, consumer.Partition{TopicID: t.TopicID, Index: index})
			}
		}
		beat.Owned = new(consumer.NewAssignment(owned))
	}
	return beat
}

func assignmentBytes(a consumer.Assignment) (total int) {
	for partitions := range a.ByTopic {
		total += assignedTopicBytes + len(partitions[0].Topic) + assignedPartitionBytes*len(partitions)
	}
	return total
}

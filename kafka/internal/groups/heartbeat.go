package groups

import (
	"cmp"
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/wire"
)

// The approximate sizes of an assignment's topics and partitions in a response.
const (
	assignedTopicBytes     = 96
	assignedPartitionBytes = 8
)

// ConsumerHeartbeatLayout is the layout of the ConsumerGroupHeartbeat request.
var ConsumerHeartbeatLayout = wire.Object(
	wire.Text, wire.Text, wire.Fixed(4), wire.Text, wire.Text, wire.Fixed(4), wire.Texts, wire.Since(1, wire.Text), wire.Text,
	wire.Objects(wire.Fixed(16), wire.Indexes))

// ConsumerGroupHeartbeat is the only request of the consumer protocol. A member uses it to join, subscribe, learn its
// partitions, give them up and leave. In v1 the member chooses its own id, and can subscribe by a regular expression.
func (h Members) ConsumerGroupHeartbeat(ctx context.Context, c *wire.Call, req *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	response := kmsg.NewPtrConsumerGroupHeartbeatResponse()
	refuse := func(err error) kmsg.Response {
		response.ErrorCode, response.ErrorMessage = codes.WithMessage(c, err)
		return response
	}
	if err := cmp.Or(c.Principal.Check(auth.Read, auth.Group(req.Group)), checkConsumerHeartbeat(req)); err != nil {
		return refuse(err)
	}
	beat, err := h.Groups.ConsumerHeartbeat(c.Principal, req.Group, consumerHeartbeatOf(c, req)).Wait(ctx)
	if err != nil {
		return refuse(err)
	}
	response.MemberID, response.MemberEpoch = new(string(beat.MemberID)), beat.Epoch
	response.HeartbeatIntervalMillis = int32(beat.Interval.Milliseconds())
	if beat.Assigned == nil {
		return response
	}
	if !c.Reserve(assignmentBytes(*beat.Assigned)) {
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
	invalid := func(message string) error { return codes.New(kerr.InvalidRequest, message) }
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

func consumerHeartbeatOf(c *wire.Call, req *kmsg.ConsumerGroupHeartbeatRequest) consumer.HeartbeatRequest {
	client, _ := wire.ParseAddress(c.Addr())
	beat := consumer.HeartbeatRequest{
		Identity: identity(req.MemberID, req.InstanceID), Epoch: req.MemberEpoch,
		ClientID: c.ClientID, ClientHost: client.Host, RackID: wire.EmptyIfNull(req.RackID),
		Assignor: consumer.Assignor(wire.EmptyIfNull(req.ServerAssignor)),
		Names:    consumer.NormalizeNames(req.SubscribedTopicNames), Pattern: req.SubscribedTopicRegex,
	}
	if req.RebalanceTimeoutMillis != -1 {
		beat.RebalanceTimeout = new(wire.Millis(req.RebalanceTimeoutMillis))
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

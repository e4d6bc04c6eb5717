// Package groups answers the APIs of consumer groups and their committed offsets. It calls the group
// coordinator, the broker to find topics, and the transaction coordinator for transactional commits.
package groups

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/wire"
)

// The approximate sizes in a response of a member, an assigned topic and an assigned partition, without their strings.
const joinedMemberBytes, assignedTopicBytes, assignedPartitionBytes = 16, 96, 8

// The layouts of the requests.
var (
	JoinGroupLayout = wire.Object(
		wire.Text, wire.Fixed(4), wire.Since(1, wire.Fixed(4)), wire.Text, wire.Since(5, wire.Text), wire.Text,
		wire.Objects(wire.Text, wire.Blob), wire.Since(8, wire.Text))
	SyncGroupLayout = wire.Object(
		wire.Text, wire.Fixed(4), wire.Text, wire.Since(3, wire.Text), wire.Since(5, wire.Text), wire.Since(5, wire.Text),
		wire.Objects(wire.Text, wire.Blob))
	LeaveGroupLayout = wire.Object(
		wire.Text, wire.Between(0, 2, wire.Text), wire.Since(3, wire.Objects(wire.Text, wire.Text, wire.Since(5, wire.Text))))
	ConsumerHeartbeatLayout = wire.Object(
		wire.Text, wire.Text, wire.Fixed(4), wire.Text, wire.Text, wire.Fixed(4), wire.Texts, wire.Since(1, wire.Text), wire.Text,
		wire.Objects(wire.Fixed(16), wire.Indexes))
)

// Members answers the APIs by which a member takes part in its group.
type Members struct{ Groups *group.Coordinator }

// JoinGroup waits for the group's next generation. v1 adds the rebalance timeout, which in v0 is the session timeout.
// From v4 a new member is given an id and told to join again. v5 adds static members, v7 the protocol type in the
// response, and v8 a reason. v9 lets a static leader be told not to assign.
func (h Members) JoinGroup(ctx context.Context, c *wire.Call, req *kmsg.JoinGroupRequest) kmsg.Response {
	client, _ := wire.ParseAddress(c.Addr())
	join := classic.JoinRequest{
		Identity: identity(req.MemberID, req.InstanceID), ClientID: c.ClientID, ClientHost: client.Host,
		SessionTimeout: wire.Millis(req.SessionTimeoutMillis), RebalanceTimeout: wire.Millis(req.RebalanceTimeoutMillis),
		ProtocolType: req.ProtocolType, CanRetryWithID: req.Version >= 4, CanSkipAssignment: req.Version >= 9,
	}
	if req.Version == 0 {
		join.RebalanceTimeout = join.SessionTimeout
	}
	for _, p := range req.Protocols {
		join.Protocols = append(join.Protocols, classic.Protocol{Name: p.Name, Metadata: p.Metadata})
	}
	joined, err := h.Groups.Join(c.Principal, req.Group, join).Wait(ctx)

	response := kmsg.NewPtrJoinGroupResponse()
	response.ErrorCode, response.MemberID = codes.Of(c, err), string(joined.MemberID)
	if errors.Is(err, auth.ErrDenied) {
		response.MemberID = ""
	}
	if err != nil {
		return response
	}
	response.Generation, response.LeaderID, response.SkipAssignment = joined.Generation, string(joined.Leader), joined.SkipAssignment
	response.ProtocolType, response.Protocol = &joined.ProtocolType, &joined.Protocol
	for _, m := range joined.Members {
		if !c.Reserve(joinedMemberBytes + len(m.MemberID) + len(m.InstanceID) + len(m.Metadata)) {
			return nil
		}
		response.Members = append(response.Members, kmsg.JoinGroupResponseMember{
			MemberID: string(m.MemberID), InstanceID: wire.NullIfEmpty(m.InstanceID), ProtocolMetadata: m.Metadata,
		})
	}
	return response
}

// SyncGroup takes the leader's assignments, and waits to hand each member its own.
// v3 adds static members. From v5 both sides state the protocol and its type.
func (h Members) SyncGroup(ctx context.Context, c *wire.Call, req *kmsg.SyncGroupRequest) kmsg.Response {
	response := kmsg.NewPtrSyncGroupResponse()
	if req.Version >= 5 && (req.ProtocolType == nil || req.Protocol == nil) {
		response.ErrorCode = codes.Of(c, classic.ErrInconsistentProtocol)
		return response
	}
	assignments := make(map[classic.MemberID][]byte, len(req.GroupAssignment))
	for _, a := range req.GroupAssignment {
		assignments[classic.MemberID(a.MemberID)] = a.MemberAssignment
	}
	synced, err := h.Groups.Sync(c.Principal, req.Group, classic.SyncRequest{
		Identity: identity(req.MemberID, req.InstanceID), Generation: req.Generation,
		ProtocolType: req.ProtocolType, Protocol: req.Protocol, Assignments: assignments,
	}).Wait(ctx)
	if !c.Reserve(len(synced.Assignment)) {
		return nil
	}

	response.ErrorCode = codes.Of(c, err)
	if err == nil {
		response.ProtocolType, response.Protocol, response.MemberAssignment = &synced.ProtocolType, &synced.Protocol, synced.Assignment
	}
	return response
}

// Heartbeat keeps a member in its group, and tells it of a rebalance. v3 adds static members.
func (h Members) Heartbeat(ctx context.Context, c *wire.Call, req *kmsg.HeartbeatRequest) kmsg.Response {
	_, err := h.Groups.Heartbeat(c.Principal, req.Group, identity(req.MemberID, req.InstanceID), req.Generation).Wait(ctx)
	return &kmsg.HeartbeatResponse{ErrorCode: codes.Of(c, err)}
}

// LeaveGroup removes one member. From v3 it removes a list of members, each with its own error and perhaps named by
// instance id alone. v5 adds a reason.
func (h Members) LeaveGroup(ctx context.Context, c *wire.Call, req *kmsg.LeaveGroupRequest) kmsg.Response {
	if req.Version < 3 {
		req.Members = []kmsg.LeaveGroupRequestMember{{MemberID: req.MemberID}}
	}
	leavers := wire.Convert(req.Members, func(m kmsg.LeaveGroupRequestMember) classic.Identity { return identity(m.MemberID, m.InstanceID) })
	errs, err := h.Groups.Leave(c.Principal, req.Group, leavers).Wait(ctx)
	if err == nil && req.Version < 3 {
		err = errs[0]
	}

	response := &kmsg.LeaveGroupResponse{ErrorCode: codes.Of(c, err)}
	if err != nil {
		return response
	}
	for i, m := range req.Members {
		response.Members = append(response.Members, kmsg.LeaveGroupResponseMember{
			MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: codes.Of(c, errs[i]),
		})
	}
	return response
}

func identity(memberID string, instanceID *string) classic.Identity {
	return classic.Identity{MemberID: classic.MemberID(memberID), InstanceID: wire.EmptyIfNull(instanceID)}
}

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

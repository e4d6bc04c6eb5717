package groups

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

const (
	// listedGroupBytes is about what a group takes in a listing, besides its strings.
	listedGroupBytes = 128
	// describedMemberBytes is about what a member takes in a response, besides its strings and bytes.
	describedMemberBytes = 256
	// maxDescribedBytes bounds a response. A small request can name a large group many times.
	maxDescribedBytes = 64 << 20
)

// The types of member in ConsumerGroupDescribe.
const classicMemberType, consumerMemberType = 0, 1

// The layouts of the requests.
var (
	DeleteGroupsLayout     = wire.Object(wire.Texts)
	DescribeGroupsLayout   = wire.Object(wire.Texts, wire.Since(3, wire.Fixed(1)))
	ConsumerDescribeLayout = wire.Object(wire.Texts, wire.Fixed(1))
)

// Admin answers the APIs that list, describe and delete groups.
type Admin struct {
	Broker *broker.Broker
	Groups *group.Coordinator
}

// ListGroups lists the groups that this node coordinates. v4 adds their states and
// v5 their types, each with a filter that ignores case.
func (h Admin) ListGroups(ctx context.Context, c *wire.Call, req *kmsg.ListGroupsRequest) kmsg.Response {
	for i, state := range req.StatesFilter {
		req.StatesFilter[i] = strings.TrimSpace(state)
	}
	wantsState, wantsType := groupFilter(req.StatesFilter), groupFilter(req.TypesFilter)
	response, open := kmsg.NewPtrListGroupsResponse(), true
	err := h.Groups.List(ctx, c.Principal, func(g group.Summary) bool {
		if wantsState(g.State) && wantsType(string(g.Type)) {
			open = c.Reserve(listedGroupBytes + len(g.ID) + len(g.ProtocolType))
			response.Groups = append(response.Groups, kmsg.ListGroupsResponseGroup{
				Group: g.ID, ProtocolType: g.ProtocolType, GroupState: g.State, GroupType: string(g.Type),
			})
		}
		return open
	})
	if !open {
		return nil
	}
	if err != nil {
		return &kmsg.ListGroupsResponse{ErrorCode: codes.Of(c, err)}
	}
	return response
}

func groupFilter(names []string) func(string) bool {
	wanted := map[string]bool{}
	for _, name := range names {
		wanted[strings.ToLower(name)] = true
	}
	return func(name string) bool { return len(wanted) == 0 || wanted[strings.ToLower(name)] }
}

// DeleteGroups deletes groups that have no members, with their offsets. A repeated group is answered once.
func (h Admin) DeleteGroups(ctx context.Context, c *wire.Call, req *kmsg.DeleteGroupsRequest) kmsg.Response {
	response, seen := kmsg.NewPtrDeleteGroupsResponse(), map[string]bool{}
	for _, id := range req.Groups {
		if !seen[id] {
			seen[id] = true
			_, err := h.Groups.Delete(c.Principal, id).Wait(ctx)
			response.Groups = append(response.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: codes.Of(c, err)})
		}
	}
	return response
}

// DescribeGroups describes classic groups, and reports any other group as Dead. v3 can ask what the client may do, v4
// adds static members, and from v6 a dead group is an error.
func (h Admin) DescribeGroups(ctx context.Context, c *wire.Call, req *kmsg.DescribeGroupsRequest) kmsg.Response {
	response, room := kmsg.NewPtrDescribeGroupsResponse(), maxDescribedBytes
	for _, id := range req.Groups {
		found, err := h.describe(ctx, c, id, group.Classic, room)
		var described kmsg.DescribeGroupsResponseGroup
		switch {
		case err == nil:
			bytes := classicGroupBytes(found.Classic)
			room -= bytes
			if !c.Reserve(bytes) {
				return nil
			}
			described = describedClassicGroup(found.Classic)
		case codes.Listed(err) == kerr.GroupIDNotFound:
			described.State = "Dead"
			if req.Version < 6 {
				err = nil
			}
		}
		described.Group, described.ErrorCode, described.ErrorMessage = id, codes.Of(c, err), codes.Message(err)
		described.AuthorizedOperations = operationsOnGroup(c, id, req.IncludeAuthorizedOperations && err == nil)
		response.Groups = append(response.Groups, described)
	}
	return response
}

// ConsumerGroupDescribe describes consumer groups. v1 adds each member's protocol.
func (h Admin) ConsumerGroupDescribe(ctx context.Context, c *wire.Call, req *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	response, room := kmsg.NewPtrConsumerGroupDescribeResponse(), maxDescribedBytes
	for _, id := range req.Groups {
		found, err := h.describe(ctx, c, id, group.Consumer, room)
		var described kmsg.ConsumerGroupDescribeResponseGroup
		if err == nil {
			err = checkAssigned(c, found.Consumer)
		}
		switch {
		case id == "" && !errors.Is(err, auth.ErrDenied):
			err = group.ErrInvalidID
		case err == nil:
			bytes := consumerGroupBytes(found.Consumer)
			room -= bytes
			if !c.Reserve(bytes) {
				return nil
			}
			described = h.describedConsumerGroup(ctx, c, found.Consumer)
		}
		described.Group, described.ErrorCode, described.ErrorMessage = id, codes.Of(c, err), codes.Message(err)
		described.AuthorizedOperations = operationsOnGroup(c, id, req.IncludeAuthorizedOperations && err == nil)
		response.Groups = append(response.Groups, described)
	}
	return response
}

// checkAssigned refuses to describe a group whose members have topics that the client may not see.
func checkAssigned(c *wire.Call, g consumer.Snapshot) error {
	for _, m := range g.Members {
		for _, assigned := range []consumer.Assignment{m.Holdings(), m.Target} {
			for partitions := range assigned.ByTopic {
				if err := c.Principal.Check(auth.Describe, auth.Topic(partitions[0].Topic)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// describe finds a group of one type. It reports a missing group in Kafka's words, which Kafka's tools print.
func (h Admin) describe(ctx context.Context, c *wire.Call, id string, want group.Type, room int) (group.Snapshot, error) {
	if room < 0 {
		return group.Snapshot{}, codes.ErrResponseTooLarge
	}
	found, err := h.Groups.Describe(c.Principal, id).Wait(ctx)
	switch {
	case errors.Is(err, group.ErrNoGroup):
		err = codes.New(kerr.GroupIDNotFound, fmt.Sprintf("Group %s not found.", id))
	case err == nil && found.Type != want:
		err = codes.New(kerr.GroupIDNotFound, fmt.Sprintf("Group %s is not a %s group.", id, want))
	}
	return found, err
}

// describedClassicGroup shows the protocol and the members' metadata only once the group is stable.
func describedClassicGroup(g classic.Snapshot) kmsg.DescribeGroupsResponseGroup {
	described := kmsg.DescribeGroupsResponseGroup{State: string(g.State), ProtocolType: g.ProtocolType}
	for _, m := range g.Members {
		member := kmsg.DescribeGroupsResponseGroupMember{
			MemberID: string(m.ID), InstanceID: wire.NullIfEmpty(m.InstanceID), ClientID: m.ClientID, ClientHost: javaHost(m.ClientHost),
			MemberAssignment: m.Assignment,
		}
		if g.State == classic.Stable {
			described.Protocol, member.ProtocolMetadata = g.Protocol, m.Metadata(g.Protocol)
		}
		described.Members = append(described.Members, member)
	}
	return described
}

func (h Admin) describedConsumerGroup(ctx context.Context, c *wire.Call, g consumer.Snapshot) kmsg.ConsumerGroupDescribeResponseGroup {
	described := kmsg.ConsumerGroupDescribeResponseGroup{
		State: string(g.State), Epoch: g.Epoch, AssignmentEpoch: g.AssignmentEpoch, AssignorName: string(g.Assignor),
	}
	for _, m := range g.Members {
		member := kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: string(m.ID), InstanceID: wire.NullIfEmpty(m.InstanceID), RackID: wire.NullIfEmpty(m.RackID), MemberEpoch: m.Epoch,
			ClientID: m.ClientID, ClientHost: javaHost(m.ClientHost), MemberType: consumerMemberType,
			SubscribedTopics: m.Subscription.Names, SubscribedTopicRegex: &m.Subscription.Pattern,
			Assignment: h.describedAssignment(ctx, c, m.Holdings()), TargetAssignment: h.describedAssignment(ctx, c, m.Target),
		}
		if m.Classic() {
			member.MemberType = classicMemberType
		}
		described.Members = append(described.Members, member)
	}
	return described
}

// describedAssignment leaves out the topics that have been deleted since the assignment was made.
func (h Admin) describedAssignment(ctx context.Context, c *wire.Call, a consumer.Assignment) (described kmsg.Assignment) {
	for partitions := range a.ByTopic {
		first := partitions[0]
		t := lookup.Find(ctx, h.Broker, c.Principal, auth.Describe, lookup.Ref{ID: first.TopicID, ByID: true})
		if !errors.Is(t.Err, lookup.ErrUnknownTopicID) {
			described.TopicPartitions = append(described.TopicPartitions,
				kmsg.AssignmentTopicPartition{TopicID: first.TopicID, Topic: first.Topic, Partitions: partitions.Indexes()})
		}
	}
	return described
}

func classicGroupBytes(g classic.Snapshot) int {
	total := len(g.ProtocolType) + len(g.Protocol)
	for _, m := range g.Members {
		total += describedMemberBytes + len(m.ID) + len(m.InstanceID) + len(m.ClientID) + len(m.Metadata(g.Protocol)) + len(m.Assignment)
	}
	return total
}

func consumerGroupBytes(g consumer.Snapshot) (total int) {
	for _, m := range g.Members {
		total += describedMemberBytes + len(m.ID) + len(m.InstanceID) + len(m.RackID) + len(m.ClientID) +
			len(m.Subscription.Pattern) + assignmentBytes(m.Holdings()) + assignmentBytes(m.Target)
		for _, name := range m.Subscription.Names {
			total += len(name) + 1
		}
	}
	return total
}

func operationsOnGroup(c *wire.Call, id string, asked bool) int32 {
	if !asked {
		return math.MinInt32
	}
	return lookup.Operations(c.Principal, auth.Group(id))
}

// javaHost formats an address as Java prints it, which is what tools expect.
func javaHost(host string) string { return "/" + host }

package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
)

const (
	// describedMemberBytes is about what a member takes in a response, besides its strings and bytes.
	describedMemberBytes = 256
	// maxDescribedBytes bounds a response. A small request can name a large group many times.
	maxDescribedBytes = 64 << 20
)

// The types of member in ConsumerGroupDescribe.
const (
	classicMemberType  = 0
	consumerMemberType = 1
)

var errTooManyDescribed = &refusal{kerr.InvalidRequest, "the response would be too large"}

// describeGroups describes classic groups, and calls any other Dead. v3 can ask what
// the client may do, v4 adds static members, and from v6 a dead group is an error.
func (c *conn) describeGroups(ctx context.Context, req *kmsg.DescribeGroupsRequest) kmsg.Response {
	response, room := kmsg.NewPtrDescribeGroupsResponse(), maxDescribedBytes
	for _, id := range req.Groups {
		found, err := c.describe(ctx, id, group.Classic, room)
		var described kmsg.DescribeGroupsResponseGroup
		switch {
		case err == nil:
			bytes := classicGroupBytes(found.Classic)
			if room -= bytes; !c.reserve(bytes) {
				return nil
			}
			described = describedClassicGroup(found.Classic)
		case listedError(err) == kerr.GroupIDNotFound:
			if described.State = "Dead"; req.Version < 6 {
				err = nil
			}
		}
		described.Group, described.ErrorCode, described.ErrorMessage = id, c.errorCode(kmsg.DescribeGroups, err), errorMessage(err)
		described.AuthorizedOperations = c.operationsOnGroup(id, req.IncludeAuthorizedOperations && err == nil)
		response.Groups = append(response.Groups, described)
	}
	return response
}

// consumerGroupDescribe describes consumer groups. v1 adds each member's protocol.
func (c *conn) consumerGroupDescribe(ctx context.Context, req *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	response, room := kmsg.NewPtrConsumerGroupDescribeResponse(), maxDescribedBytes
	for _, id := range req.Groups {
		found, err := c.describe(ctx, id, group.Consumer, room)
		var described kmsg.ConsumerGroupDescribeResponseGroup
		if err == nil {
			err = c.checkAssigned(found.Consumer)
		}
		switch {
		case id == "" && !errors.Is(err, auth.ErrDenied):
			err = group.ErrInvalidID
		case err == nil:
			bytes := consumerGroupBytes(found.Consumer)
			if room -= bytes; !c.reserve(bytes) {
				return nil
			}
			described = c.describedConsumerGroup(ctx, found.Consumer)
		}
		described.Group, described.ErrorCode, described.ErrorMessage = id, c.errorCode(kmsg.ConsumerGroupDescribe, err), errorMessage(err)
		described.AuthorizedOperations = c.operationsOnGroup(id, req.IncludeAuthorizedOperations && err == nil)
		response.Groups = append(response.Groups, described)
	}
	return response
}

// checkAssigned refuses to describe a group whose members have topics that the client may not see.
func (c *conn) checkAssigned(g consumer.Snapshot) error {
	for _, m := range g.Members {
		for _, assigned := range []consumer.Assignment{m.Holdings(), m.Target} {
			for partitions := range assigned.ByTopic {
				if err := c.principal.Check(auth.Describe, auth.Topic(partitions[0].Topic)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// describe says that there is no such group in Kafka's words, which its tools print.
func (c *conn) describe(ctx context.Context, id string, want group.Type, room int) (group.Snapshot, error) {
	if room < 0 {
		return group.Snapshot{}, errTooManyDescribed
	}
	found, err := c.groups.Describe(c.principal, id).Wait(ctx)
	switch {
	case errors.Is(err, group.ErrNoGroup):
		err = &refusal{kerr.GroupIDNotFound, fmt.Sprintf("Group %s not found.", id)}
	case err == nil && found.Type != want:
		err = &refusal{kerr.GroupIDNotFound, fmt.Sprintf("Group %s is not a %s group.", id, want)}
	}
	return found, err
}

// describedClassicGroup shows the protocol, and what the members said in it, only once it is settled.
func describedClassicGroup(g classic.Snapshot) kmsg.DescribeGroupsResponseGroup {
	described := kmsg.DescribeGroupsResponseGroup{State: string(g.State), ProtocolType: g.ProtocolType}
	for _, m := range g.Members {
		member := kmsg.DescribeGroupsResponseGroupMember{
			MemberID: string(m.ID), InstanceID: nullIfEmpty(m.InstanceID), ClientID: m.ClientID, ClientHost: javaHost(m.ClientHost),
			MemberAssignment: m.Assignment,
		}
		if g.State == classic.Stable {
			described.Protocol, member.ProtocolMetadata = g.Protocol, m.Metadata(g.Protocol)
		}
		described.Members = append(described.Members, member)
	}
	return described
}

func (c *conn) describedConsumerGroup(ctx context.Context, g consumer.Snapshot) kmsg.ConsumerGroupDescribeResponseGroup {
	described := kmsg.ConsumerGroupDescribeResponseGroup{
		State: string(g.State), Epoch: g.Epoch, AssignmentEpoch: g.AssignmentEpoch, AssignorName: string(g.Assignor),
	}
	for _, m := range g.Members {
		member := kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: string(m.ID), InstanceID: nullIfEmpty(m.InstanceID), RackID: nullIfEmpty(m.RackID), MemberEpoch: m.Epoch,
			ClientID: m.ClientID, ClientHost: javaHost(m.ClientHost), MemberType: consumerMemberType,
			SubscribedTopics: m.Subscription.Names, SubscribedTopicRegex: &m.Subscription.Pattern,
			Assignment: c.describedAssignment(ctx, m.Holdings()), TargetAssignment: c.describedAssignment(ctx, m.Target),
		}
		if m.Classic() {
			member.MemberType = classicMemberType
		}
		described.Members = append(described.Members, member)
	}
	return described
}

// describedAssignment leaves out the topics that have been deleted since the group last looked.
func (c *conn) describedAssignment(ctx context.Context, a consumer.Assignment) (described kmsg.Assignment) {
	for partitions := range a.ByTopic {
		first := partitions[0]
		if !errors.Is(c.findTopic(ctx, auth.Describe, topicRef{id: first.TopicID, byID: true}).err, errUnknownTopicID) {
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

func (c *conn) operationsOnGroup(id string, asked bool) int32 {
	if !asked {
		return math.MinInt32
	}
	return c.operationsOn(auth.Group(id))
}

// javaHost is an address as Java prints it, and so as tools expect it.
func javaHost(host string) string { return "/" + host }

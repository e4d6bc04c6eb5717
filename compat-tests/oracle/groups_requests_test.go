package oracle

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A member is a client of the classic protocol, or one that only commits.
type member struct {
	*side
	group, id  string
	instance   *string
	generation int32
	metadata   []byte
}

func (s *side) member(group string, topics ...topic) *member {
	return &member{side: s, group: group, generation: -1, metadata: subscription(topics...).AppendTo(nil)}
}

func subscription(topics ...topic) *kmsg.ConsumerMemberMetadata {
	return &kmsg.ConsumerMemberMetadata{Version: 1, Topics: namesOf(topics...)}
}

func namesOf(topics ...topic) []string {
	names := []string{}
	for _, t := range topics {
		names = append(names, t.name)
	}
	return names
}

// but is a copy of a member or a request, with a change.
func but[T any](original *T, change func(*T)) *T {
	changed := *original
	change(&changed)
	return &changed
}

// impostors are clients that are not quite m.
func (m *member) impostors() []*member {
	return []*member{
		but(m, func(m *member) { m.generation++ }),
		but(m, func(m *member) { m.generation-- }),
		but(m, func(m *member) { m.generation = -1 }),
		but(m, func(m *member) { m.id = "chosen-stranger" }),
		but(m, func(m *member) { m.id = "" }),
		but(m, func(m *member) { m.instance = new("elsewhere") }),
		but(m, func(m *member) { m.instance = nil }),
		but(m, func(m *member) { m.id, m.instance, m.generation = "", nil, -1 }),
		but(m, func(m *member) { m.group = m.name("missing") }),
	}
}

func (m *member) joining() *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: m.metadata}},
	}
}

func (m *member) joined(answer *kmsg.JoinGroupResponse) *kmsg.JoinGroupResponse {
	if m.id = cmp.Or(answer.MemberID, m.id); answer.ErrorCode == 0 {
		m.generation = answer.Generation
	}
	return answer
}

// getID takes the first step of a join, at the versions that have two.
func (m *member) getID(version int16) {
	if version >= 4 && m.id == "" && (m.instance == nil || version < 5) {
		m.joined(ask(m.side, version, m.joining()))
	}
}

// join is for a request that waits for nobody.
func (m *member) join(version int16) *kmsg.JoinGroupResponse {
	m.getID(version)
	return m.joined(ask(m.side, version, m.joining()))
}

// startRebalance sends a join that waits for the other members.
func (m *member) startRebalance(version int16) (finish func()) {
	m.getID(version)
	answer := begin(m.side, version, m.joining())
	m.await("a rebalance", func() bool { return m.state() == "PreparingRebalance" })
	return func() { m.joined(answer()) }
}

func (m *member) state() string {
	return peek(m.side, 5, &kmsg.DescribeGroupsRequest{Groups: []string{m.group}}).Groups[0].State
}

func (m *member) syncing(assignments ...kmsg.SyncGroupRequestGroupAssignment) *kmsg.SyncGroupRequest {
	return &kmsg.SyncGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation,
		ProtocolType: new("consumer"), Protocol: new("range"), GroupAssignment: assignments,
	}
}

func (m *member) gets(t topic, partitions ...int32) kmsg.SyncGroupRequestGroupAssignment {
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: t.name, Partitions: partitions}}}
	return kmsg.SyncGroupRequestGroupAssignment{MemberID: m.id, MemberAssignment: assignment.AppendTo(nil)}
}

// sync puts the assignment in order, which the broker need not.
func (m *member) sync(version int16, assignments ...kmsg.SyncGroupRequestGroupAssignment) (got kmsg.ConsumerMemberAssignment) {
	askAbout(m.side, version, m.syncing(assignments...), func(answer *kmsg.SyncGroupResponse) {
		answer.MemberAssignment = inOrder(answer.MemberAssignment)
		_ = got.ReadFrom(answer.MemberAssignment) // it stays empty after an error
	})
	return got
}

func inOrder(encoded []byte) []byte {
	var assignment kmsg.ConsumerMemberAssignment
	if assignment.ReadFrom(encoded) != nil {
		return encoded
	}
	slices.SortFunc(assignment.Topics, func(a, b kmsg.ConsumerMemberAssignmentTopic) int { return cmp.Compare(a.Topic, b.Topic) })
	for _, t := range assignment.Topics {
		slices.Sort(t.Partitions)
	}
	return assignment.AppendTo(nil)
}

// lead makes m the only member of a stable group.
func (m *member) lead(t topic, partitions ...int32) *member {
	m.join(9)
	m.sync(5, m.gets(t, partitions...))
	return m
}

func (m *member) heartbeat(version int16) {
	ask(m.side, version, &kmsg.HeartbeatRequest{Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation})
}

func (m *member) leaving(others ...*member) *kmsg.LeaveGroupRequest {
	req := &kmsg.LeaveGroupRequest{Group: m.group, MemberID: m.id}
	for _, each := range append(others, m) {
		req.Members = append(req.Members, kmsg.LeaveGroupRequestMember{MemberID: each.id, InstanceID: each.instance})
	}
	return req
}

func (m *member) leave(version int16) { ask(m.side, version, m.leaving()) }

func (m *member) committing(t topic, offset int64, partitions ...int32) *kmsg.OffsetCommitRequest {
	asked := kmsg.OffsetCommitRequestTopic{Topic: t.name, TopicID: t.id}
	for i, p := range partitions {
		asked.Partitions = append(asked.Partitions,
			kmsg.OffsetCommitRequestTopicPartition{Partition: p, Offset: offset + int64(i), LeaderEpoch: 2, Metadata: new("note")})
	}
	return &kmsg.OffsetCommitRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation,
		RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{asked},
	}
}

func (m *member) commit(version int16, t topic, offset int64, partitions ...int32) {
	ask(m.side, version, m.committing(t, offset, partitions...))
}

// offsetsOf asks about some partitions of each topic, or with no topics about all.
func offsetsOf(group string, partitions []int32, topics ...topic) *kmsg.OffsetFetchRequest {
	req := &kmsg.OffsetFetchRequest{Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}}
	for _, t := range topics {
		req.Topics = append(req.Topics, kmsg.OffsetFetchRequestTopic{Topic: t.name, Partitions: partitions})
		req.Groups[0].Topics = append(req.Groups[0].Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.name, TopicID: t.id, Partitions: partitions})
	}
	return req
}

func (m *member) fetchOffsets(version int16) {
	req := offsetsOf(m.group, nil)
	req.Groups[0].MemberID, req.Groups[0].MemberEpoch = &m.id, m.generation
	ask(m.side, version, req)
}

func (s *side) deleteOffsets(group string, partitions []int32, topics ...topic) {
	req := &kmsg.OffsetDeleteRequest{Group: group}
	for _, t := range topics {
		asked := kmsg.OffsetDeleteRequestTopic{Topic: t.name}
		for _, p := range partitions {
			asked.Partitions = append(asked.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: p})
		}
		req.Topics = append(req.Topics, asked)
	}
	ask(s, 0, req)
}

func (s *side) deleteGroups(version int16, groups ...string) {
	ask(s, version, &kmsg.DeleteGroupsRequest{Groups: groups})
}

func (s *side) listGroups(version int16, states, types []string) {
	askAbout(s, version, &kmsg.ListGroupsRequest{StatesFilter: states, TypesFilter: types}, func(answer *kmsg.ListGroupsResponse) {
		others := func(g kmsg.ListGroupsResponseGroup) bool { return !s.owns(g.Group) }
		answer.Groups = append([]kmsg.ListGroupsResponseGroup{}, slices.DeleteFunc(answer.Groups, others)...)
	})
}

// bySymbol orders things that may differ only in an id, by when that was first seen.
func bySymbol[T any](s *side, list []T, id func(T) any) {
	slices.SortFunc(list, func(a, b T) int { return s.ids[fmt.Sprint(id(a))] - s.ids[fmt.Sprint(id(b))] })
}

func (s *side) describeGroups(version int16, groups ...string) {
	req := &kmsg.DescribeGroupsRequest{Groups: groups, IncludeAuthorizedOperations: version%2 == 0}
	askAbout(s, version, req, func(answer *kmsg.DescribeGroupsResponse) {
		for _, g := range answer.Groups {
			bySymbol(s, g.Members, func(m kmsg.DescribeGroupsResponseGroupMember) any { return m.MemberID })
			for i, m := range g.Members {
				g.Members[i].MemberAssignment = inOrder(m.MemberAssignment)
			}
		}
	})
}

func (s *side) describeConsumers(version int16, groups ...string) {
	ask(s, version, &kmsg.ConsumerGroupDescribeRequest{Groups: groups, IncludeAuthorizedOperations: version == 1})
}

// inspect asks all that can be asked about a group.
func (s *side) inspect(group string) {
	s.listGroups(5, nil, nil)
	s.describeGroups(6, group)
	s.describeConsumers(1, group)
	ask(s, 9, offsetsOf(group, nil))
}

type ownedTopics = []kmsg.ConsumerGroupHeartbeatRequestTopic

// A consumer is a client of the consumer protocol. Its generation is its epoch.
type consumer struct {
	member
	version int16
	topics  []string
	owned   ownedTopics
}

func (s *side) consumer(version int16, group, name string, topics ...topic) *consumer {
	return &consumer{member: member{side: s, group: group, id: "chosen-" + name}, version: version, topics: namesOf(topics...)}
}

// silence is a heartbeat with no news.
func (c *consumer) silence() *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{Group: c.group, MemberID: c.id, MemberEpoch: c.generation, RebalanceTimeoutMillis: -1}
}

// everything is a heartbeat with every field. It asks for the range assignor, which
// leaves a broker no choice.
func (c *consumer) everything() *kmsg.ConsumerGroupHeartbeatRequest {
	req := c.silence()
	req.InstanceID, req.RebalanceTimeoutMillis, req.ServerAssignor = c.instance, 60_000, new("range")
	req.SubscribedTopicNames, req.Topics = c.topics, append(ownedTopics{}, c.owned...)
	return req
}

func (c *consumer) send(req *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	return askAbout(c.side, c.version, req, func(answer *kmsg.ConsumerGroupHeartbeatResponse) {
		if answer.Assignment != nil {
			bySymbol(c.side, answer.Assignment.Topics, func(t kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic) any { return t.TopicID })
		}
	})
}

// heed does as an answer says. After an error, that is to start again.
func (c *consumer) heed(answer *kmsg.ConsumerGroupHeartbeatResponse) {
	if c.generation = max(answer.MemberEpoch, 0); c.generation == 0 || answer.Assignment != nil {
		c.owned = nil
	}
	if answer.Assignment != nil {
		for _, t := range answer.Assignment.Topics {
			c.owned = append(c.owned, kmsg.ConsumerGroupHeartbeatRequestTopic(t))
		}
	}
}

func (c *consumer) beat() *consumer {
	c.heed(c.send(c.everything()))
	return c
}

// quit leaves with epoch -1, or -2 to come back.
func (c *consumer) quit(epoch int32) {
	req := c.silence()
	req.MemberEpoch, req.InstanceID = epoch, c.instance
	c.heed(c.send(req))
}

// converge has consumers heartbeat until none can have a move left.
func converge(consumers ...*consumer) {
	for range 3 {
		for _, c := range consumers {
			c.beat()
		}
	}
}

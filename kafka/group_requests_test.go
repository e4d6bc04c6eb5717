package kafka

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// atEveryVersion runs a test in a bubble of its own for each version of an API.
func atEveryVersion(t *testing.T, key kmsg.Key, test func(t *testing.T, s *testServer, c *client, version int16)) {
	for _, version := range versionsOf(key) {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) { test(t, s, c, version) })
		})
	}
}

// groupMember is a client's place in the group "app".
type groupMember struct {
	*client
	id         string
	instance   *string
	generation int32
}

// outsider is a client that is not in the group.
func (c *client) outsider() *groupMember { return &groupMember{client: c, generation: -1} }

// soleMember makes c the only member of a stable group.
func (c *client) soleMember(instance *string) *groupMember {
	c.t.Helper()
	m := &groupMember{client: c, instance: instance}
	if instance == nil {
		wantCode(c.t, m.join(9).ErrorCode, kerr.MemberIDRequired)
	}
	wantCode(c.t, m.join(9).ErrorCode, nil)
	wantCode(c.t, ask[*kmsg.SyncGroupResponse](c, m.syncRequest(5, m.id, "all")).ErrorCode, nil)
	return m
}

func (m *groupMember) joinRequest(version int16) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Version: version, Group: "app", MemberID: m.id, InstanceID: m.instance,
		SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 60_000,
		ProtocolType: "connect", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "sessioned", Metadata: []byte("\x00\xff")}},
	}
}

func (m *groupMember) joined(req *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	m.t.Helper()
	response := receive[*kmsg.JoinGroupResponse](m.client, req)
	m.id, m.generation = response.MemberID, response.Generation
	return response
}

func (m *groupMember) join(version int16) *kmsg.JoinGroupResponse {
	m.t.Helper()
	req := m.joinRequest(version)
	m.send(req)
	return m.joined(req)
}

// syncRequest takes member ids and assignments in turn.
func (m *groupMember) syncRequest(version int16, assignments ...string) *kmsg.SyncGroupRequest {
	req := &kmsg.SyncGroupRequest{
		Version: version, Group: "app", MemberID: m.id, InstanceID: m.instance, Generation: m.generation,
		ProtocolType: new("connect"), Protocol: new("sessioned"),
	}
	for pair := range slices.Chunk(assignments, 2) {
		req.GroupAssignment = append(req.GroupAssignment,
			kmsg.SyncGroupRequestGroupAssignment{MemberID: pair[0], MemberAssignment: []byte(pair[1])})
	}
	return req
}

func (m *groupMember) wantHeartbeat(version int16, want *kerr.Error) {
	m.t.Helper()
	req := &kmsg.HeartbeatRequest{Version: version, Group: "app", MemberID: m.id, InstanceID: m.instance, Generation: m.generation}
	wantCode(m.t, ask[*kmsg.HeartbeatResponse](m.client, req).ErrorCode, want)
}

// commitRequest has an offset for each of the first partitions.
func (m *groupMember) commitRequest(version int16, t testTopic, offsets ...int64) *kmsg.OffsetCommitRequest {
	asked := kmsg.OffsetCommitRequestTopic{Topic: t.name, TopicID: t.id}
	for i, offset := range offsets {
		asked.Partitions = append(asked.Partitions,
			kmsg.OffsetCommitRequestTopicPartition{Partition: int32(i), Offset: offset, LeaderEpoch: 3, Metadata: new("note\x00")})
	}
	return &kmsg.OffsetCommitRequest{
		Version: version, Group: "app", MemberID: m.id, InstanceID: m.instance, Generation: m.generation,
		RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{asked},
	}
}

// wantCommit takes an error for each partition of a commit to one topic.
func (c *client) wantCommit(req *kmsg.OffsetCommitRequest, want ...*kerr.Error) {
	c.t.Helper()
	results := ask[*kmsg.OffsetCommitResponse](c, req).Topics[0].Partitions
	wantEqual(c.t, "the number of partitions", len(results), len(want))
	for i, code := range want {
		wantEqual(c.t, "the partition", results[i].Partition, req.Topics[0].Partitions[i].Partition)
		wantCode(c.t, results[i].ErrorCode, code)
	}
}

func (t testTopic) partitions(indexes ...int32) []kmsg.OffsetFetchRequestGroupTopic {
	return []kmsg.OffsetFetchRequestGroupTopic{{Topic: t.name, TopicID: t.id, Partitions: indexes}}
}

// fetchOffsets asks about one group at any version, and answers in the newest form.
func (c *client) fetchOffsets(version int16, groupID string, topics []kmsg.OffsetFetchRequestGroupTopic) kmsg.OffsetFetchResponseGroup {
	c.t.Helper()
	req := &kmsg.OffsetFetchRequest{
		Version: version, Group: groupID, RequireStable: true,
		Groups: []kmsg.OffsetFetchRequestGroup{{Group: groupID, MemberEpoch: -1, Topics: topics}},
	}
	if topics != nil {
		req.Topics = []kmsg.OffsetFetchRequestTopic{}
	}
	for _, t := range topics {
		req.Topics = append(req.Topics, kmsg.OffsetFetchRequestTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	response := ask[*kmsg.OffsetFetchResponse](c, req)
	if version >= 8 {
		return response.Groups[0]
	}
	result := kmsg.OffsetFetchResponseGroup{Group: groupID, ErrorCode: response.ErrorCode}
	for _, t := range response.Topics {
		newer := fetchedTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			newer.Partitions = append(newer.Partitions, fetchedOffset(p))
		}
		result.Topics = append(result.Topics, newer)
	}
	return result
}

// wantCommitted checks the offsets of the group "app" in the first partitions.
func (c *client) wantCommitted(t testTopic, want ...int64) {
	c.t.Helper()
	var indexes []int32
	for i := range want {
		indexes = append(indexes, int32(i))
	}
	var got []int64
	for _, p := range c.fetchOffsets(9, "app", t.partitions(indexes...)).Topics[0].Partitions {
		got = append(got, p.Offset)
	}
	wantEqual(c.t, "the committed offsets", got, want)
}

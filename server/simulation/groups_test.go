package simulation

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/server/historytest"
)

const sessionTimeout = 6 * time.Second

var readerGroup = coordinated{id: "readers"}

// A member belongs to a classic group, whose leader assigns the group's only piece of work to a random member.
type member struct {
	*client
	group            coordinated
	id               string
	generation       int32
	joined, assigned bool
}

// stays reports false once the member must rejoin. Until it is told to, it keeps its work.
func (m *member) stays() bool {
	if m.joined {
		_, code := send(m.client, m.group, &kmsg.HeartbeatRequest{Version: 3, Group: m.group.id, Generation: m.generation, MemberID: m.id},
			func(r *kmsg.HeartbeatResponse) int16 { return r.ErrorCode }, lostRights...)
		m.joined = code == 0 || retriable(code)
	}
	return m.joined
}

func (m *member) join() {
	defer func(usual time.Duration) { m.timeout = usual }(m.timeout)
	m.assigned, m.timeout = false, 2*sessionTimeout
	timeout := int32(sessionTimeout.Milliseconds())
	joined, code := send(m.client, m.group, &kmsg.JoinGroupRequest{
		Version: 3, Group: m.group.id, SessionTimeoutMillis: timeout, RebalanceTimeoutMillis: timeout, MemberID: m.id,
		ProtocolType: "simulation", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "any"}},
	}, func(r *kmsg.JoinGroupResponse) int16 { return r.ErrorCode }, lostRights...)
	if code == kerr.UnknownMemberID.Code {
		m.id = ""
	}
	if code != 0 {
		return
	}
	m.id, m.generation = joined.MemberID, joined.Generation
	request := &kmsg.SyncGroupRequest{Version: 3, Group: m.group.id, Generation: m.generation, MemberID: m.id}
	if len(joined.Members) > 0 {
		request.GroupAssignment = []kmsg.SyncGroupRequestGroupAssignment{{MemberID: pick(m.dice, joined.Members...).MemberID, MemberAssignment: []byte("work")}}
	}
	synced, code := send(m.client, m.group, request, func(r *kmsg.SyncGroupResponse) int16 { return r.ErrorCode }, lostRights...)
	m.joined, m.assigned = code == 0, code == 0 && len(synced.MemberAssignment) > 0
}

// lookUp asks for an offset that no open transaction is about to change.
func (c *client) lookUp(group coordinated, p partition, final bool) (offset int64, found bool) {
	began := c.history.Now()
	answer, code := send(c, group, &kmsg.OffsetFetchRequest{
		Version: 7, Group: group.id, RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: p.topic, Partitions: []int32{p.index}}},
	}, func(r *kmsg.OffsetFetchResponse) int16 {
		if r.ErrorCode != 0 {
			return r.ErrorCode
		}
		return r.Topics[0].Partitions[0].ErrorCode
	})
	if code != 0 {
		return 0, false
	}
	offset = answer.Topics[0].Partitions[0].Offset
	c.record(began, historytest.Event{Lookup: &historytest.Lookup{Group: group.id, Partition: p.String(), Offset: offset, Final: final}})
	return offset, true
}

// committer commits rising offsets without joining the group, and reads them back.
func committer(c *client) func() {
	return func() {
		began, offset := c.history.Now(), c.values.Add(1)
		_, code := send(c, readerGroup, &kmsg.OffsetCommitRequest{
			Version: 8, Group: readerGroup.id, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
				Topic: kept.topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: kept.index, Offset: offset, LeaderEpoch: -1}},
			}},
		}, func(r *kmsg.OffsetCommitResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
		c.record(began, historytest.Event{Commit: &historytest.Commit{Group: readerGroup.id, Partition: kept.String(), Offset: offset, Outcome: outcomeOf(code)}})
		c.think()
		c.lookUp(readerGroup, kept, false)
	}
}

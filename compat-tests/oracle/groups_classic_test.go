package oracle

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestFindGroupCoordinator(t *testing.T) {
	atEachVersion(t, kmsg.FindCoordinator, func(s *side, version int16) {
		group := s.name("g")
		for _, keys := range [][]string{{group}, {""}, {group, s.name("other"), group}} {
			ask(s, version, &kmsg.FindCoordinatorRequest{CoordinatorKey: keys[0], CoordinatorKeys: keys})
		}
		ask(s, version, &kmsg.FindCoordinatorRequest{})
		ask(s, version, &kmsg.FindCoordinatorRequest{CoordinatorType: 9, CoordinatorKey: group, CoordinatorKeys: []string{group}})
	})
}

func TestJoinGroup(t *testing.T) {
	type join = kmsg.JoinGroupRequest
	atEachVersion(t, kmsg.JoinGroup, func(s *side, version int16) {
		a, b := s.member(s.name("g")), s.member(s.name("g"), s.missing())
		refusals := []func(*join){
			func(r *join) { r.Group = "" },
			func(r *join) { r.SessionTimeoutMillis = 5999 },
			func(r *join) { r.SessionTimeoutMillis = 1_800_001 },
			func(r *join) { r.MemberID = "chosen-stranger" },
			func(r *join) { r.MemberID, r.InstanceID = "chosen-stranger", new("elsewhere") },
			func(r *join) { r.ProtocolType = "" },
			func(r *join) { r.Protocols = nil },
		}
		for _, damage := range refusals {
			ask(s, version, but(a.joining(), damage))
		}
		a.join(version)
		a.join(version)
		a.sync(5)
		for _, damage := range append(refusals,
			func(r *join) { r.ProtocolType = "connect" },
			func(r *join) { r.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "other"}} },
		) {
			ask(s, version, but(a.joining(), damage))
			ask(s, version, but(b.joining(), damage))
		}

		finish := b.startRebalance(version)
		s.describeGroups(5, a.group)
		a.join(version)
		finish()
		b.join(version) // as if it had lost the answer
		a.sync(5)
		b.join(version)
		b.leave(0)
		ask(s, version, b.joining())
		a.join(version)
		a.leave(0)
		s.inspect(a.group)
		s.member(a.group).join(version)
	})
}

func TestStaticMembers(t *testing.T) {
	atEachVersion(t, kmsg.JoinGroup, func(s *side, version int16) {
		a := s.member(s.name("g"))
		a.instance = new("a")
		if a.join(version); version < 5 {
			return
		}
		a.sync(5, a.gets(s.missing(), 0))
		again := but(a, func(m *member) { m.id = "" })
		again.join(version)
		again.sync(5)
		s.inspect(a.group)

		ask(s, version, a.joining())
		a.sync(5)
		a.heartbeat(4)
		a.leave(5)
		but(a, func(m *member) { m.id = "" }).leave(5)
		s.inspect(a.group)
	})
}

// inEachState calls probe with the leader of a group, as it goes through every state.
func inEachState(s *side, orders topic, probe func(leader *member)) {
	a, b := s.member(s.name("g"), orders), s.member(s.name("g"), orders, s.missing())
	a.instance = new("a")
	a.join(9)
	probe(a)
	a.sync(5, a.gets(orders, 0))
	probe(a)
	finish := b.startRebalance(9)
	probe(a)
	a.join(9)
	finish()
	ask(s, 5, a.leaving(b))
	probe(a)
}

func TestHeartbeat(t *testing.T) {
	atEachVersion(t, kmsg.Heartbeat, func(s *side, version int16) {
		s.member("").heartbeat(version)
		inEachState(s, s.missing(), func(leader *member) {
			for _, m := range append(leader.impostors(), leader) {
				m.heartbeat(version)
			}
		})
	})
}

func TestSyncGroup(t *testing.T) {
	type sync = kmsg.SyncGroupRequest
	atEachVersion(t, kmsg.SyncGroup, func(s *side, version int16) {
		s.member("").sync(version)
		inEachState(s, s.missing(), func(leader *member) {
			for _, m := range append(leader.impostors(), leader) {
				m.sync(version)
			}
			ask(s, version, but(leader.syncing(), func(r *sync) { r.Protocol = new("other") }))
			ask(s, version, but(leader.syncing(), func(r *sync) { r.ProtocolType = new("other") }))
			ask(s, version, but(leader.syncing(), func(r *sync) { r.Protocol = nil }))
		})

		a, b := s.member(s.name("pair")).lead(s.missing()), s.member(s.name("pair"), s.missing())
		finish := b.startRebalance(9)
		a.join(9)
		finish()
		waiting := begin(s, version, b.syncing(b.gets(s.missing(), 9)))
		a.sync(version, b.gets(s.missing(), 1), b.gets(s.missing(), 2), a.impostors()[3].gets(s.missing(), 3))
		waiting()
		s.describeGroups(5, a.group)
	})
}

func TestLeaveGroup(t *testing.T) {
	atEachVersion(t, kmsg.LeaveGroup, func(s *side, version int16) {
		a := s.member(s.name("g"))
		a.leave(version)
		s.member("").leave(version)
		a.getID(9)
		a.leave(version) // before it has joined
		a.leave(version)
		for i := range a.impostors() {
			m := s.member(s.name("static"))
			m.instance = new("a")
			m.lead(s.missing()).impostors()[i].leave(version)
			s.describeGroups(5, m.group)
			m.leave(5)
		}
		b := s.member(a.group).lead(s.missing())
		ask(s, version, &kmsg.LeaveGroupRequest{Group: b.group})
		ask(s, version, b.leaving(b, b.impostors()[3]))
		s.describeGroups(5, b.group)
	})
}

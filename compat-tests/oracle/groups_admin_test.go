package oracle

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// groupOfEachKind returns their ids, and that of one that does not exist.
func groupOfEachKind(s *side, orders topic) (ids []string) {
	id := func(short string) string {
		ids = append(ids, s.name(short))
		return s.name(short)
	}
	id("missing")
	s.member(id("offsets")).commit(9, orders, 5, 0)
	s.member(id("pending")).getID(9)
	s.member(id("completing"), orders).join(9)
	s.member(id("stable"), orders).lead(orders, 0).commit(9, orders, 5, 0, 1)
	s.member(id("left"), orders).lead(orders, 0).leave(5)
	connect, opaque := s.member(id("connect")), s.member(id("opaque"))
	ask(s, 3, but(connect.joining(), func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" }))
	opaque.metadata = []byte{1}
	opaque.join(9)

	s.consumer(1, id("consumers"), "a", orders).beat().commit(9, orders, 5, 0, 1)
	s.consumer(1, id("gone"), "a", orders).beat().quit(-1)
	s.consumer(1, id("reconciling"), "a", orders).beat()
	s.consumer(1, s.name("reconciling"), "b", orders).beat()
	s.consumer(1, id("assigning"), "a", orders).beat()
	s.consumer(1, s.name("assigning"), "b", orders).beat().quit(-1)
	return ids
}

func TestListAndDescribeGroups(t *testing.T) {
	scenario(t, func(s *side) {
		ids := groupOfEachKind(s, s.topic("orders", 2))
		for _, version := range versionsOf(s, kmsg.ListGroups) {
			for _, states := range [][]string{nil, {"Stable"}, {" eMPTY ", "reconciling", "nonsense"}, {""}, {"CompletingRebalance", "Assigning"}} {
				for _, types := range [][]string{nil, {"classic"}, {"CONSUMER", "share"}, {" classic"}, {""}} {
					s.listGroups(version, states, types)
				}
			}
		}
		for _, asked := range [][]string{ids, nil, {ids[4], ids[7], ids[4], ids[7]}} {
			for _, version := range versionsOf(s, kmsg.DescribeGroups) {
				s.describeGroups(version, asked...)
			}
			for _, version := range versionsOf(s, kmsg.ConsumerGroupDescribe) {
				s.describeConsumers(version, asked...)
			}
		}
	})
}

func TestDeleteGroups(t *testing.T) {
	atEachVersion(t, kmsg.DeleteGroups, func(s *side, version int16) {
		orders := s.topic("orders", 2)
		ids := groupOfEachKind(s, orders)
		s.deleteGroups(version)
		s.deleteGroups(version, ids...)
		s.deleteGroups(version, ids[1], ids[1], ids[4], ids[4])
		s.inspect(ids[1])
		s.member(s.name("left")).join(9)
		s.consumer(1, s.name("gone"), "a", orders).beat()
	})
}

func TestOffsetDelete(t *testing.T) {
	scenario(t, func(s *side) {
		orders, other := s.topic("orders", 2), s.topic("other", 2)
		for _, id := range groupOfEachKind(s, orders) {
			s.deleteOffsets(id, nil)
			s.deleteOffsets(id, nil, orders)
			s.deleteOffsets(id, []int32{0}, s.missing())
			s.deleteOffsets(id, []int32{0, 2, -1}, orders, other, s.missing())
			ask(s, 9, offsetsOf(id, nil))
		}
		s.listGroups(5, nil, nil)
		inEachState(s, orders, func(leader *member) {
			leader.commit(9, other, 5, 0, 1)
			s.deleteOffsets(leader.group, []int32{1}, orders, other)
			s.deleteGroups(2, leader.group)
			s.describeGroups(6, leader.group)
		})
	})
}

// TestTheEmptyGroupID is the only scenario that uses it, as all would share the group.
func TestTheEmptyGroupID(t *testing.T) {
	scenario(t, func(s *side) {
		orders := s.topic("orders", 1)
		s.member("").commit(9, orders, 5, 0)
		ask(s, 9, offsetsOf("", []int32{0}, orders))
		s.describeGroups(6, "")
		s.describeConsumers(1, "")
		s.deleteOffsets("", []int32{0}, orders)
		s.deleteGroups(2, "")
		s.describeGroups(6, "")
	})
}

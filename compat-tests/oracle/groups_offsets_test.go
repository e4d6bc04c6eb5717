package oracle

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestOffsetCommit(t *testing.T) {
	atEachVersion(t, kmsg.OffsetCommit, func(s *side, version int16) {
		orders, tool := s.topic("orders", 6), s.member(s.name("tool"))
		tool.commit(version, s.missing(), 1, 0)
		tool.commit(version, topic{}, 1, 0)
		tool.commit(version, orders, 1)
		ask(s, version, &kmsg.OffsetCommitRequest{Group: tool.group, Generation: -1})
		but(tool, func(m *member) { m.generation = 0 }).commit(version, orders, 1, 0)
		s.inspect(tool.group)

		odd := tool.committing(orders, 1, 0, 1, 2, 3, 4, 5, 5, 6, -1)
		partitions := odd.Topics[0].Partitions
		partitions[0].Metadata, partitions[1].Metadata = nil, new(strings.Repeat("m", 4096))
		partitions[2].Metadata = new(strings.Repeat("m", 4097))
		partitions[3].Offset, partitions[3].LeaderEpoch = -1, -1
		partitions[4].Offset, partitions[4].LeaderEpoch = math.MaxInt64, -7
		odd.Topics = append(odd.Topics, tool.committing(s.missing(), 1, 0).Topics...)
		ask(s, version, odd)
		s.inspect(tool.group)

		inEachState(s, orders, func(leader *member) {
			for i, m := range append(leader.impostors(), leader) {
				m.commit(version, orders, int64(i), 0, 9)
			}
			leader.fetchOffsets(9)
		})

		s.deleteTopic(orders)
		tool.commit(version, orders, 7, 0)
		again := s.topic("orders", 1)
		ask(s, 9, offsetsOf(tool.group, []int32{0}, again))
		tool.commit(version, orders, 8, 0)
		tool.commit(version, again, 9, 0)
		s.inspect(tool.group)
	})
}

func TestOffsetFetch(t *testing.T) {
	atEachVersion(t, kmsg.OffsetFetch, func(s *side, version int16) {
		orders, other, tool := s.topic("orders", 3), s.topic("other", 1), s.member(s.name("tool"))
		tool.commit(10, orders, 5, 0, 1)
		tool.commit(6, other, 9, 0)
		askAll := func(group string) {
			ask(s, version, offsetsOf(group, []int32{0, 1, 1, 2, 3, -1}, orders, s.missing(), orders))
			ask(s, version, offsetsOf(group, nil, orders))
			ask(s, version, offsetsOf(group, []int32{0}, other, topic{name: "a/b", id: [16]byte{9}}))
			none := offsetsOf(group, nil)
			if version >= 2 {
				ask(s, version, none)
			}
			none.Topics, none.Groups[0].Topics, none.RequireStable = []kmsg.OffsetFetchRequestTopic{}, []kmsg.OffsetFetchRequestGroupTopic{}, true
			ask(s, version, none)
		}
		askAll(tool.group)
		askAll(s.name("missing"))
		if version >= 8 {
			ask(s, version, &kmsg.OffsetFetchRequest{})
			ask(s, version, &kmsg.OffsetFetchRequest{Groups: slices.Concat(
				offsetsOf(tool.group, nil).Groups, offsetsOf(s.name("missing"), nil).Groups, offsetsOf(tool.group, []int32{0}, other).Groups)})
		}
		s.deleteTopic(orders)
		askAll(tool.group)
		s.topic("orders", 1)
		askAll(tool.group)
	})
}

func TestOffsetsOfConsumers(t *testing.T) {
	scenario(t, func(s *side) {
		orders, group := s.topic("orders", 4), s.name("g")
		a, b := s.consumer(1, group, "a", orders).beat(), s.consumer(1, group, "b", orders)
		probe := func(c *consumer) {
			for _, m := range append(c.impostors(), &c.member) {
				m.commit(8, orders, 1, 0)
				m.commit(9, orders, 2, 0)
				m.commit(10, orders, 3, 0, 3)
				m.commit(9, orders, 4, 3)
				m.fetchOffsets(9)
			}
			ask(s, 10, offsetsOf(group, nil))
		}
		for _, c := range []*consumer{a, b, a, a, b} {
			probe(c.beat())
		}
		b.quit(-1)
		probe(a.beat())
		a.quit(-1)
		probe(a)
	})
}

package sqldb_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
)

func TestAllGroupsAndTheirOffsetsAreListedFromAKeyOn(t *testing.T) {
	onGroupTables(t, func(t *testing.T, g *groupTables) {
		orders := g.createTopic(1, "orders", 2)
		first, second := group.Offset{Stream: orders.Streams[0], Offset: 5}, group.Offset{Stream: orders.Streams[1], Offset: 6, Metadata: "\x00"}
		stable := classic.Snapshot{
			State: classic.Stable, Generation: 7, ProtocolType: "consumer", Protocol: "range", Leader: "m",
			Members: []classic.Member{{ID: "m", Assignment: []byte("all"), Protocols: []classic.Protocol{{Name: "sticky"}, {Name: "range", Metadata: []byte("orders")}}}},
		}
		g.check(g.write("a", nil, first, second), nil)
		g.check(g.write("b", &stable, first), nil)

		commits, err := g.Commits(t.Context(), group.CommitKey{GroupID: "a", Stream: second.Stream}, 9)
		g.check(err, nil)
		if diff := cmp.Diff([]group.Committed{
			{GroupID: "a", PartitionOffset: group.PartitionOffset{Offset: second, Topic: "orders", Partition: 1}},
			{GroupID: "b", PartitionOffset: group.PartitionOffset{Offset: first, Topic: "orders"}},
		}, commits, cmpopts.IgnoreFields(group.Committed{}, "Millis")); diff != "" {
			t.Error(diff)
		}

		groups, err := g.ClassicGroups(t.Context(), "", 9)
		g.check(err, nil)
		stable.Members[0].Protocols = stable.Members[0].Protocols[1:]
		if diff := cmp.Diff([]group.Stored{{ID: "b", Snapshot: stable}}, groups, cmpopts.IgnoreFields(group.Stored{}, "Millis")); diff != "" {
			t.Error(diff)
		}
	})
}

package sqldb_test

import (
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/meta/sqldb"
)

// groupTables is a new database, in which a live log owns every shard.
type groupTables struct {
	group.Store
	t     *testing.T
	db    *sqldb.DB
	log   int64
	lease catalog.Lease
}

func onGroupTables(t *testing.T, test func(*testing.T, *groupTables)) {
	onEachDatabase(t, func(c contract) {
		log := c.openLog("log")
		test(c.T, &groupTables{Store: c.db.Groups(), t: c.T, db: c.db, log: log, lease: checktest.Must(c.Claim(c.Context(), log, []int{0}))[0]})
	})
}

func (g *groupTables) check(err, want error) {
	g.t.Helper()
	if !errors.Is(err, want) {
		g.t.Fatalf("got %v, want %v", err, want)
	}
}

func (g *groupTables) write(id string, snapshot *classic.Snapshot, offsets ...group.Offset) error {
	return g.Write(g.t.Context(), g.lease, group.Change{GroupID: id, Time: time.Now(), Snapshot: snapshot, Offsets: offsets})
}

func (g *groupTables) createTopic(id byte, name string, partitions int) *broker.Topic {
	created, err := g.db.Topics().CreateTopic(g.t.Context(), topic.ID{id}, broker.KafkaSpec(name, partitions, nil))
	g.check(err, nil)
	return created
}

func (g *groupTables) wantGroup(id string, want classic.Snapshot) {
	g.t.Helper()
	got, err := g.Load(g.t.Context(), id)
	g.check(err, nil)
	if diff := cmp.Diff(group.Snapshot{Type: group.Classic, Classic: want}, got, cmpopts.EquateEmpty()); diff != "" {
		g.t.Fatal(diff)
	}
}

func (g *groupTables) wantAllOffsets(id string, want ...group.PartitionOffset) {
	g.t.Helper()
	got, err := g.AllOffsets(g.t.Context(), id)
	g.check(err, nil)
	if diff := cmp.Diff(want, got); diff != "" {
		g.t.Fatal(diff)
	}
}

func TestGroupComesBackAsItWasWritten(t *testing.T) {
	onGroupTables(t, func(t *testing.T, g *groupTables) {
		_, err := g.Load(t.Context(), "007")
		g.check(err, group.ErrNoGroup)

		const binary = "\x00\xff"
		stable := classic.Snapshot{
			State: classic.Stable, Generation: 7, ProtocolType: "type" + binary, Protocol: "010", Leader: "a",
			Members: []classic.Member{
				{
					ID: "z", InstanceID: "instance" + binary, ClientID: "client" + binary, ClientHost: "::1",
					SessionTimeout: 45 * time.Second, RebalanceTimeout: 5 * time.Minute, Assignment: []byte(binary),
					Protocols: []classic.Protocol{{Name: "z" + binary, Metadata: []byte(binary)}, {Name: "010"}},
				},
				{ID: "a", Protocols: []classic.Protocol{{Name: "010", Metadata: []byte{}}}},
			},
		}
		g.check(g.write("007", &stable), nil)
		g.check(g.write("7", &classic.Snapshot{State: classic.Empty, Generation: 1}), nil)
		g.check(g.write("007", nil), nil)
		g.wantGroup("007", stable)

		stable.Members = stable.Members[1:]
		g.check(g.write("007", &stable), nil)
		g.wantGroup("007", stable)
	})
}

func TestRefusedGroupWriteChangesNothing(t *testing.T) {
	onGroupTables(t, func(t *testing.T, g *groupTables) {
		offset := group.Offset{Stream: g.createTopic(1, "orders", 1).Streams[0]}
		saved := classic.Snapshot{State: classic.Empty, Generation: 5}
		g.check(g.write("g", &saved), nil)

		g.check(g.write("g", &classic.Snapshot{State: classic.Empty, Generation: 4}, offset), catalog.ErrConflict)
		next := &classic.Snapshot{State: classic.Empty, Generation: 6}
		g.lease.Epoch--
		g.check(g.write("g", next, offset), catalog.ErrFenced)
		g.lease.Epoch++
		_, err := g.db.Catalog().Fence(t.Context(), g.log)
		g.check(err, nil)
		g.check(g.write("g", nil, offset), catalog.ErrFenced)

		g.wantGroup("g", saved)
		g.wantAllOffsets("g")
	})
}

func TestGroupOffsetsAreReadByStream(t *testing.T) {
	onGroupTables(t, func(t *testing.T, g *groupTables) {
		streams := g.createTopic(1, "orders", 200).Streams
		var want []group.Offset
		for i, stream := range streams[:150] {
			want = append(want, group.Offset{Stream: stream, Offset: 1<<40 + int64(i), LeaderEpoch: -1, Metadata: "\x00\xff"})
		}
		g.check(g.write("g", nil, group.Offset{Stream: streams[10], Offset: 1 << 50, LeaderEpoch: 3}), nil)
		g.check(g.write("g", nil, want...), nil)
		g.check(g.write("other", nil, group.Offset{Stream: streams[199]}), nil)
		g.wantGroup("g", classic.Snapshot{State: classic.Empty})

		got, err := g.Offsets(t.Context(), "g", streams[10:])
		g.check(err, nil)
		byStream := cmpopts.SortSlices(func(a, b group.Offset) bool { return a.Stream < b.Stream })
		if diff := cmp.Diff(want[10:], got, byStream); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestGroupOffsetsGoWithTheirTopic(t *testing.T) {
	onGroupTables(t, func(t *testing.T, g *groupTables) {
		payments, orders := g.createTopic(1, "payments", 1), g.createTopic(2, "orders", 2)
		paid := group.PartitionOffset{Offset: group.Offset{Stream: payments.Streams[0], Offset: 5}, Topic: "payments", TopicID: payments.ID}
		ordered := group.PartitionOffset{Offset: group.Offset{Stream: orders.Streams[1], Offset: 9}, Topic: "orders", TopicID: orders.ID, Partition: 1}
		g.check(g.write("", nil, paid.Offset, ordered.Offset), nil)
		g.wantAllOffsets("", ordered, paid)

		g.check(g.db.Topics().DeleteTopic(t.Context(), orders.ID), nil)
		g.createTopic(3, "orders", 2)
		paid.Offset.Offset++
		g.check(g.write("", nil, paid.Offset, ordered.Offset), nil) // it raced with the deletion
		g.wantAllOffsets("", paid)
		if left, err := g.Offsets(t.Context(), "", orders.Streams); err != nil || len(left) > 0 {
			t.Fatalf("got %v, %v", left, err)
		}
	})
}

func TestPendingOffsetsNeedTheCurrentLease(t *testing.T) {
	onGroupTables(t, func(t *testing.T, g *groupTables) {
		checktest.Must(g.db.Transactions().Update(t.Context(), "id", func(t *txn.Transaction) error {
			t.State, t.Number, t.Offsets = txn.Ongoing, 1, true
			return nil
		}))
		staged := group.Staged{
			Transaction: group.Transaction{ID: "id", Number: 1}, GroupID: "g", Time: time.Now(),
			Offsets: []group.Offset{{Stream: g.createTopic(1, "orders", 1).Streams[0]}},
		}
		g.check(g.Stage(t.Context(), catalog.Lease{Shard: g.lease.Shard, Epoch: g.lease.Epoch - 1}, staged), catalog.ErrFenced)
		g.check(g.Stage(t.Context(), g.lease, staged), nil)
	})
}

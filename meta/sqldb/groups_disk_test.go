package sqldb_test

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/checktest"
)

func TestAGroupGoesOnInItsPartitionsOnANearlyFullDisk(t *testing.T) {
	db := openURL(t, databases()["sqlite"](t))
	c := contract{t, db.Catalog(), db}
	g := &groupTables{Store: db.Groups(), t: t, db: db, lease: checktest.Must(c.Claim(t.Context(), c.openLog("log"), []int{0}))[0]}
	at := func(offset int64, streams []catalog.StreamID) (offsets []group.Offset) {
		for _, stream := range streams {
			offsets = append(offsets, group.Offset{Stream: stream, Offset: offset})
		}
		return offsets
	}
	stage := func(offsets []group.Offset) error {
		return g.Stage(t.Context(), g.lease, group.Staged{Transaction: group.Transaction{ID: "id", Number: 1}, GroupID: "g", Time: time.Now(), Offsets: offsets})
	}
	joined := &classic.Snapshot{State: classic.Stable, Generation: 1, Members: []classic.Member{{ID: "a", Assignment: []byte(strings.Repeat("x", 100_000))}}}
	known, others := g.createTopic(1, "known", 1000).Streams, g.createTopic(2, "others", 1000).Streams
	g.check(g.write("g", nil, at(0, known)...), nil)
	checktest.Must(db.Transactions().Update(t.Context(), "id", func(t *txn.Transaction) error {
		t.State, t.Number, t.Offsets = txn.Ongoing, 1, true
		return nil
	}))

	db.CrowdDisk()
	for _, step := range []struct {
		name      string
		err, want error
	}{
		{"a commit of numbers that take more bytes", g.write("g", nil, at(1e12, known)...), nil},
		{"a rebalance", g.write("g", joined), nil},
		{"a transaction's commit", stage(at(2e12, known)), nil},
		{"a first commit in other partitions", g.write("g", nil, at(0, others)...), syscall.ENOSPC},
		{"a transaction's first commit in other partitions", stage(at(0, others)), syscall.ENOSPC},
		{"a new group", g.write("new", joined), syscall.ENOSPC},
	} {
		if !errors.Is(step.err, step.want) {
			t.Errorf("%s: got %v, want %v", step.name, step.err, step.want)
		}
	}
}

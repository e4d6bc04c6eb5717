package cluster

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/bubbletest"
)

const nodeTimeout = 5 * time.Second

// database is a [Store] in memory. It loses every hint, so the nodes rely on polls alone.
type database struct {
	Store
	mutex  sync.Mutex
	view   View
	beats  map[int32]time.Time
	layout int64
	// disconnected has the nodes that are not found connected, and restarts is how often every connection has been lost.
	disconnected   map[int32]bool
	restarts       int
	presenceChecks int
	// away fails every heartbeat.
	away bool
	// These are what each log's engine has been told: the other nodes' inline rates, and to copy its log.
	toldRates  map[int64][]int64
	toldToCopy map[int64]bool
}

func newDatabase() *database {
	shards := slices.Repeat([]Shard{{Target: NoNode}}, catalog.Shards)
	return &database{
		view: View{Layout: Layout{Shards: shards}}, beats: map[int32]time.Time{}, disconnected: map[int32]bool{},
		toldRates: map[int64][]int64{}, toldToCopy: map[int64]bool{},
	}
}

// change runs f under the lock, and makes the next poll read the layout again.
func (d *database) change(f func()) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.layout++
	f()
}

func (d *database) Join(_ context.Context, self Node, incarnation string, _ func([]Node) error) (int64, error) {
	self.Incarnation = incarnation
	d.change(func() {
		d.view.Nodes, d.beats[self.ID] = append(d.view.Nodes, self), time.Now()
		d.view.Logs = append(d.view.Logs, catalog.Log{Number: self.Log, Node: self.ID, State: catalog.LogLive})
	})
	return 0, nil
}

func (d *database) Heartbeat(_ context.Context, self Node, _, _ string) (err error) {
	d.change(func() {
		if d.away {
			err = errors.New("no connection")
			return
		}
		n := &d.view.Nodes[self.ID-1]
		n.State, n.InlineRate, d.beats[self.ID] = self.State, self.InlineRate, time.Now()
	})
	return err
}

func (d *database) Survey(context.Context) (s Survey, _ error) {
	d.change(func() {
		s = Survey{Nodes: slices.Clone(d.view.Nodes), Layout: d.layout}
		for i, n := range s.Nodes {
			s.Nodes[i].Silence = time.Since(d.beats[n.ID])
		}
	})
	return s, nil
}

func (d *database) CheckPresence(context.Context, []string) (presence Presence, _ error) {
	d.change(func() {
		d.presenceChecks++
		presence.Connection = strconv.Itoa(d.restarts)
		for _, n := range d.view.Nodes {
			if !d.disconnected[n.ID] {
				presence.Connected = append(presence.Connected, n.Incarnation)
			}
		}
	})
	return presence, nil
}

func (d *database) Layout(context.Context) (l Layout, _ error) {
	d.change(func() { l = Layout{slices.Clone(d.view.Logs), slices.Clone(d.view.Shards)} })
	return l, nil
}

func (d *database) Place(_ context.Context, plan func(*View) error) (err error) {
	d.change(func() { err = plan(&d.view) })
	return err
}

func (*database) Send(context.Context, []Hint) error { return nil }

func (*database) Listen(context.Context, func(Hint)) error { return nil }

// fakeEngine keeps its leases in the database.
type fakeEngine struct {
	db  *database
	log int64
}

func (e fakeEngine) Log() int64                      { return e.log }
func (fakeEngine) StoreFailure() error               { return nil }
func (fakeEngine) Checkpoint(context.Context) error  { return nil }
func (fakeEngine) ProbeStores(context.Context) error { return nil }
func (fakeEngine) CheckLive(context.Context) error   { return nil }
func (e fakeEngine) Claim(shards []int) error        { return e.move(shards, 0, e.log) }
func (e fakeEngine) Release(shards []int) error      { return e.move(shards, e.log, 0) }

func (e fakeEngine) InlineRate() int64 { return 1000 * e.log }
func (e fakeEngine) CopyLog()          { e.db.change(func() { e.db.toldToCopy[e.log] = true }) }

func (e fakeEngine) ShareBudget(others []int64) {
	e.db.change(func() { e.db.toldRates[e.log] = others })
}

func (e fakeEngine) move(shards []int, from, to int64) error {
	e.db.change(func() {
		for _, shard := range shards {
			if s := &e.db.view.Shards[shard]; s.Log == from {
				s.Log, s.Epoch = to, s.Epoch+1
			}
		}
	})
	return nil
}

func (e fakeEngine) Lease(shard int) (catalog.Lease, error) {
	e.db.mutex.Lock()
	defer e.db.mutex.Unlock()
	if s := e.db.view.Shards[shard]; s.Log == e.log {
		return catalog.Lease{Shard: shard, Epoch: s.Epoch}, nil
	}
	return catalog.Lease{}, core.ErrNotOwner
}

func (e fakeEngine) TakeOver(_ context.Context, log int64) error {
	e.db.change(func() {
		e.db.view.Logs = slices.DeleteFunc(e.db.view.Logs, func(l catalog.Log) bool { return l.Number == log })
		for shard, s := range e.db.view.Shards {
			if s.Log == log {
				e.db.view.Shards[shard].Log = 0
			}
		}
	})
	return nil
}

// startTwo returns two nodes that each own half of the shards.
func startTwo(t *testing.T) (first, second *Membership) {
	nodes := startNodes(t, newDatabase(), 2)
	wantShards(t, nodes[0], catalog.Shards/2)
	wantShards(t, nodes[1], catalog.Shards/2)
	return nodes[0], nodes[1]
}

// startNodes returns nodes, with ids from 1, that have shared out the shards.
func startNodes(t *testing.T, db *database, count int32) (nodes []*Membership) {
	for id := int32(1); id <= count; id++ {
		config := Config{Self: Node{ID: id, Slots: 1}, Store: db, Interval: time.Second, Timeout: nodeTimeout}
		m, err := Join(t.Context(), fakeEngine{db: db, log: int64(id)}, config)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { m.Close(context.Background(), false) })
		m.Start(Hooks{ShardsMoved: func() {}})
		m.AwaitShards(t.Context())
		nodes = append(nodes, m)
	}
	time.Sleep(2 * nodeTimeout)
	return nodes
}

func wantShards(t *testing.T, m *Membership, want int) {
	t.Helper()
	if got := m.OwnedShards(); got != want {
		t.Fatalf("node %d owns %d shards, want %d", m.ID(), got, want)
	}
}

func TestANodeThatLeavesHandsItsShardsOver(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		first, second := startTwo(t)
		if !second.Leave(t.Context()) {
			t.Fatal("the leaving node saw no other node")
		}
		wantShards(t, first, catalog.Shards)
	})
}

func TestASilentNodeIsTakenOverOnlyAfterTheTimeout(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		first, second := startTwo(t)
		call, cancel := first.WhileServing(t.Context(), first.Nodes()[1])
		defer cancel()
		second.Close(t.Context(), false)
		time.Sleep(nodeTimeout / 2)
		wantShards(t, first, catalog.Shards/2)
		time.Sleep(nodeTimeout)
		wantShards(t, first, catalog.Shards)
		if call.Err() == nil {
			t.Error("a call to the silent node has not been cancelled")
		}
	})
}

func TestAwaitOwnerWaitsForTheNextOwner(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		first, second := startTwo(t)
		former, _ := first.Owner(0)
		from, to := first, second
		if !former.Local {
			from, to = second, first
		}
		if err := from.Transfer(t.Context(), 0, to.ID()); err != nil {
			t.Fatal(err)
		}
		if next, found := to.AwaitOwner(t.Context(), 0, &former); !found || !next.Local || next.Epoch <= former.Epoch {
			t.Errorf("after %+v came %+v, %v", former, next, found)
		}
	})
}

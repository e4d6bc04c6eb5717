package group

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/bubbletest"
)

const (
	groupID = "orders"
	session = 10 * time.Second
)

var errDatabase = errors.New("the database is down")

// world is the store and the broker of one group, with faults on demand.
type world struct {
	Store    // nil: nobody reads __consumer_offsets
	mutex    sync.Mutex
	snapshot *classic.Snapshot
	offsets  map[core.StreamID]Offset
	loads    int
	writes   int
	// overwrites has the hint of each write that has landed.
	overwrites []int
	faults
}

// broker has no topics, since a classic group asks for none.
func (w *world) broker() Broker {
	return Broker{Lease: w.Lease, PublishOffsets: func(broker.OffsetsSource) {}}
}

type faults struct {
	epoch      int32 // as the broker knows it
	takenOver  bool  // the store knows of a later epoch
	leaseErr   error
	loadErr    error
	writeErr   error
	writeLands bool // despite writeErr
	writeTime  time.Duration
}

func (w *world) set(f faults) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.faults = f
}

func (w *world) Lease(shard int) (catalog.Lease, error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return catalog.Lease{Shard: shard, Epoch: w.epoch}, w.leaseErr
}

func (w *world) Load(context.Context, string) (Snapshot, error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.loads++
	switch {
	case w.loadErr != nil:
		return Snapshot{}, w.loadErr
	case w.snapshot == nil:
		return Snapshot{}, ErrNoGroup
	}
	return Snapshot{Type: Classic, Classic: *w.snapshot}, nil
}

func (w *world) Write(ctx context.Context, lease catalog.Lease, change Change) error {
	w.mutex.Lock()
	f := w.faults
	w.mutex.Unlock()
	select {
	case <-time.After(f.writeTime):
	case <-ctx.Done():
		return ctx.Err()
	}
	if f.takenOver || lease != (catalog.Lease{Shard: cluster.ShardOf(change.GroupID), Epoch: f.epoch}) {
		return core.ErrFenced
	}
	if f.writeErr != nil && !f.writeLands {
		return f.writeErr
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.writes, w.overwrites = w.writes+1, append(w.overwrites, change.Overwrites)
	if change.Snapshot != nil {
		w.snapshot = change.Snapshot
	} else if w.snapshot == nil {
		w.snapshot = &classic.Snapshot{State: classic.Empty}
	}
	for _, offset := range change.Offsets {
		w.offsets[offset.Stream] = offset
	}
	return f.writeErr
}

func (w *world) Offsets(_ context.Context, _ string, streams []core.StreamID) (found []Offset, _ error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for _, stream := range streams {
		if offset, ok := w.offsets[stream]; ok {
			found = append(found, offset)
		}
	}
	return found, w.loadErr
}

// List and Unchanged find none: listings are tested on the real tables.
func (*world) List(context.Context, string, int) ([]Listed, error) { return nil, nil }

func (*world) Unchanged(context.Context, time.Time, Age, int) ([]Age, error) { return nil, nil }

func (w *world) AllOffsets(context.Context, string) (found []PartitionOffset, _ error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for _, offset := range w.offsets {
		found = append(found, PartitionOffset{Offset: offset})
	}
	return found, w.loadErr
}

type harness struct {
	*testing.T
	*Coordinator
	world *world
	who   auth.Principal
}

// run runs test in a bubble, which fails if a goroutine outlives Close.
func run(t *testing.T, test func(*harness)) {
	bubbletest.Run(t, func(t *testing.T) {
		h := &harness{T: t, world: &world{offsets: map[core.StreamID]Offset{}}, who: auth.Trusted()}
		h.start()
		defer func() { h.Close() }()
		test(h)
	})
}

func (h *harness) start() {
	h.Coordinator = New(Config{Store: h.world, Broker: h.world.broker(), MaxMembers: 10})
}

func (h *harness) restart() {
	h.Close()
	h.start()
}

func joinRequest(id classic.MemberID) classic.JoinRequest {
	return classic.JoinRequest{
		Identity: classic.Identity{MemberID: id}, ClientID: "app", ProtocolType: "consumer",
		SessionTimeout: session, RebalanceTimeout: time.Minute,
		Protocols: []classic.Protocol{{Name: "range", Metadata: []byte("topics")}},
	}
}

func (h *harness) join(id classic.MemberID) *Pending[classic.JoinResult] {
	return h.Join(h.who, groupID, joinRequest(id))
}

func (h *harness) sync(m classic.JoinResult) *Pending[classic.SyncResult] {
	return h.Sync(h.who, groupID, classic.SyncRequest{
		Identity: classic.Identity{MemberID: m.MemberID}, Generation: m.Generation,
		Assignments: map[classic.MemberID][]byte{m.MemberID: []byte("work")},
	})
}

// stableMember returns the only member of a stable group.
func (h *harness) stableMember() classic.JoinResult {
	m := succeed(h, h.join(""))
	succeed(h, h.sync(m))
	return m
}

func (h *harness) heartbeat(m classic.JoinResult) *Pending[struct{}] {
	return h.Heartbeat(h.who, groupID, classic.Identity{MemberID: m.MemberID}, m.Generation)
}

func (h *harness) commit(m classic.JoinResult, offsets ...Offset) *Pending[[]error] {
	commit := Commit{Identity: classic.Identity{MemberID: m.MemberID}, Generation: m.Generation}
	for _, offset := range offsets {
		commit.Offsets = append(commit.Offsets, PartitionOffset{Offset: offset})
	}
	return h.CommitOffsets(h.who, groupID, commit)
}

func outsider() classic.JoinResult { return classic.JoinResult{Generation: -1} }

func (h *harness) groupsInMemory() int {
	synctest.Wait()
	h.groups.mutex.Lock()
	defer h.groups.mutex.Unlock()
	return len(h.groups.queues)
}

func succeed[T any](h *harness, p *Pending[T]) T {
	h.Helper()
	return expect(h, p, nil)
}

func expect[T any](h *harness, p *Pending[T], want error) T {
	h.Helper()
	result, err := p.Wait(h.Context())
	if !errors.Is(err, want) {
		h.Fatalf("got %v, want %v", err, want)
	}
	return result
}

func answered[T any](p *Pending[T]) bool {
	synctest.Wait()
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Stage is tested with the real tables, through package kafka.
func (*world) Stage(context.Context, catalog.Lease, Staged) error { return errors.ErrUnsupported }

// Package cluster decides which node owns which shard, and knows where the other nodes are.
//
// Invariant: nothing here keeps records safe. The engine's fence does that, whatever a node believes. Clocks and
// timeouts in this package decide only how soon things happen.
//
// Nodes never talk to one another. Each node's poller writes a heartbeat to the database and reads the other
// nodes' heartbeats into a snapshot. Other loops act on each new snapshot. The balancer renews the placement,
// which names a target node for each shard, and claims and frees shards to match. The rescuer takes over the
// logs of nodes that are dead, are silent or have lost the store. The follower applies changes to topics and
// configs. On two of the nodes, the monitor finds dead nodes by watching their connections to the database.
// A [Hint] only makes a node read the database sooner.
//
// The package touches only its [Engine] and its [Store]. It is Pico's own, and not a promised API.
package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/wake"
)

// Engine is what a membership needs of this node's [core.Engine].
type Engine interface {
	Log() int64
	Lease(shard int) (catalog.Lease, error)
	Claim(shards []int) error
	Release(shards []int) error
	Checkpoint(ctx context.Context) error
	TakeOver(ctx context.Context, log int64) error
	CheckLive(ctx context.Context) error
	StoreFailure() error
	ProbeStores(ctx context.Context) error
	InlineRate() int64
	ShareBudget(others []int64)
	CopyLog()
}

// Config is what a [Membership] is made from.
type Config struct {
	// Self needs its ID, Addresses, Unshareable and Slots.
	Self Node
	// Store is nil for a node that is alone. Such a node owns every shard, and ignores Interval and Timeout.
	Store Store
	// Interval is the time between heartbeats. A node that has been silent for Timeout is taken over.
	Interval, Timeout time.Duration
	// Activity, if set, returns a text for each heartbeat to carry.
	Activity func() string
	Logger   *slog.Logger
}

// Hooks tell the rest of the node what has happened in the cluster. Only CatchUp may block.
type Hooks struct {
	// CatchUp applies the changes numbered above after, and returns the last number applied.
	CatchUp func(ctx context.Context, after int64) (int64, error)
	// StreamsCreated is called after any node creates streams, and ShardsMoved after this node gains or loses shards.
	StreamsCreated, ShardsMoved func()
	HintReceived                func(Hint)
}

// Membership is one node's part in a cluster. It is safe for concurrent use.
type Membership struct {
	config Config
	engine Engine
	poller *poller
	hints  *hintQueue
	// unownedSince is when a caller first found a shard without an owner. It is nil while every shard has an owner.
	unownedSince atomic.Pointer[time.Time]

	ctx   context.Context
	stop  context.CancelCauseFunc
	loops sync.WaitGroup
}

// CheckJoin returns the error that [Join] would return for the nodes that are in the cluster now.
// Call it before opening the engine, because opening takes over any running process with the same node id.
func CheckJoin(ctx context.Context, c Config) error {
	if c.Store == nil {
		return nil
	}
	survey, err := c.Store.Survey(ctx)
	if err != nil {
		return err
	}
	return c.checkOthers(survey.Nodes)
}

func (c Config) checkOthers(nodes []Node) error {
	for _, n := range nodes {
		switch {
		case n.ID == c.Self.ID || n.State == Left:
		case n.Unshareable != "":
			return fmt.Errorf("node %d cannot share the cluster: %s; stop it cleanly, and put every node's storage and log in S3 or Postgres",
				n.ID, n.Unshareable)
		case c.Self.Unshareable != "" && n.Silence < c.Timeout:
			return fmt.Errorf("node %d is running, and this one cannot share the cluster: %s; use the same --storage and --wal",
				n.ID, c.Self.Unshareable)
		}
	}
	return nil
}

// Join records the node in the database. The node claims no shards until [Membership.Start].
func Join(ctx context.Context, e Engine, c Config) (*Membership, error) {
	c.Self.State, c.Self.Log, c.Logger = Up, e.Log(), cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	if c.Activity == nil {
		c.Activity = func() string { return "" }
	}
	m := &Membership{config: c, engine: e, hints: &hintQueue{pending: map[Hint]struct{}{}, wake: make(chan struct{}, 1)}}
	m.ctx, m.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	m.poller = &poller{
		config: c, engine: e, hints: m.hints, monitor: &monitor{config: c}, incarnation: rand.Text(), stopped: m.ctx.Done(),
		afterPoll: func() { m.checkAllOwned() }, wake: make(chan struct{}, 1),
	}
	m.poller.state.Store(new(Up))
	if m.Alone() {
		return m, nil
	}
	if err := m.poller.join(ctx); err != nil {
		m.stop(err)
		return nil, err
	}
	return m, nil
}

// Start runs the loops that claim the node's share of the shards and follow the other nodes.
func (m *Membership) Start(hooks Hooks) {
	if m.Alone() {
		return
	}
	p := m.poller
	b := &balancer{config: m.config, engine: m.engine, poller: p, shardsMoved: hooks.ShardsMoved}
	r := &rescuer{config: m.config, engine: m.engine, announce: p.announce}
	f := &follower{poller: p, hooks: hooks, lastStream: p.latest.Load().Survey.LastStream}
	m.loops.Go(func() { m.stop(p.run(m.ctx)) })
	m.loops.Go(func() { p.eachSnapshot(m.ctx, "move shards", b.balance) })
	m.loops.Go(func() { p.eachSnapshot(m.ctx, "check this node's log", b.noticeTakeover) })
	m.loops.Go(func() { p.eachSnapshot(m.ctx, "take over a log", r.rescue) })
	m.loops.Go(func() { p.eachSnapshot(m.ctx, "follow the changes to topics", f.follow) })
	m.loops.Go(func() { p.monitor.run(m.ctx, p.latest.Load, func() { wake.Notify(p.wake) }) })
	m.loops.Go(func() { p.listen(m.ctx, hooks.HintReceived) })
	m.loops.Go(func() { m.hints.send(m.ctx, m.config.Store) })
}

// Alone reports whether the cluster can have no other node.
func (m *Membership) Alone() bool { return m.config.Store == nil }

// ID returns this node's id, which Kafka clients see as the broker id.
func (m *Membership) ID() int32 { return m.config.Self.ID }

// Timeout returns how long a node may be silent before it is taken over.
func (m *Membership) Timeout() time.Duration { return m.config.Timeout }

// Done is closed when the node cannot stay in the cluster.
func (m *Membership) Done() <-chan struct{} { return m.ctx.Done() }

// Err says why [Membership.Done] is closed, and is nil before that.
func (m *Membership) Err() error { return context.Cause(m.ctx) }

// Ready returns nil unless the node has lost touch with the cluster.
func (m *Membership) Ready() error {
	if m.Alone() || time.Since(m.poller.latest.Load().began) < m.config.Timeout {
		return nil
	}
	return fmt.Errorf("%w: the database has not answered a heartbeat for %v", core.ErrUnavailable, m.config.Timeout)
}

// Nodes lists the nodes that serve, in order of id. This node is always among them.
func (m *Membership) Nodes() []Node {
	if m.Alone() {
		return []Node{m.config.Self}
	}
	s := m.poller.latest.Load()
	return slices.DeleteFunc(slices.Clone(s.Nodes), func(n Node) bool { return !s.Serves(n) && n.ID != m.ID() })
}

// View reads the cluster afresh. If ctx ends first, it returns the cluster as last read.
func (m *Membership) View(ctx context.Context) *View {
	if m.Alone() {
		self := m.poller.self()
		self.PlacedSlots = self.Slots
		v := &View{[]Node{self}, Layout{Logs: []catalog.Log{{Number: self.Log, Node: self.ID, State: catalog.LogLive}}}}
		for shard := range catalog.Shards {
			owner, _ := m.Owner(shard)
			v.Shards = append(v.Shards, Shard{self.Log, owner.Epoch, self.ID})
		}
		return v
	}
	began := time.Now()
	m.poller.await(ctx, func(s *snapshot) bool { return s.began.After(began) })
	return &m.poller.latest.Load().View
}

// Activities returns each node's latest [Config.Activity]. If the database fails, it returns only this node's.
func (m *Membership) Activities(ctx context.Context) map[int32]string {
	all := map[int32]string{}
	if !m.Alone() {
		if stored, err := m.config.Store.Activities(ctx); err == nil {
			all = stored
		}
	}
	all[m.ID()] = m.config.Activity()
	return all
}

// SendHint queues a hint for the other nodes. It does not block.
func (m *Membership) SendHint(h Hint) {
	if !m.Alone() {
		m.hints.add(h)
	}
}

// AppliedChange returns the number of the last change that this node has applied to its caches.
func (m *Membership) AppliedChange() int64 { return m.poller.appliedChange.Load() }

// Propagate waits until every running node has applied all the changes made so far, for at most the node timeout.
func (m *Membership) Propagate(ctx context.Context) {
	if m.Alone() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, m.config.Timeout)
	defer cancel()
	m.hints.add(PollHint())
	began, change := time.Now(), int64(-1)
	m.poller.await(ctx, func(s *snapshot) bool {
		if change < 0 && s.began.After(began) {
			change = s.Survey.Change
		}
		return change >= 0 && !slices.ContainsFunc(s.Nodes, func(n Node) bool {
			return n.AppliedChange < change && s.Serves(n) && n.Silence < m.config.Timeout
		})
	})
}

// Transfer moves a shard to a node. The shard stays there until a node joins or leaves, or a node's slots change.
func (m *Membership) Transfer(ctx context.Context, shard int, to int32) error {
	return m.poller.place(ctx, func(v *View) error {
		switch n, found := v.Node(to); {
		case !found:
			return fmt.Errorf("%w: %d", ErrNoNode, to)
		case !v.canTakeShards(n, m.config.Timeout):
			return fmt.Errorf("%w: %d", ErrNotUp, to)
		}
		err := v.place()
		v.Shards[shard].Target = to
		return err
	})
}

// SetSlots changes a node's weight, until that node is started with a different weight.
func (m *Membership) SetSlots(ctx context.Context, id int32, slots int) error {
	return m.poller.place(ctx, func(v *View) error {
		i := slices.IndexFunc(v.Nodes, func(n Node) bool { return n.ID == id })
		if i < 0 {
			return fmt.Errorf("%w: %d", ErrNoNode, id)
		}
		v.Nodes[i].Slots = slots
		return v.place()
	})
}

// Leave waits until the node has handed all its shards over, no node is left to take them, or ctx ends.
// It reports whether any other node serves.
func (m *Membership) Leave(ctx context.Context) (others bool) {
	if m.Alone() {
		return false
	}
	m.poller.state.Store(new(Leaving))
	m.poller.await(ctx, func(s *snapshot) bool {
		self, _ := s.Node(m.ID())
		others = slices.ContainsFunc(s.Nodes, func(n Node) bool { return n.ID != m.ID() && s.canTakeShards(n, m.config.Timeout) })
		return !others || self.State == Leaving && self.PlacedSlots == 0 && m.OwnedShards() == 0 && m.checkAllOwned()
	})
	return others
}

// Close comes after the engine's Close. If that was clean, it tells the other nodes that this node has left.
func (m *Membership) Close(ctx context.Context, clean bool) {
	m.stop(nil)
	m.loops.Wait()
	if !clean || m.Alone() {
		return
	}
	m.poller.state.Store(new(Left))
	if err := m.poller.heartbeat(ctx, m.poller.self()); err == nil {
		_ = m.config.Store.Send(ctx, []Hint{PollHint()}) // if this fails, the others find out at their next poll
	}
}

// handoverWait is how long a caller waits for a shard that is between owners. Waiting pays, because a client
// that is told the next owner continues at once, whereas a client that is told nothing backs off for much longer.
const handoverWait = 1500 * time.Millisecond

// ShardOf returns the shard of a group id or a transactional id: its CRC-32 (IEEE) modulo [catalog.Shards].
// All nodes must agree on this function, so it can never change.
func ShardOf(id string) int { return int(crc32.ChecksumIEEE([]byte(id)) % catalog.Shards) }

// Owner is the node that serves a shard.
type Owner struct {
	Node
	// Epoch rises each time the shard changes hands.
	Epoch int32
	// Local is set if the owner is this node.
	Local bool
}

// Owner returns the node that serves a shard, and false if the shard is between owners.
// The answer is certain only if it is this node. Any other answer comes from the last poll.
func (m *Membership) Owner(shard int) (Owner, bool) {
	if lease, err := m.Lease(shard); err == nil {
		return Owner{m.config.Self, lease.Epoch, true}, true
	}
	if m.Alone() {
		return Owner{}, false
	}
	s := m.poller.latest.Load()
	n, served := s.Owner(shard)
	return Owner{Node: n, Epoch: s.Shards[shard].Epoch}, served && n.ID != m.ID()
}

// OwnerOfStream is [Membership.Owner] for the shard of a partition's stream.
func (m *Membership) OwnerOfStream(id core.StreamID) (Owner, bool) {
	return m.Owner(catalog.ShardOf(id))
}

// Lease returns this node's proof that it owns a shard, which fences its writes to the database.
// It returns [core.ErrNotOwner] if the node does not own the shard.
func (m *Membership) Lease(shard int) (catalog.Lease, error) { return m.engine.Lease(shard) }

// OwnedShards counts the shards that this node serves.
func (m *Membership) OwnedShards() (count int) {
	for shard := range catalog.Shards {
		if _, err := m.Lease(shard); err == nil {
			count++
		}
	}
	return count
}

// AwaitOwner is [Membership.Owner], but waits briefly if the shard is being handed over. If the caller
// has found that an owner has lost the shard, it passes that owner as former, and waits for a later owner.
func (m *Membership) AwaitOwner(ctx context.Context, shard int, former *Owner) (owner Owner, found bool) {
	if former == nil {
		owner, found = m.Owner(shard)
	} else if !m.Alone() {
		waiting, cancel := context.WithTimeout(ctx, handoverWait)
		defer cancel()
		found = m.poller.await(waiting, func(*snapshot) (served bool) {
			owner, served = m.Owner(shard)
			return served && owner.Epoch > former.Epoch
		})
	}
	if found {
		return owner, true
	}
	m.AwaitHandovers(ctx)
	return m.Owner(shard)
}

// AwaitHandovers waits briefly if any shard is between owners. It is for a request that will look up many owners.
func (m *Membership) AwaitHandovers(ctx context.Context) {
	if m.Alone() {
		return
	}
	if owned := m.checkAllOwned(); owned || m.Ready() != nil {
		return
	}
	// All callers share one deadline, so that a shard that stays without an owner does not slow every request.
	m.unownedSince.CompareAndSwap(nil, new(time.Now()))
	if since := m.unownedSince.Load(); since != nil {
		ctx, cancel := context.WithDeadline(ctx, since.Add(handoverWait))
		defer cancel()
		m.poller.await(ctx, func(*snapshot) bool { return m.checkAllOwned() })
	}
}

// AwaitShards waits until this node owns the shards placed on it and every other shard has an owner, or until ctx ends.
func (m *Membership) AwaitShards(ctx context.Context) {
	if m.Alone() {
		return
	}
	m.poller.await(ctx, func(s *snapshot) bool {
		for shard := range catalog.Shards {
			if owner, _ := s.Owner(shard); s.Shards[shard].Target == m.ID() && owner.ID != m.ID() && owner.Silence < m.config.Timeout {
				return false
			}
		}
		return s.isPlaced() && m.checkAllOwned()
	})
}

// checkAllOwned reports whether every shard has an owner. If so, it resets the deadline of [Membership.AwaitHandovers].
func (m *Membership) checkAllOwned() bool {
	for shard := range catalog.Shards {
		if _, found := m.Owner(shard); !found {
			return false
		}
	}
	m.unownedSince.Store(nil)
	return true
}

// WhileServing returns a context that also ends when node n stops or is taken over. Without it, a call
// to a frozen node would never end.
func (m *Membership) WhileServing(ctx context.Context, n Node) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	log, live := m.poller.latest.Load().liveLogs[n.Log]
	if !live {
		cancel()
		return ctx, cancel
	}
	stop := context.AfterFunc(log.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

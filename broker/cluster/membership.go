// Package cluster decides which node owns which shard, and knows where the other nodes are.
//
// Invariant: nothing here keeps records safe. The engine's fence does that, whatever a node believes. Clocks and
// timeouts in this package decide only how soon things happen.
//
// Nodes never talk to one another. Each node's poller writes a heartbeat to the database and reads the other
// nodes' heartbeats into a snapshot. Other loops act on each new snapshot. The balancer renews the placement,
// which names a target node for each shard, and claims and releases shards to match. The rescuer takes over the
// logs of nodes that are silent or have lost the store. A third loop applies changes to topics and configs.
// A [Hint] only makes a node poll sooner.
//
// The package touches only its [Engine] and its [Store]. It is Pico's own, and not a promised API.
package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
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
		config: c, engine: e, hints: m.hints, incarnation: rand.Text(), stopped: m.ctx.Done(),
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
	f := &changeFollower{poller: p, hooks: hooks, lastStream: p.latest.Load().Survey.LastStream}
	m.loops.Go(func() { m.stop(p.run(m.ctx)) })
	m.loops.Go(func() { p.eachSnapshot(m.ctx, "move shards", b.balance) })
	m.loops.Go(func() { p.eachSnapshot(m.ctx, "check this node's log", b.noticeTakeover) })
	m.loops.Go(func() { p.eachSnapshot(m.ctx, "take over a log", r.rescue) })
	m.loops.Go(func() { p.eachSnapshot(m.ctx, "follow the changes to topics", f.follow) })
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

// Close stops the loops. Call it after closing the engine. If that was clean, Close tells the other nodes that this node has left.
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

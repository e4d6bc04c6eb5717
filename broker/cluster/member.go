// Package cluster decides which node owns which shard, and knows where the others are.
//
// Nodes have no protocol among them. Each writes its heartbeat to the database and reads the
// others', and a few loops then act on what it has read: one renews the placement, and claims
// and releases shards to match it; one takes over the logs of nodes that are silent or have lost
// the store; one follows changes to topics.
//
// All of that is only policy. Whatever a node believes, it is the engine's fence that
// keeps records safe, so clocks and timeouts decide how soon things happen, and never what is true.
package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pico/pico/engine/core"
)

// Config is what a [Membership] is made from.
type Config struct {
	// Self needs its ID, Addresses, Sole and Slots.
	Self Node
	// Store is nil for a node that is alone. Its engine is not shared, and the rest is not needed.
	Store Store
	// A node that has been silent for Timeout is taken over.
	Interval, Timeout time.Duration
	// Activity, if set, gives a text for each heartbeat to carry.
	Activity func() string
	Logger   *slog.Logger
}

// Hooks is what a node keeps in step with the cluster. Only CatchUp may block.
type Hooks struct {
	// CatchUp takes in the changes after one, and returns the last.
	CatchUp func(ctx context.Context, after int64) (int64, error)
	// StreamsCreated follows the creation of streams, and Moved any change in the node's own shards.
	StreamsCreated, ShardsMoved func()
	HintReceived                func(Hint)
}

// Membership is one node's part in a cluster. It is safe for concurrent use.
type Membership struct {
	config      Config
	engine      *core.Engine
	incarnation string
	follower    Hooks

	latest atomic.Pointer[sighting]
	state  atomic.Pointer[State]
	seen   atomic.Int64
	// unsettled is since when some shard has been known to have no owner.
	unsettled atomic.Pointer[time.Time]
	// lastAttempted is the log whose takeover was last announced.
	lastAttempted int64
	// probedAt is when the rescuer last probed the stores, and reachesStores how that went.
	probedAt      time.Time
	reachesStores bool
	// poll asks for a survey now, and unsent has the sender look at hints.
	poll, unsent chan struct{}

	ctx     context.Context
	stop    context.CancelCauseFunc
	working sync.WaitGroup

	mutex sync.Mutex
	hints map[Hint]struct{}
}

// A sighting is the outcome of a poll.
type sighting struct {
	View
	Survey Survey
	// began is before it was read. steady is set if polls had then gone well for a whole timeout.
	began  time.Time
	steady bool
	lives  map[int64]life
	// outdated is closed when there is another.
	outdated chan struct{}
}

// CheckJoin returns the error that [Join] would for the nodes that are there. It is for before an engine
// is opened, as that takes over any process with the same id.
func CheckJoin(ctx context.Context, c Config) error {
	if c.Store == nil {
		return nil
	}
	survey, err := c.Store.Survey(ctx)
	if err != nil {
		return err
	}
	return c.admit(survey.Nodes)
}

func (c Config) admit(others []Node) error {
	for _, n := range others {
		switch {
		case n.ID == c.Self.ID || n.State == Left:
		case n.Unshareable != "":
			return fmt.Errorf("node %d cannot share the cluster: %s; stop it cleanly, and put every node's storage and log in S3 or Postgres", n.ID, n.Unshareable)
		case c.Self.Unshareable != "" && n.Silence < c.Timeout:
			return fmt.Errorf("node %d is running, and this one cannot share the cluster: %s; use the same --storage and --wal", n.ID, c.Self.Unshareable)
		}
	}
	return nil
}

// Join makes the node known. It owns nothing new until [Member.Start].
func Join(ctx context.Context, e *core.Engine, c Config) (*Membership, error) {
	c.Self.State, c.Self.Log, c.Logger = Up, e.Log(), cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	m := &Membership{
		config: c, engine: e, incarnation: rand.Text(),
		poll: make(chan struct{}, 1), unsent: make(chan struct{}, 1), hints: map[Hint]struct{}{},
	}
	m.ctx, m.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	if m.state.Store(new(Up)); m.Alone() {
		return m, nil
	}
	seen, err := c.Store.Join(ctx, c.Self, m.incarnation, c.admit)
	if m.seen.Store(seen); err == nil {
		m.latest.Store(&sighting{outdated: make(chan struct{})})
		err = m.survey(ctx, false)
	}
	if err != nil {
		m.stop(err)
		return nil, err
	}
	return m, nil
}

// Start has the node take its share, and keep up with the others.
func (m *Membership) Start(f Hooks) {
	if m.follower = f; m.Alone() {
		return
	}
	for _, loop := range []func(){m.watch, m.steer, m.rescue, m.noticeTakeover, m.follow, m.listen, m.send} {
		m.working.Go(loop)
	}
}

// Alone reports whether there can be no other node.
func (m *Membership) Alone() bool { return m.config.Store == nil }

// ID is this node's.
func (m *Membership) ID() int32 { return m.config.Self.ID }

// Timeout is how long a node may be silent.
func (m *Membership) Timeout() time.Duration { return m.config.Timeout }

// Done is closed when the node can be a member no longer, and Err then says why.
func (m *Membership) Done() <-chan struct{} { return m.ctx.Done() }

// Err is nil until [Member.Done].
func (m *Membership) Err() error { return context.Cause(m.ctx) }

// Ready returns nil unless the node has lost touch with the cluster.
func (m *Membership) Ready() error {
	if m.Alone() || time.Since(m.latest.Load().began) < m.config.Timeout {
		return nil
	}
	return fmt.Errorf("%w: the database has not answered a heartbeat for %v", core.ErrUnavailable, m.config.Timeout)
}

// Leave hands all the node's shards over, unless no node is left to take them, or ctx ends first.
// It reports whether any other serves.
func (m *Membership) Leave(ctx context.Context) (others bool) {
	if m.Alone() {
		return false
	}
	m.state.Store(new(Leaving))
	m.await(ctx, func(s *sighting) bool {
		self, _ := s.Node(m.ID())
		others = false
		for _, n := range s.Nodes {
			others = others || n.ID != m.ID() && s.isStaying(n) && n.Silence < m.config.Timeout
		}
		return !others || self.State == Leaving && self.PlacedSlots == 0 && m.OwnedShards() == 0 && m.noteSettled()
	})
	return others
}

// Close comes after the engine's. If that was clean, the others learn that the node has left.
func (m *Membership) Close(ctx context.Context, clean bool) {
	m.stop(nil)
	if m.working.Wait(); clean && !m.Alone() {
		m.state.Store(new(Left))
		if m.config.Store.Heartbeat(ctx, m.self(), m.incarnation, m.activity()) == nil {
			_ = m.config.Store.Send(ctx, []Hint{PollHint()}) // they also poll
		}
	}
}

func (m *Membership) self() Node {
	self := m.config.Self
	self.State, self.Log, self.AppliedChange = *m.state.Load(), m.engine.Log(), m.seen.Load()
	self.LostStore = m.engine.StoreTrouble() != nil
	return self
}

func notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

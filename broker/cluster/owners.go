package cluster

import (
	"context"
	"hash/crc32"
	"slices"
	"time"

	"github.com/pico/pico/engine/catalog"
)

// handoverPatience is how long a caller waits for shards that are between owners. A client that is
// told the next one goes on at once, and one that is told nothing backs off for much longer.
const handoverPatience = 1500 * time.Millisecond

// Owner is a node, and the epoch in which it has a shard.
type Owner struct {
	Node
	Epoch int32
}

// Owner says who serves a shard, if any node does. Only of this node is that certain.
func (m *Member) Owner(shard int) (Owner, bool) {
	if lease, err := m.engine.Lease(shard); err == nil {
		return Owner{m.config.Self, lease.Epoch}, true
	}
	if m.Alone() {
		return Owner{}, false
	}
	s := m.latest.Load()
	n, served := s.Owner(shard)
	return Owner{n, s.Shards[shard].Epoch}, served && n.ID != m.ID()
}

// Owns reports whether this node serves a shard.
func (m *Member) Owns(shard int) bool {
	_, err := m.engine.Lease(shard)
	return err == nil
}

// Nodes lists those that serve, by id. This one is always among them.
func (m *Member) Nodes() []Node {
	if m.Alone() {
		return []Node{m.config.Self}
	}
	s := m.latest.Load()
	return slices.DeleteFunc(slices.Clone(s.Nodes), func(n Node) bool { return !s.Serves(n) && n.ID != m.ID() })
}

// View reads the cluster anew, or if ctx ends first returns it as last read.
func (m *Member) View(ctx context.Context) *View {
	if m.Alone() {
		self := m.self()
		self.PlacedSlots = self.Slots
		v := &View{[]Node{self}, Layout{Logs: []catalog.Log{{Number: self.Log, Node: self.ID, State: catalog.LogLive}}}}
		for shard := range catalog.Shards {
			owner, _ := m.Owner(shard)
			v.Shards = append(v.Shards, Shard{self.Log, owner.Epoch, self.ID})
		}
		return v
	}
	began := time.Now()
	m.await(ctx, func(s *sighting) bool { return s.began.After(began) })
	return &m.latest.Load().View
}

// NextOwner is [Member.Owner] for a shard that has been found gone from one. It waits a little.
func (m *Member) NextOwner(ctx context.Context, shard int, last Owner) (next Owner, found bool) {
	ctx, cancel := context.WithTimeout(ctx, handoverPatience)
	defer cancel()
	found = m.await(ctx, func(*sighting) (served bool) {
		next, served = m.Owner(shard)
		return served && next.Epoch > last.Epoch
	})
	return next, found
}

// WhileServing returns a context that also ends when another node stops or is taken over. A call
// to one that is frozen would not end by itself.
func (m *Member) WhileServing(ctx context.Context, n Node) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	l, live := m.latest.Load().lives[n.Log]
	if !live {
		cancel()
		return ctx, cancel
	}
	stop := context.AfterFunc(l.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// A life is that of a live log.
type life struct {
	ctx context.Context
	end context.CancelFunc
}

// renewLives ends those of the logs that are live no longer.
func (s *sighting) renewLives(earlier map[int64]life) {
	s.lives = map[int64]life{}
	for _, l := range s.Logs {
		if kept, known := earlier[l.Number]; l.State == catalog.LogLive {
			if !known {
				kept.ctx, kept.end = context.WithCancel(context.Background())
			}
			s.lives[l.Number] = kept
		}
	}
	for number, l := range earlier {
		if _, live := s.lives[number]; !live {
			l.end()
		}
	}
}

// Settle waits a little if any shard is between owners.
func (m *Member) Settle(ctx context.Context) {
	if m.Alone() || m.noteSettled() || m.Ready() != nil {
		return
	}
	// A shard that stays without an owner must not slow every caller down.
	now := time.Now()
	m.unsettled.CompareAndSwap(nil, &now)
	if since := m.unsettled.Load(); since != nil {
		ctx, cancel := context.WithDeadline(ctx, since.Add(handoverPatience))
		defer cancel()
		m.await(ctx, func(*sighting) bool { return m.noteSettled() })
	}
}

// noteSettled reports whether every shard has an owner, and if so ends the wait for that.
func (m *Member) noteSettled() bool {
	for shard := range catalog.Shards {
		if _, found := m.Owner(shard); !found {
			return false
		}
	}
	m.unsettled.Store(nil)
	return true
}

// ShardOf is the shard of a group or a transactional id: the CRC-32 (IEEE) of that, modulo
// [catalog.Shards]. All nodes must agree on it, so it can never change.
func ShardOf(id string) int { return int(crc32.ChecksumIEEE([]byte(id)) % catalog.Shards) }

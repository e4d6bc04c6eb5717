package cluster

import (
	"context"
	"hash/crc32"
	"slices"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

// handoverPatience is how long a caller waits for shards that are between owners. A client that is
// told the next one goes on at once, and one that is told nothing backs off for much longer.
const handoverPatience = 1500 * time.Millisecond

// Owner is the node that serves a shard.
type Owner struct {
	Node
	// Epoch rises each time the shard changes hands.
	Epoch int32
	// Local is set if the owner is this node.
	Local bool
}

// Owner returns the node that serves a shard, and false if the shard is between owners.
// The answer is certain only if it is this node. Any other comes from the last poll.
func (m *Membership) Owner(shard int) (Owner, bool) {
	if lease, err := m.Lease(shard); err == nil {
		return Owner{m.config.Self, lease.Epoch, true}, true
	}
	if m.Alone() {
		return Owner{}, false
	}
	s := m.latest.Load()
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
		if m.owns(shard) {
			count++
		}
	}
	return count
}

func (m *Membership) owns(shard int) bool {
	_, err := m.Lease(shard)
	return err == nil
}

// Nodes lists those that serve, by id. This one is always among them.
func (m *Membership) Nodes() []Node {
	if m.Alone() {
		return []Node{m.config.Self}
	}
	s := m.latest.Load()
	return slices.DeleteFunc(slices.Clone(s.Nodes), func(n Node) bool { return !s.Serves(n) && n.ID != m.ID() })
}

// View reads the cluster anew, or if ctx ends first returns it as last read.
func (m *Membership) View(ctx context.Context) *View {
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

// AwaitOwner is [Membership.Owner], but waits briefly if the shard is being handed over. If the caller
// has found that an owner has lost the shard, it passes that owner as former, and waits for a later one.
func (m *Membership) AwaitOwner(ctx context.Context, shard int, former *Owner) (owner Owner, found bool) {
	if former == nil {
		owner, found = m.Owner(shard)
	} else if !m.Alone() {
		waiting, cancel := context.WithTimeout(ctx, handoverPatience)
		defer cancel()
		found = m.await(waiting, func(*sighting) (served bool) {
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

// WhileServing returns a context that also ends when another node stops or is taken over. A call
// to one that is frozen would not end by itself.
func (m *Membership) WhileServing(ctx context.Context, n Node) (context.Context, context.CancelFunc) {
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

// AwaitHandovers waits a little if any shard is between owners.
func (m *Membership) AwaitHandovers(ctx context.Context) {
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
func (m *Membership) noteSettled() bool {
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

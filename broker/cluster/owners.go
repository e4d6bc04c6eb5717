package cluster

import (
	"context"
	"hash/crc32"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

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

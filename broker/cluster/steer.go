package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pico/pico/engine/catalog"
)

// MaxSlots bounds a node's weight.
const MaxSlots = 1024

var (
	// ErrNoNode means that no node has the id.
	ErrNoNode = errors.New("no such node")
	// ErrNotUp means that the node cannot be given a shard.
	ErrNotUp = errors.New("the node is not up")
	// ErrAlone means that there is nothing to place.
	ErrAlone = errors.New("a node on SQLite is alone, and has all the shards; a cluster needs Postgres")
)

// steer brings the node's shards into line with the placement, and that with the nodes.
func (m *Membership) steer() {
	m.eachSighting("move shards", func(s *sighting) error {
		log := m.engine.Log()
		self, _ := s.Node(m.ID())
		switch {
		case self.Log != log: // a log must not own what no heartbeat vouches for
			notify(m.poll)
			return nil
		case !s.Serves(self):
			return nil
		case !s.isPlaced():
			return m.place(m.ctx, (*View).place)
		}
		var wanted, unwanted []int
		for shard, placed := range s.Shards {
			owned := m.owns(shard)
			switch target, _ := s.Node(placed.Target); {
			case !owned && placed.Target == m.ID() && placed.Log == 0 && self.State == Up:
				wanted = append(wanted, shard)
			case owned && placed.Target != m.ID() && s.isStaying(target) && target.Silence < m.config.Timeout:
				unwanted = append(unwanted, shard)
			}
		}
		if err := m.move("Took shards", wanted, m.engine.Claim); err != nil || len(unwanted) == 0 {
			return err
		}
		if err := m.engine.Checkpoint(m.ctx); err != nil {
			return err
		}
		return m.move("Handed shards over", unwanted, m.engine.Release)
	})
}

func (m *Membership) move(message string, shards []int, change func([]int) error) error {
	if len(shards) == 0 {
		return nil
	}
	err := change(shards)
	if m.follower.ShardsMoved(); err == nil {
		m.config.Logger.Info(message, "count", len(shards))
	}
	m.announce()
	return err
}

func (m *Membership) announce() {
	m.SendHint(PollHint())
	notify(m.poll)
}

func (m *Membership) place(ctx context.Context, plan func(*View) error) error {
	if m.Alone() {
		return ErrAlone
	}
	defer m.announce()
	return m.config.Store.Place(ctx, plan)
}

// Transfer has a shard move to a node. It stays there until nodes next come or go, or their slots change.
func (m *Membership) Transfer(ctx context.Context, shard int, to int32) error {
	return m.place(ctx, func(v *View) error {
		switch n, found := v.Node(to); {
		case !found:
			return fmt.Errorf("%w: %d", ErrNoNode, to)
		case !v.isStaying(n) || n.Silence >= m.config.Timeout:
			return fmt.Errorf("%w: %d", ErrNotUp, to)
		}
		err := v.place()
		v.Shards[shard].Target = to
		return err
	})
}

// SetSlots changes a node's weight, until it is started with another.
func (m *Membership) SetSlots(ctx context.Context, id int32, slots int) error {
	return m.place(ctx, func(v *View) error {
		i := slices.IndexFunc(v.Nodes, func(n Node) bool { return n.ID == id })
		if i < 0 {
			return fmt.Errorf("%w: %d", ErrNoNode, id)
		}
		v.Nodes[i].Slots = slots
		return v.place()
	})
}

// AwaitShards returns once the node has its shards, and so have the others, or ctx ends.
func (m *Membership) AwaitShards(ctx context.Context) {
	if !m.Alone() {
		m.await(ctx, func(s *sighting) bool {
			for shard := range catalog.Shards {
				if owner, _ := s.Owner(shard); s.Shards[shard].Target == m.ID() && owner.ID != m.ID() && owner.Silence < m.config.Timeout {
					return false
				}
			}
			return s.isPlaced() && m.noteSettled()
		})
	}
}

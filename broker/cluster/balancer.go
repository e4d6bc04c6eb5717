package cluster

import (
	"cmp"
	"context"
	"slices"

	"github.com/pico/pico/internal/wake"
)

// balancer makes the placement match the nodes, and this node's shards match the placement.
//
// A node claims only shards that are free, and releases a shard only when the shard's target can take it.
// So a handover is a release by the old owner, followed by a claim by the new owner at its next poll.
type balancer struct {
	config      Config
	engine      Engine
	poller      *poller
	shardsMoved func()
}

func (b *balancer) balance(ctx context.Context, s *snapshot) error {
	id := b.config.Self.ID
	self, _ := s.Node(id)
	switch {
	case self.Log != b.engine.Log(): // a log must not own shards until a heartbeat has named that log
		wake.Notify(b.poller.wake)
		return nil
	case !s.Serves(self):
		return nil
	case !s.isPlaced():
		return b.poller.place(ctx, (*View).place)
	}
	var wanted, unwanted []int
	for shard, placed := range s.Shards {
		_, leaseErr := b.engine.Lease(shard)
		owned := leaseErr == nil
		switch target, _ := s.Node(placed.Target); {
		case !owned && placed.Target == id && placed.Log == 0 && self.State == Up:
			wanted = append(wanted, shard)
		case owned && placed.Target != id && s.canTakeShards(target, b.config.Timeout):
			unwanted = append(unwanted, shard)
		}
	}
	if err := b.move("Took shards", wanted, b.engine.Claim); err != nil || len(unwanted) == 0 {
		return err
	}
	if err := b.engine.Checkpoint(ctx); err != nil {
		return err
	}
	return b.move("Handed shards over", unwanted, b.engine.Release)
}

func (b *balancer) move(message string, shards []int, change func([]int) error) error {
	if len(shards) == 0 {
		return nil
	}
	err := change(shards)
	b.shardsMoved()
	if err == nil {
		b.config.Logger.Info(message, "count", len(shards))
	}
	b.poller.announce()
	return err
}

// noticeTakeover tells the engine when another node has fenced its log, so that the engine opens a new log.
// It runs in a loop of its own, because balance can block for as long as the store is down.
func (b *balancer) noticeTakeover(ctx context.Context, s *snapshot) error {
	if self, _ := s.Node(b.config.Self.ID); self.Log == b.engine.Log() && !s.Serves(self) {
		_ = b.engine.CheckLive(ctx) // the engine acts on the answer itself
		b.shardsMoved()
	}
	return nil
}

// distribute assigns each shard to a node, in proportion to the nodes' weights. owners has the index of each shard's
// current node, or -1. If every weight is 0, nothing moves.
//
// It moves as few shards as it can: only from a node that has too many to a node that has too few. A topic's partitions
// are in consecutive shards, so it also spaces each node's shards evenly. As the shards go by, every node earns credit
// in proportion to its quota, and the node with the most credit takes the next shard that moves.
func distribute(owners, weights []int) []int {
	quotas := quotasOf(owners, weights)
	if quotas == nil {
		return owners
	}
	// lacks is how many more shards each node needs, and ahead is how many of its current shards are still to come.
	placed, lacks, ahead := slices.Clone(owners), slices.Clone(quotas), make([]int, len(weights))
	for _, owner := range owners {
		if owner >= 0 {
			lacks[owner]--
			ahead[owner]++
		}
	}
	credits := make([]int, len(weights))
	for shard, owner := range owners {
		taker := -1
		for node, quota := range quotas {
			credits[node] += quota
			if lacks[node] > 0 && (taker < 0 || credits[node] > credits[taker]) {
				taker = node
			}
		}
		if owner < 0 || lacks[owner] < 0 && (credits[taker] > credits[owner] || ahead[owner] == -lacks[owner]) {
			placed[shard] = taker
			lacks[taker]--
		}
		credits[placed[shard]] -= len(owners)
		if owner >= 0 {
			ahead[owner]--
			if placed[shard] != owner {
				lacks[owner]++
			}
		}
	}
	return placed
}

// quotasOf returns how many shards each node should have. It rounds up for the nodes with the greatest surplus.
func quotasOf(owners, weights []int) []int {
	var total int
	var takers []int
	for node, weight := range weights {
		total += weight
		if weight > 0 {
			takers = append(takers, node)
		}
	}
	if total == 0 {
		return nil
	}
	quotas, surplus, left := make([]int, len(weights)), make([]int, len(weights)), len(owners)
	for node, weight := range weights {
		quotas[node] = len(owners) * weight / total
		surplus[node], left = -quotas[node], left-quotas[node]
	}
	for _, owner := range owners {
		if owner >= 0 {
			surplus[owner]++
		}
	}
	slices.SortStableFunc(takers, func(a, b int) int { return cmp.Compare(surplus[b], surplus[a]) })
	for _, node := range takers[:left] {
		quotas[node]++
	}
	return quotas
}

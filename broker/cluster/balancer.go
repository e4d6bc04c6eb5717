package cluster

import "context"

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
		notify(b.poller.wake)
		return nil
	case !s.Serves(self):
		return nil
	case !s.isPlaced():
		return b.poller.place(ctx, (*View).place)
	}
	var wanted, unwanted []int
	for shard, placed := range s.Shards {
		_, notOwned := b.engine.Lease(shard)
		switch target, _ := s.Node(placed.Target); {
		case notOwned != nil && placed.Target == id && placed.Log == 0 && self.State == Up:
			wanted = append(wanted, shard)
		case notOwned == nil && placed.Target != id && s.canTakeShards(target, b.config.Timeout):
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

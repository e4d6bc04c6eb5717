package server

import (
	"context"
	"errors"
	"time"

	"github.com/pico/pico/engine/catalog"
)

// expire is the upkeep of what the engine does not know: topics, groups and transactional ids.
func (n *node) expire(ctx context.Context, config Config) {
	for tick := time.Tick(config.UpkeepInterval); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		err := n.groups.ExpireOffsets(ctx, time.Now().Add(-config.OffsetsRetention))
		if controller, _ := n.member.Owner(catalog.ControllerShard); controller.Local {
			err = errors.Join(err, n.broker.Topics().DeleteExpired(ctx), n.transactions.ExpireIDs(ctx, time.Now().Add(-config.TransactionalIDRetention)))
		}
		if err != nil && ctx.Err() == nil {
			config.Logger.Warn("Expiry failed, and will be tried again", "error", err)
		}
	}
}

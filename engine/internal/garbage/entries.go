package garbage

import (
	"context"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/internal/retry"
)

// pruneInterval is the least time between two prunes by one node. Each truncates tables, which is dear beside an insert.
const pruneInterval = 5 * time.Second

// WakePruner says that entries of some log have been checkpointed.
func (q *Queue) WakePruner() { q.prune.Notify() }

// PruneRows removes checkpointed entries from the catalog soon after it starts, and after each [Queue.WakePruner], until
// ctx ends. It needs no stamp and no grace period, since a backup of the catalog has its own entries, and no reader uses them.
func (q *Queue) PruneRows(ctx context.Context, db catalog.Entries, retrier *work.Retrier) error {
	q.WakePruner()
	for work.Await(ctx, q.prune) && retry.Sleep(ctx, pruneInterval) == nil {
		blocked, err := work.Ask(ctx, retrier, work.Upkeep, "prune the log's tables", func() (bool, error) { return db.PruneEntries(ctx) })
		if err != nil {
			return err
		}
		if blocked {
			q.WakePruner()
		}
	}
	return nil
}

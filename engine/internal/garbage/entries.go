package garbage

import (
	"context"
	"log/slog"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/internal/retry"
)

const (
	// pruneInterval is the least time between two prunes by one node. Each truncates tables, which is dear beside an insert.
	pruneInterval = 5 * time.Second
	// longestTurn is how long one table can have to take all new entries while every log is checkpointed on time.
	longestTurn = 90 * time.Second
)

// A Pruner removes checkpointed entries from the catalog. It needs no grace period, since no reader uses them. It needs
// no stamp either: the trailing copy shows a recovery that a backup of the catalog lacks entries.
type Pruner struct {
	Catalog catalog.Entries
	Retrier *work.Retrier
	Logger  *slog.Logger
	// Wake says that entries of some log have been checkpointed.
	Wake work.Signal
	// Throttle is told whether the tables keep growing because they cannot be emptied.
	Throttle func(bool)

	// overdueTurn is a turn that could not pass, and overdueSince is when it first could not, or zero.
	overdueTurn  int64
	overdueSince time.Time
	throttled    bool
}

// Run prunes soon after it starts, and soon after each signal, until ctx ends.
func (p *Pruner) Run(ctx context.Context) error {
	p.Wake.Notify()
	for work.Await(ctx, p.Wake) {
		if err := retry.Sleep(ctx, pruneInterval); err != nil {
			return err
		}
		if err := p.Retrier.Do(ctx, work.Upkeep, "prune the log's tables", func() error { return p.prune(ctx) }); err != nil {
			return err
		}
	}
	return nil
}

func (p *Pruner) prune(ctx context.Context) error {
	result, err := p.Catalog.PruneEntries(ctx)
	if err != nil {
		return err
	}
	if result.Blocked {
		p.Wake.Notify()
	}
	switch {
	case !result.NoTableFree:
		p.overdueSince = time.Time{}
	case p.overdueSince.IsZero() || p.overdueTurn != result.Turn:
		p.overdueTurn, p.overdueSince = result.Turn, time.Now()
	}
	growing := !p.overdueSince.IsZero() && time.Since(p.overdueSince) >= longestTurn
	p.setThrottled(growing && result.Blocked)
	if growing && !result.Blocked {
		// Some log is not being checkpointed, as when its recovery waits for an operator, and has entries in every table.
		return p.Catalog.DeleteEntries(ctx)
	}
	return nil
}

func (p *Pruner) setThrottled(throttled bool) {
	switch {
	case throttled == p.throttled:
		return
	case throttled:
		p.Logger.Warn("Another user of the database, such as pg_dump, keeps the log's tables from being emptied; " +
			"sending most records by the bucket until it ends")
	default:
		p.Logger.Info("The log's tables are being emptied again")
	}
	p.throttled = throttled
	p.Throttle(throttled)
}

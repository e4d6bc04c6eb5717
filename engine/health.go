package engine

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// stallAfter is how long the log may acknowledge nothing, with entries in flight, before the
// engine counts as failing. A request that hangs reports no error for much longer.
const stallAfter = 3 * time.Second

// Ready returns nil while the engine is healthy, and otherwise what is failing.
func (e *Engine) Ready() error {
	if err := cmp.Or(wired{e}.Serving(), e.current.Load().troubles.lasting(anyWork), e.watch.trouble()); err != nil {
		return err
	}
	if err := e.disks.checkRefusing(); err != nil {
		return unavailable(err)
	}
	return nil
}

func (e wired) Serving() error {
	t := e.current.Load()
	if err := cmp.Or(t.ended(), t.troubles.lasting(logWork)); err != nil {
		return err
	}
	if err := t.disks.checkFull(); err != nil {
		return unavailable(err)
	}
	if stalled := t.pipeline.stalledFor(); stalled >= stallAfter {
		return unavailable(fmt.Errorf("a write to the log has had no answer for %v", stalled.Round(time.Second)))
	}
	if t.memory.spent() && t.checkpointAge() >= stallAfter {
		return cmp.Or(t.troubles.lasting(backgroundWork), unavailable(errMemorySpent))
	}
	return nil
}

// checkpointAge is how long the checkpoint that is under way has taken so far, or 0.
func (t *tenure) checkpointAge() time.Duration {
	if began := t.checkpointBegan.Load(); began != nil {
		return time.Since(*began)
	}
	return 0
}

func (e wired) StoreTrouble() error { return e.watch.trouble() }

func (e wired) ProbeStores(ctx context.Context) error { return e.watch.probe(ctx, probeTimeout) }

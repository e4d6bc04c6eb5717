package core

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
	if err := cmp.Or(e.Serving(), e.current.Load().troubles.lasting(anyWork), e.watch.trouble()); err != nil {
		return err
	}
	if err := e.disks.checkRefusing(); err != nil {
		return unavailable(err)
	}
	return nil
}

// Serving returns nil while appends are acknowledged, and otherwise why they are not. Unlike the
// engine's Ready, it is nil while only work in the background fails.
func (e *Engine) Serving() error {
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

// StoreTrouble returns an error if a kind of request to the stores has had no success for
// seconds. It does not block.
func (e *Engine) StoreTrouble() error { return e.watch.trouble() }

// ProbeStores writes and reads a small object wherever the engine keeps records.
func (e *Engine) ProbeStores(ctx context.Context) error { return e.watch.probe(ctx, probeTimeout) }

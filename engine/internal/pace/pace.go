// Package pace makes upkeep rest for as long as it has worked. Clients therefore always get half of each resource
// that they share with upkeep: a core, the disk, or the catalog's single writer. It does no I/O.
package pace

import (
	"context"
	"time"

	"github.com/pico/pico/internal/retry"
)

// longestRest limits the rest after a step that was slow only because the store or the catalog was down.
const longestRest = 5 * time.Second

// A Pacer paces one job. It is safe for concurrent use.
type Pacer struct {
	// rested holds the time at which the last rest ended. It is empty during a step, and so is also a lock.
	rested chan time.Time
}

// New returns the pacer of a job that begins now.
func New() *Pacer {
	p := &Pacer{rested: make(chan time.Time, 1)}
	p.rested <- time.Now()
	return p
}

// Step waits for the job's other steps, runs work, and then rests.
func (p *Pacer) Step(ctx context.Context, work func() error) error {
	var since time.Time
	select {
	case since = <-p.rested:
	case <-ctx.Done():
		return ctx.Err()
	}
	err := work()
	_ = retry.Sleep(ctx, min(time.Since(since), longestRest)) // the work's result stands even if ctx has ended
	p.rested <- time.Now()
	return err
}

// Rest sleeps for as long as the job has worked since its last rest.
func (p *Pacer) Rest(ctx context.Context) { _ = p.Step(ctx, func() error { return nil }) }

type key struct{}

// Into puts the pacer in a context, so that a store can split a large read, write or delete into paced steps.
func (p *Pacer) Into(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, p) }

// Of returns the context's pacer, or nil.
func Of(ctx context.Context) *Pacer {
	p, _ := ctx.Value(key{}).(*Pacer)
	return p
}

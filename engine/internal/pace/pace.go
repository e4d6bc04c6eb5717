// Package pace has upkeep rest for as long as it has worked, so that clients always get half of
// whatever the two share: a core, the disk, or the catalog's one writer.
package pace

import (
	"context"
	"time"
)

// longestRest keeps a step that has waited out an outage from doubling it.
const longestRest = 5 * time.Second

// A Pacer is that of one job. It is safe for concurrent use.
type Pacer struct {
	// rested holds the end of the last rest, unless a step has taken it.
	rested chan time.Time
}

// New is for a job that begins now.
func New() *Pacer {
	p := &Pacer{rested: make(chan time.Time, 1)}
	p.rested <- time.Now()
	return p
}

// Step runs work, with no other step beside it, and then rests.
func (p *Pacer) Step(ctx context.Context, work func() error) error {
	var since time.Time
	select {
	case since = <-p.rested:
	case <-ctx.Done():
		return ctx.Err()
	}
	err := work()
	select {
	case <-time.After(min(time.Since(since), longestRest)):
	case <-ctx.Done():
	}
	p.rested <- time.Now()
	return err
}

// Rest is for all that the job has done since its last.
func (p *Pacer) Rest(ctx context.Context) { _ = p.Step(ctx, func() error { return nil }) }

type key struct{}

// Into lets a store that is given the context cut a call into steps.
func (p *Pacer) Into(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, p) }

// Of is the context's pacer, or nil.
func Of(ctx context.Context) *Pacer {
	p, _ := ctx.Value(key{}).(*Pacer)
	return p
}

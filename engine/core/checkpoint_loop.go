package core

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pico/pico/engine/internal/checkpoint"
	"github.com/pico/pico/engine/internal/garbage"
	"github.com/pico/pico/engine/internal/journal"
	"github.com/pico/pico/engine/internal/trail"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/internal/work"
)

// An ownSpan is a span of the term's own log.
type ownSpan struct {
	*checkpoint.Span
	entries []*entry
	// stored is where the log has the entries.
	stored wal.Range
	// wide is set if the span has gone past the usual size.
	wide bool
	// flushed, unless nil, is closed once the span has committed.
	flushed chan struct{}
}

// A checkpointLoop checkpoints the spans that the sealer cuts, one at a time and in order.
// After each it releases the span's memory, and hands its entries to the garbage collector.
type checkpointLoop struct {
	life         *lifetime
	checkpointer *checkpoint.Checkpointer
	// mayAdopt is set if the log is in the data store, so that a segment can become a data object.
	mayAdopt                     bool
	memory                       *memory
	garbage                      *garbage.Queue
	trail                        *trail.Trail
	journal                      *journal.Journal
	count                        *atomic.Int64
	wake, wakeSealer, wakePruner work.Signal

	mu sync.Mutex
	// queue has the spans that are not yet committed. Only the memory limit bounds it, so that appends go on while checkpoints fail.
	queue []*ownSpan
	// began is when the checkpoint that is under way began, or nil.
	began atomic.Pointer[time.Time]
}

func (c *checkpointLoop) add(s *ownSpan) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue = append(c.queue, s)
	c.wake.Notify()
}

func (c *checkpointLoop) oldest() *ownSpan {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queue) == 0 {
		return nil
	}
	return c.queue[0]
}

func (c *checkpointLoop) idle() bool { return c.oldest() == nil }

// busyFor is how long the checkpoint that is under way has taken so far, or 0.
func (c *checkpointLoop) busyFor() time.Duration {
	if began := c.began.Load(); began != nil {
		return time.Since(*began)
	}
	return 0
}

// run checkpoints until the term ends. After the log's final span it returns errFinished, which ends the term.
func (c *checkpointLoop) run() error {
	for work.Await(c.life.ctx, c.wake) {
		for s := c.oldest(); s != nil; s = c.oldest() {
			if err := c.checkpoint(s); err != nil {
				return err
			}
			if err := c.journalCommit(s); err != nil {
				return err
			}
			if s.Final {
				return errFinished
			}
			c.retire(s)
		}
	}
	return nil
}

func (c *checkpointLoop) checkpoint(s *ownSpan) error {
	ctx, dataDisk, segment := c.life.ctx, c.checkpointer.Disk, s.stored.Segment
	if len(s.entries) > 0 && !work.Await(ctx, s.entries[len(s.entries)-1].done) {
		return ctx.Err()
	}
	c.began.Store(new(time.Now()))
	defer c.began.Store(nil)
	if segment != nil && !s.Final {
		if err := c.life.retrier.Do(ctx, work.Background, "start a segment", segment.CreateSuccessor); err != nil {
			return err
		}
	}
	if segment != nil && c.mayAdopt {
		s.Segment, s.MustAdopt = segment, dataDisk.RoomToSpare(s.RunBytes) != nil
	}
	defer dataDisk.RefillReserve()
	err := c.checkpointer.Checkpoint(ctx, s.Span)
	if errors.Is(err, ErrDamaged) {
		// The streams' rows may disagree with the span only because another node has taken over.
		return cmp.Or(c.life.checkLive(ctx), err)
	}
	return err
}

// journalCommit makes sure that the store will get a span's commit, since the trailing copy now leaves the span's entries out.
func (c *checkpointLoop) journalCommit(s *ownSpan) error {
	if c.trail == nil {
		return nil
	}
	step := c.journal.Capture
	if s.Final {
		step = c.journal.Flush // no copy follows
	}
	return c.life.retrier.Do(c.life.ctx, work.Background, "journal a checkpoint", func() error { return step(c.life.ctx) })
}

func (c *checkpointLoop) retire(s *ownSpan) {
	if s.stored.Segment != nil {
		s.stored.Segment.Release()
	}
	c.trail.Checkpointed(s.Through())
	for _, e := range s.entries {
		for _, b := range e.laned {
			b.Release()
		}
	}
	c.memory.checkpointed(s.entries)
	if !s.wide {
		c.memory.narrow()
	}
	c.mu.Lock()
	c.queue[0], c.queue = nil, c.queue[1:]
	c.mu.Unlock()
	c.count.Add(1)
	c.wakeSealer.Notify()
	c.garbage.Add(s.stored.Keys)
	c.wakePruner.Notify()
	if s.flushed != nil {
		close(s.flushed)
	}
}

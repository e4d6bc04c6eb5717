package core

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/internal/batch"
)

// entryBytes is the size at which an entry is full.
const entryBytes = 8 << 20

// The pipeline is group commit. It keeps these invariants:
//
//   - Entries are numbered without holes, in the order that appends joined them.
//   - An entry's write is repeated until it succeeds or the tenure ends. None is
//     skipped or rolled back, so offsets can be given out before it is durable.
//   - An entry is published and acknowledged only after it and all before it are
//     written and then confirmed.
//
// Appenders join the open entry under a short lock. The sealer closes it when the
// pacing allows, and starts its write. The acknowledger confirms, in one step,
// all that has been written without a hole.
type pipeline struct {
	t *tenure

	wakeSealer, wakeAcknowledger, wakeCheckpointer, wakeRecorder chan struct{}
	// acknowledged is the last entry with appends that was.
	acknowledged atomic.Int64

	mu sync.Mutex
	// waiting is the entries not yet sealed. Appends join the last, unless it is full.
	waiting []*entry
	// inFlight is the entries sealed and not yet acknowledged.
	inFlight []*entry
	// movedAt is when an entry was last acknowledged, or was sent with none in flight.
	movedAt time.Time
	// spans is the queue for the checkpointer. Only the memory budget bounds it, so that appends
	// go on while checkpoints fail.
	spans  []*span
	closed bool
	// flushed, unless nil, is awaited by callers who want all that is waiting checkpointed.
	flushed chan struct{}
}

// An entry is a [wal.Entry] with those who wait for it.
type entry struct {
	wal.Entry
	// streams has each run's stream.
	streams []*stream
	// cost is its share of the memory budget.
	cost   int64
	opened time.Time
	// ripe is set by an append that has no other behind it.
	ripe    bool
	written bool
	// done is closed once it is durable and readable.
	done chan struct{}
}

func (p *pipeline) newEntry() *entry {
	return &entry{Entry: wal.Entry{Time: p.t.Now().UnixMilli()}, opened: time.Now(), done: make(chan struct{})}
}

func (e *entry) full() bool { return e.cost >= entryBytes }

// An addition is an append that has been given its offsets, which go up to end.
type addition struct {
	batch   batch.Batch
	changes []byte
	end     int64
	cost    int64
	more    bool
}

func newPipeline(t *tenure) *pipeline {
	signal := func() chan struct{} { return make(chan struct{}, 1) }
	return &pipeline{t: t, wakeSealer: signal(), wakeAcknowledger: signal(), wakeCheckpointer: signal(), wakeRecorder: signal()}
}

// join adds to the open entry. The caller has locked s.
func (p *pipeline) join(s *stream, a addition) (*entry, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, fmt.Errorf("%w: %w", ErrNotOwner, errFinished)
	}
	opened := len(p.waiting) == 0 || p.waiting[len(p.waiting)-1].full()
	if opened {
		p.waiting = append(p.waiting, p.newEntry())
	}
	e := p.waiting[len(p.waiting)-1]
	e.add(s, a)
	ripened := !e.ripe && !a.more
	e.ripe = e.ripe || ripened
	if opened || ripened || e.full() {
		notify(p.wakeSealer)
	}
	return e, nil
}

func (e *entry) add(s *stream, a addition) {
	run, size := s.lastRun, int64(len(a.batch))
	if inThisEntry := s.settled == e.done; !inThisEntry || run.Length+size > object.RunBytes {
		run = &wal.Run{Run: object.Run{Stream: int64(s.id), Start: s.admitted.End, MaxTimestamp: math.MinInt64}}
		e.Runs, e.streams = append(e.Runs, run), append(e.streams, s)
		s.lastRun = run
		s.runs++
	}
	if size > 0 {
		run.Batches = append(run.Batches, a.batch)
		run.MaxTimestamp = max(run.MaxTimestamp, a.batch.MaxTimestamp())
	}
	run.Changes = append(run.Changes, a.changes...)
	run.End, run.Length = a.end, run.Length+size
	e.cost += a.cost
}

// close refuses further appends. The sealer then ends the log.
func (p *pipeline) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	notify(p.wakeSealer)
}

// flush returns what is closed once all appends so far are checkpointed.
func (p *pipeline) flush() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.flushed == nil {
		p.flushed = make(chan struct{})
	}
	notify(p.wakeSealer)
	return p.flushed
}

func (p *pipeline) queueSpan(s *span) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spans = append(p.spans, s)
	notify(p.wakeCheckpointer)
}

// takeSpan returns the oldest span in the queue, or nil.
func (p *pipeline) takeSpan() *span {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.spans) == 0 {
		return nil
	}
	s := p.spans[0]
	p.spans[0] = nil
	p.spans = p.spans[1:]
	return s
}

// write starts the write of an entry that has its number.
func (p *pipeline) write(e *entry) {
	t := p.t
	write := t.log.Begin(&e.Entry)
	p.mu.Lock()
	if p.inFlight = append(p.inFlight, e); len(p.inFlight) == 1 {
		p.movedAt = time.Now()
	}
	p.mu.Unlock()
	t.start(func() error {
		if err := t.persist(t.ctx, logWork, "write to the log", func() error { return write(t.ctx) }); err != nil {
			return err
		}
		p.mu.Lock()
		e.written = true
		p.mu.Unlock()
		notify(p.wakeAcknowledger)
		return nil
	})
}

// acknowledge runs for the tenure's life.
func (p *pipeline) acknowledge() error {
	t := p.t
	for await(t.ctx, p.wakeAcknowledger) {
		written := p.written()
		if len(written) == 0 {
			continue
		}
		through := written[len(written)-1].Number
		err := t.persist(t.ctx, logWork, "confirm the log", func() error { return t.log.Confirm(t.ctx, through) })
		if err != nil {
			return err
		}
		for _, e := range written {
			for i, run := range e.Runs {
				e.streams[i].publish(run)
			}
			t.report(e)
			close(e.done)
			if len(e.Runs) > 0 {
				p.acknowledged.Store(e.Number)
				notify(p.wakeRecorder)
			}
		}
		p.retire(len(written))
		t.memory.makeRoom(t.streams.count())
	}
	return nil
}

// recordProgress tells the catalog how far a log of segments has been acknowledged, at most once a second.
// Otherwise a file that has lost its end would look like one that was never longer. No append waits for this.
func (p *pipeline) recordProgress() error {
	t := p.t
	for recorded := int64(0); t.log.Traits().NeedsWitness && await(t.ctx, p.wakeRecorder) && sleep(t.ctx, witnessDelay); {
		switch through := p.acknowledged.Load(); {
		case through == recorded:
		case t.Catalog.Confirm(t.ctx, t.number, through) == nil:
			recorded = through
		default:
			notify(p.wakeRecorder) // the next checkpoint reports what is wrong with the catalog
		}
	}
	return nil
}

// written returns the entries that are written, up to the first that is not.
func (p *pipeline) written() []*entry {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := 0
	for n < len(p.inFlight) && p.inFlight[n].written {
		n++
	}
	return p.inFlight[:n]
}

func (p *pipeline) retire(count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.inFlight[:count])
	p.inFlight, p.movedAt = p.inFlight[count:], time.Now()
	if len(p.waiting) > 0 {
		notify(p.wakeSealer)
	}
}

// stalledFor is how long entries have been in flight with none acknowledged.
func (p *pipeline) stalledFor() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.inFlight) == 0 {
		return 0
	}
	return time.Since(p.movedAt)
}

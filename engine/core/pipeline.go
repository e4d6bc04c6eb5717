package core

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pico/pico/engine/internal/journal"
	"github.com/pico/pico/engine/internal/lanes"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/trail"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/retry"
)

// entryBytes is the size at which an entry is full.
const entryBytes = 8 << 20

// The pipeline is group commit: it lets one write of the log carry the appends of many streams. Its invariants:
//
//   - Entries are numbered without holes, in the order in which appends joined them.
//   - An entry's write is retried until it succeeds or the term ends. No entry is skipped
//     or rolled back, so offsets can be given out before their entry is durable.
//   - An entry becomes readable, and is acknowledged, only after it and all entries before it are written and then confirmed.
//
// Appends join the open entry under a short lock. The [sealer] takes each entry when it is due, and starts its write.
// Writes overlap, and finish in any order. The goroutine of a finished write then confirms the entries before the first
// unwritten one, unless another is doing so and will come to them.
type pipeline struct {
	life *lifetime
	log  wal.Log
	now  func() time.Time
	// trail is nil unless the log is copied to the data store.
	trail *trail.Trail
	lease *journal.Lease
	// mayBeLost is called when a step fails, which may mean that the log's place is lost.
	mayBeLost func()

	// report is called just before an entry that has appends is acknowledged, and afterConfirm once all that one
	// confirmation covers is.
	report       func(*entry)
	afterConfirm func()

	wakeSealer, wakeRecorder work.Signal
	// acknowledged is the number of the last acknowledged entry that had appends.
	acknowledged atomic.Int64

	mu sync.Mutex
	// waiting is the entries that the sealer has not taken. Appends join the last one, unless it is full.
	waiting []*entry
	// inFlight is the entries that are sealed and not yet acknowledged.
	inFlight []*entry
	// progressAt is when an entry was last acknowledged, or was sent with no other in flight.
	progressAt time.Time
	closed     bool
	// acknowledging is set while a goroutine is in acknowledge.
	acknowledging bool
	// flushed, unless nil, is closed once the waiting entries are checkpointed.
	flushed chan struct{}
}

// An entry is a [wal.Entry], with what the pipeline tracks for it.
type entry struct {
	wal.Entry
	// streams has the stream of each run.
	streams []*stream
	// cost is the memory that its appends have acquired.
	cost   int64
	opened time.Time
	// laned has the batches that came through a lane, and laneWait is the longest that any of them waited for it.
	laned    []*lanes.Batch
	laneWait time.Duration
	// noLinger is set by an append without [Append.More], since waiting for another would gain nothing.
	noLinger bool
	written  bool
	// done is closed once the entry is durable and readable.
	done chan struct{}
}

func (e *entry) full() bool { return e.cost >= entryBytes }

// An addition is an append that has been given its offsets, which go up to end.
type addition struct {
	batch   batch.Batch
	changes []byte
	end     int64
	cost    int64
	more    bool
	// lane is nil unless the batch came through one, for which it has waited.
	lane   *lanes.Batch
	waited time.Duration
}

func newPipeline(life *lifetime, log wal.Log, now func() time.Time, wakeSealer work.Signal) *pipeline {
	return &pipeline{life: life, log: log, now: now, wakeSealer: wakeSealer, wakeRecorder: work.NewSignal()}
}

func (p *pipeline) newEntry() *entry {
	return &entry{Entry: wal.Entry{Time: p.now().UnixMilli()}, opened: time.Now(), done: make(chan struct{})}
}

// join adds an append to the open entry. The caller has locked s.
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
	stopsLingering := !e.noLinger && !a.more
	e.noLinger = e.noLinger || stopsLingering
	if opened || stopsLingering || e.full() {
		p.wakeSealer.Notify()
	}
	return e, nil
}

// add extends the stream's run in the entry, or starts a new run.
func (e *entry) add(s *stream, a addition) {
	run, size := s.lastRun, int64(len(a.batch))
	if inThisEntry := s.durable == e.done; !inThisEntry || run.Length+size > object.RunBytes {
		run = &wal.Run{Run: object.Run{Stream: int64(s.id), Start: s.admitted.End, MaxTimestamp: math.MinInt64}}
		e.Runs, e.streams = append(e.Runs, run), append(e.streams, s)
		s.lastRun = run
		s.runs++
	}
	if a.lane != nil {
		e.laned, e.laneWait = append(e.laned, a.lane), max(e.laneWait, a.waited)
		if object, position, staged := a.lane.Staged(); staged {
			run.Staged = append(run.Staged, wal.StagedBatch{
				At: run.Length, Length: size, Object: object, Position: position,
				BaseOffset: a.batch.BaseOffset(), LeaderEpoch: a.batch.LeaderEpoch(),
			})
		}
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
	p.wakeSealer.Notify()
}

// flush returns once all the appends so far are checkpointed.
func (p *pipeline) flush(ctx context.Context) error {
	p.mu.Lock()
	if p.flushed == nil {
		p.flushed = make(chan struct{})
	}
	flushed := p.flushed
	p.mu.Unlock()
	p.wakeSealer.Notify()
	select {
	case <-flushed:
		return nil
	case <-p.life.ctx.Done():
		return p.life.ended()
	case <-ctx.Done():
		return work.Unavailable(ctx.Err())
	}
}

// write starts the write of an entry that the sealer has numbered.
func (p *pipeline) write(e *entry) {
	life, write := p.life, p.log.Begin(&e.Entry)
	p.mu.Lock()
	if len(p.inFlight) == 0 {
		p.progressAt = time.Now()
	}
	p.inFlight = append(p.inFlight, e)
	p.mu.Unlock()
	life.start(func() error {
		if err := p.retry("write to the log", func() error { return write(life.ctx) }); err != nil {
			return err
		}
		p.mu.Lock()
		busy := p.acknowledging
		e.written, p.acknowledging = true, true
		p.mu.Unlock()
		if busy {
			return nil
		}
		return p.acknowledge()
	})
}

// retry repeats a step of the log.
func (p *pipeline) retry(what string, step func() error) error {
	return p.life.retrier.Do(p.life.ctx, work.Log, what, func() error {
		err := step()
		if err != nil {
			p.mayBeLost()
		}
		return err
	})
}

// acknowledge confirms written entries until there is none, or the term ends.
func (p *pipeline) acknowledge() error {
	ctx := p.life.ctx
	for written := p.writtenOrStop(); len(written) > 0 && ctx.Err() == nil; written = p.writtenOrStop() {
		through := written[len(written)-1].Number
		if err := p.retry("confirm the log", func() error { return p.log.Confirm(ctx, through) }); err != nil {
			return err
		}
		if !p.trail.AwaitRoom(ctx) || !p.lease.Await(ctx) {
			break
		}
		for _, e := range written {
			p.trail.Add(&e.Entry)
			for _, b := range e.laned {
				b.Answered()
			}
			for i, run := range e.Runs {
				e.streams[i].publish(run)
			}
			if len(e.Runs) > 0 {
				p.report(e)
				p.acknowledged.Store(e.Number)
				p.wakeRecorder.Notify()
			}
			close(e.done)
		}
		p.retire(len(written))
		p.afterConfirm()
	}
	return nil
}

// recordProgress tells the catalog how far a log of segments has been acknowledged, at most once a second.
// Otherwise recovery could not detect a truncated segment. No append waits for this.
func (p *pipeline) recordProgress() error {
	life := p.life
	for recorded := int64(0); p.log.Traits().NeedsSyncProof && work.Await(life.ctx, p.wakeRecorder); {
		if retry.Sleep(life.ctx, proofDelay) != nil {
			break
		}
		through := p.acknowledged.Load()
		if through == recorded {
			continue
		}
		if err := life.catalog.Confirm(life.ctx, life.log, through); err == nil {
			recorded = through
		} else {
			p.wakeRecorder.Notify() // try again; the next checkpoint reports what is wrong with the catalog
		}
	}
	return nil
}

// writtenOrStop returns the entries that can be confirmed. If there is none, the next write to finish takes over.
func (p *pipeline) writtenOrStop() []*entry {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := 0
	for n < len(p.inFlight) && p.inFlight[n].written {
		n++
	}
	p.acknowledging = n > 0
	return p.inFlight[:n]
}

func (p *pipeline) retire(count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.inFlight[:count])
	p.inFlight, p.progressAt = p.inFlight[count:], time.Now()
	if len(p.waiting) > 0 {
		p.wakeSealer.Notify()
	}
}

// stalledFor is how long entries have been in flight with none acknowledged.
func (p *pipeline) stalledFor() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.inFlight) == 0 {
		return 0
	}
	return time.Since(p.progressAt)
}

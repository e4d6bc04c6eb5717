package core

import (
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/checkpoint"
	"github.com/pico/pico/engine/internal/work"
)

const (
	// maxInFlight bounds the entries that are being written.
	maxInFlight = catalog.ConcurrentInserts
	// linger is the longest that an entry waits for an append promised by [Append.More].
	linger = time.Millisecond
	// proofDelay is how long a log of segments is idle before it gets a proof: see sendProof.
	proofDelay = time.Second
)

// The sealer is the goroutine that decides when each entry is written, and where each checkpoint's span ends.
//
// A full entry is written at once. Otherwise, on a store whose requests cost money, at most one entry is written in
// each batchInterval; an append to an idle node is still written after a millisecond. On any other store,
// appends gather only while earlier writes are in flight.
type sealer struct {
	*pipeline
	spans  *checkpointLoop
	memory *memory

	batchInterval, checkpointInterval time.Duration
	sizes                             checkpoint.SpanSizes

	span *ownSpan
	// cutAt is when the span ends, however small it is.
	cutAt time.Time
	// nextWriteAt is when batchInterval next allows an entry that is not full.
	nextWriteAt time.Time
	// proofAt is when sendProof is due, or zero. lastDone is the last real entry's done.
	proofAt  time.Time
	lastDone <-chan struct{}
	// flushing is the flush in progress, and unflushed is how many entries must be written before its span ends.
	flushing  chan struct{}
	unflushed int
}

// run seals entries until the term ends, or the pipeline has closed and is empty.
func (s *sealer) run() error {
	s.span = &ownSpan{Span: &checkpoint.Span{Log: s.life.log}}
	timer := time.NewTimer(time.Hour)
	for s.life.ctx.Err() == nil {
		if s.flushIsDue() {
			s.span.flushed, s.flushing = s.flushing, nil
			s.cut()
			continue
		}
		now := time.Now()
		e, due, drained := s.next(now)
		switch {
		case e != nil:
			s.send(e, now)
			continue
		case drained:
			s.span.Final = true
			s.cut()
			return nil
		case s.cutIsDue(now):
			s.cut()
			continue
		case !s.proofAt.IsZero() && !now.Before(s.proofAt) && due.IsZero():
			s.sendProof(now)
			continue
		}
		timer.Stop()
		if wakeAt := work.Earliest(now, due, s.cutAt, s.proofAt); !wakeAt.IsZero() {
			timer.Reset(wakeAt.Sub(now))
		}
		select {
		case <-s.wakeSealer:
		case <-timer.C:
		case <-s.life.ctx.Done():
		}
	}
	return nil
}

// flushIsDue starts any requested flush, and reports whether all its entries have been sent.
func (s *sealer) flushIsDue() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.flushing == nil {
		s.flushing, s.flushed, s.unflushed = s.flushed, nil, len(s.waiting)
	}
	return s.flushing != nil && s.unflushed == 0
}

// next takes the oldest waiting entry if it may be written now. If the entry is only waiting for a time, next returns that time.
func (s *sealer) next(now time.Time) (e *entry, due time.Time, drained bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.waiting) == 0 {
		return nil, time.Time{}, s.closed
	}
	e = s.waiting[0]
	limit := maxInFlight
	switch {
	case e.full() || s.closed || s.flushing != nil:
	case s.batchInterval > 0:
		// Always linger here: a millisecond is little beside the interval, and requests
		// that were sent together would otherwise be a whole interval apart.
		due = e.opened.Add(linger)
		if due.Before(s.nextWriteAt) {
			due = s.nextWriteAt
		}
	case !e.noLinger:
		due = e.opened.Add(linger)
		fallthrough
	default:
		limit = s.log.Traits().MaxUnconfirmed
	}
	if len(s.inFlight) >= limit {
		return nil, time.Time{}, false
	}
	if now.Before(due) {
		return nil, due, false
	}
	s.waiting[0] = nil
	s.waiting, s.unflushed = s.waiting[1:], s.unflushed-1
	return e, time.Time{}, false
}

func (s *sealer) send(e *entry, now time.Time) {
	if !e.full() {
		s.nextWriteAt = now.Add(s.batchInterval)
	}
	if s.log.Traits().NeedsSyncProof {
		s.proofAt, s.lastDone = now.Add(proofDelay), e.done
	}
	s.seal(e, now)
	if s.span.Full(s.sizes) {
		s.cut()
	} else if s.span.Bytes >= s.sizes.Usual {
		s.span.wide = true
		s.memory.widen()
	}
}

// seal numbers an entry, adds it to the span, and starts its write.
func (s *sealer) seal(e *entry, now time.Time) {
	if len(s.span.Entries) == 0 {
		s.cutAt = now.Add(s.checkpointInterval)
	}
	e.Number = s.span.Through() + 1
	if s.memory.tryAcquire(entryOverhead) {
		e.cost += entryOverhead
	}
	s.span.Add(&e.Entry, s.log.Traits().EntryBytes)
	s.span.entries = append(s.span.entries, e)
	s.write(e)
}

// sendProof writes an empty entry once the last real entry is durable. That proves to a recovery that the real
// entry was complete. Without the proof, damage to that entry would look like a write that was never finished.
func (s *sealer) sendProof(now time.Time) {
	if !work.Ready(s.lastDone) {
		s.proofAt = now.Add(proofDelay)
		return
	}
	s.proofAt = time.Time{}
	if checkpointed := len(s.span.Entries) == 0 && s.spans.idle(); !checkpointed {
		s.seal(s.newEntry(), now)
	}
}

// cutIsDue reports whether a span that is not full should end, because it is old or because appends wait for its memory.
// While an earlier span is still being checkpointed, ending this one would gain nothing.
func (s *sealer) cutIsDue(now time.Time) bool {
	return len(s.span.Entries) > 0 && s.spans.idle() && (!now.Before(s.cutAt) || s.memory.waiters.Load() > 0)
}

// cut ends the span, and queues it for a checkpoint.
func (s *sealer) cut() {
	if !s.span.Idle() {
		s.span.stored = s.log.Cut()
	}
	next := &ownSpan{Span: s.span.Next()}
	s.spans.add(s.span)
	s.span, s.cutAt = next, time.Time{}
}

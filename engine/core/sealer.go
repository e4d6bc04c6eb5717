package core

import (
	"time"

	"github.com/pico/pico/engine/internal/wal"
)

const (
	// maxInFlight bounds the entries being written.
	maxInFlight = 16
	// linger is the longest that an entry waits for appends that are said to be coming.
	linger = time.Millisecond
	// witnessDelay is how long a log is quiet before an empty entry vouches for its last.
	witnessDelay = time.Second
)

// The sealer decides when an entry leaves, and where one checkpoint's span ends.
type sealer struct {
	*pipeline
	traits   wal.Traits
	interval time.Duration

	span *span
	// cutAt is when the span ends, however small it is.
	cutAt time.Time
	// tokenAt is when the pacer, a bucket of one token, next allows an entry that
	// is not full.
	tokenAt time.Time
	// witnessAt is when to write an empty entry, or zero. It waits for lastDone.
	witnessAt time.Time
	lastDone  <-chan struct{}
	// flushing is the flush in hand, and unflushed how many entries must leave before its cut.
	flushing  chan struct{}
	unflushed int
}

// seal runs for the tenure's life, or until the pipeline closes.
func (p *pipeline) seal() error {
	t := p.t
	s := &sealer{pipeline: p, traits: t.log.Traits(), interval: t.LogStore.Info().BatchInterval, span: &span{log: t.number}}
	timer := time.NewTimer(time.Hour)
	for t.ctx.Err() == nil {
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
			s.span.final = true
			s.cut()
			return nil
		case s.cutIsDue(now):
			s.cut()
			continue
		case !s.witnessAt.IsZero() && !now.Before(s.witnessAt) && due.IsZero():
			s.sendWitness(now)
			continue
		default:
			due = earliest(now, due, s.cutAt, s.witnessAt)
		}
		if timer.Stop(); !due.IsZero() {
			timer.Reset(due.Sub(now))
		}
		select {
		case <-p.wakeSealer:
		case <-timer.C:
		case <-t.ctx.Done():
		}
	}
	return nil
}

// flushIsDue takes up a flush that has been asked for, and reports whether its entries have left.
func (s *sealer) flushIsDue() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.flushing == nil {
		s.flushing, s.flushed, s.unflushed = s.flushed, nil, len(s.waiting)
	}
	return s.flushing != nil && s.unflushed == 0
}

// next takes the oldest waiting entry if it may leave now. Otherwise it says when
// that will be, if it is a matter of time.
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
	case s.interval > 0:
		// Beside the wait for a token a linger is nothing, and it saves a whole
		// interval for requests that were sent together.
		if due = e.opened.Add(linger); due.Before(s.tokenAt) {
			due = s.tokenAt
		}
	case !e.ripe:
		due = e.opened.Add(linger)
		fallthrough
	default:
		limit = s.traits.Overlap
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
		s.tokenAt = now.Add(s.interval)
	}
	if s.traits.NeedsWitness {
		s.witnessAt, s.lastDone = now.Add(witnessDelay), e.done
	}
	s.append(e, now)
	if s.span.bytes >= s.t.spanBytes() {
		s.cut()
	}
}

func (s *sealer) append(e *entry, now time.Time) {
	if len(s.span.entries) == 0 {
		s.cutAt = now.Add(s.t.CheckpointInterval)
	}
	e.Number = s.span.through() + 1
	e.cost += s.t.memory.takeIfFree(entryOverhead)
	s.span.add(&e.Entry, s.traits.EntryBytes)
	s.span.live = append(s.span.live, e)
	s.write(e)
}

// sendWitness follows the last entry with an empty one, once it is durable.
// Without that, damage to it would look like a write that was never finished.
func (s *sealer) sendWitness(now time.Time) {
	if !isClosed(s.lastDone) {
		s.witnessAt = now.Add(witnessDelay)
		return
	}
	s.witnessAt = time.Time{}
	if checkpointed := len(s.span.entries) == 0 && s.t.checkpoints.Load() == 0; !checkpointed {
		s.append(s.newEntry(), now)
	}
}

// cutIsDue reports whether a span that is not full should end: it is old, or writers wait for its memory.
// While an earlier span is still being checkpointed, ending this one would gain nothing.
func (s *sealer) cutIsDue(now time.Time) bool {
	return len(s.span.entries) > 0 && s.t.checkpoints.Load() == 0 && (!now.Before(s.cutAt) || s.t.memory.waiters.Load() > 0)
}

// cut hands the span to the checkpointer.
func (s *sealer) cut() {
	if !s.span.idle() {
		s.span.stored = s.t.log.Cut()
	}
	next := s.span.next()
	s.t.checkpoints.Add(1)
	s.queueSpan(s.span)
	s.span, s.cutAt = next, time.Time{}
}

// earliest is the first of the times that is after now, or zero.
func earliest(now time.Time, times ...time.Time) (first time.Time) {
	for _, t := range times {
		if t.After(now) && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}

package lanes

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/pico/pico/internal/batch"
)

const (
	// objectBytes is the size at which a staged object is full.
	objectBytes = 8 << 20
	// A full object waits while maxPuts are in flight, and any other while maxPartialPuts are.
	maxPuts, maxPartialPuts = 16, 8
	// linger lets batches that were sent together share an object.
	linger = time.Millisecond
)

// An object is a staged object. It is deleted only when its PUT has ended and all its batches are released. Some of
// them may still be waiting to be admitted after the others are checkpointed.
type object struct {
	number int64
	opened time.Time
	parts  [][]byte
	size   int64
	// users counts the batches that are not released, and the PUT until it ends.
	users int
	// done is closed when the PUT has ended, and err is its result.
	done chan struct{}
	err  error
}

func (o *object) full() bool { return o.size >= objectBytes }

// A stager gathers batches into objects, and decides when each is stored: a full one at once, and any other no sooner
// than BatchInterval after the last. The lock of its lanes guards it.
type stager struct {
	Staging
	last int64
	// waiting has the objects whose PUT has not begun. Batches join the last one, unless it is full.
	waiting   []*object
	inFlight  int
	nextPutAt time.Time
}

// filling is the number of the object that the next batch would join, or 0 if that batch would start an object.
func (s *stager) filling() int64 {
	if len(s.waiting) == 0 || s.waiting[len(s.waiting)-1].full() {
		return 0
	}
	return s.last
}

// add puts a batch in an object, and reports whether that may change the result of next.
func (s *stager) add(now time.Time, b *Batch) (changed bool) {
	opened := s.filling() == 0
	if opened {
		s.last++
		s.waiting = append(s.waiting, &object{number: s.last, opened: now, users: 1, done: make(chan struct{})})
	}
	o := s.waiting[len(s.waiting)-1]
	b.object, b.position = o, o.size
	// Admission changes the batch's first bytes, while a second copy of the PUT may still be reading the parts.
	o.parts = append(o.parts, bytes.Clone(b.data[:batch.AssignedSize]), b.data[batch.AssignedSize:])
	o.size, o.users = o.size+b.size(), o.users+1
	return opened || o.full()
}

// next takes the oldest object if it may be stored now. If the object is only waiting for a time, next returns that time.
func (s *stager) next(now time.Time) (o *object, due time.Time) {
	if len(s.waiting) == 0 {
		return nil, time.Time{}
	}
	o = s.waiting[0]
	if s.inFlight >= maxPuts || s.inFlight >= maxPartialPuts && !o.full() {
		return nil, time.Time{}
	}
	if !o.full() {
		due = o.opened.Add(linger)
		if due.Before(s.nextPutAt) {
			due = s.nextPutAt
		}
		if now.Before(due) {
			return nil, due
		}
	}
	s.nextPutAt = now.Add(s.BatchInterval)
	s.waiting[0], s.waiting = nil, s.waiting[1:]
	s.inFlight++
	return o, time.Time{}
}

// stored takes the result of an object's PUT. A PUT that has failed may still have taken effect, so its object is deleted too.
func (s *stager) stored(o *object, err error) {
	if err != nil {
		o.err = fmt.Errorf("stage it in the store: %w", err)
	}
	o.parts = nil
	close(o.done)
	s.inFlight--
	s.release(o)
}

func (s *stager) release(o *object) {
	o.users--
	switch o.users {
	case 0:
		s.Delete(o.number)
	case 1:
		// If its PUT has not begun, nobody waits for it, and its bytes no longer count against the engine's memory.
		s.waiting = slices.DeleteFunc(s.waiting, func(other *object) bool { return other == o })
	}
}

func (s *stager) failWaiting(cause error) {
	for _, o := range s.waiting {
		o.err = cause
		close(o.done)
	}
	s.waiting = nil
}

package state

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// A writer is forgotten after writerLife of silence, or sooner once maxWriters others have written more recently.
	writerLife = 7 * 24 * time.Hour
	maxWriters = 10_000
)

// WriterAppend is one append by a writer. A writer is an idempotent producer that chooses its own name and numbers its appends,
// whereas a Kafka producer is assigned an id and numbers its records.
type WriterAppend struct {
	Epoch, Sequence int64
	// The append has the offsets from Offset up to Next.
	Offset, Next int64
}

type writer struct {
	last     WriterAppend
	lastSeen int64
}

func (w writer) isAlive(now int64) bool { return now-w.lastSeen < writerLife.Milliseconds() }

// CheckWriter decides whether a writer's append may be made next, or is a duplicate. It also returns the writer's last
// append, which has sequence -1 for a writer that is new, or has been silent too long at now.
func (s *State) CheckWriter(name string, epoch, sequence, now int64) (last WriterAppend, duplicate bool, err error) {
	last = WriterAppend{Epoch: epoch, Sequence: -1}
	if w, known := s.findWriter(name); known && w.isAlive(now) {
		last = w.last
	}
	expected := last.Sequence + 1
	switch {
	case epoch < last.Epoch:
		return last, false, fmt.Errorf("%w: it sent %d, and is at %d", ErrStaleProducer, epoch, last.Epoch)
	case epoch > last.Epoch:
		expected = 0
	}
	if sequence > expected {
		return last, false, fmt.Errorf("%w: the producer sent %d, and its next is %d", ErrSequence, sequence, expected)
	}
	return last, sequence < expected, nil
}

func (s *State) rememberWriter(name string, last WriterAppend, now int64) {
	if s.writers == nil {
		s.writers = map[string]writer{}
	}
	s.writers[name] = writer{last, now}
	if len(s.writers) >= 2*maxWriters && s.archive.bytes == 0 {
		s.expireWriters(now)
	}
}

func (s *State) expireWriters(now int64) {
	maps.DeleteFunc(s.writers, func(_ string, w writer) bool { return !w.isAlive(now) })
	if len(s.writers) <= maxWriters {
		return
	}
	oldestFirst := slices.SortedFunc(maps.Keys(s.writers), func(a, b string) int { return int(s.writers[a].last.Next - s.writers[b].last.Next) })
	for _, name := range oldestFirst[:len(oldestFirst)-maxWriters] {
		delete(s.writers, name)
	}
}

// HasSequences reports whether an append at now could still be checked against a writer's sequence or the stream's
// Order. Neither is stored in the batches, so a copy of the batches would lose them.
func (s *State) HasSequences(now int64) bool {
	for _, w := range s.writers {
		if w.isAlive(now) {
			return true
		}
	}
	return s.Order != "" || s.archive.writers.count() > 0 && now-s.archive.writers.latest < writerLife.Milliseconds()
}

// LastOffset returns the first offset of a writer's last append, or the stream's end if the writer is unknown.
func (s *State) LastOffset(name string) int64 {
	if w, known := s.findWriter(name); known {
		return w.last.Offset
	}
	return s.End
}

package state

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// A writer is forgotten after writerLife of silence, or sooner once maxWriters
	// others have written since: every checkpoint of the stream stores them all.
	writerLife = 7 * 24 * time.Hour
	maxWriters = 10_000
)

// Mark is one append of a writer: a producer that names itself and numbers its
// appends, where Kafka's is given an id and numbers its records.
type Mark struct {
	Epoch, Sequence int64
	// The append has the offsets from Offset up to Next.
	Offset, Next int64
}

type writer struct {
	last     Mark
	lastSeen int64
}

// CheckWriter decides whether a writer's append may be made next, or has been. It
// returns the writer's last, which for a new writer has sequence -1.
func (s *State) CheckWriter(name string, epoch, sequence int64) (last Mark, duplicate bool, err error) {
	last = Mark{Epoch: epoch, Sequence: -1}
	if w, known := s.writers[name]; known {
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

func (s *State) rememberWriter(name string, mark Mark, now int64) {
	if s.writers == nil {
		s.writers = map[string]writer{}
	}
	if s.writers[name] = (writer{mark, now}); len(s.writers) >= 2*maxWriters {
		s.expireWriters(now)
	}
}

func (s *State) expireWriters(now int64) {
	maps.DeleteFunc(s.writers, func(_ string, w writer) bool { return now-w.lastSeen >= writerLife.Milliseconds() })
	if len(s.writers) <= maxWriters {
		return
	}
	oldestFirst := slices.SortedFunc(maps.Keys(s.writers), func(a, b string) int { return int(s.writers[a].last.Next - s.writers[b].last.Next) })
	for _, name := range oldestFirst[:len(oldestFirst)-maxWriters] {
		delete(s.writers, name)
	}
}

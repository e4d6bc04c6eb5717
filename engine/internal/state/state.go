// Package state is what a stream knows besides its records: where it ends,
// whether it is closed, its idempotent producers, and their open transactions.
package state

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/pico/pico/internal/batch"
)

// Refusals of a producer's batch.
var (
	ErrSequence      = errors.New("out of order sequence")
	ErrStaleProducer = errors.New("stale producer epoch")
)

const (
	// rememberedBatches is how many a producer may have in flight, and so repeat.
	rememberedBatches = 5
	// producerLife is how long a silent producer is remembered, as on Kafka.
	producerLife = 24 * time.Hour
	// maxProducers bounds those that are kept for all that time, as any client can make up ids.
	maxProducers = 50_000
)

// State is a stream after some sequence of appends. The zero State is a new stream.
type State struct {
	End    int64
	Closed bool
	// Order is the last that an append gave.
	Order string

	writers   map[string]writer
	producers map[int64]*producer
	// expireAt is the number of producers at which to look for expired ones.
	expireAt int
	// open has the first offset of each producer's open transaction.
	open    map[int64]int64
	aborted []Aborted
}

type producer struct {
	epoch int16
	// lastSeen is by the server's clock, in Unix milliseconds. Records' own
	// timestamps would expire a producer of old data at once.
	lastSeen int64
	// recent is its last batches in this epoch, oldest first.
	recent []Written
	// lastMarker is an offset, or none, and ended is that transaction's number.
	lastMarker, ended int64
}

// Written is a batch that a producer has appended, from Offset up to Next.
type Written struct {
	firstSequence, lastSequence int32
	Offset, Next, MaxTimestamp  int64
}

// Check decides whether b may be appended next. If it has been already, it
// returns where.
func (s *State) Check(b batch.Batch) (duplicate *Written, err error) {
	id, epoch, sequence := b.ProducerID(), b.ProducerEpoch(), b.BaseSequence()
	if id < 0 {
		return nil, nil
	}
	p := s.producers[id]
	var expected int32
	switch {
	case p == nil && s.End > 0:
		return nil, nil // it may have expired, so any sequence could be its next
	case p == nil || epoch > p.epoch:
		expected = 0
	case epoch < p.epoch:
		return nil, fmt.Errorf("%w: producer %d sent epoch %d, and is at %d", ErrStaleProducer, id, epoch, p.epoch)
	case len(p.recent) > 0:
		for _, w := range p.recent {
			if w.firstSequence == sequence && w.lastSequence == b.LastSequence() {
				return new(w), nil
			}
		}
		expected = (p.recent[len(p.recent)-1].lastSequence + 1) & math.MaxInt32
	}
	if sequence != expected {
		return nil, fmt.Errorf("%w: producer %d sent %d, and its next is %d", ErrSequence, id, sequence, expected)
	}
	return nil, nil
}

// StartsMidway reports whether b has a sequence above 0 and a producer that the stream does not know.
func (s *State) StartsMidway(b batch.Batch) bool {
	return b.ProducerID() >= 0 && b.BaseSequence() > 0 && s.producers[b.ProducerID()] == nil
}

// Apply takes in batches that have their offsets, and then changes, appended at
// now. It is the only way that a state moves, on admission, in a checkpoint and
// in recovery, and it refuses nothing that it can read.
func (s *State) Apply(batches []byte, changes []byte, now int64) error {
	for len(batches) > 0 {
		b, rest, err := batch.First(batches)
		if err != nil {
			return err
		}
		batches, s.End = rest, b.NextOffset()
		if b.ProducerID() >= 0 {
			s.remember(b, now)
		} else if b.IsGap() {
			clear(s.open)
		}
	}
	return eachChange(changes, func(c Change) {
		s.Closed, s.Order = s.Closed || c.Close, cmp.Or(c.Order, s.Order)
		if c.Writer != "" {
			s.rememberWriter(c.Writer, c.Mark, now)
		}
		if p := s.producers[c.Producer]; p != nil {
			p.ended = max(p.ended, c.Ended)
		}
	})
}

func (s *State) remember(b batch.Batch, now int64) {
	p := s.producers[b.ProducerID()]
	if p == nil {
		if s.producers == nil {
			s.producers = map[int64]*producer{}
		}
		if len(s.producers) >= s.expireAt {
			s.Expire(now)
		}
		p = &producer{epoch: b.ProducerEpoch(), lastMarker: none}
		s.producers[b.ProducerID()] = p
	}
	if p.epoch < b.ProducerEpoch() || p.epoch > b.ProducerEpoch() && !b.Control() {
		p.epoch, p.recent = b.ProducerEpoch(), p.recent[:0]
	}
	if p.lastSeen = now; b.Transactional() {
		s.applyTransactional(b, p)
	}
	if b.Control() {
		return
	}
	p.add(Written{b.BaseSequence(), b.LastSequence(), b.BaseOffset(), b.NextOffset(), b.MaxTimestamp()})
}

func (p *producer) add(w Written) {
	switch len(p.recent) {
	case rememberedBatches:
		p.recent = append(p.recent[:0], p.recent[1:]...)
	case 1: // it would grow three times, and to eight
		p.recent = slices.Grow(p.recent, rememberedBatches-1)
	}
	p.recent = append(p.recent, w)
}

// Producer is the last batch of one.
type Producer struct {
	ID            int64
	Epoch         int16
	LastSequence  int32
	LastTimestamp int64
	OpenFrom      int64
	Ended         bool
}

// Producers lists them by id.
func (s *State) Producers() (all []Producer) {
	for _, id := range slices.Sorted(maps.Keys(s.producers)) {
		p := s.producers[id]
		last := Written{lastSequence: none, Offset: none}
		if len(p.recent) > 0 {
			last = p.recent[len(p.recent)-1]
		}
		if p.lastMarker > last.Offset {
			last.MaxTimestamp = p.lastSeen
		}
		first, open := s.open[id]
		if !open {
			first = none
		}
		all = append(all, Producer{id, p.epoch, last.lastSequence, last.MaxTimestamp, first, p.lastMarker != none})
	}
	return all
}

// Expire forgets the producers and writers that have been silent too long at now.
func (s *State) Expire(now int64) {
	s.expireWriters(now)
	maps.DeleteFunc(s.producers, func(id int64, p *producer) bool {
		_, open := s.open[id]
		return !open && now-p.lastSeen >= producerLife.Milliseconds()
	})
	if surplus := len(s.producers) - len(s.open) - maxProducers; surplus > 0 {
		s.forgetOldestProducers(surplus)
	}
	s.expireAt = 2 * len(s.producers)
}

func (s *State) forgetOldestProducers(count int) {
	ids := slices.DeleteFunc(slices.Collect(maps.Keys(s.producers)), func(id int64) bool {
		_, open := s.open[id]
		return open
	})
	slices.SortFunc(ids, func(a, b int64) int {
		return cmp.Or(cmp.Compare(s.producers[a].lastSeen, s.producers[b].lastSeen), cmp.Compare(a, b))
	})
	for _, id := range ids[:count] {
		delete(s.producers, id)
	}
}

// Expiry is when [State.Expire] will have forgotten all that it can. With none, it never comes.
func (s *State) Expiry() int64 {
	var last int64
	for id, p := range s.producers {
		if _, open := s.open[id]; !open {
			last = max(last, p.lastSeen+producerLife.Milliseconds())
		}
	}
	for _, w := range s.writers {
		last = max(last, w.lastSeen+writerLife.Milliseconds())
	}
	return cmp.Or(last, math.MaxInt64)
}

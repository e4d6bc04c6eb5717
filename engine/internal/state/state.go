// Package state tracks what a stream knows besides its records: its end offset, whether it is closed, its idempotent
// producers and writers, and its open transactions. It is pure: it does no I/O, and takes the time as an argument.
//
// The Check methods decide whether an append is allowed, and change nothing. [State.Apply] records an append, and
// enforces no rule. The engine applies the same appends on admission, in a checkpoint and in recovery, so all three
// reach the same state.
package state

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/batch"
)

// The reasons for rejecting a producer's batch.
var (
	ErrSequence      = errors.New("out of order sequence")
	ErrStaleProducer = errors.New("stale producer epoch")
)

const (
	// rememberedBatches is how many batches a producer may have in flight, and so how many it may resend.
	rememberedBatches = 5
	// producerLife is how long a silent producer is remembered, as on Kafka.
	producerLife = 24 * time.Hour
	// maxProducers limits how many producers are remembered, because any client can make up ids.
	maxProducers = 50_000
)

// State is a stream after some sequence of appends. The zero State is a new stream.
type State struct {
	End    int64
	Closed bool
	// Order is the latest ordering token that an append supplied.
	Order string

	writers   map[string]writer
	producers map[int64]*producer
	archive   archive
	// expireAt is the number of producers at which to look for expired ones.
	expireAt int
	// [State.Shrink] last did its work at the time shrunk, and does it again at shrinkAt producers and writers.
	shrunk   int64
	shrinkAt int
	// open has the first offset of each producer's open transaction.
	open    map[int64]int64
	aborted []catalog.Aborted
}

type producer struct {
	epoch int16
	// lastSeen is by the node's clock, in Unix milliseconds. The records' own
	// timestamps would expire a producer of old data at once.
	lastSeen int64
	// recent has the producer's last batches in this epoch, oldest first.
	recent []Written
	// lastMarker is the offset of the producer's last marker, or none. The producer's transactions up to the
	// number ended have ended. If one is open, it is the next.
	lastMarker, ended int64
}

// Written is a batch that a producer has appended, from Offset up to Next.
type Written struct {
	firstSequence, lastSequence int32
	Offset, Next, MaxTimestamp  int64
}

// Check decides whether b may be appended next. If b is a duplicate, Check returns where it was first written.
func (s *State) Check(b batch.Batch) (duplicate *Written, err error) {
	id, epoch, sequence := b.ProducerID(), b.ProducerEpoch(), b.BaseSequence()
	if id < 0 {
		return nil, nil
	}
	p := s.findProducer(id)
	var expected int32
	switch {
	case p == nil && s.End > 0:
		return nil, nil // the producer may have expired, so any sequence could be its next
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

// IsUnknownMidSequence reports whether b has a sequence above 0 and a producer that the stream does not know.
func (s *State) IsUnknownMidSequence(b batch.Batch) bool {
	return b.ProducerID() >= 0 && b.BaseSequence() > 0 && s.findProducer(b.ProducerID()) == nil
}

// Apply records an append made at now: first the batches, whose offsets must be set, and then the changes. It fails
// only if it cannot decode them, or needs the archive for them.
func (s *State) Apply(batches []byte, changes []byte, now int64) error {
	for len(batches) > 0 {
		b, rest, err := batch.First(batches)
		if err != nil {
			return err
		}
		if s.NeedsArchiveFor(b) {
			return errNoArchive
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
			s.rememberWriter(c.Writer, c.WriterAppend, now)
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
		if p = s.findProducer(b.ProducerID()); p == nil {
			p = &producer{epoch: b.ProducerEpoch(), lastMarker: none}
		}
		s.producers[b.ProducerID()] = p
	}
	if p.epoch < b.ProducerEpoch() || p.epoch > b.ProducerEpoch() && !b.Control() {
		p.epoch, p.recent = b.ProducerEpoch(), p.recent[:0]
	}
	p.lastSeen = now
	if b.Transactional() {
		s.applyTransactional(b, p)
	}
	if !b.Control() {
		p.add(Written{b.BaseSequence(), b.LastSequence(), b.BaseOffset(), b.NextOffset(), b.MaxTimestamp()})
	}
}

func (p *producer) add(w Written) {
	switch len(p.recent) {
	case rememberedBatches:
		p.recent = append(p.recent[:0], p.recent[1:]...)
	case 1: // append alone would reallocate three times, and end with room for eight
		p.recent = slices.Grow(p.recent, rememberedBatches-1)
	}
	p.recent = append(p.recent, w)
}

// Producer describes an idempotent producer and its last batch.
type Producer struct {
	ID            int64
	Epoch         int16
	LastSequence  int32
	LastTimestamp int64
	OpenFrom      int64 // where its open transaction begins, or -1
	Ended         bool  // the stream has a marker of one of its transactions
}

// Producers lists the known producers, sorted by id.
func (s *State) Producers() (all []Producer) {
	ids := slices.Collect(maps.Keys(s.producers))
	for e := range s.archive.producers.all() {
		ids = append(ids, e.producerID())
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		p := s.findProducer(id)
		last := Written{lastSequence: none, Offset: none}
		if len(p.recent) > 0 {
			last = p.recent[len(p.recent)-1]
		}
		if p.lastMarker > last.Offset {
			last.MaxTimestamp = p.lastSeen
		}
		all = append(all, Producer{id, p.epoch, last.lastSequence, last.MaxTimestamp, s.openFrom(id), p.lastMarker != none})
	}
	return all
}

// Expire forgets the producers and writers that have been silent too long at now. While the state has an archive, it leaves
// that to [State.Archive].
func (s *State) Expire(now int64) {
	defer func() { s.expireAt = 2 * len(s.producers) }()
	if gone := s.expireArchive(now); !gone {
		return
	}
	s.expireWriters(now)
	maps.DeleteFunc(s.producers, func(id int64, p *producer) bool {
		_, open := s.open[id]
		return !open && now-p.lastSeen >= producerLife.Milliseconds()
	})
	if surplus := len(s.producers) - len(s.open) - maxProducers; surplus > 0 {
		s.forgetOldestProducers(surplus)
	}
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

// Expiry returns the time by which everything that can expire will have, or [math.MaxInt64] if nothing can.
func (s *State) Expiry() int64 {
	last := s.archive.expiry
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

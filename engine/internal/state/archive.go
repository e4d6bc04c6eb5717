package state

import (
	"encoding/binary"
	"errors"
	"maps"

	"github.com/pico/pico/internal/batch"
)

const (
	// leastArchived is the fewest silent producers and writers that are worth moving to the archive.
	leastArchived = 32
	// largeRowBytes is the size from which a row's state may have that many.
	largeRowBytes = 2 << 10
	// rowByteCost is how many bytes of an archive cost as much to rewrite as one byte of a row, which is decoded.
	rowByteCost = 4
)

var errNoArchive = errors.New("the stream's archive has not been read")

// An archive holds the producers and writers that have gone silent. A stream can have tens of thousands, and each
// checkpoint decodes and stores a stream's row whole. So the archive is stored apart from the row, is searched in its
// encoded form, and is rewritten seldom.
//
//   - A producer that writes again is copied back to the state's map, and the map's entry then hides the archive's.
//     So while there is an archive, an entry leaves the map only by moving to the archive.
//   - A producer with an open transaction is always in the map, so the row alone shows the open transactions.
//
// It is encoded as the producers' table, which is a text, and then the writers' table.
type archive struct {
	// These four are in the row. bytes is 0 if there is no archive.
	bytes, expiry, highestProducer int64
	// spent is the bytes of the rows that have been stored since the archive was last considered. Once they have cost as
	// much as a rewrite of the archive would, that rewrite at most doubles the work.
	spent int64

	attached           bool
	producers, writers shelf
	// changed is set if the archive is not the one that is stored.
	changed bool
}

// LacksArchive reports whether the state has an archive that [State.Attach] has not been given. Without it the state
// knows its open transactions, its end and its order, but not all its producers and writers.
func (s *State) LacksArchive() bool { return s.archive.bytes > 0 && !s.archive.attached }

// ArchiveWasMissing reports whether the state should have an archive, and [State.Attach] was given no bytes.
func (s *State) ArchiveWasMissing() bool {
	a := s.archive
	return a.bytes > 0 && a.attached && len(a.producers.table)+len(a.writers.table) == 0
}

// NeedsArchiveFor reports whether the state lacks an archive that may have the producer of one of the batches.
func (s *State) NeedsArchiveFor(batches []byte) bool {
	for s.LacksArchive() {
		b, rest, err := batch.First(batches)
		if err != nil {
			break
		}
		if s.producers[b.ProducerID()] == nil && s.mayHaveArchived(b.ProducerID()) {
			return true
		}
		batches = rest
	}
	return false
}

func (s *State) mayHaveArchived(producerID int64) bool {
	return s.archive.bytes > 0 && 0 <= producerID && producerID <= s.archive.highestProducer
}

// Attach gives the state its archive, which it keeps. No bytes stand for an archive that has expired meanwhile.
func (s *State) Attach(data []byte) error {
	in, a := decoder{rest: data}, &s.archive
	if len(data) > 0 {
		a.producers = shelf{table: in.bytes()}
		a.writers = shelf{table: in.rest}
	}
	var scratch producer
	a.attached = !in.broken && a.producers.isValid(func(e entry) bool {
		value := decoder{rest: e.value}
		if len(e.key) != 8 || e.producerID() < 0 {
			return false
		}
		a.producers.note(e)
		a.highestProducer = max(a.highestProducer, e.producerID()) // on a live node, fsck may get a newer archive than its row
		return value.producer(&scratch) == none && value.isDone()
	}) && a.writers.isValid(func(e entry) bool {
		value := decoder{rest: e.value}
		a.writers.note(e)
		value.writerAppend()
		return value.isDone()
	})
	if !a.attached {
		a.producers, a.writers = shelf{}, shelf{}
		return errMalformed
	}
	return nil
}

// findProducer returns nil for an unknown producer. It returns a copy of an archived producer.
func (s *State) findProducer(id int64) *producer {
	if p := s.producers[id]; p != nil || !s.mayHaveArchived(id) {
		return p
	}
	if e, found := s.archive.producers.find(producerKey(id)); found {
		return e.producer()
	}
	return nil
}

func producerKey(id int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(id)) }

func (e entry) producerID() int64 { return int64(binary.BigEndian.Uint64(e.key)) }

func (e entry) producer() *producer {
	p := new(producer)
	(&decoder{rest: e.value}).producer(p)
	return p
}

func (s *State) findWriter(name string) (_ writer, known bool) {
	if w, known := s.writers[name]; known || s.archive.writers.count() == 0 {
		return w, known
	}
	e, known := s.archive.writers.find([]byte(name))
	return writer{(&decoder{rest: e.value}).writerAppend(), e.lastSeen}, known
}

// ArchiveIsDue reports whether a checkpoint should call [State.Archive] on a state that it has decoded from rowBytes.
func (s *State) ArchiveIsDue(rowBytes int) bool {
	return rowBytes >= largeRowBytes && s.archive.spent*rowByteCost >= s.archive.bytes
}

// Archive moves the producers and writers that have been silent since a time to the archive, which must be attached, if
// they are enough to be worth it. It then also forgets those of the archive that have been silent too long at now.
func (s *State) Archive(silentSince, now int64) {
	var writers []entry
	producers, values := make([]entry, 0, len(s.producers)), make(encoder, 0, 32*len(s.producers))
	for id, p := range s.producers {
		if _, open := s.open[id]; !open && p.lastSeen < silentSince {
			start := len(values)
			values.putProducer(p, none)
			producers = append(producers, entry{producerKey(id), p.lastSeen, values[start:]})
		}
	}
	for name, w := range s.writers {
		if w.lastSeen < silentSince {
			start := len(values)
			values.putAppend(w.last)
			writers = append(writers, entry{[]byte(name), w.lastSeen, values[start:]})
		}
	}
	s.archive.spent = 0
	if len(producers)+len(writers) < leastArchived || s.LacksArchive() {
		return
	}
	for _, e := range producers {
		delete(s.producers, e.producerID())
	}
	for _, e := range writers {
		delete(s.writers, string(e.key))
	}
	s.producers, s.writers = maps.Collect(maps.All(s.producers)), maps.Collect(maps.All(s.writers)) // a map never shrinks
	s.archive.add(producers, writers, now)
}

func (a *archive) add(producers, writers []entry, now int64) {
	a.producers.add(producers, now, producerLife, maxProducers)
	a.writers.add(writers, now, writerLife, maxWriters)
	a.attached, a.changed, a.bytes = true, true, int64(len(a.producers.table)+len(a.writers.table))
	a.highestProducer, a.expiry = none, 0
	if count := a.producers.count(); count > 0 {
		a.highestProducer, a.expiry = a.producers.at(count-1).producerID(), a.producers.latest+producerLife.Milliseconds()
	}
	if a.writers.count() > 0 {
		a.expiry = max(a.expiry, a.writers.latest+writerLife.Milliseconds())
	}
}

// Shrink keeps a state that stays in memory small, by archiving now and then what has been silent since the last time.
// Call it after each append. Its cost for each new producer or writer is constant.
func (s *State) Shrink(now int64) {
	const least = 8 * leastArchived
	if len(s.producers)+len(s.writers) < max(s.shrinkAt, least) {
		return
	}
	s.Archive(s.shrunk, now)
	active, archived := len(s.producers)+len(s.writers), s.archive.producers.count()+s.archive.writers.count()
	s.shrunk, s.shrinkAt = now, active+max(active/4, archived/16, least)
}

// ChangedArchive returns the archive, if it is to replace the stored one. It has no bytes if that is only to be deleted.
func (s *State) ChangedArchive() (data []byte, changed bool) {
	if a := s.archive; a.changed && a.bytes > 0 {
		out := make(encoder, 0, a.bytes+binary.MaxVarintLen64)
		out.putBytes(a.producers.table)
		out = append(out, a.writers.table...)
		data = out
	}
	return data, s.archive.changed
}

// expireArchive drops an archive in which everything has expired, and reports whether the state is left without one.
func (s *State) expireArchive(now int64) (gone bool) {
	if s.archive.bytes > 0 && now >= s.archive.expiry {
		s.archive = archive{changed: true}
	}
	return s.archive.bytes == 0
}

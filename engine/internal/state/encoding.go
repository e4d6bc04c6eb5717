package state

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// An encoded state is a sequence of signed varints. A text is its length, and then its bytes.
//
//	version, closed (0 or 1), order, number of producers
//	each producer, by id:  id, epoch, last seen, first open offset, last marker, its number, number of batches
//	each batch:            first sequence, last sequence, offset, number of offsets, largest timestamp less last seen
//	number of writers
//	each writer, by name:  name, last seen, epoch, sequence, offset, number of offsets
//	only in version 2:     the [archive]'s bytes, expiry, highest producer id, and bytes spent
//
// The state of most streams has none of these, and encodes to no bytes at all.
const plainVersion, archivedVersion = 1, 2

var errMalformed = errors.New("malformed stream state")

// Encode encodes all of s except End and the archive, which the catalog stores separately.
func (s *State) Encode() []byte {
	if !s.Closed && s.Order == "" && len(s.producers)+len(s.writers) == 0 && s.archive.bytes == 0 {
		return []byte{}
	}
	const usualBytes = 96
	out := make(encoder, 0, usualBytes)
	var closed int64
	if s.Closed {
		closed = 1
	}
	version := int64(plainVersion)
	if s.archive.bytes > 0 {
		version = archivedVersion
	}
	out.put(version, closed)
	out.putText(s.Order)
	out.put(int64(len(s.producers)))
	for _, id := range slices.Sorted(maps.Keys(s.producers)) {
		out.put(id)
		out.putProducer(s.producers[id], s.openFrom(id))
	}
	out.put(int64(len(s.writers)))
	for _, name := range slices.Sorted(maps.Keys(s.writers)) {
		out.putText(name)
		out.put(s.writers[name].lastSeen)
		out.putAppend(s.writers[name].last)
	}
	if a := s.archive; version == archivedVersion {
		out.put(a.bytes, a.expiry, a.highestProducer, a.spent+int64(len(out)))
	}
	return out
}

// Decode reverses [State.Encode]. The state may then lack its archive.
func Decode(end int64, data []byte) (State, error) {
	s := State{End: end}
	if len(data) == 0 {
		return s, nil
	}
	in := decoder{rest: data}
	version := in.next()
	if !in.broken && version != plainVersion && version != archivedVersion {
		return State{}, fmt.Errorf("%w: stream state version %d needs a newer Pico", errors.ErrUnsupported, version)
	}
	s.Closed, s.Order = in.next() == 1, in.text()
	s.producers = map[int64]*producer{}
	for count := in.next(); count > 0 && !in.broken; count-- {
		id, p := in.next(), new(producer)
		s.producers[id] = p
		if firstOpen := in.producer(p); firstOpen != none {
			s.begin(id, firstOpen)
		}
	}
	for count := in.next(); count > 0 && !in.broken; count-- {
		if s.writers == nil {
			s.writers = map[string]writer{}
		}
		name := in.text()
		s.writers[name] = writer{lastSeen: in.next(), last: in.writerAppend()}
	}
	if version == archivedVersion {
		s.archive = archive{bytes: in.next(), expiry: in.next(), highestProducer: in.next(), spent: in.next()}
	}
	if !in.isDone() {
		return State{}, errMalformed
	}
	return s, nil
}

type encoder []byte

func (e *encoder) put(numbers ...int64) {
	for _, n := range numbers {
		*e = binary.AppendVarint(*e, n)
	}
}

func (e *encoder) putText(text string) { e.putBytes([]byte(text)) }

func (e *encoder) putBytes(data []byte) {
	e.put(int64(len(data)))
	*e = append(*e, data...)
}

func (e *encoder) putProducer(p *producer, firstOpen int64) {
	e.put(int64(p.epoch), p.lastSeen, firstOpen, p.lastMarker, p.ended, int64(len(p.recent)))
	for _, w := range p.recent {
		e.put(int64(w.firstSequence), int64(w.lastSequence), w.Offset, w.Next-w.Offset, w.MaxTimestamp-p.lastSeen)
	}
}

func (e *encoder) putAppend(a WriterAppend) { e.put(a.Epoch, a.Sequence, a.Offset, a.Next-a.Offset) }

type decoder struct {
	rest   []byte
	broken bool
}

func (d *decoder) next() int64 {
	n, size := binary.Varint(d.rest)
	d.rest, d.broken = d.rest[max(size, 0):], d.broken || size <= 0
	return n
}

func (d *decoder) isDone() bool { return !d.broken && len(d.rest) == 0 }

func (d *decoder) text() string { return string(d.bytes()) }

func (d *decoder) bytes() []byte {
	length := d.next()
	if length < 0 || length > int64(len(d.rest)) {
		d.broken = true
		return nil
	}
	data := d.rest[:length]
	d.rest = d.rest[length:]
	return data
}

func (d *decoder) writerAppend() WriterAppend {
	a := WriterAppend{Epoch: d.next(), Sequence: d.next(), Offset: d.next()}
	a.Next = a.Offset + d.next()
	return a
}

func (d *decoder) producer(p *producer) (firstOpen int64) {
	*p = producer{epoch: int16(d.next()), lastSeen: d.next(), recent: p.recent[:0]}
	firstOpen, p.lastMarker, p.ended = d.next(), d.next(), d.next()
	batches := d.next()
	d.broken = d.broken || batches < 0 || batches > rememberedBatches
	for ; batches > 0 && !d.broken; batches-- {
		w := Written{firstSequence: int32(d.next()), lastSequence: int32(d.next()), Offset: d.next()}
		w.Next = w.Offset + d.next()
		w.MaxTimestamp = p.lastSeen + d.next()
		p.add(w)
	}
	return firstOpen
}

// Change is what an append does to a stream besides adding records.
type Change struct {
	Close bool
	// Order, if not empty, replaces [State.Order].
	Order string
	// Writer, if not empty, names the writer that made the append, and WriterAppend describes the append.
	Writer       string
	WriterAppend WriterAppend
	// Ended, if not 0, says that Producer's transactions up to that number have ended. A marker gives its own transaction's
	// number. A batch that opens a transaction gives the number before, so that a restore knows which transaction is open.
	Producer, Ended int64
	// Decision, if not empty, is a commit marker's encoded [catalog.Decision]. It changes no state.
	Decision string
}

// A run's changes are encoded as a sequence of items, each a type followed by its fields.
const (
	closeItem    = 1 // no fields
	orderItem    = 2 // the order
	writerItem   = 3 // the name, epoch, sequence, offset and number of offsets
	endedItem    = 4 // the producer id and the transaction's number
	decisionItem = 5 // the decision
)

// Encode returns nil for no change.
func (c Change) Encode() []byte {
	var out encoder
	if c.Close {
		out.put(closeItem)
	}
	if c.Order != "" {
		out.put(orderItem)
		out.putText(c.Order)
	}
	if c.Writer != "" {
		out.put(writerItem)
		out.putText(c.Writer)
		out.putAppend(c.WriterAppend)
	}
	if c.Ended != 0 {
		out.put(endedItem, c.Producer, c.Ended)
	}
	if c.Decision != "" {
		out.put(decisionItem)
		out.putText(c.Decision)
	}
	return out
}

// eachChange calls visit with each item of some encoded changes.
func eachChange(changes []byte, visit func(Change)) error {
	for in := (decoder{rest: changes}); len(in.rest) > 0; {
		var c Change
		switch item := in.next(); item {
		case closeItem:
			c.Close = true
		case orderItem:
			c.Order = in.text()
		case writerItem:
			c.Writer, c.WriterAppend = in.text(), in.writerAppend()
		case endedItem:
			c.Producer, c.Ended = in.next(), in.next()
		case decisionItem:
			c.Decision = in.text()
		default:
			return fmt.Errorf("%w: a change of type %d needs a newer Pico", errors.ErrUnsupported, item)
		}
		if in.broken {
			return errMalformed
		}
		visit(c)
	}
	return nil
}

// Closes reports whether changes close their stream. [State.Apply] must already have accepted them.
func Closes(changes []byte) (closes bool) {
	_ = eachChange(changes, func(c Change) { closes = closes || c.Close })
	return closes
}

// Decisions returns the decisions that some changes carry. It leaves malformed changes for [State.Apply] to report.
func Decisions(changes []byte) (decisions [][]byte) {
	_ = eachChange(changes, func(c Change) {
		if c.Decision != "" {
			decisions = append(decisions, []byte(c.Decision))
		}
	})
	return decisions
}

package state

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// An encoded state is a sequence of signed varints:
//
//	version, closed (0 or 1), number of producers
//	each producer, by id:  id, epoch, last seen, number of batches
//	each batch:            first sequence, last sequence, offset, number of offsets
//
// An open stream with no producers, which most are, has no bytes at all.
const version = 1

var errMalformed = errors.New("malformed stream state")

// Encode returns all of s but its end.
func (s *State) Encode() []byte {
	out := []byte{}
	if !s.Closed && len(s.producers) == 0 {
		return out
	}
	put := func(numbers ...int64) {
		for _, n := range numbers {
			out = binary.AppendVarint(out, n)
		}
	}
	var closed int64
	if s.Closed {
		closed = 1
	}
	put(version, closed, int64(len(s.producers)))
	for _, id := range slices.Sorted(maps.Keys(s.producers)) {
		p := s.producers[id]
		put(id, int64(p.epoch), p.lastSeen, int64(len(p.recent)))
		for _, w := range p.recent {
			put(int64(w.firstSequence), int64(w.lastSequence), w.Offset, w.Next-w.Offset)
		}
	}
	return out
}

// Decode reverses [State.Encode].
func Decode(end int64, data []byte) (State, error) {
	s := State{End: end}
	if len(data) == 0 {
		return s, nil
	}
	intact := true
	next := func() int64 {
		n, size := binary.Varint(data)
		data, intact = data[max(size, 0):], intact && size > 0
		return n
	}
	if v := next(); intact && v != version {
		return State{}, fmt.Errorf("%w: stream state version %d needs a newer Pico", errors.ErrUnsupported, v)
	}
	s.Closed = next() == 1
	s.producers = map[int64]*producer{}
	for count := next(); count > 0 && intact; count-- {
		id := next()
		p := &producer{epoch: int16(next()), lastSeen: next()}
		batches := next()
		if batches < 1 || batches > rememberedBatches {
			return State{}, errMalformed
		}
		for range batches {
			w := Written{firstSequence: int32(next()), lastSequence: int32(next()), Offset: next()}
			w.Next = w.Offset + next()
			p.recent = append(p.recent, w)
		}
		s.producers[id] = p
	}
	if !intact || len(data) > 0 {
		return State{}, errMalformed
	}
	return s, nil
}

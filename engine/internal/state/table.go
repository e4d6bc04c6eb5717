package state

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"iter"
	"slices"
	"sort"
	"time"
)

// A table is entries in the order of their keys, encoded so that one can be found without decoding the others. It is
// the entries end to end, the u32 position of each one's end, and their u32 count. An empty table has no bytes.
type table []byte

// An entry is encoded as its key, which is a text, its time, and its value.
type entry struct {
	key      []byte
	lastSeen int64
	value    []byte
}

const positionBytes = 4

func (t table) count() int {
	if len(t) < positionBytes {
		return 0
	}
	return int(binary.BigEndian.Uint32(t[len(t)-positionBytes:]))
}

func (t table) endOf(i int) int {
	if i < 0 {
		return 0
	}
	return int(binary.BigEndian.Uint32(t[len(t)-positionBytes*(t.count()-i+1):]))
}

func (t table) at(i int) entry {
	in := decoder{rest: t[t.endOf(i-1):t.endOf(i)]}
	key, lastSeen := in.bytes(), in.next()
	return entry{key, lastSeen, in.rest}
}

func (t table) find(key []byte) (_ entry, found bool) {
	i, found := t.search(key)
	if !found {
		return entry{}, false
	}
	return t.at(i), true
}

func (t table) search(key []byte) (place int, found bool) {
	return sort.Find(t.count(), func(i int) int { return bytes.Compare(key, t.at(i).key) })
}

func (t table) all() iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for i := 0; i < t.count() && yield(t.at(i)); i++ {
		}
	}
}

// isValid must be true before any other method is called on stored bytes.
func (t table) isValid(entryIsValid func(entry) bool) bool {
	if len(t) == 0 {
		return true
	}
	size := len(t) - positionBytes*(t.count()+1)
	if size < 0 || t.endOf(t.count()-1) != size {
		return false
	}
	var previous []byte
	for i := range t.count() {
		if t.endOf(i) <= t.endOf(i-1) || t.endOf(i) > size {
			return false
		}
		e := t.at(i)
		if bytes.Compare(previous, e.key) >= 0 || !entryIsValid(e) {
			return false
		}
		previous = e.key
	}
	return true
}

// merge returns a new table in which the newer entries replace those with their keys. It decodes few of the others.
func (t table) merge(newer []entry) table {
	if len(newer) == 0 {
		return t
	}
	slices.SortFunc(newer, func(a, b entry) int { return bytes.Compare(a.key, b.key) })
	size := len(t) + positionBytes
	for _, e := range newer {
		size += len(e.key) + len(e.value) + 2*binary.MaxVarintLen32 + positionBytes
	}
	out, ends := make(encoder, 0, size), make([]byte, 0, positionBytes*(t.count()+len(newer)))
	copied := 0
	copyUpTo := func(place int) {
		shift := len(out) - t.endOf(copied-1)
		out = append(out, t[t.endOf(copied-1):t.endOf(place-1)]...)
		for ; copied < place; copied++ {
			ends = binary.BigEndian.AppendUint32(ends, uint32(t.endOf(copied)+shift))
		}
	}
	for _, e := range newer {
		if copied < t.count() {
			place, replaces := t.search(e.key)
			if copyUpTo(place); replaces {
				copied++
			}
		}
		out.putBytes(e.key)
		out.put(e.lastSeen)
		out = append(out, e.value...)
		ends = binary.BigEndian.AppendUint32(ends, uint32(len(out)))
	}
	copyUpTo(t.count())
	return binary.BigEndian.AppendUint32(append(out, ends...), uint32(len(ends)/positionBytes))
}

// newest returns the entries that were seen after a time, but no more than limit, oldest first.
func (t table) newest(seenAfter int64, limit int) []entry {
	entries := slices.DeleteFunc(slices.Collect(t.all()), func(e entry) bool { return e.lastSeen <= seenAfter })
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.lastSeen, b.lastSeen) })
	return entries[max(len(entries)-limit, 0):]
}

// A shelf is a table whose entries expire.
type shelf struct {
	table
	// No entry is older than oldest, or newer than latest.
	oldest, latest int64
}

func (s *shelf) note(e entry) {
	if s.oldest == 0 && s.latest == 0 {
		s.oldest = e.lastSeen
	}
	s.oldest, s.latest = min(s.oldest, e.lastSeen), max(s.latest, e.lastSeen)
}

// add forgets the entries that have outlived life, and the oldest beyond limit. That decodes them all, so it waits
// until they are an eighth over.
func (s *shelf) add(newer []entry, now int64, life time.Duration, limit int) {
	for _, e := range newer {
		s.note(e)
	}
	s.table = s.merge(newer)
	if s.count() > limit+limit/8 || now-s.oldest > (life+life/8).Milliseconds() {
		kept := s.newest(now-life.Milliseconds(), limit)
		*s = shelf{}
		for _, e := range kept {
			s.note(e)
		}
		s.table = s.merge(kept)
	}
}

package kafka

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

const (
	// maxEntries bounds the topics, partitions and tagged fields of one request, each
	// of which costs far more memory than its few bytes on the wire.
	maxEntries = 500_000
	// entryBytes is about what one costs: decoded, at work and in the response.
	entryBytes = 512
)

var (
	errMalformed      = errors.New("a length in it passes its end")
	errTooManyEntries = fmt.Errorf("it has more than %d topics, partitions and tagged fields", maxEntries)
)

// scanner walks a request without allocating. After an error it yields zeros.
type scanner struct {
	rest     []byte
	flexible bool
	entries  int
	err      error
}

// weighProduce leaves out the records, which the engine copies within its own budget.
func weighProduce(body []byte, version int16) (int, error) {
	in, kept := scanner{rest: body, flexible: version >= 9}, len(body)
	in.string()    // transactional id
	in.take(2 + 4) // acks, timeout
	for range in.array() {
		in.skipTopic(version >= 13)
		for range in.array() {
			in.take(4) // partition
			kept -= len(in.take(in.length()))
			in.skipTags()
		}
		in.skipTags()
	}
	in.skipTags()
	return in.weight(kept)
}

// weight is the memory of the entries that were scanned, and of the bytes kept.
func (s *scanner) weight(kept int) (int, error) { return s.entries*entryBytes + kept, s.err }

func (s *scanner) fail(err error) {
	if s.err == nil {
		s.rest, s.err = nil, err
	}
}

func (s *scanner) take(size int) []byte {
	if size > len(s.rest) {
		s.fail(errMalformed)
		return nil
	}
	taken := s.rest[:size]
	s.rest = s.rest[size:]
	return taken
}

func (s *scanner) int16() int16 {
	if b := s.take(2); b != nil {
		return int16(binary.BigEndian.Uint16(b))
	}
	return 0
}

func (s *scanner) int32() int32 {
	if b := s.take(4); b != nil {
		return int32(binary.BigEndian.Uint32(b))
	}
	return 0
}

func (s *scanner) uvarint() int {
	value, size := binary.Uvarint(s.rest)
	if size <= 0 || value > math.MaxInt32 {
		s.fail(errMalformed)
		return 0
	}
	s.take(size)
	return int(value)
}

// length reads the length of bytes or of an array. That of null is 0.
func (s *scanner) length() int {
	if s.flexible {
		return max(s.uvarint()-1, 0)
	}
	return max(int(s.int32()), 0)
}

func (s *scanner) string() []byte {
	if s.flexible {
		return s.take(s.length())
	}
	return s.take(max(int(s.int16()), 0))
}

func (s *scanner) array() int { return s.count(s.length()) }

func (s *scanner) count(entries int) int {
	if entries > maxEntries-s.entries {
		s.fail(errTooManyEntries)
		return 0
	}
	s.entries += entries
	return entries
}

func (s *scanner) skipTopic(byID bool) {
	if byID {
		s.take(16)
	} else {
		s.string()
	}
}

func (s *scanner) skipTags() {
	if !s.flexible {
		return
	}
	for range s.count(s.uvarint()) {
		s.uvarint()
		s.take(s.uvarint())
	}
}

package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// maxElements limits the topics, partitions and tagged fields of one request. Each costs far more memory
	// than its few bytes on the wire.
	maxElements = 500_000
	// elementBytes is about what one element costs, from decoding to the response.
	elementBytes = 512
	// decodedPerByte is the worst case: how many times its size a request with no layout can cost to decode.
	decodedPerByte = 96
)

var (
	errMalformed       = errors.New("a length field points past the end of the request")
	errTooManyElements = fmt.Errorf("it has more than %d topics, partitions and tagged fields", maxElements)
)

// Layout steps over one field of a request, or over a whole request, and counts its list elements and tags, to
// estimate its memory before it is decoded. A layout follows the fields of kmsg's type, in the served versions.
type Layout func(in *Scanner, version int16)

// Fixed is consecutive fixed-size fields.
func Fixed(bytes int) Layout { return func(in *Scanner, _ int16) { in.take(bytes) } }

// Text is a string, which may be null.
func Text(in *Scanner, _ int16) { in.string() }

// Blob is a field of bytes.
func Blob(in *Scanner, _ int16) { in.take(in.length()) }

// Records is a field of bytes that [Scanner.Weigh] leaves out, because the engine has its own budget for it.
func Records(in *Scanner, _ int16) { in.unweighed += len(in.take(in.length())) }

// NodeIDs is a list of replicas. They get no answer of their own, so they do not count as elements.
func NodeIDs(in *Scanner, _ int16) { in.take(4 * in.length()) }

// Since is a field that a version added.
func Since(first int16, field Layout) Layout { return Between(first, math.MaxInt16, field) }

// Between is a field that only a range of versions has.
func Between(first, last int16, field Layout) Layout {
	return func(in *Scanner, version int16) {
		if first <= version && version <= last {
			field(in, version)
		}
	}
}

// Object is some fields, and the tagged fields that follow them.
func Object(fields ...Layout) Layout {
	return func(in *Scanner, version int16) {
		for _, field := range fields {
			field(in, version)
		}
		in.skipTags()
	}
}

// Optional is an object that may be null.
func Optional(object Layout) Layout {
	return func(in *Scanner, version int16) {
		if present := in.take(1); present != nil && int8(present[0]) != -1 {
			object(in, version)
		}
	}
}

// Objects is a list of objects.
func Objects(fields ...Layout) Layout { return listOf(Object(fields...)) }

func listOf(element Layout) Layout {
	return func(in *Scanner, version int16) {
		for range in.count(in.length()) {
			element(in, version)
		}
	}
}

// TopicByIDSince is a topic's name, which a version replaced with its id.
func TopicByIDSince(first int16) Layout {
	return func(in *Scanner, version int16) {
		if version >= first {
			in.take(16)
		} else {
			in.string()
		}
	}
}

// Lists that many requests have.
var (
	Texts            = listOf(Text)
	Indexes          = listOf(Fixed(4))
	TopicsAndIndexes = Objects(Text, Indexes)
)

// Scanner walks a request without allocating. After an error it returns zeros.
type Scanner struct {
	rest                []byte
	flexible            bool
	elements, unweighed int
	err                 error
}

// Weigh estimates the memory that body will take once it is decoded into req. With a nil layout it assumes the worst.
func (s *Scanner) Weigh(l Layout, req kmsg.Request, body []byte) (bytes int, err error) {
	if l == nil {
		return decodedPerByte * len(body), nil
	}
	*s = Scanner{rest: body, flexible: req.IsFlexible()}
	l(s, req.GetVersion())
	s.rest = nil // or an idle connection would keep its last frame in memory
	return s.elements*elementBytes + len(body) - s.unweighed, s.err
}

func (s *Scanner) fail(err error) {
	if s.err == nil {
		s.rest, s.err = nil, err
	}
}

func (s *Scanner) take(size int) []byte {
	if size > len(s.rest) {
		s.fail(errMalformed)
		return nil
	}
	taken := s.rest[:size]
	s.rest = s.rest[size:]
	return taken
}

func (s *Scanner) int16() int16 {
	if b := s.take(2); b != nil {
		return int16(binary.BigEndian.Uint16(b))
	}
	return 0
}

func (s *Scanner) int32() int32 {
	if b := s.take(4); b != nil {
		return int32(binary.BigEndian.Uint32(b))
	}
	return 0
}

func (s *Scanner) uvarint() int {
	value, size := binary.Uvarint(s.rest)
	if size <= 0 || value > math.MaxInt32 {
		s.fail(errMalformed)
		return 0
	}
	s.take(size)
	return int(value)
}

// length reads the length of bytes or of a list. It returns 0 for null.
func (s *Scanner) length() int {
	if s.flexible {
		return max(s.uvarint()-1, 0)
	}
	return max(int(s.int32()), 0)
}

func (s *Scanner) string() []byte {
	if s.flexible {
		return s.take(s.length())
	}
	return s.take(max(int(s.int16()), 0))
}

func (s *Scanner) count(elements int) int {
	if elements > maxElements-s.elements {
		s.fail(errTooManyElements)
		return 0
	}
	s.elements += elements
	return elements
}

func (s *Scanner) skipTags() {
	if !s.flexible {
		return
	}
	for range s.count(s.uvarint()) {
		s.uvarint()
		s.take(s.uvarint())
	}
}

// Package object encodes and checks the format of a data object. It is pure: it does no I/O and reads no clock.
//
// An object holds runs, in any order and with any padding between them, and then a
// trailer: sections, a table of them, and a footer. Numbers are big-endian, and
// every checksum is CRC-32C.
//
//	table row  u16 type, u16 flags, u32 checksum, u64 position, u64 length
//	footer     u32 rows, u32 trailer size, u32 version, u32 checksum, "PICODATA"
//
// The footer's checksum covers the table and the three fields before it. A
// reader skips a section of unknown type, unless its flags have bit 0 set.
package object

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// ErrDamaged means that stored bytes are missing, or are not what was written.
var ErrDamaged = errors.New("stored data is damaged")

// RereadIfDamaged repeats a read once if it finds damage, because the bytes may have been damaged only in transit.
func RereadIfDamaged[T any](read func() (T, error)) (T, error) {
	value, err := read()
	if errors.Is(err, ErrDamaged) {
		return read()
	}
	return value, err
}

const (
	magic      = "PICODATA"
	version    = 1
	footerSize = 24
	rowSize    = 24

	sectionIndex   = 1
	mustUnderstand = 1
)

var be = binary.BigEndian

type section struct {
	kind, flags uint16
	data        []byte
}

// Trailer encodes the end of an object, to be written at position. The runs must be sorted by stream and offset.
func Trailer(runs []Run, position int64) []byte {
	return encodeTrailer(position, section{sectionIndex, mustUnderstand, encodeIndex(runs)})
}

func encodeTrailer(position int64, sections ...section) []byte {
	var out, table []byte
	for _, s := range sections {
		table = be.AppendUint16(table, s.kind)
		table = be.AppendUint16(table, s.flags)
		table = be.AppendUint32(table, Checksum(s.data))
		table = be.AppendUint64(table, uint64(position)+uint64(len(out)))
		table = be.AppendUint64(table, uint64(len(s.data)))
		out = append(out, s.data...)
	}
	size := len(out) + len(table) + footerSize
	table = be.AppendUint32(table, uint32(len(sections)))
	table = be.AppendUint32(table, uint32(size))
	table = be.AppendUint32(table, version)
	table = be.AppendUint32(table, Checksum(table))
	return append(append(out, table...), magic...)
}

// ReadIndex checks the trailer of an object of objectSize bytes and returns its index, which shares tail's memory.
// Tail is the last bytes of the object, and must include the whole trailer.
func ReadIndex(tail []byte, objectSize int64) (Index, error) {
	sections, err := decodeTrailer(tail, objectSize)
	if err != nil {
		return nil, err
	}
	var index Index
	for _, s := range sections {
		switch {
		case s.kind == sectionIndex && len(s.data)%runSize == 0:
			index = s.data
		case s.kind != sectionIndex && s.flags&mustUnderstand != 0:
			return nil, fmt.Errorf("%w: a section of type %d needs a newer Pico", errors.ErrUnsupported, s.kind)
		}
	}
	if index == nil {
		return nil, fmt.Errorf("%w: it has no index", ErrDamaged)
	}
	return index, nil
}

// TrailerSize returns the trailer size that the footer claims, without checking it, or 0 if tail is too short.
func TrailerSize(tail []byte) int64 {
	if len(tail) < footerSize {
		return 0
	}
	return int64(be.Uint32(tail[len(tail)-footerSize+4:]))
}

func decodeTrailer(tail []byte, objectSize int64) ([]section, error) {
	if len(tail) < footerSize || string(tail[len(tail)-len(magic):]) != magic {
		return nil, fmt.Errorf("%w: it has no footer", ErrDamaged)
	}
	footerAt := len(tail) - footerSize
	footer := tail[footerAt:]
	tableAt := int64(footerAt) - rowSize*int64(be.Uint32(footer))
	if tableAt < 0 || Checksum(tail[tableAt:footerAt+12]) != be.Uint32(footer[12:]) {
		return nil, fmt.Errorf("%w: its footer fails its checksum", ErrDamaged)
	}
	if v := be.Uint32(footer[8:]); v != version {
		return nil, fmt.Errorf("%w: format version %d needs a newer Pico", errors.ErrUnsupported, v)
	}
	var sections []section
	for row := tail[tableAt:footerAt]; len(row) > 0; row = row[rowSize:] {
		kind := be.Uint16(row)
		at, length := int64(be.Uint64(row[8:]))-(objectSize-int64(len(tail))), int64(be.Uint64(row[16:]))
		if at < 0 || length < 0 || length > tableAt-at || Checksum(tail[at:at+length]) != be.Uint32(row[4:]) {
			return nil, fmt.Errorf("%w: its section of type %d fails its checksum", ErrDamaged, kind)
		}
		sections = append(sections, section{kind, be.Uint16(row[2:]), tail[at : at+length]})
	}
	return sections, nil
}

// Checksum is the CRC-32C of the parts, end to end.
func Checksum(parts ...[]byte) uint32 {
	table := crc32.MakeTable(crc32.Castagnoli) // made once by the library
	var sum uint32
	for _, part := range parts {
		sum = crc32.Update(sum, table, part)
	}
	return sum
}

// joinChecksums computes the checksum of two concatenated pieces from their own checksums. Checksumming the bytes again
// would hide any corruption that has happened in memory since they were first checked.
//
// A CRC is the remainder of a polynomial division, so appending n bytes multiplies the first piece's CRC by x^(8n).
func joinChecksums(first, second uint32, secondLength int64) uint32 {
	const xToThe8 = 1 << (31 - 8) // bit 31 is x^0
	for power := uint32(xToThe8); secondLength > 0 && first != 0; secondLength >>= 1 {
		if secondLength&1 != 0 {
			first = multiply(first, power)
		}
		power = multiply(power, power)
	}
	return first ^ second
}

// multiply returns the product of two polynomials, modulo the Castagnoli polynomial.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.Castagnoli&-(b&1)
	}
	return product
}

// Package object is the format of a data object.
//
// An object is runs, in any order and with any slack between them, and then a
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
)

// ErrDamaged means that stored bytes are missing, or are not what was written.
var ErrDamaged = errors.New("stored data is damaged")

// SecondLook repeats a read that finds damage, since the bytes may have been harmed only on their way.
func SecondLook[T any](read func() (T, error)) (T, error) {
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

// Trailer is the bytes that end an object with these runs, when they are written
// at position. The runs are in order of stream and offset.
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

// ReadIndex checks the trailer of an object of objectSize bytes and returns its
// index, which aliases tail. Tail is the object's end: the trailer, or more.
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

// TrailerSize is what an object's last bytes say, unchecked, or 0.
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

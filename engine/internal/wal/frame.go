package wal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"

	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/vfs"
)

// Both forms store an entry as a frame: a header, a table of its runs, and their
// batches end to end. Numbers are big-endian, and checksums are CRC-32C.
//
//	header  "PLOG", u32 version, 16 bytes of log id, u64 number, u64 synced, u64 time,
//	        u64 frame size, u32 table size, u32 table checksum, u32 header checksum
//	row     u64 stream, start, end and largest timestamp, u32 length, u32 checksum,
//	        u32 size of the changes, the changes
//
// No client knows the log's id, so a record's bytes can never be mistaken for a header.
const (
	magic      = "PLOG"
	version    = 1
	headerSize = 68
	rowSize    = 44
)

var be = binary.BigEndian

type header struct {
	number int64
	// synced is the last entry that was known to be durable when this frame was written. It is 0 in an object log.
	synced        int64
	time          int64
	size          int64
	tableSize     int64
	tableChecksum uint32
}

// layOut sets the position of each run, for a frame that starts at position, and returns the frame's size.
func layOut(e *Entry, position int64) int64 {
	size := int64(headerSize)
	for _, r := range e.Runs {
		size += rowSize + int64(len(r.Changes))
	}
	for _, r := range e.Runs {
		r.Entry, r.AppendTime, r.Position = e.Number, e.Time, position+size
		size += r.Length
	}
	return size
}

// encode checksums the runs and returns the frame in parts, without copying their batches.
func encode(id ID, e *Entry, size, synced int64) [][]byte {
	head := make([]byte, headerSize, headerSize+rowSize*len(e.Runs))
	parts := make([][]byte, 1, 1+len(e.Runs))
	for _, r := range e.Runs {
		r.Checksum = object.Checksum(r.Batches...)
		for _, field := range [...]int64{r.Stream, r.Start, r.End, r.MaxTimestamp} {
			head = be.AppendUint64(head, uint64(field))
		}
		head = be.AppendUint32(head, uint32(r.Length))
		head = be.AppendUint32(head, r.Checksum)
		head = be.AppendUint32(head, uint32(len(r.Changes)))
		head = append(head, r.Changes...)
		parts = append(parts, r.Batches...)
	}
	table := head[headerSize:]
	h := be.AppendUint32(append(head[:0], magic...), version)
	h = append(h, id[:]...)
	for _, field := range [...]int64{e.Number, synced, e.Time, size} {
		h = be.AppendUint64(h, uint64(field))
	}
	h = be.AppendUint32(h, uint32(len(table)))
	h = be.AppendUint32(h, object.Checksum(table))
	be.PutUint32(head[len(h):], object.Checksum(h))
	parts[0] = head
	return parts
}

// decodeHeader returns [object.ErrDamaged] unless data starts with a header of this log.
func decodeHeader(id ID, data []byte) (header, error) {
	if len(data) < headerSize || string(data[:4]) != magic || ID(data[8:24]) != id ||
		object.Checksum(data[:headerSize-4]) != be.Uint32(data[headerSize-4:]) {
		return header{}, fmt.Errorf("%w: no valid header", object.ErrDamaged)
	}
	if v := be.Uint32(data[4:]); v != version {
		return header{}, fmt.Errorf("%w: log format version %d needs a newer Pico", errors.ErrUnsupported, v)
	}
	return header{
		number: int64(be.Uint64(data[24:])), synced: int64(be.Uint64(data[32:])),
		time: int64(be.Uint64(data[40:])), size: int64(be.Uint64(data[48:])),
		tableSize: int64(be.Uint32(data[56:])), tableChecksum: be.Uint32(data[60:]),
	}, nil
}

// decode checks that frame is exactly the given entry of this log. The runs share frame's memory.
func decode(id ID, number int64, frame []byte) (*Entry, error) {
	h, err := decodeHeader(id, frame)
	if err != nil {
		return nil, err
	}
	if h.number != number || h.size != int64(len(frame)) || h.tableSize > h.size-headerSize {
		return nil, fmt.Errorf("%w: its header says entry %d, with %d bytes", object.ErrDamaged, h.number, h.size)
	}
	table, data := frame[headerSize:headerSize+h.tableSize], frame[headerSize+h.tableSize:]
	if object.Checksum(table) != h.tableChecksum {
		return nil, fmt.Errorf("%w: its table fails its checksum", object.ErrDamaged)
	}
	e := &Entry{Number: number, Time: h.time}
	for len(table) > 0 {
		var r *Run
		if r, table, data, err = decodeRun(table, data); err != nil {
			return nil, err
		}
		r.Entry, r.AppendTime = number, h.time
		e.Runs = append(e.Runs, r)
	}
	return e, nil
}

func decodeRun(table, data []byte) (r *Run, tableLeft, dataLeft []byte, err error) {
	if len(table) < rowSize || int64(be.Uint32(table[40:])) > int64(len(table)-rowSize) {
		return nil, nil, nil, fmt.Errorf("%w: its table is cut short", object.ErrDamaged)
	}
	rowEnd := rowSize + int(be.Uint32(table[40:]))
	field := func(n int) int64 { return int64(be.Uint64(table[8*n:])) }
	r = &Run{Changes: table[rowSize:rowEnd], Run: object.Run{
		Stream: field(0), Start: field(1), End: field(2), MaxTimestamp: field(3),
		Length: int64(be.Uint32(table[32:])), Checksum: be.Uint32(table[36:]),
	}}
	if r.Length > int64(len(data)) || object.Checksum(data[:r.Length]) != r.Checksum {
		return nil, nil, nil, fmt.Errorf("%w: a run of stream %d fails its checksum", object.ErrDamaged, r.Stream)
	}
	r.Batches = [][]byte{data[:r.Length]}
	return r, table[rowEnd:], data[r.Length:], nil
}

// IsFrame reports whether a file begins with a frame, as segments and entry objects do. It also accepts an empty
// file, which is a segment with no entry yet.
func IsFrame(file []byte) bool {
	return len(file) == 0 || len(file) >= headerSize && bytes.HasPrefix(file, []byte(magic))
}

// Frames yields the entries in a file of any log, with the positions of their runs. [IsFrame] must accept the file.
// An error ends the sequence.
func Frames(file []byte) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		for position := int64(0); position < int64(len(file)); {
			id, rest := ID(file[8:24]), file[position:]
			var e *Entry
			h, err := decodeHeader(id, rest)
			if err == nil && (h.size < headerSize || h.size > int64(len(rest))) {
				err = fmt.Errorf("%w: it is cut short", object.ErrDamaged)
			}
			if err == nil {
				e, err = decode(id, h.number, rest[:h.size])
			}
			if err != nil {
				yield(nil, fmt.Errorf("the frame at byte %d: %w", position, err))
				return
			}
			position += vfs.Padded(layOut(e, position))
			if !yield(e, nil) {
				return
			}
		}
	}
}

package wal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"

	"github.com/pico/pico/engine/internal/bundle"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/vfs"
)

// Every form stores an entry as a frame: a header, a table of its runs, and their
// batches end to end. Numbers are big-endian, and checksums are CRC-32C.
//
//	header  "PLOG", u32 version, 16 bytes of log id, u64 number, u64 synced, u64 time,
//	        u64 frame size, u32 table size, u32 table checksum, u32 header checksum
//	row     u64 stream, start, end and largest timestamp, u32 length, u32 checksum,
//	        u32 size of the changes, the changes
//
// A frame that has staged batches is of version 2. It leaves their bytes out, and each of its rows goes on with:
//
//	u32 count, and for each staged batch: u32 position in the run, u32 length,
//	u64 number of the staged object, u32 position in that object, u64 base offset, u32 leader epoch
//
// No client knows the log's id, so a record's bytes can never be mistaken for a header.
const (
	magic         = "PLOG"
	plainVersion  = 1
	stagedVersion = 2
	headerSize    = 68
	rowSize       = 44
)

var be = binary.BigEndian

var errTableShort = fmt.Errorf("%w: its table is cut short", object.ErrDamaged)

type header struct {
	version uint32
	number  int64
	// synced is the last entry that was known to be durable when this frame was written. It is 0 in an object log.
	synced        int64
	time          int64
	size          int64
	tableSize     int64
	tableChecksum uint32
}

// layOut sets the position of each run, for a frame that starts at position, and returns the frame's size.
func layOut(e *Entry, position int64) int64 {
	size, staged := int64(headerSize), e.hasStaged()
	for _, r := range e.Runs {
		size += rowSize + int64(len(r.Changes))
		if staged {
			size += referencesSize(r)
		}
	}
	for _, r := range e.Runs {
		r.Entry, r.AppendTime, r.Position = e.Number, e.Time, position+size
		size += r.Length - r.StagedBytes()
	}
	return size
}

// encode checksums the runs and returns the frame in parts, without copying their batches. The entry keeps the parts.
func encode(id ID, e *Entry, size, synced int64) [][]byte {
	head := make([]byte, headerSize, headerSize+rowSize*len(e.Runs))
	parts := make([][]byte, 1, 1+len(e.Runs))
	version := uint32(plainVersion)
	if e.hasStaged() {
		version = stagedVersion
	}
	for _, r := range e.Runs {
		r.Checksum = object.Checksum(r.Batches...)
		for _, field := range [...]int64{r.Stream, r.Start, r.End, r.MaxTimestamp} {
			head = be.AppendUint64(head, uint64(field))
		}
		head = be.AppendUint32(head, uint32(r.Length))
		head = be.AppendUint32(head, r.Checksum)
		head = be.AppendUint32(head, uint32(len(r.Changes)))
		head = append(head, r.Changes...)
		if version == stagedVersion {
			head, parts = appendReferences(head, parts, r)
		} else {
			parts = append(parts, r.Batches...)
		}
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
	e.frame = parts
	return parts
}

// decodeHeader returns [object.ErrDamaged] unless data starts with a header of this log.
func decodeHeader(id ID, data []byte) (header, error) {
	if len(data) < headerSize || string(data[:4]) != magic || ID(data[8:24]) != id ||
		object.Checksum(data[:headerSize-4]) != be.Uint32(data[headerSize-4:]) {
		return header{}, fmt.Errorf("%w: no valid header", object.ErrDamaged)
	}
	version := be.Uint32(data[4:])
	if version != plainVersion && version != stagedVersion {
		return header{}, fmt.Errorf("%w: log format version %d needs a newer Pico", errors.ErrUnsupported, version)
	}
	return header{
		version: version, number: int64(be.Uint64(data[24:])), synced: int64(be.Uint64(data[32:])),
		time: int64(be.Uint64(data[40:])), size: int64(be.Uint64(data[48:])),
		tableSize: int64(be.Uint32(data[56:])), tableChecksum: be.Uint32(data[60:]),
	}, nil
}

// decode checks that frame is exactly the given entry of this log. The runs share frame's memory.
// A run that has staged batches is incomplete, and unchecked, until [LoadStaged].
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
		if r, table, data, err = decodeRun(h.version, table, data); err != nil {
			return nil, err
		}
		r.Entry, r.AppendTime = number, h.time
		e.Runs = append(e.Runs, r)
	}
	return e, nil
}

func decodeRun(version uint32, table, data []byte) (r *Run, tableLeft, dataLeft []byte, err error) {
	if len(table) < rowSize || int64(be.Uint32(table[40:])) > int64(len(table)-rowSize) {
		return nil, nil, nil, errTableShort
	}
	rowEnd := rowSize + int(be.Uint32(table[40:]))
	field := func(n int) int64 { return int64(be.Uint64(table[8*n:])) }
	r = &Run{Changes: table[rowSize:rowEnd], Run: object.Run{
		Stream: field(0), Start: field(1), End: field(2), MaxTimestamp: field(3),
		Length: int64(be.Uint32(table[32:])), Checksum: be.Uint32(table[36:]),
	}}
	table = table[rowEnd:]
	if version == stagedVersion {
		if table, err = decodeReferences(r, table); err != nil {
			return nil, nil, nil, err
		}
	}
	inline := r.Length - r.StagedBytes()
	if inline > int64(len(data)) || len(r.Staged) == 0 && object.Checksum(data[:inline]) != r.Checksum {
		return nil, nil, nil, errRunChecksum(r)
	}
	r.Batches = [][]byte{data[:inline]}
	return r, table, data[inline:], nil
}

func errRunChecksum(r *Run) error {
	return fmt.Errorf("%w: a run of stream %d fails its checksum", object.ErrDamaged, r.Stream)
}

// HasFrames reports whether a file begins as a segment, an entry object or a trailing copy does. It also accepts an empty
// file, which is a segment with no entry yet.
func HasFrames(file []byte) bool {
	return len(file) == 0 || bundle.Begins(file) || bytes.HasPrefix(file, []byte(magic))
}

// Frames yields the entries in a file of any log, with the positions of their runs. An error ends the sequence.
func Frames(file []byte) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		var position int64
		if bundle.Begins(file) {
			var err error
			if _, position, err = bundle.Decode(file); err != nil {
				yield(nil, err)
				return
			}
		}
		var id ID
		copy(id[:], file[min(position+8, int64(len(file))):])
		for position < int64(len(file)) {
			rest := file[position:]
			if unused := position > 0 && len(bytes.TrimLeft(rest, "\x00")) == 0; unused {
				return
			}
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
			position += layOut(e, position)
			if padded := position < int64(len(file)) && file[position] == 0; padded {
				position = vfs.Padded(position)
			}
			if !yield(e, nil) {
				return
			}
		}
	}
}

package wal

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/vfs"
)

// ReplaySegments yields a segment log's entries after checkpoint, and stops at the torn tail. The catalog says that the
// entries up to synced were durable. The caller must hold the directory's lock. An error ends the sequence.
func ReplaySegments(id ID, files vfs.FS, checkpoint, synced int64) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		segments, err := openSegments(id, files, checkpoint+1)
		defer func() {
			for _, s := range segments {
				_ = s.file.Close() // only read
			}
		}()
		if err == nil {
			err = replay(segments, synced, func(e *Entry) bool { return e.Number <= checkpoint || yield(e, nil) })
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

// foundSegment is a segment that a replay is reading. Its position is how far the replay has read.
type foundSegment struct {
	id             ID
	first          int64
	file           vfs.Reader
	position, size int64
	segment        *Segment
}

// foundFrame is a frame that a replay has read.
type foundFrame struct {
	number, position int64
	data             []byte
}

// openSegments opens the segment that holds entry from, and all later segments. It syncs them, because a killed
// process leaves writes that can be read but are not yet durable.
func openSegments(id ID, files vfs.FS, from int64) ([]*foundSegment, error) {
	names, err := files.ReadDir(id.folder())
	if err != nil {
		return nil, err
	}
	var firsts []int64
	for _, name := range names {
		first, err := strconv.ParseInt(strings.TrimSuffix(name.Name(), segmentSuffix), 10, 64)
		if err == nil && id.Prefix()+name.Name() == segmentKey(id, first) {
			if first <= from {
				firsts = firsts[:0]
			}
			firsts = append(firsts, first)
		}
	}
	if len(firsts) == 0 || firsts[0] > from {
		return nil, fmt.Errorf("%w: %s is missing", object.ErrDamaged, segmentKey(id, from))
	}
	var segments []*foundSegment
	for _, first := range firsts {
		s := &foundSegment{id: id, first: first}
		if s.file, err = files.Open(segmentKey(id, first)); err != nil {
			return segments, err
		}
		segments = append(segments, s)
		if err = s.file.Sync(); err != nil {
			return segments, err
		}
		if s.size, err = s.file.Size(); err != nil {
			return segments, err
		}
		s.segment = &Segment{log: &segmentLog{id: id, files: files}, key: segmentKey(id, first), size: vfs.Padded(s.size)}
	}
	return segments, files.SyncDir(id.folder())
}

func replay(segments []*foundSegment, synced int64, yield func(*Entry) bool) error {
	for number := segments[0].first; ; number++ {
		if len(segments) > 1 && segments[1].first == number {
			segments = segments[1:]
		}
		e, err := segments[0].read(number)
		switch damaged := errors.Is(err, object.ErrDamaged); {
		case damaged && number <= synced:
			return segments[0].lostEntry(number, err)
		case damaged:
			return checkTail(segments, number, err)
		case err != nil || !yield(e):
			return err
		}
	}
}

// read returns the entry at the segment's position, and moves past it.
func (s *foundSegment) read(number int64) (*Entry, error) {
	h, err := s.headerAt(s.position)
	if err != nil {
		return nil, err
	}
	if h.size < headerSize || h.size > s.size-s.position {
		return nil, fmt.Errorf("%w: it is cut short", object.ErrDamaged)
	}
	frame := make([]byte, h.size)
	if n, err := s.file.ReadAt(frame, s.position); n < len(frame) {
		return nil, err
	}
	e, err := decode(s.id, number, frame)
	if err != nil {
		return nil, err
	}
	layOut(e, s.position)
	e.FoundIn = s.segment
	proven := func(f foundFrame) bool { return f.number <= h.synced }
	s.segment.unproven = append(slices.DeleteFunc(s.segment.unproven, proven), foundFrame{number, s.position, frame})
	s.position += vfs.Padded(h.size)
	return e, nil
}

func (s *foundSegment) headerAt(position int64) (header, error) {
	var data [headerSize]byte
	n, err := s.file.ReadAt(data[:], position)
	if err != nil && !errors.Is(err, io.EOF) {
		return header{}, err
	}
	return decodeHeader(s.id, data[:n])
}

// checkTail decides whether an unreadable entry is a torn tail, for which it returns nil, or damage. It is damage if
// any later frame says that the entry had been synced.
func checkTail(segments []*foundSegment, number int64, cause error) error {
	for _, s := range segments {
		for position := s.position; position < s.size; position += vfs.BlockSize {
			h, err := s.headerAt(position)
			switch {
			case errors.Is(err, object.ErrDamaged):
			case err != nil:
				return err
			case h.synced >= number:
				return segments[0].lostEntry(number, cause)
			}
		}
	}
	return nil
}

func (s *foundSegment) lostEntry(number int64, cause error) error {
	return fmt.Errorf("%s: entry %d at byte %d was acknowledged, but %w", segmentKey(s.id, s.first), number, s.position, cause)
}

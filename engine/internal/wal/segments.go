package wal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/pico/pico/engine/vfs"
)

// A log of segments keeps these invariants:
//
//   - A segment is named for its first entry, and holds one checkpoint's entries.
//   - Each frame starts on a block boundary, so a torn write harms no other frame.
//   - Each frame says which entry was synced before it was written. A bad frame
//     that a later one or the catalog vouches for is damage; any other is a torn tail.
//   - The segment that follows the checkpoint exists, so its loss is noticed.
type segmentLog struct {
	id    ID
	files vfs.FS
	// room refuses a write that the disk has too little space for.
	room   func(bytes int64) error
	synced atomic.Int64
	next   int64
	// lastWritten is closed once the last entry that has begun is written. A file
	// system takes a file's writes one at a time, so mixing them only delays the first.
	lastWritten chan struct{}

	mu sync.Mutex
	// open is the segments not yet released, oldest first. The last is current.
	open []*Segment
}

const segmentSuffix = ".seg"

func segmentKey(id ID, first int64) string {
	return fmt.Sprintf("%s%020d%s", id.Prefix(), first, segmentSuffix)
}

func padded(size int64) int64 { return size + -size&(vfs.BlockSize-1) }

// NewSegments starts a log of segments. The caller holds the directory's lock,
// which is the fence, and has stored the head. Room is asked before each write.
func NewSegments(id ID, files vfs.FS, room func(bytes int64) error) (Log, error) {
	l := &segmentLog{id: id, files: files, room: room, next: 1}
	if _, err := l.startSegment().writer(); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *segmentLog) startSegment() *Segment {
	s := &Segment{log: l, first: l.next, key: segmentKey(l.id, l.next)}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open = append(l.open, s)
	return s
}

func (l *segmentLog) current() *Segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.open[len(l.open)-1]
}

func (l *segmentLog) Begin(e *Entry) func(context.Context) error {
	s := l.current()
	position := s.size
	size := layOut(e, position)
	s.size, l.next = position+padded(size), e.Number+1
	frame := sync.OnceValue(func() [][]byte { return encode(l.id, e, size, l.synced.Load()) })
	turn, written := l.lastWritten, make(chan struct{})
	l.lastWritten = written
	return func(ctx context.Context) error {
		parts := frame()
		if turn != nil {
			select {
			case <-turn:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if err := l.room(padded(size)); err != nil {
			return err
		}
		err := s.write(parts, position)
		if err == nil {
			close(written)
		}
		return err
	}
}

func (s *Segment) write(frame [][]byte, position int64) error {
	file, err := s.writer()
	if err != nil {
		return err
	}
	err = file.WriteBlocks(frame, position)
	if err != nil && !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("%w: %w", ErrEnded, err) // a bad block stays bad, and another file may do
	}
	return err
}

func (l *segmentLog) Confirm(_ context.Context, through int64) error {
	for _, s := range l.holding(l.synced.Load()+1, through) {
		// After a failed sync the kernel may drop the pages and report success next
		// time, so nothing that was written since the last one can be trusted.
		if err := s.file.Sync(); err != nil {
			return fmt.Errorf("%w: %w", ErrEnded, err)
		}
	}
	l.synced.Store(through)
	return nil
}

// holding returns the segments that have the entries from first to last.
func (l *segmentLog) holding(first, last int64) []*Segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	var found []*Segment
	for i, s := range l.open {
		if s.first <= last && (i+1 == len(l.open) || l.open[i+1].first > first) {
			found = append(found, s)
		}
	}
	return found
}

func (l *segmentLog) Cut() Range {
	s := l.current()
	if s.size == 0 {
		return Range{}
	}
	s.successor = l.startSegment()
	return Range{Keys: []string{s.key}, Segment: s}
}

func (*segmentLog) Traits() Traits {
	return Traits{Overlap: 2, EntryBytes: vfs.BlockSize, NeedsWitness: true}
}

func (l *segmentLog) Close() {
	for _, s := range slices.Clone(l.open) {
		s.Release()
	}
}

// Segment is one file of a log. Its methods are for after it has been cut, and
// all its entries confirmed. One from a replay has only Size and Adopt.
type Segment struct {
	log       *segmentLog
	first     int64
	key       string
	size      int64
	successor *Segment
	// unvouched is the last frames that a replay has read.
	unvouched []foundFrame

	mu      sync.Mutex
	file    vfs.Writer
	durable bool
}

// writer creates the file on first use.
func (s *Segment) writer() (vfs.Writer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.durable {
		return s.file, nil
	}
	files := s.log.files
	if s.file != nil {
		// Its folder's sync failed, and a second one would prove nothing.
		_ = s.file.Close()
		s.file = nil
	}
	if err := files.Remove(s.key); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	file, err := files.Create(s.key)
	if err != nil {
		return nil, err
	}
	s.file = file
	if err := files.SyncDir(s.log.id.folder()); err != nil {
		return nil, err
	}
	s.durable = true
	return file, nil
}

// Size is the bytes of the segment's frames, with their padding.
func (s *Segment) Size() int64 { return s.size }

// CreateSuccessor must succeed before the segment's checkpoint commits.
func (s *Segment) CreateSuccessor() error {
	_, err := s.successor.writer()
	return err
}

// Release closes the file.
func (s *Segment) Release() {
	if s.file != nil {
		_ = s.file.Close() // whatever counts has been synced
	}
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	s.log.open = slices.DeleteFunc(s.log.open, func(other *Segment) bool { return other == s })
}

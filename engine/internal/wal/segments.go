package wal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/pico/pico/engine/vfs"
)

// segmentLog appends entries to segment files. The package comment has its invariants.
type segmentLog struct {
	id    ID
	files vfs.FS
	// room returns an error if the disk has too little space for a write.
	room   func(bytes int64) error
	synced atomic.Int64
	next   int64
	// lastWritten is closed once the most recently begun entry is written. Each write waits for the one before: a
	// file system serializes the writes to a file anyway, so interleaving them would only delay the first.
	lastWritten chan struct{}
	// smallBytes is the size of the segment's entries since the last one that was not small.
	smallBytes int64

	mu sync.Mutex
	// open has the segments that are not yet released, oldest first. New entries go to the last.
	open []*Segment
}

const segmentSuffix = ".seg"

// A write that makes a file longer takes twice as long to sync, since the file system must record the new blocks. So after
// leastZeros of small entries in a row, a write at the file's end is followed by zeros, for later entries to overwrite.
// It gets as many zeros as those entries have bytes, up to 512 KiB.
const smallEntryBytes, leastZeros = 32 << 10, 64 << 10

var zeros [512 << 10]byte

func segmentKey(id ID, first int64) string {
	return fmt.Sprintf("%s%020d%s", id.Prefix(), first, segmentSuffix)
}

// NewSegments starts a segment log. The caller must hold the directory's lock and must have stored the log's head
// object. The log calls room before each write.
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
	l.smallBytes = 0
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
	s.size, l.next = position+vfs.Padded(size), e.Number+1
	ahead := l.zerosAfter(s, vfs.Padded(size))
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
		if err := l.room(vfs.Padded(size)); err != nil {
			return err
		}
		if ahead > 0 && l.room(vfs.Padded(size)+ahead) == nil {
			parts = append(slices.Clip(parts), zeros[:ahead])
		}
		ahead = 0 // in case the zeros are why the write fails
		err := s.write(parts, position)
		if err == nil {
			close(written)
		}
		return err
	}
}

// zerosAfter returns how many zeros to write after the segment's last entry, which has that size.
func (l *segmentLog) zerosAfter(s *Segment, size int64) int64 {
	if l.smallBytes += size; size > smallEntryBytes {
		l.smallBytes = 0
	}
	if l.smallBytes < leastZeros || s.size <= s.zeroed {
		return 0
	}
	count := min(l.smallBytes, int64(len(zeros)))
	s.zeroed = s.size + count
	return count
}

func (s *Segment) write(frame [][]byte, position int64) error {
	file, err := s.writer()
	if err != nil {
		return err
	}
	err = file.WriteBlocks(frame, position)
	if err != nil && !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("%w: %w", ErrEnded, err) // retrying a bad block is useless, but a new file may work
	}
	return err
}

func (l *segmentLog) Confirm(_ context.Context, through int64) error {
	for _, s := range l.holding(l.synced.Load()+1, through) {
		// After a failed sync the kernel may drop the dirty pages and report success next time, so nothing written
		// since the last good sync can be trusted.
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
	return Traits{MaxUnconfirmed: 2, EntryBytes: vfs.BlockSize, NeedsSyncProof: true}
}

func (l *segmentLog) Close() {
	for _, s := range slices.Clone(l.open) {
		s.Release()
	}
}

// Segment is one file of a segment log. Call its methods only after it has been cut and all its entries are
// confirmed. A segment from a replay supports only Size and Adopt.
type Segment struct {
	log   *segmentLog
	first int64
	key   string
	size  int64
	// zeroed is how far zeros have been written past the entries.
	zeroed    int64
	successor *Segment
	// unproven has the frames that a replay has read and that no later frame proves durable.
	unproven []foundFrame

	mu      sync.Mutex
	file    vfs.Writer
	durable bool
}

// writer returns the file, and creates it durably on first use.
func (s *Segment) writer() (vfs.Writer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.durable {
		return s.file, nil
	}
	files := s.log.files
	if s.file != nil {
		// The folder's sync failed, and a second sync would prove nothing. Start again with a new file.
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

// CreateSuccessor creates the next segment's file. It must succeed before this segment's checkpoint commits.
func (s *Segment) CreateSuccessor() error {
	_, err := s.successor.writer()
	return err
}

// Release closes the file.
func (s *Segment) Release() {
	if s.file != nil {
		_ = s.file.Close() // every confirmed entry has been synced
	}
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	s.log.open = slices.DeleteFunc(s.log.open, func(other *Segment) bool { return other == s })
}

// Adopt turns the segment into a data object without copying it. It appends the object's trailer, which a replay
// ignores, and hard-links the file under key.
func (s *Segment) Adopt(trailer []byte, key string) error {
	write := s.finishFound
	if s.file != nil {
		write = func(trailer []byte) error { return s.finish(s.file, trailer) }
	}
	if err := write(trailer); err != nil {
		return err
	}
	files, folder := s.log.files, path.Dir(key)
	if err := files.MkdirAll(folder); err != nil {
		return err
	}
	if err := files.Link(s.key, key); err != nil {
		return err
	}
	return files.SyncDir(folder)
}

func (s *Segment) finish(file vfs.Writer, trailer []byte) error {
	if err := file.WriteBlocks([][]byte{trailer}, s.size); err != nil {
		return err
	}
	if err := file.Truncate(s.size + int64(len(trailer))); err != nil {
		return err
	}
	return file.Sync()
}

// finishFound is finish for a segment that a replay found. It writes the unproven frames again first, because their
// writer's sync may have failed. Such frames can still be read, but no later sync would make them durable.
func (s *Segment) finishFound(trailer []byte) (err error) {
	file, err := s.log.files.Reopen(s.key)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for _, frame := range s.unproven {
		if err := file.WriteBlocks([][]byte{frame.data}, frame.position); err != nil {
			return err
		}
	}
	return s.finish(file, trailer)
}

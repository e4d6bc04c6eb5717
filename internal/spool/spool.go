// Package spool buffers a request or a response while a client is slow to send or read it, so that the slow client
// does not hold the memory budget that other clients wait for. It touches only temporary files.
//
// A spool keeps its first bytes in memory while its [Space] has some free, and the rest in a temporary file. It never
// waits for room: when both are full, it returns [ErrFull].
package spool

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// The usual limits of a [Space].
const (
	MemoryBytes = 32 << 20
	DiskBytes   = 2 << 30
)

const (
	chunkBytes = 32 << 10
	// A spool larger than smallBytes must leave 1/reservedShare of the memory free, so that small requests need no file
	// however many large ones there are.
	smallBytes    = 256 << 10
	reservedShare = 4
	// copyBytes is the size of the buffer that Fill uses to copy into the file.
	copyBytes = 16 << 10
)

// ErrFull means that a spool can accept no more bytes. The bytes that it has already accepted can still be read.
var ErrFull = errors.New("there is no room to hold a slow client's bytes")

var chunkPool = sync.Pool{New: func() any { return new([chunkBytes]byte) }}

// Space bounds the memory and the disk of many spools. It is safe for concurrent use.
type Space struct {
	memoryLimit, diskLimit int64
	memory, disk           atomic.Int64
	logger                 *slog.Logger
	warnings               rate.Sometimes
}

// NewSpace makes a space whose files are in the system's temporary directory.
func NewSpace(memoryBytes, diskBytes int64, logger *slog.Logger) *Space {
	return &Space{memoryLimit: memoryBytes, diskLimit: diskBytes, logger: logger, warnings: rate.Sometimes{Interval: time.Minute}}
}

// Used is how many bytes the spools hold.
func (s *Space) Used() (memory, disk int64) { return s.memory.Load(), s.disk.Load() }

// New makes an empty spool, which the caller closes.
func (s *Space) New() *Spool { return &Spool{space: s} }

func tryAcquire(used *atomic.Int64, bytes, limit int64) bool {
	if used.Add(bytes) > limit {
		used.Add(-bytes)
		return false
	}
	return true
}

// Spool is filled, and then read once. It is not safe for concurrent use.
type Spool struct {
	space *Space
	size  int64

	// The bytes are in chunks, then in the file, and then in overflow.
	chunks    [][]byte
	chunkRead int // of the first chunk
	file      *os.File
	// unlinked is false on a system that cannot remove an open file.
	unlinked           bool
	fileSize, fileRead int64
	// overflow is bytes that Fill had already read when it found that the file could not take them.
	overflow []byte
}

// Size is how many bytes the spool has taken.
func (s *Spool) Size() int64 { return s.size }

// Write fails only with [ErrFull].
func (s *Spool) Write(data []byte) (written int, _ error) {
	for written < len(data) {
		room := s.room(int64(len(data) - written))
		if room == nil {
			if err := s.writeFile(data[written:]); err != nil {
				return written, err
			}
			return len(data), nil
		}
		n := copy(room, data[written:])
		s.filled(n)
		written += n
	}
	return written, nil
}

// Fill reads from r until r ends or the spool's size reaches most. It returns [ErrFull] or r's error.
func (s *Spool) Fill(r io.Reader, most int64) (err error) {
	var buffer []byte
	for s.size < most && err == nil {
		var n int
		if room := s.room(most - s.size); room != nil {
			n, err = r.Read(room[:min(int64(len(room)), most-s.size)])
			s.filled(n)
			continue
		}
		if buffer == nil {
			buffer = make([]byte, copyBytes)
		}
		n, err = r.Read(buffer[:min(copyBytes, most-s.size)])
		if full := s.writeFile(buffer[:n]); full != nil {
			s.overflow, s.size = buffer[:n], s.size+int64(n)
			err = cmp.Or(err, full) // r may not report its error a second time
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// room returns memory for the next bytes, or nil if they must go to the file.
func (s *Spool) room(wanted int64) []byte {
	if s.file != nil {
		return nil
	}
	if len(s.chunks) > 0 {
		if last := s.chunks[len(s.chunks)-1]; len(last) < cap(last) {
			return last[len(last):cap(last)]
		}
	}
	size, limit := min(max(wanted, s.size), chunkBytes), s.space.memoryLimit
	if s.size >= smallBytes {
		limit -= limit / reservedShare
	}
	if !tryAcquire(&s.space.memory, size, limit) {
		return nil
	}
	var chunk []byte
	if size == chunkBytes {
		chunk = chunkPool.Get().(*[chunkBytes]byte)[:]
	} else {
		chunk = make([]byte, size)
	}
	s.chunks = append(s.chunks, chunk[:0])
	return chunk
}

// filled records that bytes were written to the memory that room returned.
func (s *Spool) filled(bytes int) {
	last := &s.chunks[len(s.chunks)-1]
	*last, s.size = (*last)[:len(*last)+bytes], s.size+int64(bytes)
}

// writeFile accepts either all of data or none of it.
func (s *Spool) writeFile(data []byte) error {
	size := int64(len(data))
	if size == 0 {
		return nil
	}
	if !tryAcquire(&s.space.disk, size, s.space.diskLimit) {
		return s.full(fmt.Errorf("their temporary files have reached %d MiB", s.space.diskLimit>>20))
	}
	err := s.openFile()
	if err == nil {
		_, err = s.file.WriteAt(data, s.fileSize)
	}
	if err != nil {
		s.space.disk.Add(-size)
		return s.full(err)
	}
	s.fileSize, s.size = s.fileSize+size, s.size+size
	return nil
}

// openFile removes the file's name at once, so that a crash leaves no records behind.
func (s *Spool) openFile() (err error) {
	if s.file != nil {
		return nil
	}
	s.file, err = os.CreateTemp("", "pico-spool-")
	if err == nil {
		s.unlinked = os.Remove(s.file.Name()) == nil
	}
	return err
}

func (s *Spool) full(cause error) error {
	s.space.warnings.Do(func() {
		s.space.logger.Warn("slow clients may delay others, because their bytes cannot be kept in a temporary file; TMPDIR names the directory", "error", cause)
	})
	return ErrFull
}

// Read releases each chunk of memory once it has been read.
func (s *Spool) Read(into []byte) (n int, err error) {
	switch {
	case len(s.chunks) > 0:
		n = copy(into, s.chunks[0][s.chunkRead:])
		s.chunkRead += n
		if s.chunkRead == len(s.chunks[0]) {
			s.dropChunk()
		}
	case s.fileRead < s.fileSize:
		n, err = s.file.ReadAt(into[:min(int64(len(into)), s.fileSize-s.fileRead)], s.fileRead)
		s.fileRead += int64(n)
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
	case len(s.overflow) > 0:
		n = copy(into, s.overflow)
		s.overflow = s.overflow[n:]
	default:
		err = io.EOF
	}
	return n, err
}

// WriteTo writes the rest of the spool to w, without copying the part that is in memory.
func (s *Spool) WriteTo(w io.Writer) (written int64, _ error) {
	for ; len(s.chunks) > 0; s.dropChunk() {
		n, err := w.Write(s.chunks[0][s.chunkRead:])
		written += int64(n)
		if err != nil {
			// A failed HTTP/2 stream may still be reading the chunk, so it must not go back to the pool.
			s.chunks[0] = make([]byte, 0, cap(s.chunks[0]))
			return written, err
		}
	}
	if s.file == nil && s.overflow == nil {
		return written, nil
	}
	n, err := io.Copy(w, struct{ io.Reader }{s})
	return written + n, err
}

func (s *Spool) dropChunk() {
	chunk := s.chunks[0]
	s.space.memory.Add(-int64(cap(chunk)))
	if cap(chunk) == chunkBytes {
		chunkPool.Put((*[chunkBytes]byte)(chunk[:chunkBytes]))
	}
	s.chunks[0] = nil
	s.chunks, s.chunkRead = s.chunks[1:], 0
}

// Close releases the spool's memory and file. It may be called more than once.
func (s *Spool) Close() {
	for len(s.chunks) > 0 {
		s.dropChunk()
	}
	if s.file != nil {
		_ = s.file.Close() // nothing in the file is needed
		if !s.unlinked {
			_ = os.Remove(s.file.Name())
		}
		s.space.disk.Add(-s.fileSize)
	}
	*s = Spool{space: s.space}
}

// Package spool holds the bytes of a request or a response while a client is slow to send or to
// read them, so that the client holds none of the memory that other clients wait for.
//
// A spool keeps its first bytes in memory while its [Space] has some free, and the rest in a
// temporary file. It never waits for room.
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
	// A spool over smallBytes leaves one part in reservedShare of the memory free, so that
	// small requests need no file however many large ones there are.
	smallBytes    = 256 << 10
	reservedShare = 4
	// copyBytes is the buffer that a spool has of its own while it fills a file.
	copyBytes = 16 << 10
)

// ErrFull means that a spool can take no more. It still has all that it has taken.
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

func take(used *atomic.Int64, bytes, limit int64) bool {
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
	// overflow has been taken from a reader, and did not fit in the file.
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

// Fill takes bytes from r until r ends or the spool has most bytes in all. It returns [ErrFull] or r's error.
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
	if !take(&s.space.memory, size, limit) {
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

// filled notes that so many bytes have been put where room said.
func (s *Spool) filled(bytes int) {
	last := &s.chunks[len(s.chunks)-1]
	*last, s.size = (*last)[:len(*last)+bytes], s.size+int64(bytes)
}

// writeFile takes all of data or none.
func (s *Spool) writeFile(data []byte) error {
	size := int64(len(data))
	if size == 0 {
		return nil
	}
	if !take(&s.space.disk, size, s.space.diskLimit) {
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
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "pico-spool-"); err == nil {
			s.unlinked = os.Remove(s.file.Name()) == nil
		}
	}
	return err
}

func (s *Spool) full(cause error) error {
	s.space.warnings.Do(func() {
		s.space.logger.Warn("slow clients may delay others, because their bytes cannot be kept in a temporary file; TMPDIR names the directory", "error", cause)
	})
	return ErrFull
}

// Read gives memory back as it goes.
func (s *Spool) Read(into []byte) (n int, err error) {
	switch {
	case len(s.chunks) > 0:
		n = copy(into, s.chunks[0][s.chunkRead:])
		if s.chunkRead += n; s.chunkRead == len(s.chunks[0]) {
			s.dropChunk()
		}
	case s.fileRead < s.fileSize:
		n, err = s.file.ReadAt(into[:min(int64(len(into)), s.fileSize-s.fileRead)], s.fileRead)
		if s.fileRead += int64(n); errors.Is(err, io.EOF) {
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

// WriteTo is [Spool.Read] to the end, with no copy of what is in memory.
func (s *Spool) WriteTo(w io.Writer) (written int64, _ error) {
	for ; len(s.chunks) > 0; s.dropChunk() {
		n, err := w.Write(s.chunks[0][s.chunkRead:])
		if written += int64(n); err != nil {
			// An HTTP/2 stream that has failed may still be reading the chunk, so nobody else may have it.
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
	if s.space.memory.Add(-int64(cap(chunk))); cap(chunk) == chunkBytes {
		chunkPool.Put((*[chunkBytes]byte)(chunk[:chunkBytes]))
	}
	s.chunks[0] = nil
	s.chunks, s.chunkRead = s.chunks[1:], 0
}

// Close gives back all that the spool holds. It may be called again.
func (s *Spool) Close() {
	for len(s.chunks) > 0 {
		s.dropChunk()
	}
	if s.file != nil {
		if _ = s.file.Close(); !s.unlinked { // nothing in the file is needed
			_ = os.Remove(s.file.Name())
		}
		s.space.disk.Add(-s.fileSize)
	}
	*s = Spool{space: s.space}
}

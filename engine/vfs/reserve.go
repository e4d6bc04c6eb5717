package vfs

import (
	"crypto/rand"
	"errors"
	"path"
	"sync"
)

const (
	maxMarginBytes  = 128 << 20
	maxReserveBytes = 4 << 20
	// A reserve is written only when refillFactor times its size is free.
	refillFactor = 4
	// randomBytes is more than a file system compresses at a time, so the reserve cannot be compressed.
	randomBytes = 256 << 10
)

// A Reserve is a file that only holds space. Deleting it gives Pico room to start, and to delete
// data, on a disk that another program has filled. It is safe for concurrent use.
type Reserve struct {
	files FS
	name  string

	// Nobody waits for mu: a caller that finds it locked leaves the work to its holder.
	mu   sync.Mutex
	held bool
}

// NewReserve returns a reserve with the given file name. It does not write the file yet.
func NewReserve(files FS, name string) *Reserve { return &Reserve{files: files, name: name} }

// MarginBytes is how much Pico leaves free on a file system of this size, because freeing space also needs space.
func (s Space) MarginBytes() int64 { return min(s.Total/12, maxMarginBytes) }

// ReserveBytes is the size of a [Reserve] on a file system of this size.
func (s Space) ReserveBytes() int64 { return min(s.Total/64, maxReserveBytes) }

// HasRoomForReserve reports whether [Reserve.Refill] would write a missing file.
func (s Space) HasRoomForReserve() bool { return s.Free >= refillFactor*s.ReserveBytes() }

// Adjust releases the reserve if the disk is nearly full, and writes it once there is room again.
func (r *Reserve) Adjust(space Space) {
	if space.Free < space.ReserveBytes() {
		r.Release()
	} else {
		r.Refill(space)
	}
}

// Release deletes the file.
func (r *Reserve) Release() {
	if r.mu.TryLock() {
		defer r.mu.Unlock()
		r.held = false
		_ = r.files.Remove(r.name) // most often it is gone already
	}
}

// Refill writes the file if it is missing and there is room to spare. After a failure, the next call tries again.
func (r *Reserve) Refill(space Space) {
	if !r.mu.TryLock() {
		return
	}
	defer r.mu.Unlock()
	size := space.ReserveBytes()
	r.held = r.held || r.exists(size)
	if !r.held && space.HasRoomForReserve() {
		r.held = r.write(size) == nil
	}
}

func (r *Reserve) exists(size int64) bool {
	file, err := r.files.Open(r.name)
	if err != nil {
		return false
	}
	defer file.Close()
	found, err := file.Size()
	return err == nil && found >= size
}

func (r *Reserve) write(size int64) error {
	_ = r.files.Remove(r.name) // a crash may have left a partial file
	if folder := path.Dir(r.name); folder != "." {
		if err := r.files.MkdirAll(folder); err != nil {
			return err
		}
	}
	file, err := r.files.Create(r.name)
	if err != nil {
		return err
	}
	random := make([]byte, min(size, randomBytes))
	_, _ = rand.Read(random) // it cannot fail
	// One large write would leave an idle node with a large staging buffer.
	for offset := int64(0); offset < size && err == nil; offset += smallStagingBytes {
		part := random[offset%randomBytes:][:min(smallStagingBytes, size-offset)]
		err = file.WriteBlocks([][]byte{part}, offset)
	}
	return errors.Join(err, file.Close())
}

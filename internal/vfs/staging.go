package vfs

import (
	"sync"
	"unsafe"
)

const (
	// stagingBytes is the most that one system call writes.
	stagingBytes  = 4 << 20
	hugePageBytes = 2 << 20
)

// stagingPool keeps its buffers for good, as many as there have been writes at
// once. Each starts on a huge page, and so on a block as direct I/O requires.
type stagingPool struct {
	mu   sync.Mutex
	free [][]byte
}

var staging stagingPool

func (p *stagingPool) take() []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.free) - 1; last >= 0 {
		buffer := p.free[last]
		p.free = p.free[:last]
		return buffer
	}
	raw := make([]byte, stagingBytes+hugePageBytes)
	skip := -address(raw) & (hugePageBytes - 1)
	buffer := raw[skip:][:stagingBytes]
	preferHugePages(buffer)
	return buffer
}

func (p *stagingPool) give(buffer []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, buffer)
}

func address(buffer []byte) int { return int(uintptr(unsafe.Pointer(&buffer[0]))) } //nolint:gosec // it is only read

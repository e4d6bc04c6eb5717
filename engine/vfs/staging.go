package vfs

import (
	"sync"
	"unsafe"
)

const (
	// stagingBytes is the most that one system call writes.
	stagingBytes = 4 << 20
	// smallStagingBytes spares a quiet node the huge pages, which are resident from their first byte.
	smallStagingBytes = 64 << 10
	hugePageBytes     = 2 << 20
)

// stagingPool keeps its buffers for good, as many as there have been writes at
// once. Each starts on a block, as direct I/O requires.
type stagingPool struct {
	bytes, alignment int

	mu   sync.Mutex
	free [][]byte
}

var (
	smallStaging = stagingPool{bytes: smallStagingBytes, alignment: BlockSize}
	largeStaging = stagingPool{bytes: stagingBytes, alignment: hugePageBytes}
)

func stagingFor(parts [][]byte) *stagingPool {
	bytes := 0
	for _, part := range parts {
		bytes += len(part)
	}
	if bytes <= smallStagingBytes {
		return &smallStaging
	}
	return &largeStaging
}

func (p *stagingPool) take() []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.free) - 1; last >= 0 {
		buffer := p.free[last]
		p.free = p.free[:last]
		return buffer
	}
	raw := make([]byte, p.bytes+p.alignment)
	skip := -address(raw) & (p.alignment - 1)
	buffer := raw[skip:][:p.bytes]
	if p.alignment == hugePageBytes {
		preferHugePages(buffer)
	}
	return buffer
}

func (p *stagingPool) give(buffer []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, buffer)
}

func address(buffer []byte) int { return int(uintptr(unsafe.Pointer(&buffer[0]))) } //nolint:gosec // it is only read

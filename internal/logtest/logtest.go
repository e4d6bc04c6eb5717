// Package logtest collects a log, or a program's output, so that a test can read it while it is still being written.
package logtest

import (
	"fmt"
	"strings"
	"sync"
)

// maxBytes stops a program that prints in a loop from filling memory.
const maxBytes = 256 << 20

// Buffer is a writer that is safe for concurrent use. The zero Buffer is empty.
type Buffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *Buffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.text.Len()+len(data) > maxBytes {
		return 0, fmt.Errorf("more than %d bytes of output", maxBytes)
	}
	return b.text.Write(data)
}

// String returns everything written so far.
func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// Len returns how many bytes have been written.
func (b *Buffer) Len() int { return len(b.String()) }

package vfs

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/pico/pico/internal/checktest"
)

func TestAReserveIsWrittenWholeWithoutALargeStagingBuffer(t *testing.T) {
	for _, size := range []int64{BlockSize + 1, smallStagingBytes + 1, randomBytes + smallStagingBytes + 1, maxReserveBytes} {
		root := t.TempDir()
		largeStaging.free = nil
		NewReserve(Dir(root), "reserve").Refill(Space{Total: 64 * size, Free: 64 * size})
		info, err := os.Stat(filepath.Join(root, "reserve"))
		checktest.NoError(t, err)
		if want := size + -size&(BlockSize-1); info.Size() != want {
			t.Errorf("a reserve of %d bytes has a file of %d, want %d", size, info.Size(), want)
		}
		if len(largeStaging.free) > 0 {
			t.Errorf("a reserve of %d bytes left a large staging buffer", size)
		}
	}
}

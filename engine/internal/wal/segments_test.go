package wal

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/vfs"
	"github.com/pico/pico/engine/vfstest"
	"github.com/pico/pico/internal/checktest"
)

// writeSegment confirms entries of one size, and returns the size of the file after each.
func writeSegment(t *testing.T, disk *vfstest.Disk, entries int64, bytes int) (sizes []int64) {
	id := ID{1}
	checktest.NoError(t, disk.MkdirAll(id.folder()))
	log := checktest.Must(NewSegments(id, disk, func(int64) error { return nil }))
	defer log.Close()
	file := checktest.Must(disk.Open(segmentKey(id, 1)))
	defer file.Close()
	for n := int64(1); n <= entries; n++ {
		run := &Run{Run: object.Run{Stream: 1, Start: n - 1, End: n, Length: int64(bytes)}, Batches: [][]byte{make([]byte, bytes)}}
		checktest.NoError(t, log.Begin(&Entry{Number: n, Runs: []*Run{run}})(t.Context()), log.Confirm(t.Context(), n))
		sizes = append(sizes, checktest.Must(file.Size()))
	}
	return sizes
}

func TestSmallEntriesSeldomMakeTheFileLongerAndAreAllReplayed(t *testing.T) {
	const entries = 1000
	disk := vfstest.NewDisk()
	if growths := len(slices.Compact(writeSegment(t, disk, entries, 100))); growths > entries/20 {
		t.Errorf("%d of %d entries made the file longer", growths, entries)
	}
	var replayed int64
	for e, err := range ReplaySegments(ID{1}, disk.PowerCut(rand.New(rand.NewPCG(1, 1))), 0, entries) {
		checktest.NoError(t, err)
		replayed++
		checktest.Equal(t, "an entry's number", e.Number, replayed)
	}
	checktest.Equal(t, "entries replayed", replayed, entries)
}

func TestNoZerosFollowLargeEntries(t *testing.T) {
	for i, size := range writeSegment(t, vfstest.NewDisk(), 10, smallEntryBytes) {
		checktest.Equal(t, "the file's size", vfs.Padded(size), int64(i+1)*(smallEntryBytes+vfs.BlockSize))
	}
}

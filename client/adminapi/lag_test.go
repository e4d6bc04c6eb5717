package adminapi

import (
	"testing"

	"github.com/pico/pico/internal/batch"
)

func TestLagInAPartitionFrom10To30(t *testing.T) {
	for _, c := range []struct {
		group           string
		committed, want int64
	}{
		{"billing", 25, 5}, {"billing", 30, 0}, {"billing", 31, 0}, {"billing", 4, 20}, {"billing", NoCommit, 20},
		{migrationGroup, 4, 26}, {migrationGroup, -1, 31},
	} {
		if got := Lag(c.group, c.committed, 10, 30); got != c.want {
			t.Errorf("%s at %d has a lag of %d, want %d", c.group, c.committed, got, c.want)
		}
	}
}

func TestLagLeavesOutSkippedOffsets(t *testing.T) {
	const skip = batch.SkippedOffsets
	for _, c := range []struct{ committed, end, want int64 }{
		{10, 10 + skip, 0}, {4, 10 + skip, 6}, {10, 13 + skip, 3}, {NoCommit, 13 + 2*skip, 13},
		{15, 10 + skip, 0}, // the group had read five records that were then lost
		{11 + skip, 13 + skip, 2},
	} {
		if got := Lag("billing", c.committed, 0, c.end); got != c.want {
			t.Errorf("from %d to %d the lag is %d, want %d", c.committed, c.end, got, c.want)
		}
	}
}

package adminapi

import "testing"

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

package cluster

import "testing"

// A logForm is where a cluster keeps its write-ahead logs.
type logForm string

const (
	twoLanes   logForm = "lanes"
	inBucket   logForm = "bucket"
	inPostgres logForm = "postgres"
)

var logForms = []logForm{twoLanes, inBucket, inPostgres}

const (
	// smallBudget is about what a load's small records need, so that they often wait for the budget, and some are staged.
	smallBudget = "--wal-budget=256KiB"
	// bulkBytes is more than smallBudget lets through at once, so a request of this size is always staged.
	bulkBytes = 320 << 10
)

func (f logForm) flags(storageURL, postgresURL string) []string {
	switch f {
	case inBucket:
		return []string{"--wal", storageURL}
	case inPostgres:
		return []string{"--wal", postgresURL}
	default:
		return []string{smallBudget}
	}
}

// wantLanesUsed reports the bytes of each lane. A log with two lanes must have used both, and any other log neither.
func (f logForm) wantLanesUsed(t *testing.T, used laneBytes) {
	t.Helper()
	t.Logf("log: %s; %v", f, used)
	if want := f == twoLanes; used.inline > 0 != want || used.staged > 0 != want {
		t.Errorf("with the log form %q, the lanes have %v", f, used)
	}
}

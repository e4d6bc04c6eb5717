package heap

import (
	"runtime/debug"
	"testing"
	"time"
)

func TestRoomFollowsWhatIsScannedWhileTheProcessIsBusy(t *testing.T) {
	const mib = 1 << 20
	for name, c := range map[string]struct {
		after sample
		want  int
	}{
		"records only":     {sample{allocated: 1000 * mib, scanned: 5 * mib, base: 200 * mib}, leastPercent},
		"many connections": {sample{allocated: 1000 * mib, scanned: 100 * mib, base: 400 * mib}, 200},
		"those, and quiet": {sample{allocated: mib, scanned: 100 * mib, base: 400 * mib}, leastPercent},
		"small requests":   {sample{allocated: 100 * mib, scanned: mib, base: 8 * mib}, 400},
	} {
		c.after.at = c.after.at.Add(time.Second)
		if got := c.after.percentAfter(sample{}); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestTheDefaultIsNoMoreThanGOMEMLIMIT(t *testing.T) {
	const limit = 100 << 20
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(limit))
	if available, byDefault := Sizes(); byDefault > limit || byDefault < limit/2 || byDefault > available {
		t.Errorf("the default is %d, of %d", byDefault, available)
	}
}

//go:build linux

package benchmark

import (
	"time"

	"golang.org/x/sys/unix"
)

// sleepUntil asks the kernel, as the timers of an idle Go program can be a
// millisecond late, which is more than the latencies to be measured.
func sleepUntil(due time.Time) {
	for left := time.Until(due); left > 0; left = time.Until(due) {
		_ = unix.Nanosleep(new(unix.NsecToTimespec(left.Nanoseconds())), nil) // a signal only ends it early
	}
}

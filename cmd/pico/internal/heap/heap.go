// Package heap finds how much memory the process may use, and tunes Go's collector to that. It changes settings of the
// whole process, so only the command's main function may use it.
package heap

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const (
	// leastPercent is lower than Go's default, which is cheap because records hold no pointers.
	leastPercent = 50
	// A busy process may allocate roomPerScanned bytes between two collections for each byte that a collection scans, and
	// at least leastRoom. It gets no more than it allocates in busyTime.
	roomPerScanned, leastRoom = 8, 32 << 20
	busyTime                  = 5 * time.Second
)

// Sizes returns the memory of the container, or else of the machine, and how much of that a node takes by default. Both
// are 0 if the system tells neither.
//
// The default is three quarters of a container's limit, which must also cover the page cache and the sockets, or a quarter
// of a machine. It is no more than GOMEMLIMIT, or the caches would keep the collector running.
func Sizes() (available, byDefault int64) {
	machine, _ := memlimit.FromSystem()
	available, byDefault = int64(machine), int64(machine/4)
	if limit, err := memlimit.FromCgroup(); err == nil && (limit < machine || machine == 0) {
		available, byDefault = int64(limit), int64(limit/4*3)
	}
	return available, min(byDefault, debug.SetMemoryLimit(-1))
}

// Limit asks the collector to keep Go's memory under a limit.
func Limit(bytes int64) {
	debug.SetMemoryLimit(bytes)
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(leastPercent)
	}
}

// Pace keeps the collector's cost for each allocated byte level from now on, as far as the limit allows.
//
// A collection costs in proportion to the stacks and pointers that it scans, whereas Go lets the heap grow in proportion to all
// that is live. So with thousands of idle connections, Go alone would spend most of its time in scanning them again and again.
func Pace() {
	if os.Getenv("GOGC") == "" {
		first := read()
		afterCollection(&first)
	}
}

// A sample is the collector's state after one collection.
type sample struct {
	at time.Time
	// base is what the collector's percentage applies to.
	allocated, scanned, base float64
}

func read() sample {
	values := []metrics.Sample{
		{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/scan/total:bytes"},
		{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"},
	}
	metrics.Read(values)
	get := func(i int) float64 { return float64(values[i].Value.Uint64()) }
	return sample{at: time.Now(), allocated: get(0), scanned: get(1), base: get(2) + get(3) + get(4)}
}

func afterCollection(previous *sample) {
	runtime.AddCleanup(new(*byte), func(previous *sample) {
		now := read()
		debug.SetGCPercent(now.percentAfter(*previous))
		afterCollection(&now)
	}, previous)
}

func (s sample) percentAfter(previous sample) int {
	perSecond := (s.allocated - previous.allocated) / max(s.at.Sub(previous.at), time.Millisecond).Seconds()
	room := min(max(roomPerScanned*s.scanned, leastRoom), perSecond*busyTime.Seconds())
	return max(int(100*room/max(s.base, 1)), leastPercent)
}

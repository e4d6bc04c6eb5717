// Package bubbletest runs tests in synctest's virtual time, in a way that the race detector survives.
package bubbletest

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

// oneAtATime keeps a bubble that ends from giving the processors back to one that has not.
var oneAtATime sync.Mutex

// Run is [synctest.Test], on one processor under the race detector. Go 1.26 gives all the timers of a bubble one
// race context, and a timer that is already due fires on the thread that reads its channel. Two at once can crash the process.
func Run(t *testing.T, test func(*testing.T)) {
	t.Helper()
	if raceDetector {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	}
	synctest.Test(t, test) //nolint:forbidigo // the one use
}

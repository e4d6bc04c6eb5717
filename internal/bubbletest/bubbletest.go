// Package bubbletest runs tests in synctest's virtual time, and works around a crash under the race detector.
package bubbletest

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

// oneAtATime stops a test that ends from restoring GOMAXPROCS while another test still needs it to be 1.
var oneAtATime sync.Mutex

// Run is [synctest.Test], but on one processor under the race detector. Go 1.26 gives all the timers of a bubble one
// race context, and a timer that is already due fires on the thread that reads its channel. If two threads do that at
// once, the process can crash.
func Run(t *testing.T, test func(*testing.T)) {
	t.Helper()
	if raceDetector {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	}
	synctest.Test(t, test) //nolint:forbidigo // the one use
}

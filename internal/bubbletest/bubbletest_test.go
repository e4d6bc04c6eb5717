package bubbletest

import (
	"runtime"
	"sync"
	"testing"
	"time"
)

// With -race and two processors, this crashes under synctest.Test.
func TestTimersThatAreDueTogetherAllFire(t *testing.T) {
	processors := runtime.GOMAXPROCS(0)
	Run(t, func(t *testing.T) {
		start := time.Now()
		var readers sync.WaitGroup
		for range 8 {
			readers.Go(func() {
				for range 20_000 {
					if at := <-time.After(0); !at.Equal(start) {
						t.Errorf("a timer fired at %v, want %v", at, start)
						return
					}
				}
			})
		}
		readers.Wait()
	})
	if got := runtime.GOMAXPROCS(0); got != processors {
		t.Errorf("%d processors are left of %d", got, processors)
	}
}

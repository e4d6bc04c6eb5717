package cli

import (
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
)

const (
	// quickWork is over before a bar would be of use.
	quickWork    = 500 * time.Millisecond
	refreshEvery = 100 * time.Millisecond
)

// startProgress shows a bar on standard error until stop, if that is a terminal and
// the work is long. The total is 0 if unknown. Another goroutine calls done.
func startProgress(process Process, total int64, done func() int64, describe func(done int64) string) (stop func()) {
	if !process.StderrIsTerminal {
		return func() {}
	}
	stopped := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		select {
		case <-time.After(quickWork):
		case <-stopped:
			return
		}
		display := mpb.New(mpb.WithOutput(process.Stderr), mpb.WithAutoRefresh(), mpb.WithRefreshRate(refreshEvery), mpb.WithWidth(60))
		defer display.Wait()
		bar := newBar(display, total, func() string { return describe(done()) })
		defer bar.Abort(true)
		for tick := time.Tick(refreshEvery); ; {
			bar.SetCurrent(min(done(), max(total, 0)))
			select {
			case <-tick:
			case <-stopped:
				return
			}
		}
	})
	return func() {
		close(stopped)
		drawing.Wait()
	}
}

// newBar has room for one more than the total, so that it never ends by itself.
func newBar(display *mpb.Progress, total int64, text func() string) *mpb.Bar {
	label := decor.Any(func(decor.Statistics) string { return text() })
	if total <= 0 {
		return display.New(1, mpb.SpinnerStyle().PositionLeft(), mpb.PrependDecorators(label))
	}
	return display.New(total+1, mpb.BarStyle(), mpb.AppendDecorators(label))
}

package cli

import (
	"context"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/pico/pico/internal/retry"
)

const (
	// barDelay keeps a progress bar from appearing for quick work.
	barDelay     = 500 * time.Millisecond
	refreshEvery = 100 * time.Millisecond
)

// startProgress shows a progress bar on standard error, if that is a terminal, until stop is called. The total is 0 if
// it is unknown. The functions done and describe are called from other goroutines.
func startProgress(process Process, total int64, done func() int64, describe func(done int64) string) (stop func()) {
	if !process.StderrIsTerminal {
		return func() {}
	}
	return inBackground(func(ctx context.Context) {
		if retry.Sleep(ctx, barDelay) != nil {
			return
		}
		display := mpb.New(mpb.WithOutput(process.Stderr), mpb.WithAutoRefresh(), mpb.WithRefreshRate(refreshEvery), mpb.WithWidth(60))
		defer display.Wait()
		bar := newBar(display, total, func() string { return describe(done()) })
		defer bar.Abort(true)
		for ctx.Err() == nil {
			bar.SetCurrent(min(done(), max(total, 0)))
			_ = retry.Sleep(ctx, refreshEvery)
		}
	})
}

// inBackground runs work in a goroutine. Calling stop cancels the work's context and waits for it to return.
func inBackground(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// newBar makes the bar one longer than the total, so that it never completes by itself.
func newBar(display *mpb.Progress, total int64, text func() string) *mpb.Bar {
	label := decor.Any(func(decor.Statistics) string { return text() })
	if total <= 0 {
		return display.New(1, mpb.SpinnerStyle().PositionLeft(), mpb.PrependDecorators(label))
	}
	return display.New(total+1, mpb.BarStyle(), mpb.AppendDecorators(label))
}

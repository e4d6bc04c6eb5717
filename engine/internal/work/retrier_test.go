package work

import (
	"io"
	"log/slog"
	"syscall"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
)

func TestAStepIsReportedOnlyWhileItHasBeenFailingForSomeTime(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		r, began := &Retrier{Forever: true, Logger: slog.New(slog.DiscardHandler)}, time.Now()
		done := make(chan error)
		go func() {
			done <- r.Do(t.Context(), Log, "write", func() error {
				if time.Since(began) < 2*UnhealthyAfter {
					return io.ErrClosedPipe
				}
				return nil
			})
		}()
		time.Sleep(UnhealthyAfter / 2)
		checktest.NoError(t, r.Failing(Log))
		time.Sleep(UnhealthyAfter)
		checktest.ErrorIs(t, r.Failing(Log), io.ErrClosedPipe)
		checktest.NoError(t, r.Failing(Background), <-done, r.Failing(Log))
	})
}

func TestSomeFailuresAreNotRetriedForever(t *testing.T) {
	for name, c := range map[string]struct {
		forever  bool
		kind     Kind
		err      error
		attempts int
	}{
		"any, during start-up":   {false, Log, io.ErrClosedPipe, startAttempts},
		"a fence":                {true, Log, catalog.ErrFenced, 1},
		"a full disk, in upkeep": {true, Upkeep, syscall.ENOSPC, 1},
	} {
		bubbletest.Run(t, func(t *testing.T) {
			r, attempts := &Retrier{Forever: c.forever}, 0
			checktest.ErrorIs(t, r.Do(t.Context(), c.kind, "write", func() error {
				attempts++
				return c.err
			}), c.err)
			checktest.Equal(t, "attempts after "+name, attempts, c.attempts)
		})
	}
}

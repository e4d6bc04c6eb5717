package retry

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/pico/pico/internal/bubbletest"
)

func TestDoBacksOffUntilItIsStopped(t *testing.T) {
	errFailed := errors.New("failed")
	for name, c := range map[string]struct {
		succeedAt, giveUpAt int
		timeout             time.Duration
		wantSeconds         []int
		want                error
	}{
		"success":     {succeedAt: 5, timeout: time.Hour, wantSeconds: []int{0, 1, 3, 6, 9}},
		"the caller":  {giveUpAt: 2, timeout: time.Hour, wantSeconds: []int{0, 1}, want: errFailed},
		"the context": {timeout: 4 * time.Second, wantSeconds: []int{0, 1, 3}, want: errFailed},
	} {
		t.Run(name, func(t *testing.T) {
			bubbletest.Run(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
				defer cancel()
				began, seconds := time.Now(), []int(nil)
				err := Backoff{First: time.Second, Max: 3 * time.Second}.Do(ctx, func() error {
					seconds = append(seconds, int(time.Since(began).Seconds()))
					if len(seconds) == c.succeedAt {
						return nil
					}
					return errFailed
				}, func(f Failure) bool { return f.Attempts != c.giveUpAt && f.Since.Equal(began) })
				if !errors.Is(err, c.want) || !slices.Equal(seconds, c.wantSeconds) {
					t.Errorf("got %v after attempts at %v s, want %v after %v", err, seconds, c.want, c.wantSeconds)
				}
			})
		})
	}
}

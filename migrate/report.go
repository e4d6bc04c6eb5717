package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pico/pico/internal/retry"
)

const (
	// retryTimeout is how long a retriable error is retried.
	retryTimeout = time.Minute
	retryPause   = time.Second
)

// A reporter writes lines for the operator. It is safe for concurrent use.
type reporter struct {
	say  func(format string, args ...any)
	mu   sync.Mutex
	said map[string]bool
}

// sayOnce is for a line that every round would otherwise repeat.
func (r *reporter) sayOnce(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if line := fmt.Sprintf(format, args...); !r.said[line] {
		r.said[line] = true
		r.say("%s", line)
	}
}

// retry repeats step while its error is retriable, for at most within, and reports each distinct error once.
func (r *reporter) retry(ctx context.Context, within time.Duration, step func() error) error {
	began, paused := time.Now(), false
	err := retry.Backoff{First: retryPause, Max: retryPause}.Do(ctx, func() error {
		paused = false
		return step()
	}, func(f retry.Failure) bool {
		paused = retriable(f.Err) && time.Since(began) <= within
		if paused {
			r.sayOnce("Trying again: %v", f.Err)
		}
		return paused
	})
	if paused { // only the end of ctx cuts a pause short
		return ctx.Err()
	}
	return err
}

// retriable is true of every error but a broker's final rejection.
func retriable(err error) bool {
	rejection, rejected := errors.AsType[*kerr.Error](err)
	return !rejected || rejection.Retriable && rejection != kerr.CorruptMessage
}

// asRetriable hides an error's Kafka code, so that the error is retried.
func asRetriable(err error) error { return errors.New(err.Error()) }

func count[N int | int64](n N, thing string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(int(n), thing, "")
}

// listFew lists the first few names.
func listFew(names []string) string { return series(names, 5) }

// listMany is [listFew] with a higher limit, for names that the operator must act on.
func listMany(names []string) string { return series(names, 100) }

func series(names []string, shown int) string {
	if len(names) > shown+1 {
		names = append(names[:shown:shown], fmt.Sprint(len(names)-shown, " more"))
	}
	return english.WordSeries(names, "and")
}

func appendIf(list []string, holds bool, item string) []string {
	if holds {
		return append(list, item)
	}
	return list
}

func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
)

const (
	firstDelay   = 20 * time.Millisecond
	longestDelay = time.Second
)

// Passing reports whether the same request may succeed later.
func Passing(err error) bool {
	switch Status(err) {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return errors.Is(err, ErrUnreachable)
}

// Retry is how long to ride out a node's absence.
type Retry struct {
	For time.Duration
	// Notify, if set, hears the first failure of each outage.
	Notify func(error)
	// Abandon, once closed, ends the repeating and leaves a request in flight alone.
	Abandon <-chan struct{}
}

// Do repeats a request, which must be safe to repeat, while its failure is [Passing].
func (r Retry) Do(ctx context.Context, request func() error) error {
	var since time.Time
	for delay := firstDelay; ; delay = min(2*delay, longestDelay) {
		err := request()
		if !Passing(err) || ctx.Err() != nil {
			return err
		}
		if since.IsZero() {
			if since = time.Now(); r.Notify != nil && r.For > 0 {
				r.Notify(err)
			}
		}
		if time.Since(since) >= r.For {
			return err
		}
		select {
		case <-time.After(delay):
		case <-r.Abandon:
			return fmt.Errorf("%w, while waiting after this: %w", context.Canceled, err)
		case <-ctx.Done():
			return err
		}
	}
}

package objstore

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// maxHedgedBytes is large enough for log entries and runs, which clients wait for, but not for data objects.
	maxHedgedBytes = 10 << 20
	// Moving requestWorthBytes takes about as long as a request's fixed delay.
	requestWorthBytes = 2560 << 10

	// A request is late once it has taken lateFactor times the 90th percentile of recent requests, scaled for size.
	recentRequests = 128
	fewestRequests = 8
	lateFactor     = 1.1
	minHedgeDelay  = 10 * time.Millisecond

	// Every hedgeShare successful requests earn one hedge, so that an overloaded store gets little extra load. Up to
	// savedHedges can be spent in a burst.
	hedgeShare  = 10
	savedHedges = 10
	// A request that is denied a hedge asks again when it is stalledFactor times as late, and may then draw on a second
	// allowance of savedHedges. This keeps ordinary jitter from using up the hedges that real stalls need.
	stalledFactor = 2
)

// A hedger sends a hedge, which is a second copy of a late request, and takes whichever copy succeeds first. S3 stalls
// a few requests in every thousand, and one stalled entry delays all later acknowledgements.
type hedger struct {
	mu sync.Mutex
	// recent is a ring of durations, each scaled down to what a request of no bytes would have taken.
	recent []time.Duration
	count  int
	// debt is how many requests it will take to earn back the hedges that were sent.
	debt int
}

// hedged returns the first success of send, or else its last error. The slower copy is cancelled, but not waited for.
func hedged[T any](ctx context.Context, h *hedger, bytes int64, send func(context.Context) (T, error)) (T, error) {
	if bytes < 0 || bytes > maxHedgedBytes {
		return send(ctx)
	}
	type outcome struct {
		value T
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	weight, outcomes := 1+float64(bytes)/requestWorthBytes, make(chan outcome, 2)
	run := func() {
		began := time.Now()
		value, err := send(ctx)
		if err == nil {
			h.record(time.Duration(float64(time.Since(began)) / weight))
		}
		outcomes <- outcome{value, err}
	}
	go run()
	var late <-chan time.Time
	delay, known := h.hedgeDelay()
	delay = max(time.Duration(float64(delay)*weight), minHedgeDelay)
	if known {
		late = time.After(delay)
	}
	for running, saved := 1, savedHedges; ; {
		select {
		case <-late:
			if h.spend(saved) {
				running++
				go run()
			} else if saved == savedHedges {
				late, saved = time.After((stalledFactor-1)*delay), 2*savedHedges
			}
		case o := <-outcomes:
			running--
			if o.err == nil || running == 0 {
				return o.value, o.err
			}
		}
	}
}

func (h *hedger) record(took time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.recent) < recentRequests {
		h.recent = append(h.recent, 0)
	}
	h.recent[h.count%recentRequests] = took
	h.count, h.debt = h.count+1, max(h.debt-1, 0)
}

func (h *hedger) hedgeDelay() (_ time.Duration, known bool) {
	h.mu.Lock()
	recent := slices.Clone(h.recent)
	h.mu.Unlock()
	if len(recent) < fewestRequests {
		return 0, false
	}
	slices.Sort(recent)
	return time.Duration(lateFactor * float64(recent[len(recent)*9/10])), true
}

func (h *hedger) spend(saved int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.debt+hedgeShare > saved*hedgeShare {
		return false
	}
	h.debt += hedgeShare
	return true
}

package objstore

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// maxHedgedBytes covers a log's entry and a run, which clients wait for, and
	// not a checkpoint's objects.
	maxHedgedBytes = 10 << 20
	// Moving requestWorthBytes takes about as long as a request's fixed delay.
	requestWorthBytes = 2560 << 10

	// A request is late once it has taken lateFactor times as long as nine in ten of
	// the recent ones did, for its size.
	recentRequests = 128
	fewestRequests = 8
	lateFactor     = 1.1
	leastPatience  = 10 * time.Millisecond

	// Every hedgeShare requests earn one second copy, so that a store that is slow
	// from load gets little more of it. savedHedges can be spent at once.
	hedgeShare  = 10
	savedHedges = 10
	// One that is refused asks again once it is stalledFactor times as late, and may
	// then spend as many again: jitter must not use up what a stall needs.
	stalledFactor = 2
)

// A hedger sends a second copy of a request that is late. S3 stalls a few in
// every thousand, and one stalled entry holds up all later acknowledgements.
type hedger struct {
	mu sync.Mutex
	// recent is a ring of durations, each as if its request had moved no bytes.
	recent []time.Duration
	count  int
	// debt is how many requests it will take to earn back the copies that were sent.
	debt int
}

// hedged returns the first success of send, or else its last error. A copy that
// loses is cancelled, and may still be running.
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
			h.note(time.Duration(float64(time.Since(began)) / weight))
		}
		outcomes <- outcome{value, err}
	}
	go run()
	var late <-chan time.Time
	patience, known := h.patience()
	if patience = max(time.Duration(float64(patience)*weight), leastPatience); known {
		late = time.After(patience)
	}
	for running, saved := 1, savedHedges; ; {
		select {
		case <-late:
			if h.spend(saved) {
				running++
				go run()
			} else if saved == savedHedges {
				late, saved = time.After((stalledFactor-1)*patience), 2*savedHedges
			}
		case o := <-outcomes:
			if running--; o.err == nil || running == 0 {
				return o.value, o.err
			}
		}
	}
}

func (h *hedger) note(took time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.recent) < recentRequests {
		h.recent = append(h.recent, 0)
	}
	h.recent[h.count%recentRequests] = took
	h.count, h.debt = h.count+1, max(h.debt-1, 0)
}

func (h *hedger) patience() (_ time.Duration, known bool) {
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

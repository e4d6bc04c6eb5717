package objstore

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pico/pico/internal/bubbletest"
)

const usualDelay = 30 * time.Millisecond

// A fate is how one copy of a request goes.
type fate struct {
	after time.Duration
	err   error
}

// race sends a request whose copies get the fates in turn.
func race(t *testing.T, h *hedger, bytes int64, fates ...fate) (took time.Duration, copies int32, err error) {
	var sent atomic.Int32
	began := time.Now()
	_, err = hedged(t.Context(), h, bytes, func(ctx context.Context) (struct{}, error) {
		r := fates[sent.Add(1)-1]
		select {
		case <-time.After(r.after):
			return struct{}{}, r.err
		case <-ctx.Done():
			return struct{}{}, ctx.Err()
		}
	})
	return time.Since(began), sent.Load(), err
}

func trainedHedger(t *testing.T) *hedger {
	h := &hedger{}
	for range recentRequests {
		if _, copies, err := race(t, h, 0, fate{after: usualDelay}); copies != 1 || err != nil {
			t.Fatalf("a request on time had %d copies: %v", copies, err)
		}
	}
	return h
}

func TestALateRequestGetsASecondCopy(t *testing.T) {
	const hedgeDelay = 33 * time.Millisecond
	failure, usual, stalled := errors.New("failure"), fate{after: usualDelay}, fate{after: time.Second}
	for name, c := range map[string]struct {
		bytes int64
		fates []fate
		took  time.Duration
		err   error
	}{
		"the second wins":       {0, []fate{stalled, usual}, hedgeDelay + usualDelay, nil},
		"the first wins":        {0, []fate{{after: 40 * time.Millisecond}, stalled}, 40 * time.Millisecond, nil},
		"the second fails":      {0, []fate{stalled, {err: failure}}, time.Second, nil},
		"both fail":             {0, []fate{{time.Second, failure}, {err: failure}}, time.Second, failure},
		"a quick failure":       {0, []fate{{err: failure}}, 0, failure},
		"larger, and on time":   {requestWorthBytes, []fate{{after: 2 * usualDelay}}, 2 * usualDelay, nil},
		"too large for a hedge": {maxHedgedBytes + 1, []fate{stalled}, time.Second, nil},
	} {
		t.Run(name, func(t *testing.T) {
			bubbletest.Run(t, func(t *testing.T) {
				took, copies, err := race(t, trainedHedger(t), c.bytes, c.fates...)
				if took != c.took || int(copies) != len(c.fates) || !errors.Is(err, c.err) {
					t.Fatalf("%d copies took %v, with error %v", copies, took, err)
				}
			})
		})
	}
}

func TestAStoreThatKeepsSlowingGetsFewSecondCopies(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		const requests = 200
		h, extra := trainedHedger(t), int32(0)
		for i, delay := 0, usualDelay; i < requests; i, delay = i+1, delay+delay/20 {
			_, copies, _ := race(t, h, 0, fate{after: delay}, fate{after: delay})
			extra += copies - 1
		}
		if extra < savedHedges || extra > 2*savedHedges+requests/hedgeShare {
			t.Fatalf("%d requests had %d second copies", requests, extra)
		}
	})
}

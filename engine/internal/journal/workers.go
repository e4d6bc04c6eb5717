package journal

import (
	"context"
	"time"

	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/internal/retry"
)

// lastStoreTimeout is how long [Journal.Finish] tries.
const lastStoreTimeout = 5 * time.Second

// RunCuts cuts shortly after each write, until ctx ends.
func (j *Journal) RunCuts(ctx context.Context, r *work.Retrier) error {
	for work.Await(ctx, j.changed) {
		if !j.awaitCut(ctx) {
			j.changed.Notify() // for the next log's worker
			break
		}
		err := r.Do(ctx, work.Background, "keep the journal", func() error {
			if j.isFull() {
				if err := j.Store(ctx); err != nil {
					return err
				}
			}
			err := j.Capture(ctx)
			if err != nil {
				j.Hurry()
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitCut reports false if ctx ends before a cut is due.
func (j *Journal) awaitCut(ctx context.Context) bool {
	for waited := time.Duration(0); waited < ordinaryCutDelay; waited += urgentCutDelay {
		if retry.Sleep(ctx, urgentCutDelay) != nil {
			return false
		}
		j.mu.Lock()
		isUrgent := !j.urgentSince.IsZero()
		j.mu.Unlock()
		if isUrgent {
			break
		}
	}
	return true
}

func (j *Journal) isFull() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.heldBytes >= pauseBytes
}

// RunStores stores what is unsent whenever it falls due, until ctx ends.
func (j *Journal) RunStores(ctx context.Context, r *work.Retrier) error {
	for {
		j.mu.Lock()
		due := j.unsent.due
		j.mu.Unlock()
		var timer <-chan time.Time
		switch left := time.Until(due); {
		case due.IsZero():
		case left > 0:
			timer = time.After(left)
		default:
			if err := r.Do(ctx, work.Background, "keep the journal", func() error { return j.Store(ctx) }); err != nil {
				return err
			}
			continue
		}
		select {
		case <-timer:
		case <-j.dueChanged:
		case <-ctx.Done():
			return nil
		}
	}
}

// Finish stores what is unsent, after a log has ended without its last checkpoint and the workers have returned.
func (j *Journal) Finish(r *work.Retrier) error {
	if j.Lag() == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), lastStoreTimeout)
	defer cancel()
	return r.Do(ctx, work.Background, "keep the journal", func() error { return j.Store(ctx) })
}

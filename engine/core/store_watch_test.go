package core_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/checktest"
)

// delayStore has each request to the store take as long as latency says.
func (r *rig) delayStore(latency func(storetest.Call) time.Duration) {
	r.store.SetHook(func(ctx context.Context, call storetest.Call, run func() error) error {
		select {
		case <-time.After(latency(call)):
			return run()
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

func TestASlowStoreIsNotLost(t *testing.T) {
	for name, c := range map[string]struct {
		latency   func(storetest.Call) time.Duration
		heartbeat time.Duration
	}{
		"with every request slow": {func(storetest.Call) time.Duration { return 1700 * time.Millisecond }, time.Second},
		"with one long upload and rare heartbeats": {func(call storetest.Call) time.Duration {
			if call.Op == storetest.Put && !strings.Contains(call.Key, "probe") {
				return 20 * time.Second
			}
			return time.Millisecond
		}, 3 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withNodes(t, 1, func(r *rig, _ []*core.Engine) {
				id := r.create()
				r.delayStore(c.latency)
				r.submit(id, plain("a"))
				for range 10 {
					pass(c.heartbeat)
					r.must(r.StoreFailure())
				}
			})
		})
	}
}

func TestANodeOpensItsNextLogOnASlowStore(t *testing.T) {
	withNodes(t, 2, func(r *rig, nodes []*core.Engine) {
		id := r.create()
		r.put(id, plain("a"))
		r.must(nodes[1].TakeOver(r.Context(), r.Log()))
		r.delayStore(func(storetest.Call) time.Duration { return 3 * time.Second })
		r.wantError(r.CheckLive(r.Context()), core.ErrFenced)
		pass(2 * time.Minute)
		r.must(r.Claim(catalog.AllShards()))
		r.put(id, plain("b"))
		r.want(id, "0:a", "1:b")
	})
}

// No write to the log is under way while an append waits for its stream's row, or for the lease.
func TestAStoreThatHangsIsLostWhileAppendsWaitForTheJournal(t *testing.T) {
	for name, prepare := range map[string]func(*rig) core.StreamID{
		"a new stream": func(r *rig) core.StreamID { return checktest.Must(r.CreateStream(r.Context())) },
		"a lease that has run out": func(r *rig) core.StreamID {
			id := r.create()
			r.put(id, plain("a"))
			pass(time.Hour)
			return id
		},
	} {
		t.Run(name, func(t *testing.T) {
			withNodes(t, 1, func(r *rig, _ []*core.Engine) {
				id := prepare(r)
				r.delayStore(func(call storetest.Call) time.Duration {
					if strings.HasPrefix(call.Key, storage.JournalPrefix) {
						return time.Minute
					}
					return 0
				})
				var appending sync.WaitGroup
				appending.Go(func() { r.put(id, plain("b")) })
				pass(3 * time.Second)
				r.wantError(r.StoreFailure(), core.ErrUnavailable)
				r.store.SetHook(nil)
				appending.Wait()
				r.must(r.StoreFailure())
			})
		})
	}
}

package engine_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/storetest"
)

func TestARecoveredLogIsDeletedAfterAnOutage(t *testing.T) {
	onBothForms(t, func(r *rig) {
		r.put(r.start(), plain("a"))
		_, old := r.lastLog()
		r.crashAndOpen()
		r.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
			if call.Op == storetest.Delete {
				return errInjected
			}
			return run()
		})
		pass(10 * time.Minute)
		r.store.SetHook(nil)
		if pass(time.Minute); len(r.keys(old)) > 0 {
			r.Fatalf("the store still has %q", r.keys(old))
		}
	})
}

func TestAnOrphanIsFoundWhicheverNodeHasBeenDeleting(t *testing.T) {
	withNodes(t, 2, func(r *rig, nodes []*engine.Engine) {
		id := r.create()
		r.move(id, nodes[1])
		pass(3 * 24 * time.Hour)
		r.put(id, plain("a"))
		r.must(r.store.Put(r.Context(), "data/"+strings.Repeat("A", 26), [][]byte{[]byte("orphan")}))
		if pass(25 * time.Hour); r.stores("orphan") {
			r.Fatal("the orphan is still there")
		}
	})
}

package core_test

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/storetest"
)

// corruptingStore harms every other read that ends at the same byte, on its way.
type corruptingStore struct {
	storage.Store
	short     bool
	corrupted sync.Map
}

func (s *corruptingStore) Get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	type place struct {
		key string
		end int64
	}
	data, err := s.Store.Get(ctx, key, offset, length)
	if _, spared := s.corrupted.LoadAndDelete(place{key, offset + length}); spared || len(data) == 0 {
		return data, err
	}
	switch s.corrupted.Store(place{key, offset + length}, true); {
	case !s.short:
		data[len(data)-1] ^= 1
	case length < 0:
		data = data[:len(data)-1]
	default:
		return nil, io.ErrUnexpectedEOF
	}
	return data, nil
}

func withCorruptReads(t *testing.T, test func(*rig)) {
	for _, short := range []bool{false, true} {
		withRig(t, catalog.LogObjects, func(r *rig) {
			r.store = storetest.NewFaulty(&corruptingStore{Store: r.store, short: short})
			test(r)
		})
	}
}

func TestAReadThatIsHarmedOnItsWayLosesNoLog(t *testing.T) {
	withCorruptReads(t, func(r *rig) {
		id := r.start()
		r.put(id, plain("a"))
		r.config.AbandonLog = r.Log()
		r.crashAndOpen()
		r.want(id, "0:a")
	})
}

func TestAReadThatIsHarmedOnItsWayIsNoDamage(t *testing.T) {
	withCorruptReads(t, func(r *rig) {
		id := r.start()
		for _, value := range []string{"a", "b"} {
			r.put(id, plain(value))
			r.restart()
		}
		r.want(id, "0:a", "1:b")
		r.wantSound()
	})
}

func TestAReadThatIsHarmedOnItsWayCostsARestoreNothing(t *testing.T) {
	withCorruptReads(t, func(r *rig) {
		id := r.start()
		r.put(id, plain("stored"))
		r.checkpoint()
		r.put(id, plain("logged"))
		r.loseEverything()
		r.restore(repair.RestoreConfig{})
		r.want(id, "0:stored", "1:logged")
	})
}

func TestAPageHasNoRecordBeforeItsStart(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		r.put(id, plain("a", "b"))
		r.restart()
		r.store.SetHook(func(ctx context.Context, _ storetest.Call, run func() error) error {
			return errors.Join(r.Trim(ctx, id, 2), run())
		})
		if page, err := r.read(id, 0); err != nil || page.Start != 0 || page.Next != 2 {
			r.Fatalf("the page starts at %d and ends at %d: %v", page.Start, page.Next, err)
		}
	})
}

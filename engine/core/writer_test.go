package core_test

import (
	"sync"
	"testing"
	"time"

	"github.com/pico/pico/engine/core"
)

func written(sequence int64, values ...string) core.Append {
	a := plain(values...)
	a.Writer = core.Writer{Name: "w", Sequence: sequence}
	return a
}

func TestAWritersAppendsAreStoredInTheirOrderWhateverTheirArrival(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id := r.start()
		var senders sync.WaitGroup
		for _, sequence := range []int64{2, 3, 1, 0} {
			senders.Go(func() {
				if _, err := r.Append(r.Context(), id, written(sequence, "abcd"[sequence:][:1])); err != nil {
					r.Error(err)
				}
			})
			pass(time.Millisecond)
		}
		senders.Wait()
		_, err := r.Append(r.Context(), id, written(5, "f"))
		r.wantError(err, core.ErrSequence)
		r.want(id, "0:a", "1:b", "2:c", "3:d")
	})
}

func TestAWriterAndAnOrderAreAsDurableAsTheirRecords(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id, first, late := r.start(), written(0, "a", "b"), plain("late")
		first.Order, late.Order = "2", "10"
		r.put(id, first)
		for _, reopen := range []func(){r.crashAndOpen, r.restart} {
			reopen()
			if got := r.put(id, first); !got.Duplicate || got.Offset != 0 || got.Next != 2 {
				r.Fatalf("the repeat got %+v", got)
			}
			_, err := r.Append(r.Context(), id, late)
			r.wantError(err, core.ErrOrder)
		}
		r.put(id, written(1, "c"))
		r.want(id, "0:a", "1:b", "2:c")
	})
}

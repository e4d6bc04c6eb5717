package core_test

import (
	"context"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

// loseLog crashes the engine, deletes its log, and has the next start give that log up.
func (r *rig) loseLog() {
	log, prefix := r.lastLog()
	r.crash(nil)
	r.must(r.store.Delete(r.Context(), r.keys(prefix)))
	r.config.AbandonLog = log.Number
}

func TestAnAbandonedLogsStreamsAbortTheirTransactionsAndSkip(t *testing.T) {
	onBothForms(t, func(r *rig) {
		id, closed := r.start(), r.create()
		r.put(closed, core.Append{Close: true})
		p := r.transactor(id, 1).write("a=committed").end(true).write("b=open")
		r.checkpoint()
		p.write("c=lost").end(true)
		r.loseLog()
		r.open()
		r.put(id, keyed(0, "d=after"))
		r.wantCommitted(id, "0:a=committed", "1000000000004:d=after")
		if info, err := r.Stat(r.Context(), closed); err != nil || info.End != 0 {
			r.Fatalf("the closed stream is %+v, %v", info, err)
		}
		r.must(r.SetPolicy(r.Context(), id, core.Policy{Compaction: &core.Compaction{MaxLagMs: 1}}))
		pass(time.Hour)
		r.restart()
		r.wantCommitted(id, "0:a=committed", "1000000000004:d=after")
		r.wantSound()
	})
}

func TestAbandoningALogCanBeCutShortAndRepeated(t *testing.T) {
	withRig(t, catalog.LogObjects, func(r *rig) {
		id := r.start()
		r.put(id, plain("lost"))
		r.loseLog()
		commits := 0
		r.catalog.on("Commit", func(_ context.Context, run func() error) error {
			if commits++; commits > 1 {
				return errInjected
			}
			return run()
		})
		_, err := r.tryOpen()
		r.wantError(err, errInjected)
		r.catalog.setHook(nil)
		r.open()
		r.put(id, plain("next"))
		r.want(id, "1000000000000:next")
	})
}

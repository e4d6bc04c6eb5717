package core

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
)

// heldLog finishes the write of entry n when finish[n] is closed.
type heldLog struct {
	wal.Log
	finish    map[int64]chan struct{}
	confirmed []int64
}

func (l *heldLog) Begin(e *wal.Entry) func(context.Context) error {
	return func(context.Context) error {
		<-l.finish[e.Number]
		return nil
	}
}

func (l *heldLog) Confirm(_ context.Context, through int64) error {
	l.confirmed = append(l.confirmed, through)
	return nil
}

func TestThePipelineAcknowledgesNoEntryBeforeThoseAheadOfIt(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		life := &lifetime{retrier: &work.Retrier{}}
		life.ctx, life.end = context.WithCancelCause(t.Context())
		log := &heldLog{finish: map[int64]chan struct{}{1: make(chan struct{}), 2: make(chan struct{})}}
		p, s := newPipeline(life, log, time.Now, work.NewSignal()), &stream{}
		p.report, p.afterConfirm = func(*entry) {}, func() {}
		for number := int64(1); number <= 2; number++ {
			e := checktest.Must(p.join(s, addition{end: number, cost: entryBytes}))
			e.Number = number
			p.write(e)
		}

		close(log.finish[2])
		synctest.Wait()
		checktest.Equal(t, "the visible end, with only the second entry written", s.visible.End, 0)
		close(log.finish[1])
		synctest.Wait()
		checktest.Equal(t, "the visible end", s.visible.End, 2)
		checktest.Equal(t, "the confirmations", log.confirmed, []int64{2})
		life.end(nil)
	})
}

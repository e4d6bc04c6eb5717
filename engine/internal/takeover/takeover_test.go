package takeover_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/checkpoint"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/takeover"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/meta/sqldb"
)

// deadLog returns a backend in which log 1 has acknowledged two records of a stream, and a recoverer for log 2.
func deadLog(t *testing.T) (*takeover.Recoverer, catalog.StreamID, wal.ID) {
	ctx, store, db := t.Context(), objstore.NewMemory(), checktest.Must(sqldb.Open(t.Context(), "sqlite::memory:"))
	t.Cleanup(func() { _ = db.Close() })
	c, id := db.Catalog(), wal.ID{1}
	stream := checktest.Must(c.CreateStream(ctx))
	dead := checktest.Must(c.OpenLog(ctx, catalog.Log{ID: id.String(), Form: catalog.LogObjects}))
	checktest.Must(c.Claim(ctx, dead.Number, catalog.AllShards()))
	checktest.NoError(t, store.Put(ctx, id.HeadKey(), nil))
	log := wal.NewObjects(id, store, func(ctx context.Context, through int64) error { return c.Confirm(ctx, dead.Number, through) })
	for offset := range int64(2) {
		b := batch.Build([]batch.Record{{Value: []byte("v")}}, batch.Options{})
		b.SetBaseOffset(offset)
		entry := &wal.Entry{Number: offset + 1, Runs: []*wal.Run{{Run: dataobj.RunOf(stream, offset, b, 0), Batches: [][]byte{b}}}}
		checktest.NoError(t, log.Begin(entry)(ctx), log.Confirm(ctx, entry.Number))
	}
	live := checktest.Must(c.OpenLog(ctx, catalog.Log{ID: wal.ID{2}.String(), Form: catalog.LogObjects}))
	writer := &dataobj.Writer{Log: live.Number, Store: store, Catalog: c, Retrier: &work.Retrier{}, Abandon: func([]catalog.Object) {}}
	return &takeover.Recoverer{
		Backend: backend.Backend{Store: store, LogStore: store, Catalog: c}, Spans: checkpoint.SpanSizes{Usual: checkpoint.UsualSpanBytes}, Now: time.Now,
		Checkpointer: &checkpoint.Checkpointer{Writer: writer, Logger: slog.New(slog.DiscardHandler)},
		FlushJournal: func(context.Context) error { return nil },
	}, stream, id
}

func endOf(t *testing.T, r *takeover.Recoverer, id catalog.StreamID) int64 {
	return checktest.Must(r.Catalog.Streams(t.Context(), []catalog.StreamID{id}))[0].End
}

func TestATakeoverFencesTheLogAndAppliesEachEntryOnce(t *testing.T) {
	r, stream, _ := deadLog(t)
	checktest.NoError(t, r.TakeOver(t.Context(), 1), r.TakeOver(t.Context(), 1))
	checktest.Equal(t, "the stream's end", endOf(t, r, stream), 2)
	checktest.ErrorIs(t, r.Catalog.Confirm(t.Context(), 1, 3), catalog.ErrFenced)
}

func TestAMissingEntryStopsTheTakeoverUnlessTheLogIsAbandoned(t *testing.T) {
	r, stream, id := deadLog(t)
	checktest.NoError(t, r.Store.Delete(t.Context(), []string{fmt.Sprintf("%s%020d", id.Prefix(), 2)}))
	_, lost := errors.AsType[*backend.LostLogError](r.TakeOver(t.Context(), 1))
	checktest.Equal(t, "reported as lost", lost, true)
	r.AbandonLog = 1
	checktest.NoError(t, r.TakeOver(t.Context(), 1))
	checktest.Equal(t, "the stream's end", endOf(t, r, stream), 1+batch.SkippedOffsets)
}

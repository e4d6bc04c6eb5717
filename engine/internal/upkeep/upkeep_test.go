package upkeep_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/cache"
	"github.com/pico/pico/engine/internal/checkpoint"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/upkeep"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/meta/sqldb"
)

// noStreams is an engine that has no stream in memory.
type noStreams struct{}

func (noStreams) Owns(catalog.StreamID) bool            { return true }
func (noStreams) IsLoaded(catalog.StreamID) bool        { return false }
func (noStreams) RaiseStart(catalog.StreamID, int64)    {}
func (noStreams) MarkCompacted(catalog.StreamID, int64) {}

// checkpointed returns upkeep at second 100, and a stream with one extent for each key, written a second apart.
func checkpointed(t *testing.T, policy catalog.Policy, keys ...string) (upkeep.Config, catalog.StreamID) {
	ctx, store, db := t.Context(), objstore.NewMemory(), checktest.Must(sqldb.Open(t.Context(), "sqlite::memory:"))
	t.Cleanup(func() { _ = db.Close() })
	c, objects := db.Catalog(), cache.New(1<<20)
	t.Cleanup(objects.Close)
	id, log := checktest.Must(c.CreateStream(ctx)), checktest.Must(c.OpenLog(ctx, catalog.Log{ID: "log", Form: catalog.LogObjects})).Number
	checktest.Must(c.Claim(ctx, log, catalog.AllShards()))
	checktest.NoError(t, c.SetPolicy(ctx, id, policy))
	checkpointer := checkpoint.Checkpointer{Writer: &dataobj.Writer{Log: log, Store: store, Catalog: c, Retrier: &work.Retrier{}}}
	for i, key := range keys {
		offset, at := int64(i), int64(i+1)*1000
		b := batch.Build([]batch.Record{{Timestamp: at, Key: []byte(key), Value: []byte("v")}}, batch.Options{})
		b.SetBaseOffset(offset)
		span, run := &checkpoint.Span{Log: log, From: offset}, &wal.Run{Run: dataobj.RunOf(id, offset, b, at), Entry: offset + 1, Batches: [][]byte{b}}
		span.Add(&wal.Entry{Number: offset + 1, Time: at, Runs: []*wal.Run{run}}, 0)
		checktest.NoError(t, checkpointer.Checkpoint(ctx, span))
	}
	return upkeep.Config{
		Writer: checkpointer.Writer, Objects: dataobj.Reader{Store: store, Cache: objects}, Streams: noStreams{}, ObjectsDied: func() {},
		Interval: time.Second, PurgeAfter: time.Hour, KeyMapBytes: 1 << 20, Now: func() time.Time { return time.Unix(100, 0) }, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}, id
}

// stored lists the stream's keys, with a bar after each extent.
func stored(t *testing.T, r upkeep.Config, id catalog.StreamID) (text string) {
	ctx := t.Context()
	row := checktest.Must(r.Catalog.Streams(ctx, []catalog.StreamID{id}))[0]
	for x, err := range (dataobj.Finder{Catalog: r.Catalog, Retrier: r.Retrier}).Extents(ctx, catalog.Range{Stream: id, From: row.Start, Until: row.End}, 16) {
		checktest.NoError(t, err)
		p := dataobj.NewPiece(&row, x, checktest.Must(dataobj.ReadIndex(ctx, r.Store, x.Object)))
		dataobj.Load(ctx, r.Store, []*dataobj.Piece{p})
		for b, err := range dataobj.Batches(p.Data) {
			for record, recordErr := range b.Records() {
				checktest.NoError(t, p.Err, err, recordErr)
				text += string(record.Key)
			}
		}
		text += "|"
	}
	return text
}

func TestUpkeepNeedsOnlyAStoreAndACatalog(t *testing.T) {
	heavy := func(ctx context.Context, c upkeep.Config) error {
		return upkeep.RunHeavy(ctx, c, func() error { return nil })
	}
	for name, c := range map[string]struct {
		policy catalog.Policy
		loop   func(context.Context, upkeep.Config) error
		want   string
	}{
		"retention drops whole extents":     {catalog.Policy{RetentionMs: new(int64(97_500))}, upkeep.RunLight, "a|c|b|"},
		"a merge joins small extents":       {catalog.Policy{}, heavy, "abacb|"},
		"compaction keeps the last of each": {catalog.Policy{Compaction: &catalog.Compaction{}}, heavy, "acb|"},
	} {
		bubbletest.Run(t, func(t *testing.T) {
			config, id := checkpointed(t, c.policy, "a", "b", "a", "c", "b")
			ctx, cancel := context.WithTimeout(t.Context(), 3*config.Interval/2)
			defer cancel()
			checktest.NoError(t, c.loop(ctx, config))
			checktest.Equal(t, name, stored(t, config, id), c.want)
		})
	}
}

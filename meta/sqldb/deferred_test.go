package sqldb_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/meta/sqldb"
	"github.com/pico/pico/metrics"
)

func (g *groupTables) overwrite(offsets ...group.Offset) error {
	return g.Write(g.t.Context(), g.lease, group.Change{GroupID: "g", Time: time.Now(), Offsets: offsets, Overwrites: 2})
}

func (g *groupTables) committed(stream catalog.StreamID) group.Offset {
	return checktest.Must(g.Offsets(g.t.Context(), "g", []catalog.StreamID{stream}))[0]
}

func TestEveryReadSeesAnOverwrittenOffset(t *testing.T) {
	onGroupTables(t, func(t *testing.T, g *groupTables) {
		ctx, stream := t.Context(), g.createTopic(1, "orders", 1).Streams[0]
		checktest.Must(g.db.Catalog().Claim(ctx, g.log, catalog.AllShards()))
		g.check(g.write("g", nil, group.Offset{Stream: stream}), nil)
		for i, read := range []func() int64{
			func() int64 { return g.committed(stream).Offset },
			func() int64 { return checktest.Must(g.AllOffsets(ctx, "g"))[0].Offset.Offset },
			func() int64 { return checktest.Must(g.Commits(ctx, group.CommitKey{}, 1))[0].Offset.Offset },
			func() (offset int64) {
				g.check(g.db.Measure(metrics.New().Database).EachPosition(ctx, g.log, func(p metrics.Position) { offset = p.Offset }), nil)
				return offset
			},
		} {
			g.check(g.overwrite(group.Offset{Stream: stream, Offset: 99}), nil)
			g.check(g.overwrite(group.Offset{Stream: stream, Offset: int64(i + 1)}), nil)
			if got := read(); got != int64(i+1) {
				t.Errorf("read %d got offset %d", i, got)
			}
		}
	})
}

func TestOverwrittenOffsetsKeepTheirOrderAmongOtherWrites(t *testing.T) {
	onGroupTables(t, func(t *testing.T, g *groupTables) {
		ctx, streams := t.Context(), g.createTopic(1, "orders", 2).Streams
		first, second := group.Offset{Stream: streams[0], Offset: 5, LeaderEpoch: -1, Metadata: "\x00\xff"}, group.Offset{Stream: streams[1], Offset: 6}
		g.check(g.write("g", nil, group.Offset{Stream: streams[0]}, group.Offset{Stream: streams[1]}), nil)
		g.check(g.overwrite(first, group.Offset{Stream: streams[1], Offset: 1}), nil)
		g.check(g.overwrite(group.Offset{Stream: streams[1], Offset: 2}), nil)
		g.check(g.write("g", nil, second), nil)
		if got := [...]group.Offset{g.committed(streams[0]), g.committed(streams[1])}; got != [...]group.Offset{first, second} {
			t.Fatalf("got %+v", got)
		}
		g.check(g.overwrite(first), nil)
		g.check(g.Write(ctx, g.lease, group.Change{GroupID: "g", Delete: true}), nil)
		g.wantAllOffsets("g")

		g.check(g.write("g", nil, first), nil)
		g.check(g.overwrite(first), nil)
		g.check(g.db.Catalog().Free(ctx, g.log, []int{g.lease.Shard}), nil)
		g.check(g.overwrite(group.Offset{Stream: streams[0], Offset: 7}), catalog.ErrFenced)
		if got := g.committed(streams[0]); got != first {
			t.Fatalf("after a fenced commit, got %+v", got)
		}
	})
}

func TestDeferredCommitsAreBoundedAndSurviveACrash(t *testing.T) {
	before, after := t.TempDir(), filepath.Join(t.TempDir(), "copy")
	open := func(folder string) *groupTables {
		db := openURL(t, "sqlite:"+filepath.Join(folder, "meta.db"))
		return &groupTables{Store: db.Groups(), t: t, db: db}
	}
	g := open(before)
	log := checktest.Must(g.db.Catalog().OpenLog(t.Context(), catalog.Log{ID: "log"})).Number
	g.lease = checktest.Must(g.db.Catalog().Claim(t.Context(), log, []int{0}))[0]
	offset := group.Offset{Stream: g.createTopic(1, "orders", 1).Streams[0], Metadata: string(make([]byte, group.MaxMetadataBytes))}
	g.check(g.write("g", nil, offset), nil)
	for range 300 {
		offset.Offset++
		g.check(g.overwrite(offset), nil)
	}
	if rows := deferredRows(g.db); rows == 0 || rows > 256 {
		t.Fatalf("%d commits of 4 KiB are deferred", rows)
	}
	checktest.NoError(t, os.CopyFS(after, os.DirFS(before)))
	if g = open(after); deferredRows(g.db) > 0 || g.committed(offset.Stream) != offset {
		t.Fatalf("after the crash, got offset %d", g.committed(offset.Stream).Offset)
	}
}

func deferredRows(db *sqldb.DB) int { return db.Count(`SELECT count(*) FROM deferred_writes`) }

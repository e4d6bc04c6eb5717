package enginesql

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
)

func (c engineCatalog) Reserve(ctx context.Context, log int64, keys []string) error {
	return c.db.Write(ctx, func(s *db.Session) {
		lockLiveLog(s, log)
		addObjects(s, log, keys)
	})
}

func addObjects(s *db.Session, log int64, keys []string) {
	next := tables.NextNumbers(s, "object", int64(len(keys)))
	db.ExecEach(s, keys, `
		INSERT INTO objects (number, key, state, log) SELECT $1, $2, 'reserved', $3 /* FROM each */ WHERE TRUE ON CONFLICT (key) DO NOTHING`,
		func(key string) []any {
			next++
			return []any{next - 1, key, log}
		})
}

func (c engineCatalog) DeadObjects(ctx context.Context, log int64, limit int) ([]string, error) {
	return db.List(ctx, c.db, db.ScanValue[string],
		`SELECT key FROM objects WHERE state = 'dead' AND `+tables.OwnsObject()+` ORDER BY number LIMIT $2`, log, limit)
}

func (c engineCatalog) Forget(ctx context.Context, g catalog.Garbage) error {
	return c.db.Write(ctx, func(s *db.Session) {
		db.ExecList(s, g.Logs, `DELETE FROM logs WHERE number IN (...) AND state = 'recovered'`)
		db.ExecEach(s, g.Unused, `UPDATE objects SET state = 'dead' /* FROM each */ WHERE key = $1 AND state = 'reserved'`, db.OneArgument)
		db.ExecEach(s, g.Objects, `DELETE FROM objects /* USING each */ WHERE key = $1 AND state = 'dead'`, db.OneArgument)
	})
}

// objectNumbers maps keys to object numbers. It leaves out a key that no object has.
func objectNumbers(s *db.Session, keys []string) map[string]int64 {
	numbers, distinct := map[string]int64{}, slices.Compact(slices.Sorted(slices.Values(keys)))
	s.QueryAll(db.PutInto(numbers), db.ForEach(s, distinct, `SELECT key, number FROM objects /* , each */ WHERE key = $1`, db.OneArgument))
	return numbers
}

// A streamExtent is an extent that is about to be stored.
type streamExtent struct {
	stream catalog.StreamID
	catalog.Extent
}

// provenance is shared by objects that are published together.
type provenance struct {
	log, generation int64
	hasDeadBytes    bool
}

// publish makes reserved objects live, and adds their extents. An object with no extents is dead at once.
func publish(s *db.Session, from provenance, objects []catalog.Object, extents []streamExtent) {
	counts := make(map[string]*catalog.LiveObject, len(objects))
	for _, o := range objects {
		counts[o.Key] = &catalog.LiveObject{Object: o, Generation: from.generation}
	}
	for _, x := range extents {
		c := counts[x.Object.Key]
		if c == nil {
			s.Fail(fmt.Errorf("%w: an extent is in %s, which is not among the objects", catalog.ErrConflict, x.Object.Key))
			return
		}
		c.Count(x.stream, x.Extent)
		c.HasDeadBytes = from.hasDeadBytes && c.LiveBytes < c.Size-c.TrailerSize
	}
	numbers := makeLive(s, from.log, db.Map(objects, func(o catalog.Object) catalog.LiveObject { return *counts[o.Key] }))
	putExtents(s, extents, numbers)
}

// makeLive updates the objects that the log has reserved, and returns their numbers by key.
func makeLive(s *db.Session, log int64, objects []catalog.LiveObject) map[string]int64 {
	numbers := map[string]int64{}
	s.QueryAll(db.PutInto(numbers), db.ForEach(s, objects, `
		UPDATE objects SET state = CASE WHEN $9 = 0 THEN 'dead' ELSE 'live' END, size = $3, trailer_size = $4, generation = $5, settled = $6,
			first_stream = $7, last_stream = $8, extents = $9, live_bytes = $10, spoiled_at = $11 /* FROM each */
		WHERE key = $1 AND log = $2 AND state = 'reserved' RETURNING key, number`, func(o catalog.LiveObject) []any {
		deadSince := sql.NullInt64{Int64: s.Now().UnixMilli(), Valid: o.HasDeadBytes}
		return []any{
			o.Key, log, o.Size, o.TrailerSize, o.Generation, o.FullSized,
			int64(o.FirstStream), int64(o.LastStream), o.Extents, o.LiveBytes, deadSince,
		}
	}))
	return numbers
}

// putExtents stores each extent in a row of its own. numbers maps keys to object numbers.
func putExtents(s *db.Session, extents []streamExtent, numbers map[string]int64) {
	rows := make([]streamRow, len(extents))
	for i, x := range extents {
		rows[i] = streamRow{x.stream, extentRow{{x.Extent, numbers[x.Object.Key]}}}
		if numbers[x.Object.Key] == 0 {
			s.Fail(fmt.Errorf("%w: %s is not reserved", catalog.ErrConflict, x.Object.Key))
			return
		}
	}
	putRows(s, rows)
}

// losses totals the extents and bytes that each object, by number, loses in one transaction.
type losses map[int64]struct{ extents, bytes int64 }

func (l losses) release(extents ...extent) {
	for _, x := range extents {
		lost := l[x.object]
		lost.extents, lost.bytes = lost.extents+1, lost.bytes+x.Bytes
		l[x.object] = lost
	}
}

// addDeadBytes records that an object keeps the extent, but some of the extent's records have been trimmed.
func (l losses) addDeadBytes(x extent) {
	lost := l[x.object]
	l[x.object] = lost
}

func (l losses) save(s *db.Session) {
	db.ExecEach(s, slices.Sorted(maps.Keys(l)), `
		UPDATE objects SET extents = extents - $2, live_bytes = live_bytes - $3, spoiled_at = coalesce(spoiled_at, $4),
			state = CASE WHEN extents = $2 THEN 'dead' ELSE state END /* FROM each */
		WHERE number = $1`, func(number int64) []any {
		return []any{number, l[number].extents, l[number].bytes, s.Now().UnixMilli()}
	})
}

func (c engineCatalog) liveObjects(ctx context.Context, condition string, args ...any) ([]catalog.LiveObject, error) {
	return db.List(ctx, c.db, func(row db.Row, o *catalog.LiveObject) error {
		return row.Scan(&o.Key, &o.Size, &o.TrailerSize, &o.FullSized, &o.Number, &o.Generation,
			(*int64)(&o.FirstStream), (*int64)(&o.LastStream), &o.Extents, &o.LiveBytes, &o.HasDeadBytes)
	}, `SELECT key, size, trailer_size, settled, number, generation, first_stream, last_stream, extents, live_bytes, spoiled_at IS NOT NULL
		FROM objects WHERE state = 'live' AND `+condition, args...)
}

func (c engineCatalog) LiveObjects(ctx context.Context, from int64, limit int) ([]catalog.LiveObject, error) {
	return c.liveObjects(ctx, `number >= $1 ORDER BY number LIMIT $2`, from, limit)
}

func (c engineCatalog) IsLive(ctx context.Context, key string) (bool, error) {
	found, err := c.liveObjects(ctx, `key = $1`, key)
	return len(found) > 0, err
}

func (c engineCatalog) ObjectsToMerge(ctx context.Context, log, first, last, now int64) ([]catalog.LiveObject, error) {
	return c.liveObjects(ctx, `NOT settled AND generation BETWEEN $2 AND $3 AND held_until <= $4 AND `+tables.OwnsObject(), log, first, last, now)
}

func (c engineCatalog) ObjectsToPurge(ctx context.Context, q catalog.PurgeQuery) ([]catalog.LiveObject, error) {
	return c.liveObjects(ctx, `number IN (
		SELECT number FROM objects WHERE state = 'live' AND spoiled_at IS NOT NULL AND number >= $2 AND held_until <= $3
			AND (spoiled_at <= $4 OR spoiled_at <= $5 AND 2 * live_bytes < size - trailer_size) AND `+tables.OwnsObject()+`
		ORDER BY number LIMIT $6) ORDER BY number`, q.Log, q.From, q.Now, q.By, q.SparseBy, q.Limit)
}

func (c engineCatalog) Generations(ctx context.Context, log, now int64) ([]catalog.Generation, error) {
	return db.List(ctx, c.db, func(row db.Row, g *catalog.Generation) error { return row.Scan(&g.Time, &g.Extents, &g.LiveBytes) }, `
		SELECT generation, sum(extents), sum(live_bytes) FROM objects
		WHERE state = 'live' AND NOT settled AND held_until <= $2 AND `+tables.OwnsObject()+` GROUP BY generation ORDER BY generation`, log, now)
}

func (c engineCatalog) Unknown(ctx context.Context, keys []string) ([]string, error) {
	return db.Get(ctx, c.db.Read, func(s *db.Session) []string {
		numbers := objectNumbers(s, keys)
		return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return numbers[key] != 0 })
	})
}

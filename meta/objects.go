package meta

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/pico/pico/engine"
)

func (c catalog) Reserve(ctx context.Context, log int64, keys []string) error {
	return c.db.write(ctx, func(s *session) error {
		if err := lockLiveLog(s, log); err != nil {
			return err
		}
		first, err := nextNumbers(s, "object", int64(len(keys)))
		for i := 0; i < len(keys) && err == nil; i++ {
			_, err = s.exec(`
				INSERT INTO objects (number, key, state, log) VALUES ($1, $2, 'reserved', $3) ON CONFLICT (key) DO NOTHING`,
				first+int64(i), keys[i], log)
		}
		return err
	})
}

func (c catalog) DeadObjects(ctx context.Context, limit int) ([]string, error) {
	return list(ctx, c.db, scanText, `SELECT key FROM objects WHERE state = 'dead' ORDER BY number LIMIT $1`, limit)
}

func (c catalog) Forget(ctx context.Context, g engine.Garbage) error {
	return c.db.write(ctx, func(s *session) error {
		for _, key := range g.Objects {
			if _, err := s.exec(`DELETE FROM objects WHERE key = $1 AND state = 'dead'`, key); err != nil {
				return err
			}
		}
		for _, log := range g.Logs {
			if _, err := s.exec(`DELETE FROM logs WHERE number = $1 AND state = 'recovered'`, log); err != nil {
				return err
			}
		}
		return nil
	})
}

// A streamExtent is one that is on its way into the catalog.
type streamExtent struct {
	stream engine.StreamID
	engine.Extent
}

// birth is what objects that are published together share.
type birth struct {
	log, generation int64
	spoiled         bool
}

// publish makes reserved objects live, and adds the extents that are in them. One
// that gets none is dead at once.
func publish(s *session, b birth, objects []engine.Object, extents []streamExtent) error {
	counts := make(map[string]*engine.LiveObject, len(objects))
	for _, o := range objects {
		counts[o.Key] = &engine.LiveObject{FirstStream: math.MaxInt64}
	}
	for _, x := range extents {
		c := counts[x.Object.Key]
		if c == nil {
			return fmt.Errorf("%w: an extent is in %s, which is not among the objects", engine.ErrConflict, x.Object.Key)
		}
		c.FirstStream, c.LastStream = min(c.FirstStream, x.stream), max(c.LastStream, x.stream)
		c.Extents, c.LiveBytes = c.Extents+1, c.LiveBytes+x.Bytes
	}
	for _, o := range objects {
		c, state := counts[o.Key], "live"
		if c.Extents == 0 {
			state = "dead"
		}
		err := s.row(`
			UPDATE objects SET state = $3, size = $4, trailer_size = $5, generation = $6, settled = $7,
				first_stream = $8, last_stream = $9, extents = $10, live_bytes = $11, spoiled_at = $12
			WHERE key = $1 AND log = $2 AND state = 'reserved' RETURNING number`,
			o.Key, b.log, state, o.Size, o.TrailerSize, b.generation, o.Settled, int64(c.FirstStream), int64(c.LastStream), c.Extents, c.LiveBytes,
			sql.NullInt64{Int64: time.Now().UnixMilli(), Valid: b.spoiled && c.LiveBytes < o.Size-o.TrailerSize}).Scan(&c.Number)
		var missing error // with no extents it may be a repeat
		if c.Extents > 0 {
			missing = fmt.Errorf("%w: %s is not reserved", engine.ErrConflict, o.Key)
		}
		if err := ifNoRow(err, missing); err != nil {
			return err
		}
	}
	for _, x := range extents {
		if err := putExtents(s, x.stream, []extent{{x.Extent, counts[x.Object.Key].Number}}); err != nil {
			return err
		}
	}
	return nil
}

// A ledger gathers what objects lose in a transaction, by their numbers.
type ledger map[int64]struct{ extents, bytes int64 }

func (l ledger) release(extents ...extent) {
	for _, x := range extents {
		lost := l[x.object]
		lost.extents, lost.bytes = lost.extents+1, lost.bytes+x.Bytes
		l[x.object] = lost
	}
}

// spoil is for an object that keeps its extent, and loses some of the records.
func (l ledger) spoil(x extent) {
	lost := l[x.object]
	l[x.object] = lost
}

func (l ledger) settle(s *session) error {
	for _, number := range slices.Sorted(maps.Keys(l)) {
		_, err := s.exec(`
			UPDATE objects SET extents = extents - $2, live_bytes = live_bytes - $3, spoiled_at = coalesce(spoiled_at, $4),
				state = CASE WHEN extents = $2 THEN 'dead' ELSE state END
			WHERE number = $1`, number, l[number].extents, l[number].bytes, time.Now().UnixMilli())
		if err != nil {
			return err
		}
	}
	return nil
}

func (c catalog) liveObjects(ctx context.Context, condition string, args ...any) ([]engine.LiveObject, error) {
	return list(ctx, c.db, func(row scanner, o *engine.LiveObject) error {
		return row.Scan(&o.Key, &o.Size, &o.TrailerSize, &o.Settled, &o.Number, &o.Generation,
			(*int64)(&o.FirstStream), (*int64)(&o.LastStream), &o.Extents, &o.LiveBytes, &o.Spoiled)
	}, `SELECT key, size, trailer_size, settled, number, generation, first_stream, last_stream, extents, live_bytes, spoiled_at IS NOT NULL
		FROM objects WHERE state = 'live' AND `+condition, args...)
}

func (c catalog) LiveObjects(ctx context.Context, from int64, limit int) ([]engine.LiveObject, error) {
	return c.liveObjects(ctx, `number >= $1 ORDER BY number LIMIT $2`, from, limit)
}

func (c catalog) Unsettled(ctx context.Context, first, last, now int64) ([]engine.LiveObject, error) {
	return c.liveObjects(ctx, `NOT settled AND generation BETWEEN $1 AND $2 AND held_until <= $3`, first, last, now)
}

func (c catalog) Spoiled(ctx context.Context, q engine.SpoiledQuery) ([]engine.LiveObject, error) {
	return c.liveObjects(ctx, `number IN (
		SELECT number FROM objects WHERE state = 'live' AND spoiled_at IS NOT NULL AND number >= $1 AND held_until <= $2
			AND (spoiled_at <= $3 OR spoiled_at <= $4 AND 2 * live_bytes < size - trailer_size)
		ORDER BY number LIMIT $5) ORDER BY number`, q.From, q.Now, q.By, q.SparseBy, q.Limit)
}

func (c catalog) Generations(ctx context.Context, now int64) ([]engine.Generation, error) {
	return list(ctx, c.db, func(row scanner, g *engine.Generation) error { return row.Scan(&g.Time, &g.Extents, &g.LiveBytes) }, `
		SELECT generation, sum(extents), sum(live_bytes) FROM objects
		WHERE state = 'live' AND NOT settled AND held_until <= $1 GROUP BY generation ORDER BY generation`, now)
}

func (c catalog) Unknown(ctx context.Context, keys []string) (unknown []string, err error) {
	err = c.db.read(ctx, func(s *session) error {
		for _, key := range keys {
			switch err := s.row(`SELECT 1 FROM objects WHERE key = $1`, key).Scan(new(int)); {
			case errors.Is(err, sql.ErrNoRows):
				unknown = append(unknown, key)
			case err != nil:
				return err
			}
		}
		return nil
	})
	return unknown, err
}

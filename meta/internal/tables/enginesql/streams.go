package enginesql

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
)

const streamColumns = `number, start_offset, end_offset, applied_log, applied_entry, state, policy`

// scanStream scans [streamColumns], and any that follow them into more.
func scanStream(row db.Row, st *catalog.Stream, more ...any) error {
	var policy []byte
	err := row.Scan(append([]any{(*int64)(&st.ID), &st.Start, &st.End, &st.Applied.Log, &st.Applied.Entry, &st.State, &policy}, more...)...)
	if err == nil && len(policy) > 0 {
		if err = json.Unmarshal(policy, &st.Policy); err != nil {
			err = fmt.Errorf("%w: the policy of stream %d: %w", core.ErrDamaged, st.ID, err)
		}
	}
	return err
}

func scanOnlyStream(row db.Row, st *catalog.Stream) error { return scanStream(row, st) }

func (c engineCatalog) CreateStream(ctx context.Context) (catalog.StreamID, error) {
	return db.Get(ctx, c.db.WriteIfRoom, func(s *db.Session) catalog.StreamID {
		s.Journal(db.Soon)
		number := tables.NextNumbers(s, "stream", 1)
		s.Exec(`INSERT INTO streams (number) VALUES ($1)`, number)
		return catalog.StreamID(number)
	})
}

func (c engineCatalog) DeleteStreams(ctx context.Context, ids []catalog.StreamID) error {
	return c.db.Write(ctx, func(s *db.Session) {
		s.Journal(db.BeforeReturn)
		tables.LockStreams(s, ids)
		db.ExecList(s, ids, tables.MarkForPruning(`number IN (...) AND end_offset > 0`))
		db.ExecList(s, ids, `DELETE FROM streams WHERE number IN (...)`)
	})
}

func (c engineCatalog) Streams(ctx context.Context, ids []catalog.StreamID) (streams []catalog.Stream, err error) {
	if len(ids) == 1 {
		return db.List(ctx, c.db, scanOnlyStream, `SELECT `+streamColumns+` FROM streams WHERE number = $1`, int64(ids[0]))
	}
	streams = make([]catalog.Stream, 0, len(ids))
	err = c.db.Read(ctx, func(s *db.Session) {
		s.QueryAll(db.AppendTo(&streams, scanOnlyStream), db.ForList(s, ids, `SELECT `+streamColumns+` FROM streams WHERE number IN (...)`))
	})
	return streams, err
}

func (c engineCatalog) Archives(ctx context.Context, ids []catalog.StreamID) (map[catalog.StreamID][]byte, error) {
	return db.Get(ctx, c.db.Read, func(s *db.Session) map[catalog.StreamID][]byte {
		archives := make(map[catalog.StreamID][]byte, len(ids))
		s.QueryAll(db.PutInto(archives), db.ForList(s, ids, `SELECT stream, archive FROM stream_archives WHERE stream IN (...)`))
		return archives
	})
}

func (c engineCatalog) StreamsFrom(ctx context.Context, from catalog.StreamID, limit int) ([]catalog.Stream, error) {
	return db.List(ctx, c.db, scanOnlyStream, `SELECT `+streamColumns+` FROM streams WHERE number >= $1 ORDER BY number LIMIT $2`, int64(from), limit)
}

// Trim makes a stream with a policy due, because the trim may remove the records that were holding retention back.
func (c engineCatalog) Trim(ctx context.Context, lease catalog.Lease, id catalog.StreamID, start int64) error {
	return c.db.Write(ctx, func(s *db.Session) {
		s.Journal(db.BeforeReturn)
		tables.CheckLease(s, lease)
		s.ExecOr(catalog.ErrNotFound, `
			UPDATE streams SET start_offset = CASE WHEN start_offset < $2 THEN $2 ELSE start_offset END,
				due = CASE WHEN patience IS NULL THEN due ELSE 0 END
			WHERE number = $1`, int64(id), start)
		s.Exec(tables.MarkForPruning(`number = $1`), int64(id))
	})
}

func (c engineCatalog) Sizes(ctx context.Context, ids []catalog.StreamID) (sizes []catalog.StreamSize, _ error) {
	const perQuery = 1024
	for chunk := range slices.Chunk(ids, perQuery) {
		err := c.db.Read(ctx, func(s *db.Session) {
			s.QueryAll(db.AppendTo(&sizes, func(row db.Row, s *catalog.StreamSize) error {
				return row.Scan((*int64)(&s.ID), &s.Start, &s.End, &s.Bytes)
			}), db.ForList(s, chunk, `
				SELECT number, start_offset, end_offset, (
					SELECT coalesce(sum(bytes), 0) FROM extents WHERE stream = streams.number AND extents.end_offset > streams.start_offset
				) FROM streams WHERE number IN (...)`))
		})
		if err != nil {
			return nil, err
		}
	}
	return sizes, nil
}

// Aborted stops at the first marker after which no transaction that began before the query's end was still open.
func (c engineCatalog) Aborted(ctx context.Context, q catalog.AbortedQuery) (found catalog.AbortedList, err error) {
	err = c.db.Snapshot(ctx, func(s *db.Session) {
		s.Row(`SELECT start_offset, clean_offset FROM streams WHERE number = $1`, int64(q.Stream)).
			ScanOr(catalog.ErrNotFound, &found.Start, &found.Clean)
		found.Aborted = db.Collect(s, func(row db.Row, a *catalog.Aborted) error {
			return row.Scan(&a.ProducerID, &a.First, &a.Marker, &a.Stable)
		}, `
			SELECT producer_id, first_offset, marker_offset, stable_offset FROM aborted
			WHERE stream = $1 AND first_offset < $3 AND marker_offset BETWEEN $2 AND coalesce((
				SELECT marker_offset FROM aborted WHERE stream = $1 AND marker_offset >= $3 - 1 AND stable_offset >= $3 ORDER BY marker_offset LIMIT 1
			), $4) ORDER BY marker_offset`, int64(q.Stream), q.From, q.Until, int64(catalog.Never))
	})
	return found, err
}

func (c engineCatalog) Owners(ctx context.Context, ids []catalog.StreamID) (map[catalog.StreamID]int64, error) {
	return db.Get(ctx, c.db.Read, func(s *db.Session) map[catalog.StreamID]int64 {
		owners := make(map[catalog.StreamID]int64, len(ids))
		s.QueryAll(func(row db.Row) error {
			var id, owner int64
			var text string
			if err := row.Scan(&id, &owner, &text); err != nil {
				return err
			}
			configs, err := tables.DecodeConfigs(text)
			if !configs.Mirroring() {
				owners[catalog.StreamID(id)] = owner
			}
			return err
		}, db.ForList(s, ids, `
			SELECT streams.number, coalesce(`+tables.OwnerOf("streams.number")+`, 0), coalesce(configs, '{}')
			FROM streams LEFT JOIN topics ON topics.number = streams.topic WHERE streams.number IN (...)`))
		return owners
	})
}

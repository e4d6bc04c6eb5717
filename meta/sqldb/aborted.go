package sqldb

import (
	"context"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

func addAborted(s *session, updates []catalog.StreamUpdate) error {
	var rows [][]any
	for _, u := range updates {
		for _, a := range u.Aborted {
			rows = append(rows, []any{int64(u.ID), a.Marker, a.First, a.Stable, a.ProducerID})
		}
	}
	return execEach(s, rows, `
		INSERT INTO aborted (stream, marker_offset, first_offset, stable_offset, producer_id) SELECT $1, $2, $3, $4, $5 /* FROM each */`, slices.Clip)
}

// Aborted stops at the first marker that left nothing open before the query's end.
func (c engineCatalog) Aborted(ctx context.Context, q catalog.AbortedQuery) (found catalog.AbortedList, err error) {
	err = c.db.snapshot(ctx, func(s *session) error {
		err := s.row(`SELECT start_offset, clean_offset FROM streams WHERE number = $1`, int64(q.Stream)).Scan(&found.Start, &found.Clean)
		if err != nil {
			return ifNoRow(err, core.ErrNotFound)
		}
		found.Aborted, err = collect(s, func(row scanner, a *core.Aborted) error {
			return row.Scan(&a.ProducerID, &a.First, &a.Marker, &a.Stable)
		}, `
			SELECT producer_id, first_offset, marker_offset, stable_offset FROM aborted
			WHERE stream = $1 AND first_offset < $3 AND marker_offset BETWEEN $2 AND coalesce((
				SELECT marker_offset FROM aborted WHERE stream = $1 AND marker_offset >= $3 - 1 AND stable_offset >= $3 ORDER BY marker_offset LIMIT 1
			), $4) ORDER BY marker_offset`, int64(q.Stream), q.From, q.Until, int64(catalog.Never))
		return err
	})
	return found, err
}

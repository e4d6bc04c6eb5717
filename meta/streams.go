package meta

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pico/pico/engine"
)

// streamsPerQuery is the one length, besides 1, of a query's list of streams. A
// shorter list is padded, so that two prepared statements serve them all.
const streamsPerQuery = 64

func (c catalog) CreateStream(ctx context.Context) (engine.StreamID, error) {
	var number int64
	err := c.db.write(ctx, func(s *session) (err error) {
		if number, err = nextNumbers(s, "stream", 1); err == nil {
			_, err = s.exec(`INSERT INTO streams (number) VALUES ($1)`, number)
		}
		return err
	})
	return engine.StreamID(number), err
}

func (c catalog) DeleteStreams(ctx context.Context, ids []engine.StreamID) error {
	return c.db.write(ctx, func(s *session) error {
		for _, id := range ids {
			if _, err := s.exec(`DELETE FROM streams WHERE number = $1`, int64(id)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c catalog) Streams(ctx context.Context, ids []engine.StreamID) (streams []engine.Stream, err error) {
	args := make([]any, 1)
	if len(ids) > 1 {
		args = make([]any, streamsPerQuery)
	}
	query := `SELECT number, start_offset, end_offset, applied_log, applied_entry, state FROM streams WHERE number IN (` +
		placeholders(len(args)) + `)`
	err = c.db.read(ctx, func(s *session) error {
		for chunk := range slices.Chunk(ids, len(args)) {
			for i := range args {
				args[i] = int64(chunk[min(i, len(chunk)-1)])
			}
			found, err := collect(s, func(row scanner, st *engine.Stream) error {
				return row.Scan((*int64)(&st.ID), &st.Start, &st.End, &st.Applied.Log, &st.Applied.Entry, &st.State)
			}, query, args...)
			if err != nil {
				return err
			}
			streams = append(streams, found...)
		}
		return nil
	})
	return streams, err
}

func placeholders(count int) string {
	list := make([]string, count)
	for i := range list {
		list[i] = fmt.Sprint("$", i+1)
	}
	return strings.Join(list, ", ")
}

func (c catalog) Trim(ctx context.Context, lease engine.Lease, id engine.StreamID, start int64) error {
	return c.db.write(ctx, func(s *session) error {
		if err := checkLease(s, lease); err != nil {
			return err
		}
		changed, err := s.exec(`
			UPDATE streams SET start_offset = CASE WHEN start_offset < $2 THEN $2 ELSE start_offset END WHERE number = $1`,
			int64(id), start)
		return orElse(changed, err, engine.ErrNotFound)
	})
}

func (c catalog) Extents(ctx context.Context, q engine.ExtentQuery) (extents []engine.Extent, err error) {
	err = c.db.read(ctx, func(s *session) error {
		extents, err = collect(s, func(row scanner, x *engine.Extent) error {
			return row.Scan(&x.Start, &x.End, &x.Bytes, &x.MaxTimestamp, &x.AppendTime, &x.Object.Key, &x.Object.Size, &x.Object.TrailerSize)
		}, `
			SELECT start_offset, end_offset, bytes, max_timestamp, append_time, key, size, trailer_size
			FROM extents JOIN objects ON objects.number = object
			WHERE stream = $1 AND end_offset > $2 AND max_timestamp >= $3
			ORDER BY end_offset LIMIT $4`, int64(q.Stream), q.From, q.MinTimestamp, q.Limit)
		return err
	})
	return extents, err
}

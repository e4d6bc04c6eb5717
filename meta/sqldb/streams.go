package sqldb

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

const streamColumns = `number, start_offset, end_offset, applied_log, applied_entry, state, policy`

// scanStream scans [streamColumns], and any that follow them into more.
func scanStream(row scanner, st *catalog.Stream, more ...any) error {
	var policy []byte
	err := row.Scan(append([]any{(*int64)(&st.ID), &st.Start, &st.End, &st.Applied.Log, &st.Applied.Entry, &st.State, &policy}, more...)...)
	if err == nil && len(policy) > 0 {
		if err = json.Unmarshal(policy, &st.Policy); err != nil {
			err = fmt.Errorf("%w: the policy of stream %d: %w", core.ErrDamaged, st.ID, err)
		}
	}
	return err
}

func scanOnlyStream(row scanner, st *catalog.Stream) error { return scanStream(row, st) }

// lockStreams guards their rows, and their extents.
func lockStreams(s *session, ids []core.StreamID) error {
	if !s.postgres {
		return nil
	}
	return execList(s, ids, `SELECT FROM streams WHERE number IN (...) ORDER BY number FOR NO KEY UPDATE`)
}

func (c engineCatalog) CreateStream(ctx context.Context) (core.StreamID, error) {
	var number int64
	err := c.db.writeIfRoom(ctx, func(s *session) (err error) {
		if number, err = nextNumbers(s, "stream", 1); err == nil {
			_, err = s.exec(`INSERT INTO streams (number) VALUES ($1)`, number)
		}
		return err
	})
	return core.StreamID(number), err
}

func (c engineCatalog) DeleteStreams(ctx context.Context, ids []core.StreamID) error {
	return c.db.write(ctx, func(s *session) error {
		if err := lockStreams(s, ids); err != nil {
			return err
		}
		if err := execList(s, ids, markingUntidy(`number IN (...) AND end_offset > 0`)); err != nil {
			return err
		}
		return execList(s, ids, `DELETE FROM streams WHERE number IN (...)`)
	})
}

func (c engineCatalog) Streams(ctx context.Context, ids []core.StreamID) (streams []catalog.Stream, err error) {
	if len(ids) == 1 {
		return list(ctx, c.db, scanOnlyStream, `SELECT `+streamColumns+` FROM streams WHERE number = $1`, int64(ids[0]))
	}
	streams = make([]catalog.Stream, 0, len(ids))
	err = c.db.read(ctx, func(s *session) error {
		return s.eachOfAll(appendTo(&streams, scanOnlyStream), overList(s, ids, `SELECT `+streamColumns+` FROM streams WHERE number IN (...)`))
	})
	return streams, err
}

func (c engineCatalog) StreamsFrom(ctx context.Context, from core.StreamID, limit int) ([]catalog.Stream, error) {
	return list(ctx, c.db, scanOnlyStream, `SELECT `+streamColumns+` FROM streams WHERE number >= $1 ORDER BY number LIMIT $2`, int64(from), limit)
}

// Trim makes the stream due if it has a policy, as what held its retention up may be gone.
func (c engineCatalog) Trim(ctx context.Context, lease catalog.Lease, id core.StreamID, start int64) error {
	return c.db.write(ctx, func(s *session) error {
		if err := checkLease(s, lease); err != nil {
			return err
		}
		changed, err := s.exec(`
			UPDATE streams SET start_offset = CASE WHEN start_offset < $2 THEN $2 ELSE start_offset END,
				due = CASE WHEN patience IS NULL THEN due ELSE 0 END
			WHERE number = $1`, int64(id), start)
		if err := orElse(changed, err, core.ErrNotFound); err != nil {
			return err
		}
		_, err = s.exec(markingUntidy(`number = $1`), int64(id))
		return err
	})
}

func (c engineCatalog) Sizes(ctx context.Context, ids []core.StreamID) (sizes []catalog.StreamSize, _ error) {
	const perQuery = 1024
	for chunk := range slices.Chunk(ids, perQuery) {
		err := c.db.read(ctx, func(s *session) error {
			return s.eachOfAll(appendTo(&sizes, func(row scanner, s *catalog.StreamSize) error {
				return row.Scan((*int64)(&s.ID), &s.Start, &s.End, &s.Bytes)
			}), overList(s, chunk, `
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

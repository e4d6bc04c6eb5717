package sqldb

import (
	"context"
	"fmt"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

func (c engineCatalog) Commit(ctx context.Context, cp catalog.Checkpoint) error {
	return c.db.writeMany(ctx, func(s *session) error {
		done, err := checkLogs(s, cp)
		if err != nil || done {
			return err
		}
		moved, repeated, err := moveStreams(s, cp.Streams)
		if err != nil {
			return err
		}
		if !repeated {
			if err := addExtents(s, cp, moved); err != nil {
				return err
			}
			if err := addAborted(s, moved); err != nil {
				return err
			}
		}
		if cp.SkipLength > 0 {
			if err := moveGroupsPastSkips(s, moved, cp.SkipLength); err != nil {
				return err
			}
		}
		return moveLog(s, cp)
	})
}

// checkLogs locks the rows that guard a checkpoint. It is done already if its
// log stands where it would leave it: the entries decide all that it does, so it
// is no matter whether a repeat or a rival took it there.
func checkLogs(s *session, c catalog.Checkpoint) (done bool, err error) {
	state, checkpoint, err := lockLog(s, c.Log)
	if err != nil {
		return false, err
	}
	if c.Final && state == catalog.LogRecovered && checkpoint == c.Through {
		return true, nil
	}
	if c.Log != c.By || state != catalog.LogLive {
		err = lockLiveLog(s, c.By)
	}
	switch {
	case err != nil:
		return false, err
	case c.Log != c.By && state != catalog.LogFenced:
		return false, fmt.Errorf("%w: log %d is %s", catalog.ErrConflict, c.Log, state)
	case checkpoint == c.From:
		return false, nil
	case checkpoint == c.Through && !c.Final:
		return true, nil
	}
	return false, fmt.Errorf("%w: log %d is checkpointed through %d, not %d", catalog.ErrConflict, c.Log, checkpoint, c.From)
}

// moveStreams returns the updates that it made. If every stream that still exists has had its
// update already, the commit is a repeat.
func moveStreams(s *session, updates []catalog.StreamUpdate) (moved []catalog.StreamUpdate, repeated bool, _ error) {
	changed, err := updateStreams(s, updates)
	if err != nil || int(changed) == len(updates) {
		return updates, false, err
	}
	positions := map[core.StreamID]catalog.Position{}
	err = s.eachOfAll(func(row scanner) error {
		var id core.StreamID
		var at catalog.Position
		err := row.Scan((*int64)(&id), &at.Log, &at.Entry)
		positions[id] = at
		return err
	}, overList(s, idsOf(updates), `SELECT number, applied_log, applied_entry FROM streams WHERE number IN (...)`))
	if err != nil {
		return nil, false, err
	}
	for _, u := range updates {
		if at, exists := positions[u.ID]; at == u.Applied {
			moved = append(moved, u)
		} else if exists {
			return nil, false, fmt.Errorf("%w: stream %d is not where the checkpoint expects", catalog.ErrConflict, u.ID)
		}
	}
	if repeated = int(changed) < len(moved); repeated && changed > 0 {
		return nil, false, fmt.Errorf("%w: a rival has checkpointed some of the streams", catalog.ErrConflict)
	}
	return moved, repeated, nil
}

// updateStreams also makes them due, or untidy, if they have become so. It returns how many it changed.
func updateStreams(s *session, updates []catalog.StreamUpdate) (changed int64, _ error) {
	const (
		moving    = `UPDATE streams SET end_offset = $2, applied_log = $3, applied_entry = $4, state = $5, loose = loose + $9`
		expected  = ` WHERE number = $1 AND end_offset = $6 AND applied_log = $7 AND applied_entry = $8`
		dueSooner = `(patience IS NOT NULL OR length($5) > 0) AND (due IS NULL OR due > $10 + coalesce(patience, $11))`
	)
	now := s.now().UnixMilli()
	arguments := func(u catalog.StreamUpdate) []any {
		oldest := now
		if len(u.Extents) > 0 && u.Extents[0].MaxTimestamp >= 0 {
			oldest = min(now, u.Extents[0].MaxTimestamp)
		}
		return []any{
			int64(u.ID), u.End, u.Applied.Log, u.Applied.Entry, u.State, u.ExpectedEnd, u.Expected.Log, u.Expected.Entry, len(u.Extents), oldest, longestPatience,
		}
	}
	rest := updates
	// SQLite rewrites an index's entry whenever its column is set, and most updates need not set it.
	if !s.postgres {
		rest = nil
		plain := fmt.Sprintf(`%s %s AND NOT (%s) AND loose + $9 < %d`, moving, expected, dueSooner, foldAfter)
		for _, u := range updates {
			count, err := s.exec(plain, arguments(u)...)
			if changed += count; err != nil {
				return 0, err
			} else if count == 0 {
				rest = append(rest, u)
			}
		}
	}
	count, err := s.execAll(overEach(s, rest,
		moving+`, due = CASE WHEN `+dueSooner+` THEN $10 + coalesce(patience, $11) ELSE due END /* FROM each */`+expected, arguments))
	if err == nil && count > 0 {
		err = execList(s, idsOf(rest), markingUntidy(`number IN (...) AND loose >= $1`), foldAfter)
	}
	return changed + count, err
}

func addExtents(s *session, c catalog.Checkpoint, updates []catalog.StreamUpdate) error {
	added := make([]streamExtent, 0, len(updates))
	for _, u := range updates {
		for _, x := range u.Extents {
			added = append(added, streamExtent{u.ID, x})
		}
	}
	return publish(s, birth{log: c.By, generation: c.Generation, spoiled: c.HasDeadBytes || len(updates) < len(c.Streams)}, c.Objects, added)
}

func idsOf(updates []catalog.StreamUpdate) []core.StreamID {
	return mapped(updates, func(u catalog.StreamUpdate) core.StreamID { return u.ID })
}

func moveLog(s *session, c catalog.Checkpoint) error {
	if !c.Final {
		_, err := s.exec(`UPDATE logs SET checkpoint = $2 WHERE number = $1`, c.Log, c.Through)
		return err
	}
	if _, err := s.exec(`UPDATE logs SET checkpoint = $2, state = 'recovered' WHERE number = $1`, c.Log, c.Through); err != nil {
		return err
	}
	if c.Abandoned {
		if err := abandonLog(s, c.Log); err != nil {
			return err
		}
	}
	if err := endWriting(s, c.Log); err != nil {
		return err
	}
	_, err := s.exec(`UPDATE shards SET owner = NULL WHERE owner = $1`, c.Log)
	return err
}

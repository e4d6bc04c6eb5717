package sqldb

import (
	"context"
	"math"

	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/engine/catalog"
)

// writeInParts stores most of a change to very many offsets in commits of its own, so that other writes
// can go between them. It returns the rest. After a failure some of the offsets may have changed,
// and the same change can be made again.
func (g groups) writeInParts(ctx context.Context, lease catalog.Lease, change group.Change) (rest group.Change, err error) {
	switch {
	case change.Delete:
		return change, g.dropMostOffsets(ctx, lease, change.GroupID, math.MaxInt64, false)
	case change.Convert || change.Snapshot != nil || change.Update != nil: // which can be refused, and then nothing may change
		return change, nil
	case !change.ExpireBefore.IsZero() && !change.Keeps():
		err = g.dropMostOffsets(ctx, lease, change.GroupID, change.ExpireBefore.UnixMilli(), true)
	}
	for err == nil && len(change.DropOffsets)+len(change.Offsets) > rowsPerCommit {
		drops := min(len(change.DropOffsets), rowsPerCommit)
		saves := rowsPerCommit - drops
		err = g.Write(ctx, lease, group.Change{GroupID: change.GroupID, Time: change.Time, DropOffsets: change.DropOffsets[:drops], Offsets: change.Offsets[:saves]})
		change.DropOffsets, change.Offsets = change.DropOffsets[drops:], change.Offsets[saves:]
	}
	return change, err
}

// dropMostOffsets deletes those that were committed by a time, until one commit can delete the rest.
// With onlyIfIdle, it spares the groups that expireOffsets does.
func (g groups) dropMostOffsets(ctx context.Context, lease catalog.Lease, id string, committedBy int64, onlyIfIdle bool) error {
	for after, dropped := int64(0), int64(1); dropped > 0; {
		streams, err := list(ctx, g.db, scanValue[int64], `
			SELECT stream FROM group_offsets WHERE group_id = $1 AND commit_time <= $2 AND stream > $3 ORDER BY stream LIMIT $4`,
			id, committedBy, after, rowsPerCommit)
		if err != nil || len(streams) < rowsPerCommit {
			return err
		}
		after = streams[len(streams)-1]
		err = g.db.writeMany(ctx, func(s *session) (err error) {
			if err = checkLease(s, lease); err == nil {
				err = lockGroup(s, id)
			}
			if err != nil {
				return err
			}
			dropped, err = s.exec(`
				DELETE FROM group_offsets WHERE group_id = $1 AND commit_time <= $2 AND stream BETWEEN $3 AND $4 AND (NOT $5 OR
					EXISTS (SELECT 1 FROM consumer_groups WHERE id = $1 AND state = $6 AND state_time <= $2)
					AND NOT EXISTS (SELECT 1 FROM pending_offsets WHERE group_id = $1))`,
				id, committedBy, streams[0], after, onlyIfIdle, string(classic.Empty))
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

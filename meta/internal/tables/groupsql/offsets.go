package groupsql

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
)

const replacingOffset = `ON CONFLICT (group_id, stream) DO UPDATE SET committed_offset = excluded.committed_offset,
	leader_epoch = excluded.leader_epoch, metadata = excluded.metadata, commit_time = excluded.commit_time`

func saveOffsets(s *db.Session, change group.Change) {
	if len(change.DropOffsets)+len(change.Offsets) == 0 {
		return
	}
	pending := pendingIn(s, change.GroupID)
	db.ExecList(s, change.DropOffsets, `DELETE FROM group_offsets WHERE group_id = $1 AND stream IN (...)`, change.GroupID)
	db.ExecEach(s, change.Offsets, `
		INSERT INTO group_offsets (group_id, stream, committed_offset, leader_epoch, metadata, commit_time)
		SELECT $1, number, $3, $4, $5, $6 FROM streams /* , each */ WHERE number = $2 `+replacingOffset, func(o group.Offset) []any {
		return []any{change.GroupID, int64(o.Stream), o.Offset, o.LeaderEpoch, []byte(o.Metadata), change.Time.UnixMilli()}
	})
	if len(pending) > 0 {
		db.ExecList(s, change.DropOffsets, `DELETE FROM pending_offsets WHERE group_id = $1 AND stream IN (...)`, change.GroupID)
		db.ExecList(s, db.Map(change.Offsets, func(o group.Offset) catalog.StreamID { return o.Stream }),
			`UPDATE pending_offsets SET overtaken = TRUE WHERE group_id = $1 AND stream IN (...)`, change.GroupID)
	}
}

func (g groups) Offsets(ctx context.Context, id string, streams []catalog.StreamID) ([]group.Offset, error) {
	if err := g.db.ApplyDeferred(ctx); err != nil {
		return nil, err
	}
	return db.Get(ctx, g.db.Snapshot, func(s *db.Session) (offsets []group.Offset) {
		pending := pendingIn(s, id)
		s.QueryAll(db.AppendTo(&offsets, func(row db.Row, o *group.Offset) error {
			err := row.Scan((*int64)(&o.Stream), &o.Offset, &o.LeaderEpoch, &o.Metadata)
			o.Pending = pending[o.Stream]
			delete(pending, o.Stream)
			return err
		}), db.ForList(s, slices.Compact(slices.Sorted(slices.Values(streams))),
			`SELECT stream, committed_offset, leader_epoch, metadata FROM group_offsets WHERE group_id = $1 AND stream IN (...)`, id))
		for _, stream := range streams {
			if pending[stream] {
				offsets = append(offsets, group.Offset{Stream: stream, Offset: -1, LeaderEpoch: -1, Pending: true})
			}
		}
		return offsets
	})
}

func (g groups) AllOffsets(ctx context.Context, id string) ([]group.PartitionOffset, error) {
	if err := g.db.ApplyDeferred(ctx); err != nil {
		return nil, err
	}
	return db.List(ctx, g.db, func(row db.Row, o *group.PartitionOffset) error {
		var topicID []byte
		err := row.Scan(&o.Topic, &topicID, &o.Partition, (*int64)(&o.Stream), &o.Offset.Offset, &o.LeaderEpoch, &o.Metadata, &o.Pending)
		copy(o.TopicID[:], topicID)
		return err
	}, `
		SELECT topics.name, topics.id, partition_index, stream, committed_offset, leader_epoch, metadata,
			EXISTS (SELECT 1 FROM pending_offsets AS p WHERE p.group_id = $1 AND p.stream = group_offsets.stream)
		FROM group_offsets JOIN streams ON streams.number = stream JOIN topics ON topics.number = topic
		WHERE group_id = $1 ORDER BY topics.name, partition_index`, id)
}

// expireOffsets deletes the expired offsets of an empty group that is in no transaction, and the group if none remain.
// Otherwise it advances the group's time to its oldest offset's, which changes no expiry but keeps the group out of
// Unchanged until that offset is due.
func expireOffsets(s *db.Session, id string, before int64) {
	changed := s.Exec(`
		UPDATE consumer_groups SET state = state
		WHERE id = $1 AND state = $2 AND state_time <= $3 AND NOT EXISTS (SELECT 1 FROM pending_offsets WHERE group_id = $1)`,
		id, string(classic.Empty), before)
	if changed > 0 {
		s.Exec(`DELETE FROM group_offsets WHERE group_id = $1 AND commit_time <= $2`, id, before)
		s.Exec(`DELETE FROM consumer_groups WHERE id = $1 AND NOT EXISTS (SELECT 1 FROM group_offsets WHERE group_id = $1)`, id)
		s.Exec(`UPDATE consumer_groups SET state_time = (SELECT min(commit_time) FROM group_offsets WHERE group_id = $1) WHERE id = $1`, id)
	}
}

// writeInParts stores most of a very large change to offsets in separate commits, so that other writes can run between
// them, and returns the rest. After a failure some offsets may have changed; repeating the change is safe.
func (g groups) writeInParts(ctx context.Context, lease catalog.Lease, change group.Change) (rest group.Change, err error) {
	switch {
	case change.Delete:
		return change, g.dropMostOffsets(ctx, lease, change.GroupID, math.MaxInt64, false)
	case change.Convert || change.SavesMembers(): // these can be rejected, and then nothing may change
		return change, nil
	case !change.ExpireBefore.IsZero() && !change.Keeps():
		err = g.dropMostOffsets(ctx, lease, change.GroupID, change.ExpireBefore.UnixMilli(), true)
	}
	for err == nil && len(change.DropOffsets)+len(change.Offsets) > tables.RowsPerCommit {
		drops := min(len(change.DropOffsets), tables.RowsPerCommit)
		saves := tables.RowsPerCommit - drops
		part := group.Change{GroupID: change.GroupID, Time: change.Time, DropOffsets: change.DropOffsets[:drops], Offsets: change.Offsets[:saves]}
		err = g.Write(ctx, lease, part)
		change.DropOffsets, change.Offsets = change.DropOffsets[drops:], change.Offsets[saves:]
	}
	return change, err
}

// dropMostOffsets deletes offsets that were committed by a time, until the rest fit in one commit. With onlyIfIdle it
// spares the same groups as expireOffsets.
func (g groups) dropMostOffsets(ctx context.Context, lease catalog.Lease, id string, committedBy int64, onlyIfIdle bool) error {
	for after, dropped := int64(0), int64(1); dropped > 0; {
		streams, err := db.List(ctx, g.db, db.ScanValue[int64], `
			SELECT stream FROM group_offsets WHERE group_id = $1 AND commit_time <= $2 AND stream > $3 ORDER BY stream LIMIT $4`,
			id, committedBy, after, tables.RowsPerCommit)
		if err != nil || len(streams) < tables.RowsPerCommit {
			return err
		}
		after = streams[len(streams)-1]
		err = g.db.WriteMany(ctx, func(s *db.Session) {
			tables.CheckLease(s, lease)
			lockGroup(s, id)
			dropped = s.Exec(`
				DELETE FROM group_offsets WHERE group_id = $1 AND commit_time <= $2 AND stream BETWEEN $3 AND $4 AND (NOT $5 OR
					EXISTS (SELECT 1 FROM consumer_groups WHERE id = $1 AND state = $6 AND state_time <= $2)
					AND NOT EXISTS (SELECT 1 FROM pending_offsets WHERE group_id = $1))`,
				id, committedBy, streams[0], after, onlyIfIdle, string(classic.Empty))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (g groups) Stage(ctx context.Context, lease catalog.Lease, staged group.Staged) error {
	return g.writeIfRoom(ctx, staged.GroupID, func(s *db.Session) {
		tables.CheckLease(s, lease)
		id := []byte(staged.ID)
		s.ExecOr(group.ErrTransactionEnded, `
			UPDATE transactions SET number = number WHERE id = $1 AND producer_id = $2 AND number = $3 AND state = $4`,
			id, staged.ProducerID, staged.Number, string(txn.Ongoing))
		createGroup(s, staged.GroupID, staged.Time)
		lockGroup(s, staged.GroupID)
		last := map[catalog.StreamID]group.Offset{}
		for _, o := range staged.Offsets {
			last[o.Stream] = o
		}
		inLockOrder := db.Map(slices.Sorted(maps.Keys(last)), func(stream catalog.StreamID) group.Offset { return last[stream] })
		db.ExecEach(s, inLockOrder, `
			INSERT INTO pending_offsets (group_id, stream, transaction_id, place, overtaken, committed_offset, leader_epoch, metadata, commit_time)
			SELECT $1, number, $3, (SELECT coalesce(max(place), 0) + 1 FROM pending_offsets WHERE group_id = $1 AND stream = $2), FALSE, $4, $5, $6, $7
			FROM streams /* , each */ WHERE number = $2
			ON CONFLICT (group_id, stream, transaction_id) DO UPDATE SET place = excluded.place, overtaken = FALSE, commit_time = excluded.commit_time,
				committed_offset = excluded.committed_offset, leader_epoch = excluded.leader_epoch, metadata = excluded.metadata`, func(o group.Offset) []any {
			return []any{staged.GroupID, int64(o.Stream), id, o.Offset, o.LeaderEpoch, []byte(o.Metadata), staged.Time.UnixMilli()}
		})
	})
}

// ResolvePending commits or discards the offsets that a transaction has staged, and returns those that it has committed.
func ResolvePending(s *db.Session, id []byte, commit bool) (committed []catalog.DecidedOffset) {
	s.Lock(`SELECT FROM consumer_groups WHERE id IN (SELECT group_id FROM pending_offsets WHERE transaction_id = $1) ORDER BY id`, id)
	if commit {
		s.Queue(db.AppendTo(&committed, func(row db.Row, o *catalog.DecidedOffset) error {
			return row.Scan(&o.Group, (*int64)(&o.Stream), &o.Offset, &o.LeaderEpoch, &o.Metadata, &o.Time, &o.Previous)
		}), `
			SELECT group_id, stream, p.committed_offset, p.leader_epoch, p.metadata, p.commit_time, coalesce(o.committed_offset, $2)
			FROM pending_offsets AS p LEFT JOIN group_offsets AS o USING (group_id, stream) WHERE transaction_id = $1 AND NOT overtaken`,
			id, catalog.NoOffset)
		s.Queue(nil, `
			INSERT INTO group_offsets (group_id, stream, committed_offset, leader_epoch, metadata, commit_time)
			SELECT group_id, stream, committed_offset, leader_epoch, metadata, commit_time FROM pending_offsets
			WHERE transaction_id = $1 AND NOT overtaken `+replacingOffset, id)
		s.Queue(nil, `
			UPDATE pending_offsets SET overtaken = TRUE WHERE (group_id, stream, transaction_id) IN (
				SELECT older.group_id, older.stream, older.transaction_id FROM pending_offsets AS own
				JOIN pending_offsets AS older ON older.group_id = own.group_id AND older.stream = own.stream AND older.place < own.place
				WHERE own.transaction_id = $1)`, id)
	}
	s.Queue(nil, `DELETE FROM pending_offsets WHERE transaction_id = $1`, id)
	s.Flush()
	return committed
}

// RestoreOffset implements [catalog.Restorer.RestoreOffset].
func RestoreOffset(s *db.Session, id string, stream catalog.StreamID, choose func(catalog.GroupOffset) catalog.GroupOffset) {
	before := catalog.GroupOffset{Offset: catalog.NoOffset}
	s.Row(`SELECT committed_offset, leader_epoch, metadata, commit_time FROM group_offsets WHERE group_id = $1 AND stream = $2`, id, int64(stream)).
		Find(&before.Offset, &before.LeaderEpoch, &before.Metadata, &before.Time)
	switch o := choose(before); o.Offset {
	case before.Offset:
	case catalog.NoOffset:
		saveOffsets(s, group.Change{GroupID: id, DropOffsets: []catalog.StreamID{stream}})
	default:
		createGroup(s, id, s.Now())
		saveOffsets(s, group.Change{GroupID: id, Time: time.UnixMilli(o.Time), Offsets: []group.Offset{
			{Stream: stream, Offset: o.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: string(o.Metadata)},
		}})
	}
}

func pendingIn(s *db.Session, groupID string) map[catalog.StreamID]bool {
	streams := map[catalog.StreamID]bool{}
	s.Query(db.PutInto(streams), `SELECT stream, TRUE FROM pending_offsets WHERE group_id = $1`, groupID)
	return streams
}

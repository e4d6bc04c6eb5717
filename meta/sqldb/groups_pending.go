package sqldb

import (
	"context"
	"maps"
	"slices"

	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

func (g groups) Stage(ctx context.Context, lease catalog.Lease, staged group.Staged) error {
	return g.writeIfRoom(ctx, staged.GroupID, func(s *session) error {
		if err := checkLease(s, lease); err != nil {
			return err
		}
		id := []byte(staged.ID)
		open, err := s.exec(`UPDATE transactions SET number = number WHERE id = $1 AND producer_id = $2 AND number = $3 AND state = $4`,
			id, staged.ProducerID, staged.Number, string(txn.Ongoing))
		if err := orElse(open, err, group.ErrTransactionEnded); err != nil {
			return err
		}
		if err := createGroup(s, staged.GroupID, staged.Time); err != nil {
			return err
		}
		if err := lockGroup(s, staged.GroupID); err != nil {
			return err
		}
		last := map[core.StreamID]group.Offset{}
		for _, o := range staged.Offsets {
			last[o.Stream] = o
		}
		inLockOrder := mapped(slices.Sorted(maps.Keys(last)), func(stream core.StreamID) group.Offset { return last[stream] })
		return execEach(s, inLockOrder, `
			INSERT INTO pending_offsets (group_id, stream, transaction_id, place, overtaken, committed_offset, leader_epoch, metadata, commit_time)
			SELECT $1, number, $3, (SELECT coalesce(max(place), 0) + 1 FROM pending_offsets WHERE group_id = $1 AND stream = $2), FALSE, $4, $5, $6, $7
			FROM streams /* , each */ WHERE number = $2
			ON CONFLICT (group_id, stream, transaction_id) DO UPDATE SET place = excluded.place, overtaken = FALSE, commit_time = excluded.commit_time,
				committed_offset = excluded.committed_offset, leader_epoch = excluded.leader_epoch, metadata = excluded.metadata`, func(o group.Offset) []any {
			return []any{staged.GroupID, int64(o.Stream), id, o.Offset, o.LeaderEpoch, []byte(o.Metadata), staged.Time.UnixMilli()}
		})
	})
}

// settlePending ends the wait of a transaction's offsets.
func settlePending(s *session, id string, commit bool) error {
	err := s.lock(`SELECT FROM consumer_groups WHERE id IN (SELECT group_id FROM pending_offsets WHERE transaction_id = $1) ORDER BY id`, []byte(id))
	if err != nil {
		return err
	}
	statements := []string{`
		INSERT INTO group_offsets (group_id, stream, committed_offset, leader_epoch, metadata, commit_time)
		SELECT group_id, stream, committed_offset, leader_epoch, metadata, commit_time FROM pending_offsets WHERE transaction_id = $1 AND NOT overtaken
		` + replacingOffset, `
		UPDATE pending_offsets SET overtaken = TRUE WHERE (group_id, stream, transaction_id) IN (
			SELECT older.group_id, older.stream, older.transaction_id FROM pending_offsets AS own
			JOIN pending_offsets AS older ON older.group_id = own.group_id AND older.stream = own.stream AND older.place < own.place
			WHERE own.transaction_id = $1)`, `
		DELETE FROM pending_offsets WHERE transaction_id = $1`,
	}
	if !commit {
		statements = statements[len(statements)-1:]
	}
	for _, statement := range statements {
		if _, err := s.exec(statement, []byte(id)); err != nil {
			return err
		}
	}
	return nil
}

// pendingIn has the streams in which the group has pending offsets.
func pendingIn(s *session, groupID string) (map[core.StreamID]bool, error) {
	streams := map[core.StreamID]bool{}
	return streams, s.each(func(row scanner) error {
		var stream int64
		err := row.Scan(&stream)
		streams[core.StreamID(stream)] = true
		return err
	}, `SELECT stream FROM pending_offsets WHERE group_id = $1`, groupID)
}

package sqldb

import (
	"context"
	"slices"

	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/engine/core"
)

const replacingOffset = `ON CONFLICT (group_id, stream) DO UPDATE SET committed_offset = excluded.committed_offset,
	leader_epoch = excluded.leader_epoch, metadata = excluded.metadata, commit_time = excluded.commit_time`

func saveOffsets(s *session, change group.Change) error {
	if len(change.DropOffsets)+len(change.Offsets) == 0 {
		return nil
	}
	pending, err := pendingIn(s, change.GroupID)
	if err == nil {
		err = execList(s, change.DropOffsets, `DELETE FROM group_offsets WHERE group_id = $1 AND stream IN (...)`, change.GroupID)
	}
	if err == nil {
		err = execEach(s, change.Offsets, `
			INSERT INTO group_offsets (group_id, stream, committed_offset, leader_epoch, metadata, commit_time)
			SELECT $1, number, $3, $4, $5, $6 FROM streams /* , each */ WHERE number = $2 `+replacingOffset, func(o group.Offset) []any {
			return []any{change.GroupID, int64(o.Stream), o.Offset, o.LeaderEpoch, []byte(o.Metadata), change.Time.UnixMilli()}
		})
	}
	if err != nil || len(pending) == 0 {
		return err
	}
	if err := execList(s, change.DropOffsets, `DELETE FROM pending_offsets WHERE group_id = $1 AND stream IN (...)`, change.GroupID); err != nil {
		return err
	}
	return execList(s, mapped(change.Offsets, func(o group.Offset) core.StreamID { return o.Stream }),
		`UPDATE pending_offsets SET overtaken = TRUE WHERE group_id = $1 AND stream IN (...)`, change.GroupID)
}

func (g groups) Offsets(ctx context.Context, id string, streams []core.StreamID) (offsets []group.Offset, err error) {
	err = g.db.snapshot(ctx, func(s *session) error {
		pending, err := pendingIn(s, id)
		if err != nil {
			return err
		}
		err = s.eachOfAll(appendTo(&offsets, func(row scanner, o *group.Offset) error {
			err := row.Scan((*int64)(&o.Stream), &o.Offset, &o.LeaderEpoch, &o.Metadata)
			o.Pending = pending[o.Stream]
			delete(pending, o.Stream)
			return err
		}), overList(s, slices.Compact(slices.Sorted(slices.Values(streams))),
			`SELECT stream, committed_offset, leader_epoch, metadata FROM group_offsets WHERE group_id = $1 AND stream IN (...)`, id))
		for _, stream := range streams {
			if pending[stream] {
				offsets = append(offsets, group.Offset{Stream: stream, Offset: -1, LeaderEpoch: -1, Pending: true})
			}
		}
		return err
	})
	return offsets, err
}

func (g groups) AllOffsets(ctx context.Context, id string) (offsets []group.PartitionOffset, err error) {
	err = g.db.read(ctx, func(s *session) error {
		offsets, err = collect(s, func(row scanner, o *group.PartitionOffset) error {
			var topicID []byte
			err := row.Scan(&o.Topic, &topicID, &o.Partition, (*int64)(&o.Stream), &o.Offset.Offset, &o.LeaderEpoch, &o.Metadata, &o.Pending)
			copy(o.TopicID[:], topicID)
			return err
		}, `
			SELECT topics.name, topics.id, partition_index, stream, committed_offset, leader_epoch, metadata,
				EXISTS (SELECT 1 FROM pending_offsets AS p WHERE p.group_id = $1 AND p.stream = group_offsets.stream)
			FROM group_offsets JOIN streams ON streams.number = stream JOIN topics ON topics.number = topic
			WHERE group_id = $1 ORDER BY topics.name, partition_index`, id)
		return err
	})
	return offsets, err
}

// expireOffsets moves an empty group's time up to that of its oldest offset, which
// changes no expiry and keeps it out of Unchanged until then. It leaves a group that is
// in a transaction.
func expireOffsets(s *session, id string, before int64) error {
	changed, err := s.exec(`
		UPDATE consumer_groups SET state = state
		WHERE id = $1 AND state = $2 AND state_time <= $3 AND NOT EXISTS (SELECT 1 FROM pending_offsets WHERE group_id = $1)`, id, string(classic.Empty), before)
	if err != nil || changed == 0 {
		return err
	}
	if _, err := s.exec(`DELETE FROM group_offsets WHERE group_id = $1 AND commit_time <= $2`, id, before); err != nil {
		return err
	}
	if _, err := s.exec(`DELETE FROM consumer_groups WHERE id = $1 AND NOT EXISTS (SELECT 1 FROM group_offsets WHERE group_id = $1)`, id); err != nil {
		return err
	}
	_, err = s.exec(`UPDATE consumer_groups SET state_time = (SELECT min(commit_time) FROM group_offsets WHERE group_id = $1) WHERE id = $1`, id)
	return err
}

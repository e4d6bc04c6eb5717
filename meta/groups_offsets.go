package meta

import (
	"context"
	"slices"
	"strconv"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/group"
)

func saveOffsets(s *session, change group.Change) error {
	for _, o := range change.Offsets {
		_, err := s.exec(`
			INSERT INTO group_offsets (group_id, stream, committed_offset, leader_epoch, metadata, commit_time)
			SELECT $1, number, $3, $4, $5, $6 FROM streams WHERE number = $2
			ON CONFLICT (group_id, stream) DO UPDATE SET
				committed_offset = excluded.committed_offset, leader_epoch = excluded.leader_epoch,
				metadata = excluded.metadata, commit_time = excluded.commit_time`,
			change.GroupID, int64(o.Stream), o.Offset, o.LeaderEpoch, []byte(o.Metadata), change.Time.UnixMilli())
		if err != nil {
			return err
		}
	}
	return nil
}

func (g groups) Offsets(ctx context.Context, id string, streams []engine.StreamID) (offsets []group.Offset, err error) {
	// The group's id follows the list of streams, which is padded to one length.
	args := append(make([]any, streamsPerQuery), id)
	query := `SELECT stream, committed_offset, leader_epoch, metadata FROM group_offsets
		WHERE stream IN (` + placeholders(streamsPerQuery) + `) AND group_id = $` + strconv.Itoa(len(args))
	err = g.db.snapshot(ctx, func(s *session) error {
		for chunk := range slices.Chunk(streams, streamsPerQuery) {
			for i := range streamsPerQuery {
				args[i] = int64(chunk[min(i, len(chunk)-1)])
			}
			found, err := collect(s, func(row scanner, o *group.Offset) error {
				return row.Scan((*int64)(&o.Stream), &o.Offset, &o.LeaderEpoch, &o.Metadata)
			}, query, args...)
			if err != nil {
				return err
			}
			offsets = append(offsets, found...)
		}
		return nil
	})
	return offsets, err
}

func (g groups) AllOffsets(ctx context.Context, id string) (offsets []group.PartitionOffset, err error) {
	err = g.db.read(ctx, func(s *session) error {
		offsets, err = collect(s, func(row scanner, o *group.PartitionOffset) error {
			var topicID []byte
			err := row.Scan(&o.Topic, &topicID, &o.Partition, (*int64)(&o.Stream), &o.Offset.Offset, &o.LeaderEpoch, &o.Metadata)
			copy(o.TopicID[:], topicID)
			return err
		}, `
			SELECT topics.name, topics.id, partition_index, stream, committed_offset, leader_epoch, metadata
			FROM group_offsets JOIN streams ON streams.number = stream JOIN topics ON topics.number = topic
			WHERE group_id = $1 ORDER BY topics.name, partition_index`, id)
		return err
	})
	return offsets, err
}

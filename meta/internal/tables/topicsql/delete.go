package topicsql

import (
	"context"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
)

// offsetsOfTopic is the committed offsets in the topic whose id is $1.
const offsetsOfTopic = `group_offsets WHERE stream IN (SELECT number FROM streams WHERE topic = (SELECT number FROM topics WHERE id = $1))`

func (c topics) DeleteTopic(ctx context.Context, id topic.ID) error {
	return c.remove(ctx, id, `id = $1`, id[:])
}

func (c topics) ExpireTopic(ctx context.Context, id topic.ID, now time.Time) error {
	return c.remove(ctx, id, `id = $1 AND expiry <> '' AND deadline <= $2`, id[:], now.UnixMilli())
}

// remove deletes a topic if it meets a condition. Foreign keys delete its streams and their committed offsets.
//
// A topic can have millions of committed offsets, and on SQLite every other write would wait while they were deleted.
// So there a topic with many offsets is deleted without them, and PruneExtents deletes them later. Nothing can read
// them meanwhile, because their streams are gone and stream numbers are never reused.
func (c topics) remove(ctx context.Context, id topic.ID, condition string, args ...any) error {
	if !c.db.Remote() {
		offsets, err := db.List(ctx, c.db, db.ScanValue[int], `SELECT count(*) FROM (SELECT 1 FROM `+offsetsOfTopic+` LIMIT $2)`,
			id[:], tables.RowsPerCommit)
		if err != nil {
			return err
		}
		if offsets[0] == tables.RowsPerCommit {
			return c.db.WriteWithoutCascades(ctx, func(s *db.Session) { deleteTopicButOffsets(s, condition, args...) })
		}
	}
	return c.db.Write(ctx, func(s *db.Session) { deleteTopic(s, id, condition, args...) })
}

func deleteTopic(s *db.Session, id topic.ID, condition string, args ...any) {
	s.Lock(`SELECT FROM consumer_groups WHERE id IN (SELECT group_id FROM `+offsetsOfTopic+`) ORDER BY id`, id[:])
	s.Lock(`SELECT FROM topics WHERE `+condition, args...)
	t := findTopic(s, condition, args...)
	if t == nil {
		return
	}
	if s.Postgres {
		// This is the lock that the delete takes, which also waits for a group's first offset in a stream.
		db.ExecList(s, t.Streams, `SELECT FROM streams WHERE number IN (...) ORDER BY number FOR UPDATE`)
	}
	s.Exec(tables.MarkForPruning(`topic = (SELECT number FROM topics WHERE id = $1) AND end_offset > 0`), t.ID[:])
	s.Exec(`DELETE FROM topics WHERE id = $1`, t.ID[:])
	tables.PublishChange(s, broker.Change{TopicID: t.ID, Topic: t.Name, Deleted: t.Streams})
}

// deleteTopicButOffsets does the work of every foreign key to topics and streams, except that of group_offsets.
func deleteTopicButOffsets(s *db.Session, condition string, args ...any) {
	t := findTopic(s, condition, args...)
	if t == nil {
		return
	}
	s.Journal(db.BeforeReturn)
	db.ExecList(s, t.Streams, tables.MarkForPruning(`number IN (...)`))
	db.ExecList(s, t.Streams, `DELETE FROM pending_offsets WHERE stream IN (...)`)
	db.ExecList(s, t.Streams, `DELETE FROM stream_archives WHERE stream IN (...)`)
	db.ExecList(s, t.Streams, `DELETE FROM streams WHERE number IN (...)`)
	s.Exec(`DELETE FROM topics WHERE id = $1`, t.ID[:])
}

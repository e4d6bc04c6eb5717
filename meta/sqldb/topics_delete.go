package sqldb

import (
	"context"
	"errors"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/topic"
)

// offsetsOfTopic is the committed offsets in the topic whose id is $1.
const offsetsOfTopic = `group_offsets WHERE stream IN (SELECT number FROM streams WHERE topic = (SELECT number FROM topics WHERE id = $1))`

func (c topics) DeleteTopic(ctx context.Context, id topic.ID) error {
	return c.remove(ctx, id, `id = $1`, id[:])
}

func (c topics) ExpireTopic(ctx context.Context, id topic.ID, now time.Time) error {
	return c.remove(ctx, id, `id = $1 AND expiry <> '' AND deadline <= $2`, id[:], now.UnixMilli())
}

// remove deletes a topic if it meets a condition. The foreign keys delete its streams and their offsets.
//
// A topic can have millions of offsets, and all other writes to SQLite would wait while those went. So there
// a topic with many is deleted without them, and Tidy deletes them later. Nothing can read them meanwhile,
// as their streams are gone and a stream's number is never used again.
func (c topics) remove(ctx context.Context, id topic.ID, condition string, args ...any) error {
	if !c.db.writers.remote {
		offsets, err := list(ctx, c.db, scanValue[int], `SELECT count(*) FROM (SELECT 1 FROM `+offsetsOfTopic+` LIMIT $2)`, id[:], rowsPerCommit)
		if err != nil {
			return err
		}
		if offsets[0] == rowsPerCommit {
			return c.db.writeWithoutCascades(ctx, func(s *session) error { return deleteTopicButOffsets(s, condition, args...) })
		}
	}
	return c.db.write(ctx, func(s *session) error { return deleteTopic(s, id, condition, args...) })
}

func deleteTopic(s *session, id topic.ID, condition string, args ...any) error {
	if err := s.lock(`SELECT FROM consumer_groups WHERE id IN (SELECT group_id FROM `+offsetsOfTopic+`) ORDER BY id`, id[:]); err != nil {
		return err
	}
	if err := s.lock(`SELECT FROM topics WHERE `+condition, args...); err != nil {
		return err
	}
	t, err := first(findTopics(s, condition, args...))
	if err == nil && s.postgres {
		// This is the lock that the delete takes, which also waits for a group's first offset in a stream.
		err = execList(s, t.Streams, `SELECT FROM streams WHERE number IN (...) ORDER BY number FOR UPDATE`)
	}
	if err == nil {
		_, err = s.exec(markingUntidy(`topic = (SELECT number FROM topics WHERE id = $1) AND end_offset > 0`), t.ID[:])
	}
	if err == nil {
		_, err = s.exec(`DELETE FROM topics WHERE id = $1`, t.ID[:])
	}
	if err != nil {
		return err
	}
	return noteChange(s, broker.Change{TopicID: t.ID, Topic: t.Name, Deleted: t.Streams})
}

// deleteTopicButOffsets does the work of every foreign key to topics and streams, except that of group_offsets.
func deleteTopicButOffsets(s *session, condition string, args ...any) error {
	t, err := first(findTopics(s, condition, args...))
	if err != nil {
		return err
	}
	for _, statement := range []string{
		markingUntidy(`number IN (...)`), `DELETE FROM pending_offsets WHERE stream IN (...)`, `DELETE FROM streams WHERE number IN (...)`,
	} {
		if err := execList(s, t.Streams, statement); err != nil {
			return err
		}
	}
	_, err = s.exec(`DELETE FROM topics WHERE id = $1`, t.ID[:])
	return err
}

// writeWithoutCascades is for SQLite. It has a commit to itself, as foreign keys cannot be turned off within one.
func (db *DB) writeWithoutCascades(ctx context.Context, work func(*session) error) error {
	return db.counted("bulk_write", work, func(work func(*session) error) error {
		return db.writers.use(ctx, func(s *session) error {
			db.disk.prepare(s)
			if _, err := s.conn.ExecContext(s.ctx, `PRAGMA foreign_keys = OFF`); err != nil {
				return err
			}
			err := s.transact(`BEGIN IMMEDIATE`, work)
			_, restoreErr := s.conn.ExecContext(s.ctx, `PRAGMA foreign_keys = ON`)
			return errors.Join(err, restoreErr)
		})
	})
}

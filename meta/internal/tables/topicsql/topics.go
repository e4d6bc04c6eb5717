// Package topicsql implements [broker.Catalog]: topics, configs, producer ids and the feed of changes. It also creates
// and deletes the streams of a topic's partitions.
package topicsql

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
)

// Database is the access that the topics' queries need.
type Database interface {
	db.ReadWriter
	Remote() bool
	WriteWithoutCascades(ctx context.Context, work db.Work) error
}

type topics struct{ db Database }

// New returns the tables of topics and configs.
func New(d Database) broker.Catalog { return topics{d} }

func (c topics) CreateTopic(ctx context.Context, id topic.ID, spec topic.Spec) (*broker.Topic, error) {
	t := &broker.Topic{Spec: spec, ID: id, Deadline: spec.Expiry.Deadline(time.Now())}
	err := c.db.WriteIfRoom(ctx, func(s *db.Session) error {
		first, err := nextTopicStreams(s, spec.Name, int64(spec.Partitions))
		t.Streams = nil
		if err != nil {
			return err
		}
		err = s.ExecOr(broker.ErrTopicExists, `
			INSERT INTO topics (number, id, name, path, origin, content_type, configs, expiry, expiry_ms, deadline, replication_factor)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) ON CONFLICT (name) DO NOTHING`,
			first, id[:], spec.Name, spec.Path, string(spec.Origin), spec.ContentType, encodeConfigs(t.Configs),
			string(spec.Expiry.Kind), spec.Expiry.Millis, t.Deadline, spec.ReplicationFactor)
		if err != nil {
			return err
		}
		policy, err := policyOf(s, t.Configs)
		if err != nil {
			return err
		}
		return addPartitions(s, t, policy, first, first)
	})
	if err != nil {
		return nil, err
	}
	return t, nil
}

// nextTopicStreams allocates the numbers of a new topic's streams, and returns the first.
//
// In a cluster it skips numbers, so that a topic that is deleted and created again gets its former shards. A
// partition's leader epoch is its shard's epoch. librdkafka ignores metadata whose epoch is lower than one it has seen
// for the topic name, even under a new topic id, and would send to the old leader forever.
func nextTopicStreams(s *db.Session, name string, count int64) (int64, error) {
	former, err := formerStreams(s, name)
	if err != nil {
		return 0, err
	}
	first, err := tables.NextNumbers(s, "stream", count)
	if err != nil || len(former) == 0 {
		return first, err
	}
	skipped := int64(catalog.ShardOf(former[0])-catalog.ShardOf(catalog.StreamID(first))+catalog.Shards) % catalog.Shards
	_, err = tables.NextNumbers(s, "stream", skipped)
	return first + skipped, err
}

// formerStreams returns the streams of the last topic that had the name. It finds them only if the cluster has several
// nodes and the deletion is still in the feed of changes.
func formerStreams(s *db.Session, name string) (streams []catalog.StreamID, err error) {
	if !s.Postgres {
		return nil, nil
	}
	var encoded []byte
	err = s.Row(`SELECT streams FROM changes WHERE topic = $1 AND (SELECT count(*) FROM nodes) > 1 ORDER BY number DESC LIMIT 1`, name).Scan(&encoded)
	if err == nil {
		err = json.Unmarshal(encoded, &streams)
	}
	return streams, db.IfNoRow(err, nil)
}

// addPartitions gives each partition that lacks one a stream, numbered from next.
func addPartitions(s *db.Session, t *broker.Topic, policy tables.PolicyColumns, topicNumber, next int64) error {
	var added []int
	for had := len(t.Streams); len(t.Streams) < t.Partitions; {
		added, t.Streams = append(added, len(t.Streams)), append(t.Streams, catalog.StreamID(next+int64(len(t.Streams)-had)))
	}
	return db.ExecEach(s, added, `
		INSERT INTO streams (number, topic, partition_index, policy, patience, compacted) SELECT $1, $2, $3, $4, $5, $6 /* FROM each */`,
		func(index int) []any {
			return []any{int64(t.Streams[index]), topicNumber, index, policy.Text, policy.UpkeepDelay, policy.Compacted}
		})
}

func (c topics) AlterTopic(ctx context.Context, id topic.ID, alter func(*topic.Spec) error) (t *broker.Topic, err error) {
	err = c.db.Write(ctx, func(s *db.Session) error {
		if err := lockPolicies(s); err != nil {
			return err
		}
		var number int64
		if err := s.Row(`UPDATE topics SET configs = configs WHERE id = $1 RETURNING number`, id[:]).Scan(&number); err != nil {
			return db.IfNoRow(err, broker.ErrNoTopic)
		}
		if t, err = first(findTopics(s, `id = $1`, id[:])); err != nil {
			return err
		}
		if err := alter(&t.Spec); err != nil {
			return err
		}
		err = s.Exec(`UPDATE topics SET configs = $2, replication_factor = $3 WHERE number = $1`, number, encodeConfigs(t.Configs), t.ReplicationFactor)
		if err != nil {
			return err
		}
		next, err := tables.NextNumbers(s, "stream", int64(t.Partitions-len(t.Streams)))
		if err != nil {
			return err
		}
		policy, err := policyOf(s, t.Configs)
		if err != nil {
			return err
		}
		if err := tables.SetPolicy(s, `topic = $1`, number, policy, nil); err != nil {
			return err
		}
		if err := s.IfRoom(func(s *db.Session) error { return addPartitions(s, t, policy, number, next) }); err != nil {
			return err
		}
		return tables.PublishChange(s, broker.Change{TopicID: id, Topic: t.Name})
	})
	return t, err
}

func (c topics) RenewTopic(ctx context.Context, id topic.ID, deadline int64) error {
	return c.db.Write(ctx, func(s *db.Session) error {
		return s.Exec(`UPDATE topics SET deadline = $2 WHERE id = $1 AND deadline < $2`, id[:], deadline)
	})
}

func (c topics) ExpiredTopics(ctx context.Context, now time.Time, limit int) ([]*broker.Topic, error) {
	return c.find(ctx, `expiry <> '' AND deadline <= $1 ORDER BY deadline LIMIT $2`, now.UnixMilli(), limit)
}

func (c topics) TopicOfStream(ctx context.Context, id catalog.StreamID) (*broker.Topic, error) {
	return first(c.find(ctx, `number = (SELECT topic FROM streams WHERE number = $1)`, int64(id)))
}

func (c topics) TopicByName(ctx context.Context, name string) (*broker.Topic, error) {
	return first(c.find(ctx, `name = $1`, name))
}

func (c topics) TopicByID(ctx context.Context, id topic.ID) (*broker.Topic, error) {
	return first(c.find(ctx, `id = $1`, id[:]))
}

func (c topics) Topics(ctx context.Context, origin topic.Origin, limit int) ([]*broker.Topic, error) {
	return c.find(ctx, `origin = $1 AND (expiry = '' OR deadline > $2) ORDER BY number LIMIT $3`, string(origin), time.Now().UnixMilli(), limit)
}

func (c topics) TopicsFrom(ctx context.Context, name string, limit int) ([]*broker.Topic, error) {
	found, err := c.find(ctx, `name >= $1 AND (expiry = '' OR deadline > $2) ORDER BY name LIMIT $3`, name, time.Now().UnixMilli(), limit)
	slices.SortFunc(found, func(a, b *broker.Topic) int { return strings.Compare(a.Name, b.Name) })
	return found, err
}

func first(found []*broker.Topic, err error) (*broker.Topic, error) {
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, broker.ErrNoTopic
	}
	return found[0], nil
}

func (c topics) find(ctx context.Context, condition string, args ...any) ([]*broker.Topic, error) {
	return db.Get(ctx, c.db.Read, func(s *db.Session) ([]*broker.Topic, error) { return findTopics(s, condition, args...) })
}

// findTopics reads the topics that meet a condition, with their partitions.
func findTopics(s *db.Session, condition string, args ...any) (found []*broker.Topic, err error) {
	visit := func(row db.Row) error {
		var (
			t       broker.Topic
			id      []byte
			configs string
			stream  int64
		)
		err := row.Scan(&id, &t.Name, &t.Path, (*string)(&t.Origin), &t.ContentType, &configs,
			(*string)(&t.Expiry.Kind), &t.Expiry.Millis, &t.Deadline, &t.ReplicationFactor, &stream)
		if err != nil {
			return err
		}
		copy(t.ID[:], id)
		if len(found) == 0 || found[len(found)-1].ID != t.ID {
			if t.Configs, err = tables.DecodeConfigs(configs); err != nil {
				return fmt.Errorf("topic %q: %w", t.Name, err)
			}
			found = append(found, &t)
		}
		last := found[len(found)-1]
		last.Streams = append(last.Streams, catalog.StreamID(stream))
		last.Partitions++
		return nil
	}
	err = s.Query(visit, `
		SELECT t.id, t.name, t.path, t.origin, t.content_type, t.configs, t.expiry, t.expiry_ms, t.deadline, t.replication_factor, streams.number
		FROM (SELECT * FROM topics WHERE `+condition+`) AS t JOIN streams ON topic = t.number
		ORDER BY t.number, partition_index`, args...)
	return found, err
}

// ReserveProducerIDs starts at a random id. A topic migrated from another Pico has that cluster's producer ids, and a
// new producer with the same id would have its records dropped as duplicates.
func (c topics) ReserveProducerIDs(ctx context.Context, count int64) (first int64, err error) {
	const lowest = 1 << 48
	err = c.db.Write(ctx, func(s *db.Session) error {
		if err := s.Exec(`UPDATE counters SET last = $1 WHERE name = 'producer' AND last < $2`, lowest+tables.ProducerLeap(), int64(lowest)); err != nil {
			return err
		}
		first, err = tables.NextNumbers(s, "producer", count)
		return err
	})
	return first, err
}

func (c topics) TopicNames(ctx context.Context, after int64, limit int) ([]broker.TopicName, error) {
	return db.List(ctx, c.db, func(row db.Row, n *broker.TopicName) error {
		return row.Scan(&n.Number, &n.Name, (*string)(&n.Origin))
	},
		`SELECT number, name, origin FROM topics WHERE number > $1 ORDER BY number LIMIT $2`, after, limit)
}

func (c topics) TopicsByNumber(ctx context.Context, numbers []int64) (found []*broker.Topic, err error) {
	err = c.db.Read(ctx, func(s *db.Session) error {
		found = nil
		for condition, args := range db.ForList(s, numbers, `number IN (...)`) {
			page, err := findTopics(s, condition, args...)
			if err != nil {
				return err
			}
			found = append(found, page...)
		}
		return nil
	})
	return found, err
}

func (c topics) TopicsByName(ctx context.Context, names []string) ([]*broker.Topic, error) {
	return db.Get(ctx, c.db.Read, func(s *db.Session) ([]*broker.Topic, error) {
		if s.Postgres {
			return findTopics(s, `name = ANY($1::TEXT[])`, names)
		}
		return findTopics(s, `name IN (SELECT value FROM json_each($1))`, tables.JSONArray(names))
	})
}

func (c topics) Changes(ctx context.Context, after int64, limit int) ([]broker.Change, error) {
	return db.List(ctx, c.db, func(row db.Row, c *broker.Change) error {
		var id, streams []byte
		if err := row.Scan(&c.Number, &id, &c.Topic, &streams); err != nil {
			return err
		}
		copy(c.TopicID[:], id)
		return json.Unmarshal(streams, &c.Deleted)
	}, `SELECT number, topic_id, topic, streams FROM changes WHERE number > $1 ORDER BY number LIMIT $2`, after, limit)
}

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
			return c.db.WriteWithoutCascades(ctx, func(s *db.Session) error { return deleteTopicButOffsets(s, condition, args...) })
		}
	}
	return c.db.Write(ctx, func(s *db.Session) error { return deleteTopic(s, id, condition, args...) })
}

func deleteTopic(s *db.Session, id topic.ID, condition string, args ...any) error {
	if err := s.Lock(`SELECT FROM consumer_groups WHERE id IN (SELECT group_id FROM `+offsetsOfTopic+`) ORDER BY id`, id[:]); err != nil {
		return err
	}
	if err := s.Lock(`SELECT FROM topics WHERE `+condition, args...); err != nil {
		return err
	}
	t, err := first(findTopics(s, condition, args...))
	if err == nil && s.Postgres {
		// This is the lock that the delete takes, which also waits for a group's first offset in a stream.
		err = db.ExecList(s, t.Streams, `SELECT FROM streams WHERE number IN (...) ORDER BY number FOR UPDATE`)
	}
	if err == nil {
		err = s.Exec(tables.MarkForPruning(`topic = (SELECT number FROM topics WHERE id = $1) AND end_offset > 0`), t.ID[:])
	}
	if err == nil {
		err = s.Exec(`DELETE FROM topics WHERE id = $1`, t.ID[:])
	}
	if err != nil {
		return err
	}
	return tables.PublishChange(s, broker.Change{TopicID: t.ID, Topic: t.Name, Deleted: t.Streams})
}

// deleteTopicButOffsets does the work of every foreign key to topics and streams, except that of group_offsets.
func deleteTopicButOffsets(s *db.Session, condition string, args ...any) error {
	t, err := first(findTopics(s, condition, args...))
	if err != nil {
		return err
	}
	for _, statement := range []string{
		tables.MarkForPruning(`number IN (...)`), `DELETE FROM pending_offsets WHERE stream IN (...)`, `DELETE FROM streams WHERE number IN (...)`,
	} {
		if err := db.ExecList(s, t.Streams, statement); err != nil {
			return err
		}
	}
	return s.Exec(`DELETE FROM topics WHERE id = $1`, t.ID[:])
}

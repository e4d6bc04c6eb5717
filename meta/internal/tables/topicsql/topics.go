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
	deadline := spec.Expiry.Deadline(time.Now())
	return db.Get(ctx, c.db.WriteIfRoom, func(s *db.Session) *broker.Topic {
		s.Journal(db.Soon)
		first := nextTopicStreams(s, spec.Name, int64(spec.Partitions))
		s.ExecOr(broker.ErrTopicExists, `
			INSERT INTO topics (number, id, name, path, origin, content_type, configs, expiry, expiry_ms, deadline, replication_factor)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) ON CONFLICT (name) DO NOTHING`,
			first, id[:], spec.Name, spec.Path, string(spec.Origin), spec.ContentType, encodeConfigs(spec.Configs),
			string(spec.Expiry.Kind), spec.Expiry.Millis, deadline, spec.ReplicationFactor)
		t := &broker.Topic{Spec: spec, ID: id, Deadline: deadline}
		addPartitions(s, t, policyOf(s, spec.Configs), first, first, 0)
		return t
	})
}

// nextTopicStreams allocates the numbers of a new topic's streams, and returns the first.
//
// In a cluster it skips numbers, so that a topic that is deleted and created again gets its former shards. A
// partition's leader epoch is its shard's epoch. librdkafka ignores metadata whose epoch is lower than one it has seen
// for the topic name, even under a new topic id, and would send to the old leader forever.
func nextTopicStreams(s *db.Session, name string, count int64) int64 {
	former := formerStreams(s, name)
	first := tables.NextNumbers(s, "stream", count)
	if len(former) == 0 {
		return first
	}
	skipped := int64(catalog.ShardOf(former[0])-catalog.ShardOf(catalog.StreamID(first))+catalog.Shards) % catalog.Shards
	tables.NextNumbers(s, "stream", skipped)
	return first + skipped
}

// formerStreams returns the streams of the last topic that had the name. It finds them only if the cluster has several
// nodes and the deletion is still in the feed of changes.
func formerStreams(s *db.Session, name string) (streams []catalog.StreamID) {
	if !s.Postgres {
		return nil
	}
	encoded := "[]"
	s.Row(`SELECT streams FROM changes WHERE topic = $1 AND (SELECT count(*) FROM nodes) > 1 ORDER BY number DESC LIMIT 1`, name).Find(&encoded)
	s.Fail(json.Unmarshal([]byte(encoded), &streams))
	return streams
}

// addPartitions gives each partition that lacks one a stream, numbered from next.
func addPartitions(s *db.Session, t *broker.Topic, policy tables.PolicyColumns, topicNumber, next, addedAt int64) {
	var rows [][]any
	for index := len(t.Streams); index < t.Partitions; index++ {
		rows = append(rows, []any{next, topicNumber, index, policy.Text, policy.UpkeepDelay, policy.Compacted, addedAt})
		t.Streams = append(t.Streams, catalog.StreamID(next))
		next++
	}
	db.ExecEach(s, rows, `
		INSERT INTO streams (number, topic, partition_index, policy, patience, compacted, added_at)
		SELECT $1, $2, $3, $4, $5, $6, $7 /* FROM each */`, slices.Clip)
}

// growTopic adds the partitions that an altered topic lacks, and records its former count.
func growTopic(s *db.Session, t *broker.Topic, policy tables.PolicyColumns, topicNumber, next int64) {
	if t.Partitions == len(t.Streams) {
		return
	}
	// Only a difference in added_at marks a former count, so the time must rise even if the clock has not.
	var lastAddedAt int64
	s.Row(`SELECT added_at FROM streams WHERE number = $1`, int64(t.Streams[len(t.Streams)-1])).Scan(&lastAddedAt)
	addedAt := max(time.Now().UnixMilli(), lastAddedAt+1)
	t.FormerCounts = append(t.FormerCounts, broker.FormerCount{Partitions: len(t.Streams), Until: addedAt})
	addPartitions(s, t, policy, topicNumber, next, addedAt)
}

func (c topics) AlterTopic(ctx context.Context, id topic.ID, alter func(*topic.Spec) error) (t *broker.Topic, err error) {
	err = c.db.Write(ctx, func(s *db.Session) {
		lockPolicies(s)
		var number int64
		s.Row(`UPDATE topics SET configs = configs WHERE id = $1 RETURNING number`, id[:]).ScanOr(broker.ErrNoTopic, &number)
		t = findTopic(s, `id = $1`, id[:])
		var wasMirror bool
		s.Do(func() error {
			wasMirror = t.Configs.Mirroring()
			return alter(&t.Spec)
		})
		if s.Failed() {
			return
		}
		if wasMirror && !t.Configs.Mirroring() { // a restore makes no mirror skip the offsets of lost records
			s.Journal(db.InStore)
		}
		s.Exec(`UPDATE topics SET configs = $2, replication_factor = $3 WHERE number = $1`, number, encodeConfigs(t.Configs), t.ReplicationFactor)
		next := tables.NextNumbers(s, "stream", int64(t.Partitions-len(t.Streams)))
		policy := policyOf(s, t.Configs)
		tables.SetPolicy(s, `topic = $1`, number, policy)
		s.IfRoom(func(s *db.Session) { growTopic(s, t, policy, number, next) })
		tables.PublishChange(s, broker.Change{TopicID: id, Topic: t.Name})
	})
	return t, err
}

func (c topics) RenewTopic(ctx context.Context, id topic.ID, deadline int64) error {
	return c.db.Write(ctx, func(s *db.Session) {
		s.Exec(`UPDATE topics SET deadline = $2 WHERE id = $1 AND deadline < $2`, id[:], deadline)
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
	return db.Get(ctx, c.db.Read, func(s *db.Session) []*broker.Topic { return findTopics(s, condition, args...) })
}

// findTopics reads the topics that meet a condition, with their partitions.
func findTopics(s *db.Session, condition string, args ...any) (found []*broker.Topic) {
	var lastAddedAt int64
	visit := func(row db.Row) error {
		var (
			t       broker.Topic
			id      []byte
			configs string
			stream  int64
			addedAt int64
		)
		err := row.Scan(&id, &t.Name, &t.Path, (*string)(&t.Origin), &t.ContentType, &configs,
			(*string)(&t.Expiry.Kind), &t.Expiry.Millis, &t.Deadline, &t.ReplicationFactor, &stream, &addedAt)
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
		if last.Partitions > 0 && addedAt != lastAddedAt {
			last.FormerCounts = append(last.FormerCounts, broker.FormerCount{Partitions: last.Partitions, Until: addedAt})
		}
		lastAddedAt = addedAt
		last.Streams = append(last.Streams, catalog.StreamID(stream))
		last.Partitions++
		return nil
	}
	s.Query(visit, `
		SELECT t.id, t.name, t.path, t.origin, t.content_type, t.configs, t.expiry, t.expiry_ms, t.deadline, t.replication_factor,
			streams.number, added_at
		FROM (SELECT * FROM topics WHERE `+condition+`) AS t JOIN streams ON topic = t.number
		ORDER BY t.number, partition_index`, args...)
	return found
}

// findTopic reads the topic that meets a condition. If there is none, it fails with ErrNoTopic and returns nil.
func findTopic(s *db.Session, condition string, args ...any) *broker.Topic {
	t, err := first(findTopics(s, condition, args...), nil)
	s.Fail(err)
	return t
}

// ReserveProducerIDs starts at a random id. A topic migrated from another Pico has that cluster's producer ids, and a
// new producer with the same id would have its records dropped as duplicates.
func (c topics) ReserveProducerIDs(ctx context.Context, count int64) (first int64, err error) {
	const lowest = 1 << 48
	return db.Get(ctx, c.db.Write, func(s *db.Session) int64 {
		s.Exec(`UPDATE counters SET last = $1 WHERE name = 'producer' AND last < $2`, lowest+tables.ProducerLeap(), int64(lowest))
		return tables.NextNumbers(s, "producer", count)
	})
}

func (c topics) TopicNames(ctx context.Context, after int64, limit int) ([]broker.TopicName, error) {
	return db.List(ctx, c.db, func(row db.Row, n *broker.TopicName) error {
		return row.Scan(&n.Number, &n.Name, (*string)(&n.Origin))
	}, `SELECT number, name, origin FROM topics WHERE number > $1 ORDER BY number LIMIT $2`, after, limit)
}

func (c topics) TopicsByNumber(ctx context.Context, numbers []int64) ([]*broker.Topic, error) {
	return db.Get(ctx, c.db.Read, func(s *db.Session) (found []*broker.Topic) {
		for condition, args := range db.ForList(s, numbers, `number IN (...)`) {
			found = append(found, findTopics(s, condition, args...)...)
		}
		return found
	})
}

func (c topics) TopicsByName(ctx context.Context, names []string) ([]*broker.Topic, error) {
	return db.Get(ctx, c.db.Read, func(s *db.Session) []*broker.Topic {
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

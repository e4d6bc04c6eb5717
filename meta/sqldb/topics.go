package sqldb

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
)

// Topics is the tables of topics, for Pico's own server.
func (db *DB) Topics() broker.Catalog { return topics{db} }

type topics struct{ db *DB }

func (c topics) CreateTopic(ctx context.Context, id topic.ID, spec topic.Spec) (*broker.Topic, error) {
	t := &broker.Topic{Spec: spec, ID: id, Deadline: spec.Expiry.Deadline(time.Now())}
	err := c.db.writeIfRoom(ctx, func(s *session) error {
		first, err := nextTopicStreams(s, spec.Name, int64(spec.Partitions))
		if t.Streams = nil; err != nil {
			return err
		}
		changed, err := s.exec(`
			INSERT INTO topics (number, id, name, path, origin, content_type, configs, expiry, expiry_ms, deadline, replication_factor)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) ON CONFLICT (name) DO NOTHING`,
			first, id[:], spec.Name, spec.Path, string(spec.Origin), spec.ContentType, encodeConfigs(t.Configs),
			string(spec.Expiry.Kind), spec.Expiry.Millis, t.Deadline, spec.ReplicationFactor)
		if err = orElse(changed, err, broker.ErrTopicExists); err != nil {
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

// addPartitions gives each partition that lacks one a stream, numbered from next.
func addPartitions(s *session, t *broker.Topic, policy policyColumns, topicNumber, next int64) error {
	var added []int
	for had := len(t.Streams); len(t.Streams) < t.Partitions; {
		added, t.Streams = append(added, len(t.Streams)), append(t.Streams, core.StreamID(next+int64(len(t.Streams)-had)))
	}
	return execEach(s, added, `
		INSERT INTO streams (number, topic, partition_index, policy, patience, compacted) SELECT $1, $2, $3, $4, $5, $6 /* FROM each */`,
		func(index int) []any {
			return []any{int64(t.Streams[index]), topicNumber, index, policy.text, policy.patience, policy.compacted}
		})
}

func (c topics) AlterTopic(ctx context.Context, id topic.ID, alter func(*topic.Spec) error) (t *broker.Topic, err error) {
	err = c.db.write(ctx, func(s *session) error {
		if err := lockPolicies(s); err != nil {
			return err
		}
		var number int64
		if err := s.row(`UPDATE topics SET configs = configs WHERE id = $1 RETURNING number`, id[:]).Scan(&number); err != nil {
			return ifNoRow(err, broker.ErrNoTopic)
		}
		if t, err = first(findTopics(s, `id = $1`, id[:])); err != nil {
			return err
		}
		if err := alter(&t.Spec); err != nil {
			return err
		}
		_, err = s.exec(`UPDATE topics SET configs = $2, replication_factor = $3 WHERE number = $1`, number, encodeConfigs(t.Configs), t.ReplicationFactor)
		if err != nil {
			return err
		}
		next, err := nextNumbers(s, "stream", int64(t.Partitions-len(t.Streams)))
		if err != nil {
			return err
		}
		policy, err := policyOf(s, t.Configs)
		if err != nil {
			return err
		}
		if _, err := setPolicy(s, `topic = $1`, number, policy); err != nil {
			return err
		}
		if err := c.db.disk.ifRoom(s, func(s *session) error { return addPartitions(s, t, policy, number, next) }); err != nil {
			return err
		}
		return noteChange(s, broker.Change{TopicID: id, Topic: t.Name})
	})
	return t, err
}

func (c topics) RenewTopic(ctx context.Context, id topic.ID, deadline int64) error {
	return c.db.write(ctx, func(s *session) error {
		_, err := s.exec(`UPDATE topics SET deadline = $2 WHERE id = $1 AND deadline < $2`, id[:], deadline)
		return err
	})
}

func (c topics) ExpiredTopics(ctx context.Context, now time.Time, limit int) ([]*broker.Topic, error) {
	return c.find(ctx, `expiry <> '' AND deadline <= $1 ORDER BY deadline LIMIT $2`, now.UnixMilli(), limit)
}

func (c topics) TopicOfStream(ctx context.Context, id core.StreamID) (*broker.Topic, error) {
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

func (c topics) find(ctx context.Context, condition string, args ...any) (found []*broker.Topic, err error) {
	err = c.db.read(ctx, func(s *session) error {
		found, err = findTopics(s, condition, args...)
		return err
	})
	return found, err
}

// findTopics reads the topics that meet a condition, with their partitions.
func findTopics(s *session, condition string, args ...any) (found []*broker.Topic, err error) {
	visit := func(row scanner) error {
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
		if copy(t.ID[:], id); len(found) == 0 || found[len(found)-1].ID != t.ID {
			if t.Configs, err = decodeConfigs(configs); err != nil {
				return fmt.Errorf("topic %q: %w", t.Name, err)
			}
			found = append(found, &t)
		}
		last := found[len(found)-1]
		last.Streams = append(last.Streams, core.StreamID(stream))
		last.Partitions++
		return nil
	}
	err = s.each(visit, `
		SELECT t.id, t.name, t.path, t.origin, t.content_type, t.configs, t.expiry, t.expiry_ms, t.deadline, t.replication_factor, streams.number
		FROM (SELECT * FROM topics WHERE `+condition+`) AS t JOIN streams ON topic = t.number
		ORDER BY t.number, partition_index`, args...)
	return found, err
}

// ReserveProducerIDs begins at a random place. A topic that is migrated from another Pico has that
// one's ids, and a new producer with one of them would have its records taken for repeats.
func (c topics) ReserveProducerIDs(ctx context.Context, count int64) (first int64, err error) {
	const lowest = 1 << 48
	err = c.db.write(ctx, func(s *session) error {
		if _, err := s.exec(`UPDATE counters SET last = $1 WHERE name = 'producer' AND last < $2`, lowest+producerLeap(), int64(lowest)); err != nil {
			return err
		}
		first, err = nextNumbers(s, "producer", count)
		return err
	})
	return first, err
}

// producerLeap leaves room for two thousand of itself in an id.
func producerLeap() int64 { return 1<<32 + rand.Int64N(1<<52) } //nolint:gosec // it is no secret

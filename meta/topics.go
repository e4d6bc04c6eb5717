package meta

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/broker"
	"github.com/pico/pico/internal/topic"
)

// Topics is the tables of topics, for Pico's own server.
func (db *DB) Topics() broker.Catalog { return topics{db} }

type topics struct{ db *DB }

func (c topics) CreateTopic(ctx context.Context, id topic.ID, spec topic.Spec) (*broker.Topic, error) {
	if len(spec.Configs) == 0 {
		spec.Configs = topic.Configs{}
	}
	configs, err := json.Marshal(spec.Configs)
	if err != nil {
		return nil, err
	}
	t := &broker.Topic{Spec: spec, ID: id}
	err = c.db.write(ctx, func(s *session) error {
		first, err := nextNumbers(s, "stream", int64(spec.Partitions))
		if err != nil {
			return err
		}
		changed, err := s.exec(`
			INSERT INTO topics (number, id, name, path, origin, content_type, configs) VALUES ($1, $2, $3, $4, $5, $6, $7)
			ON CONFLICT (name) DO NOTHING`,
			first, id[:], spec.Name, spec.Path, string(spec.Origin), spec.ContentType, string(configs))
		err = orElse(changed, err, broker.ErrTopicExists)
		for i := int64(0); i < int64(spec.Partitions) && err == nil; i++ {
			_, err = s.exec(`INSERT INTO streams (number, topic, partition_index) VALUES ($1, $2, $3)`, first+i, first, i)
			t.Streams = append(t.Streams, engine.StreamID(first+i))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return t, nil
}

func (c topics) TopicByName(ctx context.Context, name string) (*broker.Topic, error) {
	return first(c.find(ctx, `name = $1`, name))
}

func (c topics) TopicByID(ctx context.Context, id topic.ID) (*broker.Topic, error) {
	return first(c.find(ctx, `id = $1`, id[:]))
}

func (c topics) Topics(ctx context.Context, origin topic.Origin, limit int) ([]*broker.Topic, error) {
	return c.find(ctx, `origin = $1 ORDER BY number LIMIT $2`, string(origin), limit)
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

// find reads the topics that meet a condition, with their partitions.
func (c topics) find(ctx context.Context, condition string, args ...any) (found []*broker.Topic, err error) {
	visit := func(row scanner) error {
		var (
			t           broker.Topic
			id, configs []byte
			stream      int64
		)
		if err := row.Scan(&id, &t.Name, &t.Path, (*string)(&t.Origin), &t.ContentType, &configs, &stream); err != nil {
			return err
		}
		if copy(t.ID[:], id); len(found) == 0 || found[len(found)-1].ID != t.ID {
			if err := json.Unmarshal(configs, &t.Configs); err != nil {
				return fmt.Errorf("the configs of topic %q: %w", t.Name, err)
			}
			found = append(found, &t)
		}
		last := found[len(found)-1]
		last.Streams = append(last.Streams, engine.StreamID(stream))
		last.Partitions++
		return nil
	}
	err = c.db.read(ctx, func(s *session) error {
		return s.each(visit, `
			SELECT t.id, t.name, t.path, t.origin, t.content_type, t.configs, streams.number
			FROM (SELECT * FROM topics WHERE `+condition+`) AS t JOIN streams ON topic = t.number
			ORDER BY t.number, partition_index`, args...)
	})
	return found, err
}

func (c topics) DeleteTopic(ctx context.Context, id topic.ID) error {
	return c.db.write(ctx, func(s *session) error {
		changed, err := s.exec(`DELETE FROM topics WHERE id = $1`, id[:])
		return orElse(changed, err, broker.ErrNoTopic)
	})
}

func (c topics) ReserveProducerIDs(ctx context.Context, count int64) (first int64, err error) {
	err = c.db.write(ctx, func(s *session) error {
		first, err = nextNumbers(s, "producer", count)
		return err
	})
	return first, err
}

package sqldb

import (
	"context"

	"github.com/pico/pico/broker"
)

func (c topics) TopicNames(ctx context.Context, after int64, limit int) ([]broker.TopicName, error) {
	return list(ctx, c.db, func(row scanner, n *broker.TopicName) error {
		return row.Scan(&n.Number, &n.Name, (*string)(&n.Origin))
	},
		`SELECT number, name, origin FROM topics WHERE number > $1 ORDER BY number LIMIT $2`, after, limit)
}

func (c topics) TopicsByNumber(ctx context.Context, numbers []int64) (found []*broker.Topic, err error) {
	err = c.db.read(ctx, func(s *session) error {
		found = nil
		for condition, args := range overList(s, numbers, `number IN (...)`) {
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
	if c.db.postgres != nil {
		return c.find(ctx, `name = ANY($1::TEXT[])`, names)
	}
	return c.find(ctx, `name IN (SELECT value FROM json_each($1))`, jsonArray(names))
}

package sqldb

import (
	"context"
	"encoding/json"

	"github.com/pico/pico/broker"
)

const keptChanges = 10_000

// noteChange tells the other nodes, if there can be any. It comes last in its transaction:
// the counter's lock is what makes the numbers the order of the commits.
func noteChange(s *session, c broker.Change) error {
	if !s.postgres {
		return nil
	}
	number, err := nextNumbers(s, "change", 1)
	if err == nil {
		_, err = s.exec(`INSERT INTO changes (number, topic_id, topic, streams) VALUES ($1, $2, $3, $4)`, number, c.TopicID[:], c.Topic, jsonArray(c.Deleted))
	}
	if err == nil {
		_, err = s.exec(`DELETE FROM changes WHERE number = $1`, number-keptChanges)
	}
	return err
}

func (c topics) Changes(ctx context.Context, after int64, limit int) ([]broker.Change, error) {
	return list(ctx, c.db, func(row scanner, c *broker.Change) error {
		var id, streams []byte
		if err := row.Scan(&c.Number, &id, &c.Topic, &streams); err != nil {
			return err
		}
		copy(c.TopicID[:], id)
		return json.Unmarshal(streams, &c.Deleted)
	}, `SELECT number, topic_id, topic, streams FROM changes WHERE number > $1 ORDER BY number LIMIT $2`, after, limit)
}

package sqldb

import (
	"context"
	"time"

	"github.com/pico/pico/broker/group"
)

func (g groups) List(ctx context.Context, from string, limit int) ([]group.Listed, error) {
	return list(ctx, g.db, func(row scanner, l *group.Listed) error {
		var sessionMillis int64
		err := row.Scan(&l.ID, (*string)(&l.Type), &l.State, &l.ProtocolType, &sessionMillis)
		l.LongestSession = time.Duration(sessionMillis) * time.Millisecond
		return err
	}, `
		SELECT id, type, state, protocol_type, coalesce(
			(SELECT max(session_timeout_ms) FROM group_members WHERE group_id = consumer_groups.id),
			(SELECT max(session_timeout_ms) FROM consumers WHERE group_id = consumer_groups.id), 0)
		FROM consumer_groups WHERE id >= $1 ORDER BY id LIMIT $2`, from, limit)
}

func (g groups) Unchanged(ctx context.Context, since time.Time, from group.Age, limit int) ([]group.Age, error) {
	return list(ctx, g.db, func(row scanner, a *group.Age) error { return row.Scan(&a.Millis, &a.ID) }, `
		SELECT state_time, id FROM consumer_groups WHERE (state_time, id) >= ($1, $2) AND state_time <= $3
		ORDER BY state_time, id LIMIT $4`, from.Millis, from.ID, since.UnixMilli(), limit)
}

package sqldb

import (
	"context"
	"time"

	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
)

func (g groups) Commits(ctx context.Context, from group.CommitKey, limit int) ([]group.Committed, error) {
	return list(ctx, g.db, func(row scanner, o *group.Committed) error {
		return row.Scan(&o.GroupID, (*int64)(&o.Stream), &o.Topic, &o.Partition, &o.Offset.Offset, &o.LeaderEpoch, &o.Metadata, &o.Millis)
	}, `
		SELECT group_id, stream, topics.name, partition_index, committed_offset, leader_epoch, metadata, commit_time
		FROM group_offsets JOIN streams ON streams.number = stream JOIN topics ON topics.number = topic
		WHERE (group_id, stream) >= ($1, $2) ORDER BY group_id, stream LIMIT $3`, from.GroupID, int64(from.Stream), limit)
}

func (g groups) ClassicGroups(ctx context.Context, from string, limit int) (found []group.Stored, err error) {
	err = g.db.snapshot(ctx, func(s *session) error {
		found, err = collect(s, func(row scanner, g *group.Stored) error {
			return row.Scan(&g.ID, (*string)(&g.State), &g.Generation, &g.ProtocolType, &g.Protocol, (*string)(&g.Leader), &g.Millis)
		}, `
			SELECT id, state, generation, protocol_type, protocol, leader, state_time FROM consumer_groups
			WHERE id >= $1 AND type = $2 AND generation > 0 ORDER BY id LIMIT $3`, from, string(group.Classic), limit)
		if err != nil || len(found) == 0 {
			return err
		}
		return addMembers(s, found)
	})
	return found, err
}

// addMembers gives groups that are in order their members, each with only the protocol that is in use.
func addMembers(s *session, groups []group.Stored) error {
	byID := make(map[string]*group.Stored, len(groups))
	for i := range groups {
		byID[groups[i].ID] = &groups[i]
	}
	return s.each(func(row scanner) error {
		var groupID string
		var sessionMillis, rebalanceMillis int64
		m := classic.Member{Protocols: make([]classic.Protocol, 1)}
		err := row.Scan(&groupID, (*string)(&m.ID), &m.InstanceID, &m.ClientID, &m.ClientHost, &sessionMillis, &rebalanceMillis, &m.Assignment,
			&m.Protocols[0].Name, &m.Protocols[0].Metadata)
		m.SessionTimeout = time.Duration(sessionMillis) * time.Millisecond
		m.RebalanceTimeout = time.Duration(rebalanceMillis) * time.Millisecond
		if g := byID[groupID]; g != nil {
			g.Members = append(g.Members, m)
		}
		return err
	}, `
		SELECT m.group_id, m.id, instance_id, client_id, client_host, session_timeout_ms, rebalance_timeout_ms, assignment, p.name, p.metadata
		FROM group_members AS m JOIN consumer_groups AS g ON g.id = m.group_id
		JOIN group_member_protocols AS p ON p.group_id = m.group_id AND p.ordinal = m.ordinal AND p.name = g.protocol
		WHERE m.group_id BETWEEN $1 AND $2 ORDER BY m.group_id, m.ordinal`, groups[0].ID, groups[len(groups)-1].ID)
}

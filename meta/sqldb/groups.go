package sqldb

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/engine/catalog"
)

// Groups is the tables of consumer groups, for Pico's own server.
func (db *DB) Groups() group.Store { return groups{db} }

type groups struct{ db *DB }

func (g groups) Load(ctx context.Context, id string) (found group.Snapshot, err error) {
	err = g.db.snapshot(ctx, func(s *session) error {
		var row classic.Snapshot
		var assignmentEpoch int32
		var topicsHash int64
		err := s.row(`
			SELECT type, state, generation, protocol_type, protocol, leader, assignment_epoch, topics_hash
			FROM consumer_groups WHERE id = $1`, id).Scan((*string)(&found.Type), (*string)(&row.State), &row.Generation,
			&row.ProtocolType, &row.Protocol, (*string)(&row.Leader), &assignmentEpoch, &topicsHash)
		switch {
		case err != nil:
			return ifNoRow(err, group.ErrNoGroup)
		case found.Type == group.Consumer:
			found.Consumer.Header = consumer.Header{
				State: consumer.State(row.State), Epoch: row.Generation, AssignmentEpoch: assignmentEpoch,
				Assignor: consumer.Assignor(row.Protocol), TopicsHash: uint64(topicsHash),
			}
			found.Consumer.Members, err = loadConsumers(s, id)
		default:
			if found.Classic = row; row.State != classic.Empty {
				found.Classic.Members, err = loadMembers(s, id)
			}
		}
		return err
	})
	return found, err
}

func loadMembers(s *session, groupID string) ([]classic.Member, error) {
	protocols := map[int][]classic.Protocol{}
	err := s.each(func(row scanner) error {
		var ordinal int
		var p classic.Protocol
		err := row.Scan(&ordinal, &p.Name, &p.Metadata)
		protocols[ordinal] = append(protocols[ordinal], p)
		return err
	}, `SELECT ordinal, name, metadata FROM group_member_protocols WHERE group_id = $1 ORDER BY ordinal, preference`, groupID)
	if err != nil {
		return nil, err
	}
	return collect(s, func(row scanner, m *classic.Member) error {
		var ordinal int
		var sessionMillis, rebalanceMillis int64
		err := row.Scan(&ordinal, (*string)(&m.ID), &m.InstanceID, &m.ClientID, &m.ClientHost, &sessionMillis, &rebalanceMillis, &m.Assignment)
		m.SessionTimeout = time.Duration(sessionMillis) * time.Millisecond
		m.RebalanceTimeout = time.Duration(rebalanceMillis) * time.Millisecond
		m.Protocols = protocols[ordinal]
		return err
	}, `
		SELECT ordinal, id, instance_id, client_id, client_host, session_timeout_ms, rebalance_timeout_ms, assignment
		FROM group_members WHERE group_id = $1 ORDER BY ordinal`, groupID)
}

func (g groups) Write(ctx context.Context, lease catalog.Lease, change group.Change) error {
	change, err := g.writeInParts(ctx, lease, change)
	if err != nil {
		return err
	}
	return g.writeIfRoom(ctx, change.GroupID, func(s *session) error {
		err := checkLease(s, lease)
		if err == nil {
			err = lockGroup(s, change.GroupID)
		}
		if err == nil && change.Delete {
			_, err = s.exec(`DELETE FROM consumer_groups WHERE id = $1`, change.GroupID)
		}
		if err == nil && change.Keeps() {
			err = createGroup(s, change.GroupID, change.Time)
		}
		if err == nil && change.Convert {
			err = resetGroup(s, change.GroupID)
		}
		if err == nil && change.Snapshot != nil {
			err = saveSnapshot(s, change)
		}
		if err == nil && change.Update != nil {
			err = saveConsumerUpdate(s, change)
		}
		if err == nil {
			err = saveOffsets(s, change)
		}
		if err == nil && !change.ExpireBefore.IsZero() {
			err = expireOffsets(s, change.GroupID, change.ExpireBefore.UnixMilli())
		}
		return err
	})
}

// writeIfRoom refuses only a new group, or a group's first offset in a partition. Other work can need a new
// page too, as when an offset gets longer, but what it adds is bounded, and consumers would stop without it.
func (g groups) writeIfRoom(ctx context.Context, id string, work func(*session) error) error {
	refusal := g.db.writeIfRoom(ctx, work)
	if !errors.Is(refusal, syscall.ENOSPC) {
		return refusal
	}
	return g.db.write(ctx, func(s *session) error {
		before, err := lastingRows(s, id)
		if err == nil {
			err = work(s)
		}
		if err != nil {
			return err
		}
		after, err := lastingRows(s, id)
		if err == nil && after > before {
			return refusal
		}
		return err
	})
}

// lastingRows counts a group's own row, and one for each partition in which it has or awaits an offset.
func lastingRows(s *session, id string) (count int64, err error) {
	err = s.row(`
		SELECT (SELECT count(*) FROM consumer_groups WHERE id = $1) + count(*)
		FROM (SELECT stream FROM group_offsets WHERE group_id = $1 UNION SELECT stream FROM pending_offsets WHERE group_id = $1) AS streams`, id).Scan(&count)
	return count, err
}

// lockGroup guards its offsets, which a transaction's commit writes from any node.
func lockGroup(s *session, id string) error {
	return s.lock(`SELECT FROM consumer_groups WHERE id = $1`, id)
}

func createGroup(s *session, id string, now time.Time) error {
	_, err := s.exec(`
		INSERT INTO consumer_groups (id, type, state, generation, protocol_type, protocol, leader, state_time)
		VALUES ($1, $2, $3, 0, $4, $4, '', $5) ON CONFLICT (id) DO NOTHING`,
		id, string(group.Classic), string(classic.Empty), []byte{}, now.UnixMilli())
	return err
}

func resetGroup(s *session, id string) error {
	_, err := s.exec(`UPDATE consumer_groups SET type = $2, generation = 0, assignment_epoch = 0, topics_hash = 0 WHERE id = $1`,
		id, string(group.Classic))
	if err == nil {
		_, err = s.exec(`DELETE FROM group_members WHERE group_id = $1`, id)
	}
	if err == nil {
		_, err = s.exec(`DELETE FROM consumers WHERE group_id = $1`, id)
	}
	return err
}

func saveSnapshot(s *session, change group.Change) error {
	snapshot := change.Snapshot
	changed, err := s.exec(`
		UPDATE consumer_groups SET generation = $2, state = $3, protocol_type = $4, protocol = $5, leader = $6, state_time = $7
		WHERE id = $1 AND generation <= $2`,
		change.GroupID, snapshot.Generation, string(snapshot.State), []byte(snapshot.ProtocolType), []byte(snapshot.Protocol),
		string(snapshot.Leader), change.Time.UnixMilli())
	if err := orElse(changed, err, catalog.ErrConflict); err != nil {
		return err
	}
	if _, err := s.exec(`DELETE FROM group_members WHERE group_id = $1`, change.GroupID); err != nil {
		return err
	}
	return saveMembers(s, change.GroupID, snapshot.Members)
}

func saveMembers(s *session, groupID string, members []classic.Member) error {
	var rows, protocols [][]any
	for ordinal, m := range members {
		rows = append(rows, []any{
			groupID, ordinal, string(m.ID), []byte(m.InstanceID), []byte(m.ClientID), []byte(m.ClientHost),
			m.SessionTimeout.Milliseconds(), m.RebalanceTimeout.Milliseconds(), m.Assignment,
		})
		for preference, p := range m.Protocols {
			protocols = append(protocols, []any{groupID, ordinal, preference, []byte(p.Name), p.Metadata})
		}
	}
	err := execEach(s, rows, `
		INSERT INTO group_members
			(group_id, ordinal, id, instance_id, client_id, client_host, session_timeout_ms, rebalance_timeout_ms, assignment)
		SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9 /* FROM each */`, slices.Clip)
	if err != nil {
		return err
	}
	return execEach(s, protocols, `
		INSERT INTO group_member_protocols (group_id, ordinal, preference, name, metadata) SELECT $1, $2, $3, $4, $5 /* FROM each */`, slices.Clip)
}

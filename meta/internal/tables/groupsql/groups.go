// Package groupsql implements [group.Store]: consumer groups, their members, and their committed and pending offsets.
package groupsql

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
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
)

// Database is the access that the tables of groups need.
type Database interface {
	db.ReadWriter
	Remote() bool
	WriteDeferred(ctx context.Context, n db.Note, checkLease db.Work) error
}

type groups struct{ db Database }

// New returns the tables of consumer groups.
func New(d Database) group.Store { return groups{d} }

func (g groups) Load(ctx context.Context, id string) (group.Snapshot, error) {
	return db.Get(ctx, g.db.Snapshot, func(s *db.Session) (found group.Snapshot) {
		var row classic.Snapshot
		var assignmentEpoch int32
		var topicsHash int64
		s.Row(`
			SELECT type, state, generation, protocol_type, protocol, leader, assignment_epoch, topics_hash
			FROM consumer_groups WHERE id = $1`, id).ScanOr(group.ErrNoGroup, (*string)(&found.Type), (*string)(&row.State),
			&row.Generation, &row.ProtocolType, &row.Protocol, (*string)(&row.Leader), &assignmentEpoch, &topicsHash)
		if found.Type == group.Consumer {
			found.Consumer.Header = consumer.Header{
				State: consumer.State(row.State), Epoch: row.Generation, AssignmentEpoch: assignmentEpoch,
				Assignor: consumer.Assignor(row.Protocol), TopicsHash: uint64(topicsHash),
			}
			found.Consumer.Members = loadConsumers(s, id)
			return found
		}
		found.Classic = row
		if row.State != classic.Empty {
			found.Classic.Members = loadMembers(s, id)
		}
		return found
	})
}

func loadMembers(s *db.Session, groupID string) []classic.Member {
	protocols := map[int][]classic.Protocol{}
	s.Query(func(row db.Row) error {
		var ordinal int
		var p classic.Protocol
		err := row.Scan(&ordinal, &p.Name, &p.Metadata)
		protocols[ordinal] = append(protocols[ordinal], p)
		return err
	}, `SELECT ordinal, name, metadata FROM group_member_protocols WHERE group_id = $1 ORDER BY ordinal, preference`, groupID)
	return db.Collect(s, func(row db.Row, m *classic.Member) error {
		var ordinal int
		err := row.Scan(&ordinal, (*string)(&m.ID), &m.InstanceID, &m.ClientID, &m.ClientHost,
			(*db.Millis)(&m.SessionTimeout), (*db.Millis)(&m.RebalanceTimeout), &m.Assignment)
		m.Protocols = protocols[ordinal]
		return err
	}, `
		SELECT ordinal, id, instance_id, client_id, client_host, session_timeout_ms, rebalance_timeout_ms, assignment
		FROM group_members WHERE group_id = $1 ORDER BY ordinal`, groupID)
}

func (g groups) Write(ctx context.Context, lease catalog.Lease, change group.Change) error {
	if change.Overwrites > 0 && !g.db.Remote() {
		if note := encodeNote(change); len(note) <= maxNoteBytes {
			return g.db.WriteDeferred(ctx, db.Note{Bytes: note, Key: change.GroupID, Rows: change.Overwrites, Lease: lease},
				func(s *db.Session) { tables.CheckLease(s, lease) })
		}
	}
	change, err := g.writeInParts(ctx, lease, change)
	if err != nil {
		return err
	}
	return g.writeIfRoom(ctx, change.GroupID, func(s *db.Session) {
		tables.CheckLease(s, lease)
		lockGroup(s, change.GroupID)
		if change.Delete {
			s.Journal(db.Soon)
			s.Exec(`DELETE FROM consumer_groups WHERE id = $1`, change.GroupID)
		}
		if change.Keeps() {
			createGroup(s, change.GroupID, change.Time)
		}
		if change.Convert {
			resetGroup(s, change.GroupID)
		}
		if change.Snapshot != nil {
			saveSnapshot(s, change)
		}
		if change.Update != nil {
			saveConsumerUpdate(s, change)
		}
		saveOffsets(s, change)
		if !change.ExpireBefore.IsZero() {
			expireOffsets(s, change.GroupID, change.ExpireBefore.UnixMilli())
		}
	})
}

// writeIfRoom rejects only a new group, or a group's first offset in a partition, when the disk is nearly full. Other
// writes can need a new page too, but their growth is bounded, and consumers would stop without them.
func (g groups) writeIfRoom(ctx context.Context, id string, work db.Work) error {
	rejection := g.db.WriteIfRoom(ctx, work)
	if !errors.Is(rejection, syscall.ENOSPC) {
		return rejection
	}
	return g.db.Write(ctx, func(s *db.Session) {
		before := countGroupRows(s, id)
		work(s)
		if countGroupRows(s, id) > before {
			s.Fail(rejection)
		}
	})
}

// countGroupRows counts the group's own row, and each partition in which it has a committed or pending offset.
func countGroupRows(s *db.Session, id string) (count int64) {
	s.Row(`
		SELECT (SELECT count(*) FROM consumer_groups WHERE id = $1) + count(*)
		FROM (SELECT stream FROM group_offsets WHERE group_id = $1 UNION SELECT stream FROM pending_offsets WHERE group_id = $1) AS streams`,
		id).Scan(&count)
	return count
}

// lockGroup guards a group's offsets, which any node can write when it commits a transaction.
func lockGroup(s *db.Session, id string) {
	s.Lock(`SELECT FROM consumer_groups WHERE id = $1`, id)
}

func createGroup(s *db.Session, id string, now time.Time) {
	s.Exec(`
		INSERT INTO consumer_groups (id, type, state, generation, protocol_type, protocol, leader, state_time)
		VALUES ($1, $2, $3, 0, $4, $4, '', $5) ON CONFLICT (id) DO NOTHING`,
		id, string(group.Classic), string(classic.Empty), []byte{}, now.UnixMilli())
}

func resetGroup(s *db.Session, id string) {
	s.Exec(`UPDATE consumer_groups SET type = $2, generation = 0, assignment_epoch = 0, topics_hash = 0 WHERE id = $1`,
		id, string(group.Classic))
	s.Exec(`DELETE FROM group_members WHERE group_id = $1`, id)
	s.Exec(`DELETE FROM consumers WHERE group_id = $1`, id)
}

func saveSnapshot(s *db.Session, change group.Change) {
	snapshot := change.Snapshot
	s.ExecOr(catalog.ErrConflict, `
		UPDATE consumer_groups SET generation = $2, state = $3, protocol_type = $4, protocol = $5, leader = $6, state_time = $7
		WHERE id = $1 AND generation <= $2`,
		change.GroupID, snapshot.Generation, string(snapshot.State), []byte(snapshot.ProtocolType), []byte(snapshot.Protocol),
		string(snapshot.Leader), change.Time.UnixMilli())
	s.Exec(`DELETE FROM group_members WHERE group_id = $1`, change.GroupID)
	saveMembers(s, change.GroupID, snapshot.Members)
}

func saveMembers(s *db.Session, groupID string, members []classic.Member) {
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
	db.ExecEach(s, rows, `
		INSERT INTO group_members
			(group_id, ordinal, id, instance_id, client_id, client_host, session_timeout_ms, rebalance_timeout_ms, assignment)
		SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9 /* FROM each */`, slices.Clip)
	db.ExecEach(s, protocols, `
		INSERT INTO group_member_protocols (group_id, ordinal, preference, name, metadata) SELECT $1, $2, $3, $4, $5 /* FROM each */`, slices.Clip)
}

func (g groups) List(ctx context.Context, from string, limit int) ([]group.Listed, error) {
	return db.List(ctx, g.db, func(row db.Row, l *group.Listed) error {
		return row.Scan(&l.ID, (*string)(&l.Type), &l.State, &l.ProtocolType, (*db.Millis)(&l.LongestSession))
	}, `
		SELECT id, type, state, protocol_type, coalesce(
			(SELECT max(session_timeout_ms) FROM group_members WHERE group_id = consumer_groups.id),
			(SELECT max(session_timeout_ms) FROM consumers WHERE group_id = consumer_groups.id), 0)
		FROM consumer_groups WHERE id >= $1 ORDER BY id LIMIT $2`, from, limit)
}

func (g groups) Unchanged(ctx context.Context, since time.Time, from group.Age, limit int) ([]group.Age, error) {
	return db.List(ctx, g.db, func(row db.Row, a *group.Age) error { return row.Scan(&a.Millis, &a.ID) }, `
		SELECT state_time, id FROM consumer_groups WHERE (state_time, id) >= ($1, $2) AND state_time <= $3
		ORDER BY state_time, id LIMIT $4`, from.Millis, from.ID, since.UnixMilli(), limit)
}

func (g groups) Commits(ctx context.Context, from group.CommitKey, limit int) ([]group.Committed, error) {
	if err := g.db.ApplyDeferred(ctx); err != nil {
		return nil, err
	}
	return db.List(ctx, g.db, func(row db.Row, o *group.Committed) error {
		return row.Scan(&o.GroupID, (*int64)(&o.Stream), &o.Topic, &o.Partition, &o.Offset.Offset, &o.LeaderEpoch, &o.Metadata, &o.Millis)
	}, `
		SELECT group_id, stream, topics.name, partition_index, committed_offset, leader_epoch, metadata, commit_time
		FROM group_offsets JOIN streams ON streams.number = stream JOIN topics ON topics.number = topic
		WHERE (group_id, stream) >= ($1, $2) ORDER BY group_id, stream LIMIT $3`, from.GroupID, int64(from.Stream), limit)
}

func (g groups) ClassicGroups(ctx context.Context, from string, limit int) ([]group.Stored, error) {
	return db.Get(ctx, g.db.Snapshot, func(s *db.Session) []group.Stored {
		found := db.Collect(s, func(row db.Row, g *group.Stored) error {
			return row.Scan(&g.ID, (*string)(&g.State), &g.Generation, &g.ProtocolType, &g.Protocol, (*string)(&g.Leader), &g.Millis)
		}, `
			SELECT id, state, generation, protocol_type, protocol, leader, state_time FROM consumer_groups
			WHERE id >= $1 AND type = $2 AND generation > 0 ORDER BY id LIMIT $3`, from, string(group.Classic), limit)
		if len(found) > 0 {
			addMembers(s, found)
		}
		return found
	})
}

// addMembers fills in the members of groups, which are sorted by id. Each member gets only the protocol in use.
func addMembers(s *db.Session, groups []group.Stored) {
	byID := make(map[string]*group.Stored, len(groups))
	for i := range groups {
		byID[groups[i].ID] = &groups[i]
	}
	s.Query(func(row db.Row) error {
		var groupID string
		m := classic.Member{Protocols: make([]classic.Protocol, 1)}
		err := row.Scan(&groupID, (*string)(&m.ID), &m.InstanceID, &m.ClientID, &m.ClientHost,
			(*db.Millis)(&m.SessionTimeout), (*db.Millis)(&m.RebalanceTimeout), &m.Assignment,
			&m.Protocols[0].Name, &m.Protocols[0].Metadata)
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

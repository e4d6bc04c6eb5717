package groupsql

import (
	"encoding/json"
	"slices"

	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
)

// roles returns a member's sets of partitions, by their names in the table.
func roles(m *consumer.Member) map[string]*consumer.Assignment {
	return map[string]*consumer.Assignment{"target": &m.Target, "assigned": &m.Assigned, "revoking": &m.Revoking}
}

func saveConsumerUpdate(s *db.Session, change group.Change) {
	u := change.Update
	s.ExecOr(catalog.ErrConflict, `
		UPDATE consumer_groups SET type = $2, generation = $3, state = $4, protocol_type = $5, protocol = $6, leader = '',
			assignment_epoch = $7, topics_hash = $8, state_time = $9
		WHERE id = $1 AND generation <= $3`,
		change.GroupID, string(group.Consumer), u.Epoch, string(u.State), []byte(consumer.ProtocolType), []byte(u.Assignor),
		u.AssignmentEpoch, int64(u.TopicsHash), change.Time.UnixMilli())
	for _, id := range u.Removed {
		deleteConsumer(s, change.GroupID, id)
	}
	for _, m := range u.Changed {
		saveConsumer(s, change.GroupID, m)
	}
}

func deleteConsumer(s *db.Session, groupID string, id classic.MemberID) {
	s.Exec(`DELETE FROM consumers WHERE group_id = $1 AND id = $2`, groupID, string(id))
}

func saveConsumer(s *db.Session, groupID string, m consumer.Member) {
	deleteConsumer(s, groupID, m.ID)
	s.Exec(`
		INSERT INTO consumers (group_id, id, instance_id, rack_id, client_id, client_host, session_timeout_ms, rebalance_timeout_ms,
			topics, pattern, assignor, epoch, previous_epoch, progress)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)`,
		groupID, string(m.ID), []byte(m.InstanceID), []byte(m.RackID), []byte(m.ClientID), []byte(m.ClientHost),
		m.SessionTimeout.Milliseconds(), m.RebalanceTimeout.Milliseconds(), tables.JSONArray(m.Subscription.Names),
		[]byte(m.Subscription.Pattern), string(m.Assignor), m.Epoch, m.PreviousEpoch, string(m.Progress))
	for i, p := range m.Protocols {
		s.Exec(`INSERT INTO consumer_protocols (group_id, member_id, preference, name, metadata) VALUES ($1, $2, $3, $4, $5)`,
			groupID, string(m.ID), i, []byte(p.Name), p.Metadata)
	}
	for role, assignment := range roles(&m) {
		savePartitions(s, groupID, m.ID, role, *assignment)
	}
}

func savePartitions(s *db.Session, groupID string, id classic.MemberID, role string, assignment consumer.Assignment) {
	for partitions := range assignment.ByTopic {
		bySince := map[int32][]int32{}
		for _, p := range partitions {
			bySince[p.Since] = append(bySince[p.Since], p.Index)
		}
		for since, indexes := range bySince {
			s.Exec(`
				INSERT INTO consumer_partitions (group_id, member_id, role, topic_id, since_epoch, topic, partitions)
				VALUES ($1, $2, $3, $4, $5, $6, $7)`,
				groupID, string(id), role, partitions[0].TopicID[:], since, partitions[0].Topic, tables.JSONArray(indexes))
		}
	}
}

func loadConsumers(s *db.Session, groupID string) []consumer.Member {
	members := db.Collect(s, scanConsumer(), `
		SELECT id, instance_id, rack_id, client_id, client_host, session_timeout_ms, rebalance_timeout_ms,
			topics, pattern, assignor, epoch, previous_epoch, progress
		FROM consumers WHERE group_id = $1 ORDER BY id`, groupID)
	byID := map[string]*consumer.Member{}
	for i := range members {
		byID[string(members[i].ID)] = &members[i]
	}
	loadConsumerProtocols(s, groupID, byID)
	loadPartitions(s, groupID, byID)
	return members
}

// scanConsumer lets members share a list of topics, as most have the same.
func scanConsumer() func(db.Row, *consumer.Member) error {
	lists := map[string][]string{}
	return func(row db.Row, m *consumer.Member) error {
		var names string
		err := row.Scan((*string)(&m.ID), &m.InstanceID, &m.RackID, &m.ClientID, &m.ClientHost,
			(*db.Millis)(&m.SessionTimeout), (*db.Millis)(&m.RebalanceTimeout), &names,
			&m.Subscription.Pattern, (*string)(&m.Assignor), &m.Epoch, &m.PreviousEpoch, (*string)(&m.Progress))
		m.Subscription.Names = lists[names]
		if err == nil && m.Subscription.Names == nil {
			err = json.Unmarshal([]byte(names), &m.Subscription.Names)
			lists[names] = m.Subscription.Names
		}
		return err
	}
}

func loadConsumerProtocols(s *db.Session, groupID string, members map[string]*consumer.Member) {
	s.Query(func(row db.Row) error {
		var id string
		var p classic.Protocol
		if err := row.Scan(&id, &p.Name, &p.Metadata); err != nil {
			return err
		}
		members[id].Protocols = append(members[id].Protocols, p)
		return nil
	}, `SELECT member_id, name, metadata FROM consumer_protocols WHERE group_id = $1 ORDER BY member_id, preference`, groupID)
}

func loadPartitions(s *db.Session, groupID string, members map[string]*consumer.Member) {
	s.Query(func(row db.Row) error {
		var id, role string
		var topicID, encoded []byte
		var p consumer.Partition
		var indexes []int32
		if err := row.Scan(&id, &role, &topicID, &p.Since, &p.Topic, &encoded); err != nil {
			return err
		}
		copy(p.TopicID[:], topicID)
		err, assignment := json.Unmarshal(encoded, &indexes), roles(members[id])[role]
		*assignment = slices.Grow(*assignment, len(indexes))
		for _, p.Index = range indexes {
			*assignment = append(*assignment, p)
		}
		return err
	}, `SELECT member_id, role, topic_id, since_epoch, topic, partitions FROM consumer_partitions WHERE group_id = $1`, groupID)
	for _, m := range members {
		for _, assignment := range roles(m) {
			*assignment = consumer.NewAssignment(*assignment)
		}
	}
}

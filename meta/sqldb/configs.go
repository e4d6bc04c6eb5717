package sqldb

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/engine/core"
)

var scopeKinds = map[config.Source]string{config.FromCluster: "cluster", config.FromNode: "node", config.FromGroup: "group"}

func encodeConfigs(values config.Values) string {
	if len(values) == 0 {
		return "{}"
	}
	encoded, _ := json.Marshal(values) // a map of strings cannot fail
	return string(encoded)
}

func decodeConfigs(text string) (values config.Values, err error) {
	if text == "{}" {
		return nil, nil
	}
	if err = json.Unmarshal([]byte(text), &values); err != nil {
		return nil, fmt.Errorf("read stored configs: %w", err)
	}
	return values, nil
}

func readConfigs(s *session, scope broker.Scope) (config.Values, error) {
	text := "{}"
	err := s.row(`SELECT configs FROM configs WHERE kind = $1 AND name = $2`, scopeKinds[scope.Source], []byte(scope.Name)).Scan(&text)
	if err := ifNoRow(err, nil); err != nil {
		return nil, err
	}
	return decodeConfigs(text)
}

func (c topics) Configs(ctx context.Context, scope broker.Scope) (values config.Values, err error) {
	err = c.db.read(ctx, func(s *session) error {
		values, err = readConfigs(s, scope)
		return err
	})
	return values, err
}

func (c topics) Configured(ctx context.Context, source config.Source) ([]string, error) {
	return list(ctx, c.db, scanValue[string], `SELECT name FROM configs WHERE kind = $1 ORDER BY name`, scopeKinds[source])
}

func (c topics) AlterConfigs(ctx context.Context, scope broker.Scope, alter func(config.Values) (config.Values, error)) error {
	err := c.db.write(ctx, func(s *session) error {
		if err := lockPolicies(s); err != nil {
			return err
		}
		before, err := readConfigs(s, scope)
		if err != nil {
			return err
		}
		after, err := alter(before)
		if err != nil {
			return err
		}
		kind, name := scopeKinds[scope.Source], []byte(scope.Name)
		if _, err = s.exec(`DELETE FROM configs WHERE kind = $1 AND name = $2`, kind, name); err == nil && len(after) > 0 {
			_, err = s.exec(`INSERT INTO configs (kind, name, configs) VALUES ($1, $2, $3)`, kind, name, encodeConfigs(after))
		}
		if err == nil && scope == broker.ClusterScope() {
			err = applyDefaults(s, 1)
		}
		if err != nil {
			return err
		}
		return noteChange(s, broker.Change{})
	})
	if err != nil || scope != broker.ClusterScope() {
		return err
	}
	return c.db.finishDefaults(ctx)
}

// lockPolicies is the first lock of whoever gives streams a policy. It is the counter of streams.
func lockPolicies(s *session) error {
	_, err := nextNumbers(s, "stream", 0)
	return err
}

// selectDefaultsCursor has a row while a change to the cluster's configs has yet to reach the streams from a number on.
const selectDefaultsCursor = `SELECT last FROM counters WHERE name = 'defaults'`

// finishDefaults takes the cluster's configs to the streams that lack them, some in each commit.
// After a crash, Tidy calls it.
func (db *DB) finishDefaults(ctx context.Context) error {
	for {
		if unfinished, err := list(ctx, db, scanValue[int64], selectDefaultsCursor); len(unfinished) == 0 {
			return err
		}
		err := db.writeMany(ctx, func(s *session) error {
			if err := lockPolicies(s); err != nil {
				return err
			}
			var from core.StreamID
			if err := s.row(selectDefaultsCursor).Scan((*int64)(&from)); err != nil {
				return ifNoRow(err, nil)
			}
			return applyDefaults(s, from)
		})
		if err != nil {
			return err
		}
	}
}

// applyDefaults gives some streams, from a number on, the policies that follow from the cluster's
// configs, and records where to go on.
func applyDefaults(s *session, from core.StreamID) error {
	type stream struct {
		id              core.StreamID
		policy, configs string
	}
	cluster, err := readConfigs(s, broker.ClusterScope())
	if err != nil {
		return err
	}
	page, err := collect(s, func(row scanner, st *stream) error { return row.Scan((*int64)(&st.id), &st.policy, &st.configs) }, `
		SELECT number, policy, (SELECT configs FROM topics WHERE topics.number = topic)
		FROM streams WHERE number >= $1 AND topic IS NOT NULL ORDER BY number LIMIT $2`, int64(from), rowsPerCommit)
	if err != nil {
		return err
	}
	policies := map[string]policyColumns{} // by a topic's configs
	var outdated []stream
	for _, st := range page {
		if _, known := policies[st.configs]; !known {
			own, err := decodeConfigs(st.configs)
			if err != nil {
				return err
			}
			policies[st.configs] = encodePolicy(broker.Policy(own, cluster))
		}
		if policies[st.configs].text != st.policy {
			outdated = append(outdated, st)
		}
	}
	if err := lockStreams(s, mapped(outdated, func(st stream) core.StreamID { return st.id })); err != nil {
		return err
	}
	err = execEach(s, outdated, `UPDATE streams SET policy = $2, patience = $3, compacted = $4, due = 0 /* FROM each */ WHERE number = $1`, func(st stream) []any {
		policy := policies[st.configs]
		return []any{int64(st.id), policy.text, policy.patience, policy.compacted}
	})
	if err == nil {
		_, err = s.exec(`DELETE FROM counters WHERE name = 'defaults'`)
	}
	if err == nil && len(page) == rowsPerCommit {
		_, err = s.exec(`INSERT INTO counters (name, last) VALUES ('defaults', $1)`, int64(page[len(page)-1].id+1))
	}
	return err
}

// policyOf is for a topic's streams. The caller has the lock of [lockPolicies].
func policyOf(s *session, own config.Values) (policyColumns, error) {
	cluster, err := readConfigs(s, broker.ClusterScope())
	return encodePolicy(broker.Policy(own, cluster)), err
}

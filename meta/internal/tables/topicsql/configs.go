package topicsql

import (
	"context"
	"encoding/json"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
)

var scopeKinds = map[config.Source]string{config.FromCluster: "cluster", config.FromNode: "node", config.FromGroup: "group"}

func encodeConfigs(values config.Values) string {
	if len(values) == 0 {
		return "{}"
	}
	encoded, _ := json.Marshal(values) // a map of strings cannot fail
	return string(encoded)
}

func readConfigs(s *db.Session, scope broker.Scope) config.Values {
	text := "{}"
	s.Row(`SELECT configs FROM configs WHERE kind = $1 AND name = $2`, scopeKinds[scope.Source], []byte(scope.Name)).Find(&text)
	values, err := tables.DecodeConfigs(text)
	s.Fail(err)
	return values
}

func (c topics) Configs(ctx context.Context, scope broker.Scope) (config.Values, error) {
	return db.Get(ctx, c.db.Read, func(s *db.Session) config.Values { return readConfigs(s, scope) })
}

func (c topics) Configured(ctx context.Context, source config.Source) ([]string, error) {
	return db.List(ctx, c.db, db.ScanValue[string], `SELECT name FROM configs WHERE kind = $1 ORDER BY name`, scopeKinds[source])
}

func (c topics) AlterConfigs(ctx context.Context, scope broker.Scope, alter func(config.Values) (config.Values, error)) error {
	err := c.db.Write(ctx, func(s *db.Session) {
		lockPolicies(s)
		before := readConfigs(s, scope)
		if s.Failed() {
			return
		}
		after, err := alter(before)
		s.Fail(err)
		kind, name := scopeKinds[scope.Source], []byte(scope.Name)
		s.Exec(`DELETE FROM configs WHERE kind = $1 AND name = $2`, kind, name)
		if len(after) > 0 {
			s.Exec(`INSERT INTO configs (kind, name, configs) VALUES ($1, $2, $3)`, kind, name, encodeConfigs(after))
		}
		if scope == broker.ClusterScope() {
			applyDefaults(s, 1)
		}
		tables.PublishChange(s, broker.Change{})
	})
	if err != nil || scope != broker.ClusterScope() {
		return err
	}
	return FinishDefaults(ctx, c.db)
}

// lockPolicies locks the stream counter. Every write that gives a topic's streams a policy takes this lock first.
func lockPolicies(s *db.Session) { tables.NextNumbers(s, "stream", 0) }

// selectDefaultsCursor finds a row while a change to the cluster's configs is unfinished. Its value is the first
// stream that the change has not reached.
const selectDefaultsCursor = `SELECT last FROM counters WHERE name = 'defaults'`

// FinishDefaults applies the cluster's configs to the streams that an unfinished change has not reached, in several
// commits.
func FinishDefaults(ctx context.Context, d db.ReadWriter) error {
	for {
		if unfinished, err := db.List(ctx, d, db.ScanValue[int64], selectDefaultsCursor); len(unfinished) == 0 {
			return err
		}
		err := d.WriteMany(ctx, func(s *db.Session) {
			lockPolicies(s)
			var from catalog.StreamID
			if found := s.Row(selectDefaultsCursor).Find((*int64)(&from)); found {
				applyDefaults(s, from)
			}
		})
		if err != nil {
			return err
		}
	}
}

// applyDefaults recomputes the policies of one page of streams from the cluster's configs, and records where to
// resume.
func applyDefaults(s *db.Session, from catalog.StreamID) {
	type stream struct {
		id              catalog.StreamID
		policy, configs string
	}
	cluster := readConfigs(s, broker.ClusterScope())
	page := db.Collect(s, func(row db.Row, st *stream) error { return row.Scan((*int64)(&st.id), &st.policy, &st.configs) }, `
		SELECT number, policy, (SELECT configs FROM topics WHERE topics.number = topic)
		FROM streams WHERE number >= $1 AND topic IS NOT NULL ORDER BY number LIMIT $2`, int64(from), tables.RowsPerCommit)
	policies := map[string]tables.PolicyColumns{} // by a topic's configs
	var outdated []stream
	for _, st := range page {
		if _, known := policies[st.configs]; !known {
			own, err := tables.DecodeConfigs(st.configs)
			s.Fail(err)
			policies[st.configs] = tables.EncodePolicy(broker.Policy(own, cluster))
		}
		if policies[st.configs].Text != st.policy {
			outdated = append(outdated, st)
		}
	}
	tables.LockStreams(s, db.Map(outdated, func(st stream) catalog.StreamID { return st.id }))
	db.ExecEach(s, outdated, `UPDATE streams SET policy = $2, patience = $3, compacted = $4, due = 0 /* FROM each */ WHERE number = $1`,
		func(st stream) []any {
			policy := policies[st.configs]
			return []any{int64(st.id), policy.Text, policy.UpkeepDelay, policy.Compacted}
		})
	s.Exec(`DELETE FROM counters WHERE name = 'defaults'`)
	if len(page) == tables.RowsPerCommit {
		s.Exec(`INSERT INTO counters (name, last) VALUES ('defaults', $1)`, int64(page[len(page)-1].id+1))
	}
}

// policyOf returns the policy for a topic's streams. The caller has called [lockPolicies].
func policyOf(s *db.Session, own config.Values) tables.PolicyColumns {
	return tables.EncodePolicy(broker.Policy(own, readConfigs(s, broker.ClusterScope())))
}

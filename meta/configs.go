package meta

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/pico/pico/internal/broker"
	"github.com/pico/pico/internal/config"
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
	return c.db.write(ctx, func(s *session) error {
		// Whoever gives streams a policy locks this counter first.
		if _, err := nextNumbers(s, "stream", 0); err != nil {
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
			err = changeDefaults(s, before, after)
		}
		if err != nil {
			return err
		}
		return noteChange(s, broker.Change{})
	})
}

// changeDefaults gives streams the policies that follow from the cluster's new configs.
func changeDefaults(s *session, before, after config.Values) error {
	type change struct {
		topic  int64
		policy policyColumns
	}
	var changes []change
	policies := map[string]*policyColumns{} // by a topic's configs; nil for one that stays
	err := s.each(func(row scanner) error {
		var number int64
		var text string
		if err := row.Scan(&number, &text); err != nil {
			return err
		}
		if _, known := policies[text]; !known {
			own, err := decodeConfigs(text)
			if err != nil {
				return err
			}
			if policies[text] = nil; !reflect.DeepEqual(broker.Policy(own, before), broker.Policy(own, after)) {
				policies[text] = new(encodePolicy(broker.Policy(own, after)))
			}
		}
		if policy := policies[text]; policy != nil {
			changes = append(changes, change{number, *policy})
		}
		return nil
	}, `SELECT number, configs FROM topics`)
	const perStatement = 10_000
	for chunk := range slices.Chunk(changes, perStatement) {
		if err == nil {
			err = execEach(s, chunk, `UPDATE streams SET policy = $2, patience = $3, compacted = $4, due = 0 /* FROM each */ WHERE topic = $1`,
				func(c change) []any { return []any{c.topic, c.policy.text, c.policy.patience, c.policy.compacted} })
		}
	}
	return err
}

// policyOf is for a topic's streams. The caller has locked the counter of streams.
func policyOf(s *session, own config.Values) (policyColumns, error) {
	cluster, err := readConfigs(s, broker.ClusterScope())
	return encodePolicy(broker.Policy(own, cluster)), err
}

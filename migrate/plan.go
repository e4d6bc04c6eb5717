package migrate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/pico/pico/broker/config"
)

// Planned is a topic that a copy would take up.
type Planned struct {
	Topic      string
	Partitions int
	// Offsets counts those that are yet to be copied.
	Offsets  int64
	Standing string
}

// Plan changes nothing. It shows the topics, and says what Pico will treat differently. Faulty is
// not nil if some topic cannot be moved, which does not keep the others from it.
func (m *Migration) Plan(ctx context.Context, mayBeEmpty bool, show func([]Planned) error) (faulty, _ error) {
	if err := m.probe(ctx); err != nil {
		return nil, err
	}
	topics, err := m.survey(ctx)
	var left audit
	if err == nil {
		left, err = m.audit(ctx, topics)
	}
	if err == nil && len(topics) == 0 && mayBeEmpty {
		m.config.Say("So far %v.", errNoTopics)
	} else if err == nil && len(topics) == 0 {
		err = errNoTopics
	}
	if err == nil {
		_, err = m.shape(ctx, topics, true)
	}
	if err != nil {
		return nil, err
	}
	rows := make([]Planned, len(topics))
	for i, t := range topics {
		if rows[i] = (Planned{Topic: t.name, Partitions: len(t.source.Partitions), Standing: string(t.standing)}); t.fault != nil {
			rows[i].Standing = "cannot be moved"
		}
		for _, p := range t.partitions {
			if t.standing != moved {
				rows[i].Offsets += p.lag()
			}
		}
	}
	if err := show(rows); err != nil {
		return nil, err
	}
	moving := where(sound(topics), func(t *topic) bool { return t.standing != moved })
	if err := m.planDifferences(ctx, moving); err != nil {
		return nil, err
	}
	m.planGroups(ctx, moving)
	m.planBrokers(ctx)
	m.planNotCopied(ctx)
	if err := left.unaccepted(m.config.LeaveBehind); err != nil {
		m.config.Say("Verify and the cutover will fail, as %v.", err)
	}
	return faults(topics), m.planAccess(ctx)
}

func (m *Migration) planDifferences(ctx context.Context, topics []*topic) error {
	described, err := m.describe(ctx, m.source, topics)
	if err != nil {
		return err
	}
	touched, byRetention := map[string][]string{}, map[int64][]*topic{}
	for _, t := range topics {
		values, differences := m.translate(described[t.name])
		if len(t.source.Partitions[0].Replicas) > 1 {
			differences = append(differences, "the replication factor is kept, and does nothing, as the storage does the replicating")
		}
		for _, difference := range differences {
			touched[difference] = append(touched[difference], t.name)
		}
		if v := config.OfTopic(values, nil); v.Deletes() && v.Int(config.RetentionMs) >= 0 {
			byRetention[v.Int(config.RetentionMs)] = append(byRetention[v.Int(config.RetentionMs)], t)
		}
	}
	const overdue = "the source still has records older than retention.ms, which Pico will delete after the cutover unless that is raised on the source"
	for retention, topics := range byRetention {
		filled := slices.DeleteFunc(partitionsOf(topics), func(p *partition) bool { return p.from.start >= p.from.end })
		m.source.listOffsets(ctx, filled, max(time.Now().UnixMilli()-retention, 0), readUncommitted, func(p *partition, young int64, err error) {
			// It is only advice, so a failure is passed over. There is no offset if every record is older.
			touched[overdue] = appendIf(touched[overdue], err == nil && (young < 0 || young > p.from.start), p.name)
		})
	}
	for _, difference := range slices.Sorted(maps.Keys(touched)) {
		if in := slices.Compact(slices.Sorted(slices.Values(touched[difference]))); len(in) > 0 {
			m.config.Say("In %s, %s.", some(in), difference)
		}
	}
	return nil
}

func (m *Migration) planGroups(ctx context.Context, topics []*topic) {
	found, err := m.source.offsetsIn(ctx, topics)
	offsets, groups := found.offsets, found.listed
	if line := fmt.Sprintf("The offsets of %s will be copied", count(len(offsets), "group")); err != nil {
		m.config.Say("%s, and there may be more: %v", line, err)
	} else if len(offsets) > 0 {
		m.config.Say("%s: %s.", line, some(slices.Sorted(maps.Keys(offsets))))
	}
	for _, g := range groups.Sorted() {
		if g.GroupType == "share" {
			m.config.Say("Group %q is a share group, which Pico does not have.", g.Group)
		} else if g.GroupType == "streams" && offsets[g.Group] != nil {
			m.config.Say("Group %q has group.protocol=streams, and on Pico needs classic.", g.Group)
		}
	}
}

// planBrokers compares the brokers' settings that clients would notice, and that only Pico's flags can change.
func (m *Migration) planBrokers(ctx context.Context) {
	there, here := m.source.brokerConfigs(ctx), m.target.brokerConfigs(ctx)
	for _, s := range []struct {
		name, flag string
		// isLimit is set if a higher value on Pico does no harm.
		isLimit bool
	}{
		{config.AutoCreateTopics, "--auto-create-topics", false}, {config.NumPartitions, "--default-partitions", false},
		{config.OffsetsRetentionMinutes, "--offsets-retention", true}, {config.TransactionMaxTimeoutMs, "--transaction-max-timeout", true},
	} {
		was, _ := strconv.ParseInt(there[s.name], 10, 64)
		is, _ := strconv.ParseInt(here[s.name], 10, 64)
		if there[s.name] != "" && here[s.name] != "" && there[s.name] != here[s.name] && (!s.isLimit || is < was) {
			m.config.Say("The source has %s=%s, and Pico has %s. Its flag is %s.", s.name, there[s.name], here[s.name], s.flag)
		}
	}
}

// brokerConfigs is empty unless the user may read them.
func (s side) brokerConfigs(ctx context.Context) map[string]string {
	values := map[string]string{}
	if found, _ := s.BrokerMetadata(ctx); len(found.Brokers) > 0 {
		described, _ := s.DescribeBrokerConfigs(ctx, found.Brokers[0].NodeID)
		for _, broker := range described {
			for _, c := range broker.Configs {
				values[c.Key] = c.MaybeValue()
			}
		}
	}
	return values
}

// planNotCopied names what the source has besides topics, groups and ACLs, as far as it will tell.
func (m *Migration) planNotCopied(ctx context.Context) {
	var entities, groups []string
	quotas, _ := m.source.DescribeClientQuotas(ctx, false, nil)
	for _, q := range quotas {
		entities = append(entities, q.Entity.String())
	}
	if slices.Sort(entities); len(entities) > 0 {
		m.config.Say("Quotas are not copied. Set them again on Pico for: %s.", many(entities))
	}
	configured, _ := m.source.ListConfigResources(ctx, kadm.ConfigResourceGroupConfig)
	for _, r := range configured.Resources {
		groups = appendIf(groups, r.Type == kadm.ConfigResourceGroupConfig, r.Name)
	}
	if slices.Sort(groups); len(groups) > 0 {
		m.config.Say("Groups' configs are not copied. Set them again on Pico for: %s.", many(groups))
	}
	if transactions, _ := m.source.ListTransactions(ctx, nil, nil); len(transactions) > 0 {
		m.config.Say("Transactional ids are not copied, so restart the producers of: %s.", some(transactions.TransactionalIDs()))
	}
}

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

// Planned is one topic's row in a plan.
type Planned struct {
	Topic      string
	Partitions int
	// Offsets counts the offsets that are still to be copied.
	Offsets  int64
	Standing string
}

// A planner reports what a copy would do.
type planner struct {
	clusters
	surveyor *surveyor
	auditor  *auditor
	topics   *topicCopier
	acls     *aclCopier
}

func (pl *planner) run(ctx context.Context, mayBeEmpty bool, show func([]Planned) error) (faulty, _ error) {
	if err := pl.topics.probe(ctx); err != nil {
		return nil, err
	}
	topics, err := pl.surveyor.survey(ctx)
	var left audit
	if err == nil {
		left, err = pl.auditor.audit(ctx, topics)
	}
	if err == nil && len(topics) == 0 && mayBeEmpty {
		pl.say("For now, %v.", errNoTopics)
	} else if err == nil && len(topics) == 0 {
		err = errNoTopics
	}
	if err == nil {
		_, err = pl.topics.sync(ctx, topics, true)
	}
	if err != nil {
		return nil, err
	}
	rows := make([]Planned, len(topics))
	for i, t := range topics {
		rows[i] = Planned{Topic: t.name, Partitions: len(t.source.Partitions), Standing: string(t.stage)}
		if t.fault != nil {
			rows[i].Standing = "cannot be moved"
		}
		for _, p := range t.partitions {
			if t.stage != moved {
				rows[i].Offsets += p.lag()
			}
		}
	}
	if err := show(rows); err != nil {
		return nil, err
	}
	moving := filter(movable(topics), func(t *topic) bool { return t.stage != moved })
	if err := pl.planDifferences(ctx, moving); err != nil {
		return nil, err
	}
	pl.planGroups(ctx, moving)
	pl.planBrokers(ctx)
	pl.planNotCopied(ctx)
	if err := left.unaccepted(); err != nil {
		pl.say("Verify and the cutover will fail, as %v.", err)
	}
	return faults(topics), pl.acls.plan(ctx, left.sourceIsPico)
}

func (pl *planner) planDifferences(ctx context.Context, topics []*topic) error {
	described, err := pl.surveyor.describe(ctx, pl.source, topics)
	if err != nil {
		return err
	}
	touched, byRetention := map[string][]string{}, map[int64][]*topic{}
	for _, t := range topics {
		values, differences := pl.topics.translate(described[t.name])
		if len(t.source.Partitions[0].Replicas) > 1 {
			differences = append(differences, "the replication factor is accepted but ignored, because the store does the replication")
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
		pl.source.listOffsets(ctx, filled, max(time.Now().UnixMilli()-retention, 0), readUncommitted, func(p *partition, young int64, err error) {
			// This is only advice, so errors are ignored. young is negative if every record is older than the
			// retention.
			touched[overdue] = appendIf(touched[overdue], err == nil && (young < 0 || young > p.from.start), p.name)
		})
	}
	for _, difference := range slices.Sorted(maps.Keys(touched)) {
		if in := distinct(touched[difference]); len(in) > 0 {
			pl.say("In %s, %s.", listFew(in), difference)
		}
	}
	return nil
}

func (pl *planner) planGroups(ctx context.Context, topics []*topic) {
	found, err := pl.source.offsetsIn(ctx, topics)
	offsets, groups := found.offsets, found.listed
	if line := fmt.Sprintf("The offsets of %s will be copied", count(len(offsets), "group")); err != nil {
		pl.say("%s, and there may be more: %v", line, err)
	} else if len(offsets) > 0 {
		pl.say("%s: %s.", line, listFew(slices.Sorted(maps.Keys(offsets))))
	}
	for _, g := range groups.Sorted() {
		if g.GroupType == "share" {
			pl.say("Group %q is a share group, which Pico does not have.", g.Group)
		} else if g.GroupType == "streams" && offsets[g.Group] != nil {
			pl.say("Group %q has group.protocol=streams, and on Pico needs classic.", g.Group)
		}
	}
}

// planBrokers compares the brokers' settings that clients would notice, and that only Pico's flags can change.
func (pl *planner) planBrokers(ctx context.Context) {
	src, dst := pl.source.brokerConfigs(ctx), pl.target.brokerConfigs(ctx)
	for _, s := range []struct {
		name, flag string
		// isLimit is set if a higher value on Pico does no harm.
		isLimit bool
	}{
		{config.AutoCreateTopics, "--auto-create-topics", false}, {config.NumPartitions, "--default-partitions", false},
		{config.OffsetsRetentionMinutes, "--offsets-retention", true}, {config.TransactionMaxTimeoutMs, "--transaction-max-timeout", true},
	} {
		was, _ := strconv.ParseInt(src[s.name], 10, 64)
		is, _ := strconv.ParseInt(dst[s.name], 10, 64)
		if src[s.name] != "" && dst[s.name] != "" && src[s.name] != dst[s.name] && (!s.isLimit || is < was) {
			pl.say("The source has %s=%s, and Pico has %s. Set it with %s.", s.name, src[s.name], dst[s.name], s.flag)
		}
	}
}

// brokerConfigs returns an empty map if the user may not read the configs.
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

// planNotCopied names the quotas, group configs and transactional ids that the source lets this user see.
func (pl *planner) planNotCopied(ctx context.Context) {
	var entities, groups []string
	quotas, _ := pl.source.DescribeClientQuotas(ctx, false, nil)
	for _, q := range quotas {
		entities = append(entities, q.Entity.String())
	}
	if len(entities) > 0 {
		pl.say("Quotas are not copied. Set them again on Pico for: %s.", listMany(slices.Sorted(slices.Values(entities))))
	}
	configured, _ := pl.source.ListConfigResources(ctx, kadm.ConfigResourceGroupConfig)
	for _, r := range configured.Resources {
		groups = appendIf(groups, r.Type == kadm.ConfigResourceGroupConfig, r.Name)
	}
	if len(groups) > 0 {
		pl.say("Groups' configs are not copied. Set them again on Pico for: %s.", listMany(distinct(groups)))
	}
	if transactions, _ := pl.source.ListTransactions(ctx, nil, nil); len(transactions) > 0 {
		pl.say("Transactional ids are not copied, so restart the producers of: %s.", listFew(transactions.TransactionalIDs()))
	}
}

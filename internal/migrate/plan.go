package migrate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pico/pico/internal/config"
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
			differences = append(differences, "the replication factor becomes 1, as the storage does the replicating")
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
		young, _ := m.source.ListOffsetsAfterMilli(ctx, max(time.Now().UnixMilli()-retention, 0), namesOf(topics)...) // it is only advice
		touched[overdue] = append(touched[overdue], namesOf(where(topics, func(t *topic) bool {
			return slices.ContainsFunc(t.partitions, func(p *partition) bool {
				return p.from.start < p.from.end && young[t.name][p.index].Offset > p.from.start
			})
		}))...)
	}
	for _, difference := range slices.Sorted(maps.Keys(touched)) {
		if slices.Sort(touched[difference]); len(touched[difference]) > 0 {
			m.config.Say("In %s, %s.", some(touched[difference]), difference)
		}
	}
	return nil
}

func (m *Migration) planGroups(ctx context.Context, topics []*topic) {
	offsets, groups, err := m.source.offsetsIn(ctx, topics)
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

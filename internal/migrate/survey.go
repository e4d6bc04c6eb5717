package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pico/pico/internal/config"
	names "github.com/pico/pico/internal/topic"
)

// A standing is how far a topic has come.
type standing string

const (
	absent    standing = "new"
	mirroring standing = "being copied"
	moved     standing = "moved already"
)

// A topic is as one survey found it.
type topic struct {
	name           string
	source, target kadm.TopicDetail
	// marks has its configs of the migration, on Pico.
	marks      config.Values
	standing   standing
	partitions []*partition
	// fault is why it cannot be moved.
	fault error
}

// A span has the offsets from start up to end. No transaction is open before stable.
type span struct{ start, stable, end int64 }

type partition struct {
	*topic
	index    int32
	from, to span
	// origin is where the source started when the partition was made on Pico, or -1. It matters only until the first write.
	origin int64
	// unknown is why a side has not given its offsets.
	unknown error
}

func (p *partition) String() string { return fmt.Sprintf("partition %d of %s", p.index, p.name) }

// lag counts offsets, of which some may have no record.
func (p *partition) lag() int64 { return max(p.from.end-max(p.to.end, p.from.start), 0) }

// survey lists the chosen topics by name, and says what is wrong with each that cannot be moved.
func (m *Migration) survey(ctx context.Context) ([]*topic, error) {
	onPico, err := m.surveyTarget(ctx)
	if err != nil {
		return nil, err
	}
	found, err := m.source.ListTopics(ctx)
	if err != nil {
		return nil, m.source.failed("list the topics", err)
	}
	var all []*topic
	for name, detail := range found {
		if m.config.Topics.MatchString(name) {
			t := cmp.Or(onPico[name], &topic{name: name, standing: absent})
			t.source, all = detail, append(all, t)
			delete(onPico, name)
		}
	}
	for _, t := range onPico {
		if t.marks[config.MirrorSource] == m.source.id {
			t.fault, all = errors.New("the source no longer has it, or hides it; remove Pico's copy with pico migrate abandon --topics NAME"), append(all, t)
		}
	}
	slices.SortFunc(all, func(a, b *topic) int { return cmp.Compare(a.name, b.name) })
	for _, t := range all {
		t.fault = cmp.Or(t.fault, m.checkIdentity(t))
	}
	if err := m.measure(ctx, sound(all)); err != nil {
		return nil, err
	}
	for _, t := range all {
		if t.fault = cmp.Or(t.fault, m.checkOffsets(t)); t.fault != nil {
			m.sayOnce("Topic %s cannot be moved: %v.", t.name, t.fault)
		}
	}
	return all, nil
}

func (m *Migration) surveyTarget(ctx context.Context) (map[string]*topic, error) {
	found, err := m.target.ListTopics(ctx)
	if err != nil {
		return nil, m.target.failed("list the topics", err)
	}
	topics := map[string]*topic{}
	for name, detail := range found {
		if m.config.Topics.MatchString(name) {
			topics[name] = &topic{name: name, target: detail, standing: moved, marks: config.Values{}}
		}
	}
	marks, err := m.describe(ctx, m.target, slices.Collect(maps.Values(topics)), config.MirrorSource, config.EpochBase)
	for name, t := range topics {
		for _, c := range marks[name] {
			t.marks[c.Name] = *c.Value
		}
		if t.marks.Mirroring() {
			t.standing = mirroring
		}
	}
	return topics, err
}

func (m *Migration) checkIdentity(t *topic) error {
	// Kafka has had ids since 2.8.
	sameID := t.source.ID == t.target.ID || t.source.ID == kadm.TopicID{}
	switch from := t.marks[config.MirrorSource]; {
	case t.standing == absent:
	case t.standing == moved && (!sameID || t.marks[config.EpochBase] == ""):
		return errors.New("Pico has another topic of that name; delete that one, or leave this one out of --topics") //nolint:staticcheck // a name
	case t.standing == mirroring && from != m.source.id:
		return fmt.Errorf("it is being copied from cluster %s, and the source is cluster %s", from, m.source.id)
	case !sameID:
		return fmt.Errorf("it was deleted and made again on the source: its id is %s, and that of Pico's copy %s; %s",
			names.ID(t.source.ID).Text(), names.ID(t.target.ID).Text(), startOver)
	case t.standing == mirroring && len(t.target.Partitions) > len(t.source.Partitions):
		return errors.New("it has more partitions on Pico than on the source; " + startOver)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.refused[t.name]
}

const startOver = "to start it over, run pico migrate abandon --topics NAME"

// measure asks Pico first, so that whatever it is found to have, the source has had.
func (m *Migration) measure(ctx context.Context, topics []*topic) error {
	var there []*topic
	for _, t := range topics {
		for index := range int32(len(t.source.Partitions)) {
			t.partitions = append(t.partitions, &partition{topic: t, index: index, origin: -1})
		}
		if t.standing != absent {
			there = append(there, t)
		}
	}
	err := m.target.measure(ctx, there, func(p *partition) *span {
		if int(p.index) >= len(p.target.Partitions) {
			return nil
		}
		return &p.to
	})
	if err = cmp.Or(err, m.readOrigins(ctx, there)); err != nil {
		return err
	}
	return m.source.measure(ctx, topics, func(p *partition) *span { return &p.from })
}

func (s side) measure(ctx context.Context, topics []*topic, spanOf func(*partition) *span) error {
	if len(topics) == 0 {
		return nil
	}
	var listed [3]kadm.ListedOffsets
	var failure error
	for i, list := range []func(context.Context, ...string) (kadm.ListedOffsets, error){s.ListStartOffsets, s.ListCommittedOffsets, s.ListEndOffsets} {
		var err error
		if listed[i], err = list(ctx, namesOf(topics)...); len(listed[i]) == 0 && err != nil {
			return s.failed("list the offsets", err)
		}
		failure = cmp.Or(failure, err)
	}
	for _, p := range partitionsOf(topics) {
		into := spanOf(p)
		if into == nil {
			continue
		}
		for i, offset := range []*int64{&into.start, &into.stable, &into.end} {
			found, ok := listed[i].Lookup(p.name, p.index)
			if *offset = found.Offset; !ok {
				found.Err = cmp.Or(failure, error(kerr.LeaderNotAvailable))
			}
			p.unknown = cmp.Or(p.unknown, s.failed(fmt.Sprint("list the offsets of ", p), found.Err))
		}
	}
	return nil
}

func (m *Migration) checkOffsets(t *topic) error {
	for _, p := range t.partitions {
		switch {
		case p.unknown != nil || t.standing != mirroring:
		case p.to.end > p.from.end:
			return fmt.Errorf("partition %d ends at %d on Pico and at %d on the source, which has lost records; %s", p.index, p.to.end, p.from.end, startOver)
		case p.hasExpired() && !matches(m.config.SkipExpired, t.name):
			return fmt.Errorf("offsets %d to %d of partition %d expired on the source before they were copied; to go on without them, name it in --skip-expired",
				p.owed(), p.from.start-1, p.index)
		}
	}
	return nil
}

// owed is the first offset that has yet to be copied.
func (p *partition) owed() int64 {
	switch {
	case p.to.end > 0:
		return p.to.end
	case p.origin >= 0:
		return p.origin
	}
	return p.from.start
}

func (p *partition) hasExpired() bool { return p.from.start > p.owed() }

func where(topics []*topic, holds func(*topic) bool) []*topic {
	return slices.DeleteFunc(slices.Clone(topics), func(t *topic) bool { return !holds(t) })
}

func sound(topics []*topic) []*topic {
	return where(topics, func(t *topic) bool { return t.fault == nil })
}

func that(are standing, topics []*topic) []*topic {
	return where(sound(topics), func(t *topic) bool { return t.standing == are })
}

func namesOf(topics []*topic) (all []string) {
	for _, t := range topics {
		all = append(all, t.name)
	}
	return all
}

func partitionsOf(topics []*topic) (all []*partition) {
	for _, t := range topics {
		all = append(all, t.partitions...)
	}
	return all
}

func setOf(topics []*topic) (set kadm.TopicsSet) {
	for _, p := range partitionsOf(topics) {
		set.Add(p.name, p.index)
	}
	return set
}

// faults is the command's error, once each topic's own has been said.
func faults(topics []*topic) error {
	if failed := where(topics, func(t *topic) bool { return t.fault != nil }); len(failed) > 0 {
		return fmt.Errorf("%s cannot be moved: %s", count(len(failed), "topic"), some(namesOf(failed)))
	}
	return nil
}

// surveyWhole waits until every partition has given its offsets, and refuses a choice of no topic.
func (m *Migration) surveyWhole(ctx context.Context) (topics []*topic, err error) {
	err = m.persist(ctx, patience, func() error {
		topics, err = m.survey(ctx)
		for _, p := range partitionsOf(sound(topics)) {
			err = cmp.Or(err, p.unknown)
		}
		return err
	})
	if err == nil && len(topics) == 0 {
		err = errNoTopics
	}
	return topics, err
}

var errNoTopics = errors.New("the source has no topic whose whole name --topics matches, or none that this user may describe")

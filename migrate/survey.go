package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/pico/pico/broker/config"
	names "github.com/pico/pico/broker/topic"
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
	// position is its offset in [copyGroup], or nil.
	position *int64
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
		if m.config.Topics.has(name) {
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
		if m.config.Topics.has(name) {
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
	onPico := slices.DeleteFunc(partitionsOf(there), func(p *partition) bool { return int(p.index) >= len(p.target.Partitions) })
	m.target.measure(ctx, onPico, targetSpan)
	m.source.measure(ctx, partitionsOf(topics), sourceSpan)
	return cmp.Or(ctx.Err(), m.readPositions(ctx, there))
}

func sourceSpan(p *partition) *span { return &p.from }
func targetSpan(p *partition) *span { return &p.to }

// measure fills in each partition's span, or why it is unknown. The last stable offset is asked for
// after the end, since records that arrive in between would otherwise look like an open transaction.
func (s side) measure(ctx context.Context, partitions []*partition, spanOf func(*partition) *span) {
	list := func(partitions []*partition, timestamp int64, isolation int8, set func(*span, int64)) {
		s.listOffsets(ctx, partitions, timestamp, isolation, func(p *partition, offset int64, err error) {
			if p.unknown = cmp.Or(p.unknown, err); err == nil {
				set(spanOf(p), offset)
			}
		})
	}
	for chunk := range partitionsInRequests(partitions) {
		list(chunk, latest, readUncommitted, func(into *span, end int64) { *into = span{0, end, end} })
		written := slices.DeleteFunc(slices.Clone(chunk), func(p *partition) bool { return spanOf(p).end == 0 })
		list(written, earliest, readUncommitted, func(into *span, start int64) { into.start, into.end = start, max(start, into.end) })
		list(written, latest, readCommitted, func(into *span, stable int64) { into.stable = min(stable, into.end) })
	}
}

// remeasure is measure for partitions that have given their offsets before. It waits until all have again.
func (m *Migration) remeasure(ctx context.Context, s side, partitions []*partition, spanOf func(*partition) *span) error {
	return m.persist(ctx, patience, func() (err error) {
		s.measure(ctx, partitions, spanOf)
		for _, p := range partitions {
			err, p.unknown = cmp.Or(err, p.unknown), nil
		}
		return err
	})
}

func (m *Migration) checkOffsets(t *topic) error {
	for _, p := range t.partitions {
		switch {
		case p.unknown != nil || t.standing != mirroring:
		case p.to.end > p.from.end:
			return fmt.Errorf("partition %d ends at %d on Pico and at %d on the source, which has lost records; %s", p.index, p.to.end, p.from.end, startOver)
		case p.hasExpired() && !m.config.SkipExpired.has(t.name):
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

// faults is the command's error, once each topic's own has been said.
func faults(topics []*topic) error {
	if failed := where(topics, func(t *topic) bool { return t.fault != nil }); len(failed) > 0 {
		return fmt.Errorf("%s cannot be moved: %s", count(len(failed), "topic"), some(namesOf(failed)))
	}
	return nil
}

// surveyWhole waits until every partition has given its offsets.
func (m *Migration) surveyWhole(ctx context.Context) (topics []*topic, err error) {
	err = m.persist(ctx, patience, func() error {
		topics, err = m.survey(ctx)
		for _, p := range partitionsOf(sound(topics)) {
			err = cmp.Or(err, p.unknown)
		}
		return err
	})
	return topics, err
}

// surveyChosen is surveyWhole with an audit. It refuses a choice of no topic.
func (m *Migration) surveyChosen(ctx context.Context) (topics []*topic, a audit, err error) {
	if topics, err = m.surveyWhole(ctx); err == nil {
		a, err = m.audit(ctx, topics)
	}
	if err == nil && len(topics) == 0 {
		err = errNoTopics
	}
	return topics, a, err
}

var errNoTopics = errors.New("the source has no topic that --topics chooses and that can be copied")

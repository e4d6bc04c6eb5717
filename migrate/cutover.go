package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pico/pico/broker/config"
)

// A stillness is all that must not change on the source during a cutover.
type stillness struct {
	topics    []*topic
	offsets   groupOffsets
	producers map[place]kadm.DescribedProducers
}

// Cutover opens the chosen topics to producers, if the source stays quiet for a time and until all is copied.
func (m *Migration) Cutover(ctx context.Context, quiet time.Duration) error {
	if err := m.probe(ctx); err != nil {
		return err
	}
	all, a, err := m.surveyChosen(ctx)
	var before stillness
	if err = cmp.Or(err, a.unaccepted(m.config.LeaveBehind)); err == nil {
		before, err = m.lookAt(ctx, all)
	}
	if err != nil {
		return fmt.Errorf("%w; nothing was cut over", err)
	}
	if len(before.topics) == 0 {
		m.forgetPositions(ctx, all)
		m.config.Say("All these topics have been cut over already.")
		return nil
	}
	m.config.Say("Watching %s on the source for %v.", count(len(before.topics), "topic"), quiet)
	topics, err := m.finish(ctx, before, quiet)
	if err != nil {
		return fmt.Errorf("%w; nothing was cut over", err)
	}
	if err := m.open(ctx, topics); err != nil {
		return fmt.Errorf("%w; some topics may be open, so run this again", err)
	}
	m.config.Say("Pico now takes producers for %s: %s.", count(len(topics), "topic"), some(namesOf(topics)))
	m.forgetPositions(ctx, slices.Concat(topics, that(moved, all)))
	if err := m.remeasure(ctx, m.source, partitionsOf(topics), sourceSpan); err != nil {
		return fmt.Errorf("%w; the topics are open, and pico migrate verify shows whether the source has taken any more", err)
	}
	for _, p := range partitionsOf(topics) {
		if p.from.end > p.to.end {
			return fmt.Errorf("the source took offsets %d to %d of %v just as it was cut over, and Pico does not have them; %s", p.to.end, p.from.end-1, p, howToRescue)
		}
	}
	return nil
}

func (m *Migration) look(ctx context.Context) (stillness, error) {
	all, err := m.surveyWhole(ctx)
	if err != nil {
		return stillness{}, err
	}
	return m.lookAt(ctx, all)
}

func (m *Migration) lookAt(ctx context.Context, all []*topic) (s stillness, _ error) {
	if err := faults(all); err != nil {
		return s, err
	}
	if missing := that(absent, all); len(missing) > 0 {
		return s, fmt.Errorf("pico migrate copy has not begun on %s", some(namesOf(missing)))
	}
	if s.topics = that(mirroring, all); len(s.topics) == 0 {
		return s, nil
	}
	s.producers = m.source.producers(ctx, partitionsOf(s.topics))
	// A transaction that has only offsets in these topics shows in no other way.
	var groups foundGroups
	err := m.persist(ctx, patience/4, func() (err error) {
		groups, err = m.source.offsetsIn(kadm.RequireStable(ctx), s.topics)
		return err
	})
	if s.offsets = groups.offsets; err == nil && len(groups.hidden) > 0 && !slices.Contains(m.config.LeaveBehind, leftHidden) {
		err = m.source.failed("read the offsets of "+some(groups.hidden), kerr.GroupAuthorizationFailed)
	}
	return s, err
}

// finish copies the rest, and returns the topics as they then are.
func (m *Migration) finish(ctx context.Context, before stillness, quiet time.Duration) ([]*topic, error) {
	if err := sleep(ctx, quiet); err != nil {
		return nil, err
	}
	if _, err := m.checkStill(ctx, before); err != nil {
		return nil, err
	}
	if _, err := m.catchUp(ctx, false); err != nil {
		return nil, err
	}
	// A closure, or a topic that cannot be copied, may have come meanwhile.
	a, err := m.audit(ctx, before.topics)
	if err = cmp.Or(err, a.unaccepted(m.config.LeaveBehind)); err != nil {
		return nil, err
	}
	m.sayChangedACLs(ctx)
	topics, err := m.checkStill(ctx, before)
	if err != nil {
		return nil, err
	}
	for _, p := range partitionsOf(topics) {
		if p.to.end != p.from.end {
			return nil, fmt.Errorf("%v ends at %d on the source, and at %d on Pico", p, p.from.end, p.to.end)
		}
		if p.to.stable < p.to.end {
			return nil, fmt.Errorf("in %v, the source compacted away the end of the transaction at offset %d before that was copied; %s", p, p.to.stable, startOver)
		}
	}
	var groups reckoning
	err = m.persist(ctx, patience/4, func() (err error) {
		groups, err = m.copyOffsets(ctx, topics)
		return err
	})
	if err == nil && len(groups.strangers) > 0 {
		m.config.Say("Pico keeps offsets that the source does not have, of %s.", some(groups.strangers))
	}
	return topics, cmp.Or(err, groups.dispute())
}

var errNotQuiet = errors.New("the source is not quiet")

// checkStill says what has been writing.
func (m *Migration) checkStill(ctx context.Context, before stillness) ([]*topic, error) {
	now, err := m.look(ctx)
	if err != nil {
		return nil, err
	}
	if !slices.Equal(namesOf(now.topics), namesOf(before.topics)) {
		return nil, errors.New("the topics that are being copied have changed meanwhile")
	}
	for i, t := range now.topics {
		var grown int64
		for _, p := range t.partitions {
			if grown += p.from.end; int(p.index) < len(before.topics[i].partitions) {
				grown -= before.topics[i].partitions[p.index].from.end
			}
		}
		if first := slices.IndexFunc(t.partitions, func(p *partition) bool { return p.from.stable < p.from.end }); first >= 0 {
			p := t.partitions[first]
			m.config.Say("A transaction is open in %v, from offset %d%s.", p, p.from.stable, m.blame(ctx, now, t, func(w kadm.DescribedProducer) bool {
				return w.Partition == p.index && w.CurrentTxnStartOffset >= 0
			}))
			err = errNotQuiet
		}
		if grown != 0 {
			m.config.Say("Topic %s has grown by %s%s.", t.name, count(grown, "offset"), m.blame(ctx, now, t, func(w kadm.DescribedProducer) bool {
				return w != before.producers[place{name: t.name, index: w.Partition}][w.ProducerID]
			}))
			err = errNotQuiet
		}
	}
	for _, group := range slices.Sorted(maps.Keys(now.offsets)) {
		if !reflect.DeepEqual(now.offsets[group], before.offsets[group]) {
			m.config.Say("Group %q is still committing.", group)
			err = errNotQuiet
		}
	}
	return now.topics, err
}

// blame names a topic's producers, as far as the source knows them.
func (m *Migration) blame(ctx context.Context, s stillness, t *topic, guilty func(kadm.DescribedProducer) bool) string {
	labels := map[int64]string{}
	for _, p := range t.partitions {
		for id, producer := range s.producers[place{name: t.name, index: p.index}] {
			if guilty(producer) {
				labels[id] = fmt.Sprint("producer ", id)
			}
		}
	}
	if len(labels) == 0 {
		return ""
	}
	transactions, _ := m.source.ListTransactions(ctx, slices.Collect(maps.Keys(labels)), nil) // the numbers will do
	for id, listed := range transactions {
		labels[listed.ProducerID] = fmt.Sprintf("transactional id %q", id)
	}
	return ", through " + some(slices.Sorted(maps.Values(labels)))
}

func (m *Migration) open(ctx context.Context, topics []*topic) error {
	for chunk := range slices.Chunk(namesOf(topics), topicsPerRequest) {
		err := m.persist(ctx, patience, func() error {
			answers, err := m.target.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Op: kadm.DeleteConfig, Name: config.MirrorSource}}, chunk...)
			for _, answer := range answers {
				err = cmp.Or(err, answer.Err)
			}
			return m.target.failed("open the topics", err)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

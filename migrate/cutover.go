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
	"github.com/pico/pico/internal/retry"
)

// A cutover opens the topics on Pico to producers. No topic is opened until the source has been quiet and Pico has all
// of its records.
//
// It observes the source, waits, copies the rest, and checks both before and after that copy that nothing has changed.
// It then copies the groups' offsets, opens the topics, and looks once more for records that arrived at the last moment.
type cutover struct {
	clusters
	leaveHidden bool
	surveyor    *surveyor
	auditor     *auditor
	records     *recordCopier
	groups      *groupCopier
	acls        *aclCopier
	positions   *positionStore
}

// A sourceState is everything that must not change on the source during a cutover.
type sourceState struct {
	topics    []*topic
	groups    foundGroups
	producers map[place]kadm.DescribedProducers
}

func (c *cutover) run(ctx context.Context, quiet time.Duration) error {
	all, a, err := c.auditor.surveyChosen(ctx)
	var before sourceState
	if err = cmp.Or(err, a.unaccepted()); err == nil {
		before, err = c.observe(ctx, all)
	}
	if err != nil {
		return fmt.Errorf("%w; nothing was cut over", err)
	}
	if len(before.topics) == 0 {
		c.positions.forget(ctx, all)
		c.say("All these topics have been cut over already.")
		return nil
	}
	c.say("Watching %s on the source for %v.", count(len(before.topics), "topic"), quiet)
	topics, err := c.finish(ctx, before, quiet)
	if err != nil {
		return fmt.Errorf("%w; nothing was cut over", err)
	}
	if err := c.open(ctx, topics); err != nil {
		return fmt.Errorf("%w; some topics may be open, so run this again", err)
	}
	c.say("Pico now accepts producers for %s: %s.", count(len(topics), "topic"), listFew(namesOf(topics)))
	c.positions.forget(ctx, slices.Concat(topics, inStage(moved, all)))
	if err := c.source.remeasure(ctx, partitionsOf(topics), sourceSpan); err != nil {
		return fmt.Errorf("%w; the topics are open, and pico migrate verify shows whether any more records were written to the source", err)
	}
	for _, p := range partitionsOf(topics) {
		if p.from.end > p.to.end {
			return fmt.Errorf("offsets %d to %d of %v were written to the source during the cutover, and Pico does not have them; %s",
				p.to.end, p.from.end-1, p, howToRescue)
		}
	}
	return nil
}

func (c *cutover) observe(ctx context.Context, all []*topic) (s sourceState, _ error) {
	if err := faults(all); err != nil {
		return s, err
	}
	if missing := inStage(absent, all); len(missing) > 0 {
		return s, fmt.Errorf("pico migrate copy has not started copying %s", listFew(namesOf(missing)))
	}
	s.topics = inStage(mirroring, all)
	if len(s.topics) == 0 {
		return s, nil
	}
	s.producers = c.source.producers(ctx, partitionsOf(s.topics))
	// RequireStable is the only way to notice a transaction that has committed offsets in these topics but no records.
	err := c.retry(ctx, retryTimeout/4, func() (err error) {
		s.groups, err = c.source.offsetsIn(kadm.RequireStable(ctx), s.topics)
		return err
	})
	if err == nil && len(s.groups.hidden) > 0 && !c.leaveHidden {
		err = c.source.failed("read the offsets of "+listFew(s.groups.hidden), kerr.GroupAuthorizationFailed)
	}
	return s, err
}

// finish waits, copies the rest, and returns the topics in their final state.
func (c *cutover) finish(ctx context.Context, before sourceState, quiet time.Duration) ([]*topic, error) {
	if err := retry.Sleep(ctx, quiet); err != nil {
		return nil, err
	}
	if _, err := c.checkQuiet(ctx, before); err != nil {
		return nil, err
	}
	if _, err := c.records.catchUp(ctx, false); err != nil {
		return nil, err
	}
	// A topic may have been closed over HTTP meanwhile, or one created that cannot be copied.
	a, err := c.auditor.audit(ctx, before.topics)
	if err = cmp.Or(err, a.unaccepted()); err != nil {
		return nil, err
	}
	c.acls.sayDifferences(ctx)
	topics, err := c.checkQuiet(ctx, before)
	if err != nil {
		return nil, err
	}
	for _, p := range partitionsOf(topics) {
		if p.to.end != p.from.end {
			return nil, fmt.Errorf("%v ends at %d on the source, and at %d on Pico", p, p.from.end, p.to.end)
		}
		if p.to.stable < p.to.end {
			return nil, fmt.Errorf("in %v, the source compacted away the end of the transaction at offset %d before that was copied; %s",
				p, p.to.stable, startOver)
		}
	}
	var groups offsetDiff
	err = c.retry(ctx, retryTimeout/4, func() (err error) {
		groups, err = c.groups.copy(ctx, topics)
		return err
	})
	if err == nil && len(groups.onlyOnPico) > 0 {
		c.say("Pico keeps offsets that the source does not have, of %s.", listFew(groups.onlyOnPico))
	}
	return topics, cmp.Or(err, groups.conflict())
}

var errNotQuiet = errors.New("the source is not quiet")

// checkQuiet returns errNotQuiet if the source has changed, after reporting what is writing to it.
func (c *cutover) checkQuiet(ctx context.Context, before sourceState) ([]*topic, error) {
	all, err := c.surveyor.surveyComplete(ctx)
	if err != nil {
		return nil, err
	}
	now, err := c.observe(ctx, all)
	if err != nil {
		return nil, err
	}
	if !slices.Equal(namesOf(now.topics), namesOf(before.topics)) {
		return nil, errors.New("the topics that are being copied have changed meanwhile")
	}
	for i, t := range now.topics {
		var grown int64
		for _, p := range t.partitions {
			grown += p.from.end
			if int(p.index) < len(before.topics[i].partitions) {
				grown -= before.topics[i].partitions[p.index].from.end
			}
		}
		if first := slices.IndexFunc(t.partitions, func(p *partition) bool { return p.from.stable < p.from.end }); first >= 0 {
			p := t.partitions[first]
			c.say("A transaction is open in %v, from offset %d%s.", p, p.from.stable, c.nameProducers(ctx, now, t, func(w kadm.DescribedProducer) bool {
				return w.Partition == p.index && w.CurrentTxnStartOffset >= 0
			}))
			err = errNotQuiet
		}
		if grown != 0 {
			c.say("Topic %s has grown by %s%s.", t.name, count(grown, "offset"), c.nameProducers(ctx, now, t, func(w kadm.DescribedProducer) bool {
				return w != before.producers[place{name: t.name, index: w.Partition}][w.ProducerID]
			}))
			err = errNotQuiet
		}
	}
	for _, group := range now.groups.listed.Groups() {
		if now.groups.inTransaction[group] {
			c.say("Group %q has offsets in an open transaction.", group)
			err = errNotQuiet
		} else if offsets := now.groups.offsets[group]; offsets != nil && !reflect.DeepEqual(offsets, before.groups.offsets[group]) {
			c.say("Group %q is still committing.", group)
			err = errNotQuiet
		}
	}
	return now.topics, err
}

// nameProducers names the topic's producers that match, as far as the source knows them.
func (c *cutover) nameProducers(ctx context.Context, s sourceState, t *topic, matches func(kadm.DescribedProducer) bool) string {
	labels := map[int64]string{}
	for _, p := range t.partitions {
		for id, producer := range s.producers[place{name: t.name, index: p.index}] {
			if matches(producer) {
				labels[id] = fmt.Sprint("producer ", id)
			}
		}
	}
	if len(labels) == 0 {
		return ""
	}
	transactions, _ := c.source.ListTransactions(ctx, slices.Collect(maps.Keys(labels)), nil) // if this fails, the producer ids are enough
	for id, listed := range transactions {
		labels[listed.ProducerID] = fmt.Sprintf("transactional id %q", id)
	}
	return ", through " + listFew(slices.Sorted(maps.Values(labels)))
}

func (c *cutover) open(ctx context.Context, topics []*topic) error {
	for chunk := range slices.Chunk(namesOf(topics), topicsPerRequest) {
		err := c.retry(ctx, retryTimeout, func() error {
			responses, err := c.target.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Op: kadm.DeleteConfig, Name: config.MirrorSource}}, chunk...)
			for _, response := range responses {
				err = cmp.Or(err, response.Err)
			}
			return c.target.failed("open the topics", err)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

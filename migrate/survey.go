package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	names "github.com/pico/pico/broker/topic"

	"github.com/pico/pico/broker/config"
)

// A stage is how far a topic's migration has come.
type stage string

const (
	absent    stage = "new"
	mirroring stage = "being copied"
	moved     stage = "moved already"
)

// A topic is what one survey found out about a topic.
type topic struct {
	name           string
	source, target kadm.TopicDetail
	// mirrorConfigs has the configs on Pico that record the migration.
	mirrorConfigs config.Values
	stage         stage
	partitions    []*partition
	// fault is why the topic cannot be moved.
	fault error
}

// A span has the offsets from start up to end. No transaction is open before stable.
type span struct{ start, stable, end int64 }

type partition struct {
	*topic
	index    int32
	from, to span
	// origin is the source's start offset when the partition was created on Pico, or -1. It matters until the first
	// write.
	origin int64
	// position is its offset in [copyGroup], or nil.
	position *int64
	// unknown is set if a side failed to report the partition's offsets.
	unknown error
}

func (p *partition) String() string { return fmt.Sprintf("partition %d of %s", p.index, p.name) }

// lag counts the offsets left to copy. Some of them may have no record.
func (p *partition) lag() int64 { return max(p.from.end-max(p.to.end, p.from.start), 0) }

func (p *partition) isOnPico() bool { return int(p.index) < len(p.target.Partitions) }

func (p *partition) firstUncopied() int64 {
	switch {
	case p.to.end > 0:
		return p.to.end
	case p.origin >= 0:
		return p.origin
	}
	return p.from.start
}

func (p *partition) hasExpired() bool { return p.from.start > p.firstUncopied() }

// A surveyor finds the state of the chosen topics on both sides, and remembers which topics have been given up.
type surveyor struct {
	clusters
	chosen, skipExpired Names
	positions           *positionStore

	mu sync.Mutex
	// givenUp has the error that ended each topic's copy, which a survey would not find again.
	givenUp map[string]error
}

// survey returns the chosen topics, sorted by name, and reports each one that cannot be moved.
func (s *surveyor) survey(ctx context.Context) ([]*topic, error) {
	onPico, err := s.surveyTarget(ctx)
	if err != nil {
		return nil, err
	}
	found, err := s.source.ListTopics(ctx)
	if err != nil {
		return nil, s.source.failed("list the topics", err)
	}
	var all []*topic
	for name, detail := range found {
		if s.chosen.has(name) {
			t := cmp.Or(onPico[name], &topic{name: name, stage: absent})
			t.source, all = detail, append(all, t)
			delete(onPico, name)
		}
	}
	for _, t := range onPico {
		if t.mirrorConfigs[config.MirrorSource] == s.source.id {
			t.fault = errors.New("the source no longer has it, or hides it; remove Pico's copy with pico migrate abandon --topics NAME")
			all = append(all, t)
		}
	}
	slices.SortFunc(all, func(a, b *topic) int { return cmp.Compare(a.name, b.name) })
	for _, t := range all {
		t.fault = cmp.Or(t.fault, s.checkIdentity(t))
	}
	if err := s.measure(ctx, movable(all)); err != nil {
		return nil, err
	}
	for _, t := range all {
		t.fault = cmp.Or(t.fault, s.checkOffsets(t))
		if t.fault != nil {
			s.sayOnce("Topic %s cannot be moved: %v.", t.name, t.fault)
		}
	}
	return all, nil
}

func (s *surveyor) surveyTarget(ctx context.Context) (map[string]*topic, error) {
	found, err := s.target.ListTopics(ctx)
	if err != nil {
		return nil, s.target.failed("list the topics", err)
	}
	topics := map[string]*topic{}
	for name, detail := range found {
		if s.chosen.has(name) {
			topics[name] = &topic{name: name, target: detail, stage: moved}
		}
	}
	mirrorConfigs, err := s.describe(ctx, s.target, slices.Collect(maps.Values(topics)), config.MirrorSource, config.EpochBase)
	for name, t := range topics {
		t.mirrorConfigs = valuesOf(mirrorConfigs[name])
		if t.mirrorConfigs.Mirroring() {
			t.stage = mirroring
		}
	}
	return topics, err
}

func (s *surveyor) checkIdentity(t *topic) error {
	// Kafka has had ids since 2.8.
	sameID := t.source.ID == t.target.ID || t.source.ID == kadm.TopicID{}
	switch from := t.mirrorConfigs[config.MirrorSource]; {
	case t.stage == absent:
	case t.stage == moved && (!sameID || t.mirrorConfigs[config.EpochBase] == ""):
		return errors.New("Pico has another topic of that name; delete that one, or leave this one out of --topics") //nolint:staticcheck // a name
	case t.stage == mirroring && from != s.source.id:
		return fmt.Errorf("it is being copied from cluster %s, and the source is cluster %s", from, s.source.id)
	case !sameID:
		return fmt.Errorf("it was deleted and created again on the source: its id is %s, but Pico's copy has id %s; %s",
			names.ID(t.source.ID).Text(), names.ID(t.target.ID).Text(), startOver)
	case t.stage == mirroring && len(t.target.Partitions) > len(t.source.Partitions):
		return errors.New("it has more partitions on Pico than on the source; " + startOver)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.givenUp[t.name]
}

const startOver = "to start it over, run pico migrate abandon --topics NAME"

// measure reads Pico's offsets before the source's, so that Pico never seems to be ahead.
func (s *surveyor) measure(ctx context.Context, topics []*topic) error {
	for _, t := range topics {
		for index := range int32(len(t.source.Partitions)) {
			t.partitions = append(t.partitions, &partition{topic: t, index: index, origin: -1})
		}
	}
	existing := filter(topics, func(t *topic) bool { return t.stage != absent })
	onPico := filter(partitionsOf(existing), (*partition).isOnPico)
	s.target.measure(ctx, onPico, targetSpan)
	s.source.measure(ctx, partitionsOf(topics), sourceSpan)
	return cmp.Or(ctx.Err(), s.positions.read(ctx, existing))
}

func sourceSpan(p *partition) *span { return &p.from }
func targetSpan(p *partition) *span { return &p.to }

// measure fills in each partition's span, or puts the error in its unknown field. It reads the last stable offset after
// the end offset, or records that arrive in between would look like an open transaction.
func (s side) measure(ctx context.Context, partitions []*partition, spanOf func(*partition) *span) {
	list := func(partitions []*partition, timestamp int64, isolation int8, set func(*span, int64)) {
		s.listOffsets(ctx, partitions, timestamp, isolation, func(p *partition, offset int64, err error) {
			p.unknown = cmp.Or(p.unknown, err)
			if err == nil {
				set(spanOf(p), offset)
			}
		})
	}
	for chunk := range partitionsInRequests(partitions) {
		list(chunk, latest, readUncommitted, func(into *span, end int64) { *into = span{0, end, end} })
		written := filter(chunk, func(p *partition) bool { return spanOf(p).end != 0 })
		list(written, earliest, readUncommitted, func(into *span, start int64) { into.start, into.end = start, max(start, into.end) })
		list(written, latest, readCommitted, func(into *span, stable int64) { into.stable = min(stable, into.end) })
	}
}

// remeasure measures partitions again, and retries until every one has reported its offsets.
func (s side) remeasure(ctx context.Context, partitions []*partition, spanOf func(*partition) *span) error {
	return s.out.retry(ctx, retryTimeout, func() (err error) {
		s.measure(ctx, partitions, spanOf)
		for _, p := range partitions {
			err, p.unknown = cmp.Or(err, p.unknown), nil
		}
		return err
	})
}

func (s *surveyor) checkOffsets(t *topic) error {
	for _, p := range t.partitions {
		switch {
		case p.unknown != nil || t.stage != mirroring:
		case p.to.end > p.from.end:
			return fmt.Errorf("partition %d ends at %d on Pico and at %d on the source, which has lost records; %s", p.index, p.to.end, p.from.end, startOver)
		case p.hasExpired() && !s.skipExpired.has(t.name):
			return fmt.Errorf("offsets %d to %d of partition %d expired on the source before they were copied; to continue without them, name the topic in --skip-expired",
				p.firstUncopied(), p.from.start-1, p.index)
		}
	}
	return nil
}

func movable(topics []*topic) []*topic {
	return filter(topics, func(t *topic) bool { return t.fault == nil })
}

func inStage(want stage, topics []*topic) []*topic {
	return filter(movable(topics), func(t *topic) bool { return t.stage == want })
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

// faults summarizes the topics that cannot be moved. Each topic's own reason has already been reported.
func faults(topics []*topic) error {
	if failed := filter(topics, func(t *topic) bool { return t.fault != nil }); len(failed) > 0 {
		return fmt.Errorf("%s cannot be moved: %s", count(len(failed), "topic"), listFew(namesOf(failed)))
	}
	return nil
}

// surveyComplete retries the survey until every partition has reported its offsets.
func (s *surveyor) surveyComplete(ctx context.Context) (topics []*topic, err error) {
	err = s.retry(ctx, retryTimeout, func() error {
		topics, err = s.survey(ctx)
		for _, p := range partitionsOf(movable(topics)) {
			err = cmp.Or(err, p.unknown)
		}
		return err
	})
	return topics, err
}

var errNoTopics = errors.New("the source has no topic that --topics chooses and that can be copied")

// giveUp excludes a topic from the rest of the command, and returns the first cause that was given for it.
func (s *surveyor) giveUp(t *topic, cause error) error {
	s.mu.Lock()
	cause = cmp.Or(s.givenUp[t.name], cause)
	s.givenUp[t.name] = cause
	s.mu.Unlock()
	s.sayOnce("Topic %s cannot be moved: %v.", t.name, cause)
	return cause
}

// describe returns each topic's configs that have a value: all of them, or only the named ones. It gives up on a topic
// whose configs this user may not read.
func (s *surveyor) describe(ctx context.Context, on side, topics []*topic, only ...string) (map[string][]setting, error) {
	all := map[string][]setting{}
	for chunk := range slices.Chunk(topics, topicsPerRequest) {
		request, asked := kmsg.NewPtrDescribeConfigsRequest(), map[string]*topic{}
		for _, t := range chunk {
			resource := kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name, ConfigNames: only}
			request.Resources = append(request.Resources, resource)
			asked[t.name] = t
		}
		response, err := request.RequestWith(ctx, on.raw)
		if err != nil {
			return nil, on.failed("read the topics' configs", err)
		}
		for _, r := range response.Resources {
			err := on.failed("read the configs of "+r.ResourceName, responseError(r.ErrorCode, r.ErrorMessage))
			if t := asked[r.ResourceName]; t != nil && !retriable(err) {
				t.fault = s.giveUp(t, err)
			} else if err != nil {
				return nil, err
			}
			all[r.ResourceName] = slices.DeleteFunc(r.Configs, func(c setting) bool { return c.Value == nil })
		}
	}
	return all, nil
}

// targetConfigs returns the topics' configs on Pico.
func (s *surveyor) targetConfigs(ctx context.Context, topics []*topic) (map[string]config.View, error) {
	described, err := s.describe(ctx, s.target, topics, config.CleanupPolicy, config.DeleteRetentionMs, config.TimestampType, config.MaxMessageBytes)
	views := map[string]config.View{}
	for _, t := range topics {
		views[t.name] = config.OfTopic(valuesOf(described[t.name]), nil)
	}
	return views, err
}

func valuesOf(described []setting) config.Values {
	values := config.Values{}
	for _, c := range described {
		values[c.Name] = *c.Value
	}
	return values
}

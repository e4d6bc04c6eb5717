package migrate

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/broker/config"
	names "github.com/pico/pico/broker/topic"
)

const (
	// epochLead leaves room for the source's own leaders to change as it is shut down, which clients may see.
	epochLead   = 1000
	callsAtOnce = 16
	// defaultReplicas asks for the default replication factor.
	defaultReplicas = -1
)

// probe finds out whether the target is a Pico that lets this user migrate, and what its defaults are.
func (m *Migration) probe(ctx context.Context) error {
	if m.source.id == "" {
		return errors.New("the source has no cluster id, so it is older than Kafka 0.11")
	}
	answer, err := m.target.create(ctx, "pico-migrate-"+rand.Text(), 1, defaultReplicas, config.Values{config.MirrorSource: m.source.id}, true)
	if errors.Is(err, kerr.InvalidConfig) {
		return fmt.Errorf("--to is not Pico: %w", err)
	}
	m.defaults = map[string]string{}
	for _, c := range answer.Configs {
		if c.Value != nil && c.Name != config.RetentionMs { // --default-retention holds only until the configs are first replaced
			m.defaults[c.Name] = *c.Value
		}
	}
	return m.target.failed("check for an administrator's rights", err)
}

func (s side) create(ctx context.Context, name string, partitions, replicas int, values config.Values, validateOnly bool) (none kmsg.CreateTopicsResponseTopic, _ error) {
	asked := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: int32(partitions), ReplicationFactor: int16(replicas)}
	for name, value := range values {
		asked.Configs = append(asked.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics, request.ValidateOnly = []kmsg.CreateTopicsRequestTopic{asked}, validateOnly
	answer, err := request.RequestWith(ctx, s.raw)
	if err != nil {
		return none, err
	}
	if len(answer.Topics) != 1 {
		return none, fmt.Errorf("the answer has %d topics", len(answer.Topics))
	}
	return answer.Topics[0], answerError(answer.Topics[0].ErrorCode, answer.Topics[0].ErrorMessage)
}

// epochBase is above every leader epoch that a client can have seen.
func (t *topic) epochBase() string {
	base := t.marks.EpochBase()
	for _, p := range t.source.Partitions {
		base = max(base, p.LeaderEpoch+epochLead)
	}
	return strconv.Itoa(int(base))
}

// shape gives Pico the topics, partitions and configs that it lacks. It reports whether there were any.
func (m *Migration) shape(ctx context.Context, topics []*topic, validateOnly bool) (changed bool, _ error) {
	due := where(sound(topics), func(t *topic) bool {
		return t.standing == absent || t.standing == mirroring && !validateOnly && (!m.configured[t.name] || len(t.target.Partitions) < len(t.partitions))
	})
	described, sourceErr := m.describe(ctx, m.source, due)
	had, targetErr := m.describe(ctx, m.target, that(mirroring, due))
	if err := cmp.Or(sourceErr, targetErr); err != nil {
		return false, err
	}
	var calls errgroup.Group
	calls.SetLimit(callsAtOnce)
	for _, t := range sound(due) {
		calls.Go(func() error {
			values, _ := m.translate(described[t.name])
			m.warnOfReplacing(t, had[t.name], values)
			err := m.shapeOne(ctx, t, values, validateOnly)
			if errors.Is(err, kerr.TopicAlreadyExists) { // perhaps by an attempt whose answer was lost
				return forNow(err)
			} else if passing(err) {
				return err
			}
			t.fault = m.refuse(t, err)
			return nil
		})
	}
	if err := calls.Wait(); err != nil || validateOnly {
		return false, err
	}
	for _, t := range due {
		m.configured[t.name] = true
	}
	return len(due) > 0, nil
}

func (m *Migration) shapeOne(ctx context.Context, t *topic, values config.Values, validateOnly bool) error {
	if values[config.EpochBase] = t.epochBase(); t.standing == absent {
		if values[config.MirrorSource] = m.source.id; t.source.ID != (kadm.TopicID{}) {
			values[config.TopicID] = names.ID(t.source.ID).Text()
		}
		_, err := m.target.create(ctx, t.name, len(t.partitions), cmp.Or(len(t.source.Partitions[0].Replicas), defaultReplicas), values, validateOnly)
		return m.target.failed("create it", err)
	}
	if len(t.target.Partitions) < len(t.partitions) {
		answers, err := m.target.UpdatePartitions(ctx, len(t.partitions), t.name)
		if err = cmp.Or(err, answers[t.name].Err); err != nil {
			return m.target.failed("add partitions", err)
		}
	}
	request, asked := kmsg.NewPtrAlterConfigsRequest(), kmsg.AlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		asked.Configs = append(asked.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: name, Value: new(values[name])})
	}
	request.Resources = append(request.Resources, asked)
	answer, err := request.RequestWith(ctx, m.target.raw)
	for i := 0; err == nil && i < len(answer.Resources); i++ {
		err = answerError(answer.Resources[i].ErrorCode, answer.Resources[i].ErrorMessage)
	}
	return m.target.failed("set its configs", err)
}

// refuse gives a topic up for the rest of the command.
func (m *Migration) refuse(t *topic, cause error) error {
	m.mu.Lock()
	cause = cmp.Or(m.refused[t.name], cause)
	m.refused[t.name] = cause
	m.mu.Unlock()
	m.sayOnce("Topic %s cannot be moved: %v.", t.name, cause)
	return cause
}

// trim makes each partition start where the source's does, as far as it has been copied.
func (m *Migration) trim(ctx context.Context, partitions []*partition) error {
	var starts kadm.Offsets
	for _, p := range partitions {
		if start := min(p.from.start, p.to.end); p.unknown == nil && start > p.to.start {
			starts.Add(kadm.Offset{Topic: p.name, Partition: p.index, At: start})
		}
	}
	for chunk := range offsetsInRequests(starts) {
		answers, err := m.target.DeleteRecords(ctx, kadm.OffsetsList(chunk).Offsets())
		if err = cmp.Or(err, answers.Error()); err != nil {
			return m.target.failed("trim", err)
		}
	}
	return nil
}

// Abandon deletes the chosen topics that are still being copied, and with them their groups' offsets.
func (m *Migration) Abandon(ctx context.Context) error {
	onPico, err := m.surveyTarget(ctx)
	if err != nil {
		return err
	}
	chosen := slices.SortedFunc(maps.Values(onPico), func(a, b *topic) int { return cmp.Compare(a.name, b.name) })
	if err := cmp.Or(m.config.Topics.check("--topics", "Pico has no such topic", namesOf(chosen)), faults(chosen)); err != nil {
		return fmt.Errorf("%w; nothing was deleted", err)
	}
	doomed := namesOf(that(mirroring, chosen))
	if len(doomed) == 0 {
		m.config.Say("No such topic is being copied, so nothing was deleted.")
		return nil
	}
	for chunk := range slices.Chunk(doomed, topicsPerRequest) {
		answers, err := m.target.DeleteTopics(ctx, chunk...)
		if err = cmp.Or(err, answers.Error()); err != nil {
			return m.target.failed("delete the topics", err)
		}
	}
	m.config.Say("Deleted Pico's copy of %s: %s.", count(len(doomed), "topic"), some(doomed))
	m.forgetPositions(ctx, nil)
	return nil
}

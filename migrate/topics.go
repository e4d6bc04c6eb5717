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

	names "github.com/pico/pico/broker/topic"

	"github.com/pico/pico/broker/config"
)

const (
	// epochLead keeps Pico's leader epochs above the source's, which still rise while its brokers are shut down.
	epochLead   = 1000
	callsAtOnce = 16
	// defaultReplicas asks for the default replication factor.
	defaultReplicas = -1
)

// A topicCopier creates topics on Pico, and keeps their partitions, configs and start offsets the same as the source's.
type topicCopier struct {
	clusters
	chosen    Names
	surveyor  *surveyor
	positions *positionStore
	// defaults has the default topic configs on Pico. configured has the topics whose configs are up to date.
	defaults   map[string]string
	configured map[string]bool
}

// probe checks that the target is a Pico that lets this user migrate, and reads its default topic configs.
func (c *topicCopier) probe(ctx context.Context) error {
	if c.source.id == "" {
		return errors.New("the source has no cluster id, so it is older than Kafka 0.11")
	}
	response, err := c.target.create(ctx, "pico-migrate-"+rand.Text(), 1, defaultReplicas, config.Values{config.MirrorSource: c.source.id}, true)
	if errors.Is(err, kerr.InvalidConfig) {
		return fmt.Errorf("--to is not Pico: %w", err)
	}
	c.defaults = map[string]string{}
	for _, cfg := range response.Configs {
		if cfg.Value != nil && cfg.Name != config.RetentionMs { // --default-retention applies only until the configs are first replaced
			c.defaults[cfg.Name] = *cfg.Value
		}
	}
	return c.target.failed("check for an administrator's rights", err)
}

func (s side) create(ctx context.Context, name string, partitions, replicas int, values config.Values,
	validateOnly bool) (none kmsg.CreateTopicsResponseTopic, _ error) {
	asked := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: int32(partitions), ReplicationFactor: int16(replicas)}
	for name, value := range values {
		asked.Configs = append(asked.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics, request.ValidateOnly = []kmsg.CreateTopicsRequestTopic{asked}, validateOnly
	response, err := request.RequestWith(ctx, s.raw)
	if err != nil {
		return none, err
	}
	if len(response.Topics) != 1 {
		return none, fmt.Errorf("the response has %d topics", len(response.Topics))
	}
	return response.Topics[0], responseError(response.Topics[0].ErrorCode, response.Topics[0].ErrorMessage)
}

// epochBase returns an epoch above every leader epoch that a client can have seen.
func (t *topic) epochBase() string {
	base := t.mirrorConfigs.EpochBase()
	for _, p := range t.source.Partitions {
		base = max(base, p.LeaderEpoch+epochLead)
	}
	return strconv.Itoa(int(base))
}

// sync gives Pico the topics, partitions and configs that it lacks, and reports whether it changed anything.
func (c *topicCopier) sync(ctx context.Context, topics []*topic, validateOnly bool) (changed bool, _ error) {
	due := filter(movable(topics), func(t *topic) bool {
		return t.stage == absent || t.stage == mirroring && !validateOnly && (!c.configured[t.name] || len(t.target.Partitions) < len(t.partitions))
	})
	described, sourceErr := c.surveyor.describe(ctx, c.source, due)
	had, targetErr := c.surveyor.describe(ctx, c.target, inStage(mirroring, due))
	if err := cmp.Or(sourceErr, targetErr); err != nil {
		return false, err
	}
	var calls errgroup.Group
	calls.SetLimit(callsAtOnce)
	for _, t := range movable(due) {
		calls.Go(func() error {
			values, _ := c.translate(described[t.name])
			c.warnOfReplacing(t, had[t.name], values)
			err := c.syncOne(ctx, t, values, validateOnly)
			if errors.Is(err, kerr.TopicAlreadyExists) { // perhaps created by an attempt whose response was lost
				return asRetriable(err)
			} else if retriable(err) {
				return err
			}
			t.fault = c.surveyor.giveUp(t, err)
			return nil
		})
	}
	if err := calls.Wait(); err != nil || validateOnly {
		return false, err
	}
	for _, t := range due {
		c.configured[t.name] = true
	}
	return len(due) > 0, nil
}

func (c *topicCopier) syncOne(ctx context.Context, t *topic, values config.Values, validateOnly bool) error {
	values[config.EpochBase] = t.epochBase()
	if t.stage == absent {
		values[config.MirrorSource] = c.source.id
		if t.source.ID != (kadm.TopicID{}) {
			values[config.TopicID] = names.ID(t.source.ID).Text()
		}
		_, err := c.target.create(ctx, t.name, len(t.partitions), cmp.Or(len(t.source.Partitions[0].Replicas), defaultReplicas), values, validateOnly)
		return c.target.failed("create it", err)
	}
	if len(t.target.Partitions) < len(t.partitions) {
		responses, err := c.target.UpdatePartitions(ctx, len(t.partitions), t.name)
		if err = cmp.Or(err, responses[t.name].Err); err != nil {
			return c.target.failed("add partitions", err)
		}
	}
	request, asked := kmsg.NewPtrAlterConfigsRequest(), kmsg.AlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		asked.Configs = append(asked.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: name, Value: new(values[name])})
	}
	request.Resources = append(request.Resources, asked)
	response, err := request.RequestWith(ctx, c.target.raw)
	for i := 0; err == nil && i < len(response.Resources); i++ {
		err = responseError(response.Resources[i].ErrorCode, response.Resources[i].ErrorMessage)
	}
	return c.target.failed("set its configs", err)
}

// trim raises each partition's start on Pico to the source's start, but not past what has been copied.
func (c *topicCopier) trim(ctx context.Context, partitions []*partition) error {
	var starts kadm.Offsets
	for _, p := range partitions {
		if start := min(p.from.start, p.to.end); p.unknown == nil && start > p.to.start {
			starts.Add(kadm.Offset{Topic: p.name, Partition: p.index, At: start})
		}
	}
	for chunk := range offsetsInRequests(starts) {
		responses, err := c.target.DeleteRecords(ctx, kadm.OffsetsList(chunk).Offsets())
		if err = cmp.Or(err, responses.Error()); err != nil {
			return c.target.failed("trim", err)
		}
	}
	return nil
}

func (c *topicCopier) abandon(ctx context.Context) error {
	onPico, err := c.surveyor.surveyTarget(ctx)
	if err != nil {
		return err
	}
	chosen := slices.SortedFunc(maps.Values(onPico), func(a, b *topic) int { return cmp.Compare(a.name, b.name) })
	if err := cmp.Or(c.chosen.check("--topics", "Pico has no such topic", namesOf(chosen)), faults(chosen)); err != nil {
		return fmt.Errorf("%w; nothing was deleted", err)
	}
	deleting := namesOf(inStage(mirroring, chosen))
	if len(deleting) == 0 {
		c.say("No such topic is being copied, so nothing was deleted.")
		return nil
	}
	for chunk := range slices.Chunk(deleting, topicsPerRequest) {
		responses, err := c.target.DeleteTopics(ctx, chunk...)
		if err = cmp.Or(err, responses.Error()); err != nil {
			return c.target.failed("delete the topics", err)
		}
	}
	c.say("Deleted Pico's copy of %s: %s.", count(len(deleting), "topic"), listFew(deleting))
	c.positions.forget(ctx, nil)
	return nil
}

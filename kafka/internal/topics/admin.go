package topics

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// useDefault stands for a number of partitions or replicas that is not given.
const useDefault = -1

var errDuplicateTopic = codes.New(kerr.InvalidRequest, "the request names this topic more than once")

// The layouts of the requests.
var (
	CreateLayout = wire.Object(
		wire.Objects(wire.Text, wire.Fixed(6), wire.Objects(wire.Fixed(4), wire.NodeIDs), wire.Objects(wire.Text, wire.Text)),
		wire.Fixed(5))
	DeleteLayout           = wire.Object(wire.Between(0, 5, wire.Texts), wire.Since(6, wire.Objects(wire.Text, wire.Fixed(16))), wire.Fixed(4))
	CreatePartitionsLayout = wire.Object(wire.Objects(wire.Text, wire.Fixed(4), wire.Objects(wire.NodeIDs)), wire.Fixed(5))
	DeleteRecordsLayout    = wire.Object(wire.Objects(wire.Text, wire.Objects(wire.Fixed(12))), wire.Fixed(4))
)

// CreateTopics answers each name once. From v5 it describes the new topics, and from v7 it gives their ids.
func (h Handler) CreateTopics(ctx context.Context, c *wire.Call, req *kmsg.CreateTopicsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, max(wire.RequestTimeout(req.TimeoutMillis), c.Timeout))
	defer cancel()
	mentions := make(map[string]int, len(req.Topics))
	var partitions int64
	for _, asked := range req.Topics {
		mentions[asked.Topic]++
		partitions += int64(max(h.partitionsOf(asked), 1))
	}

	response := kmsg.NewPtrCreateTopicsResponse()
	for _, asked := range req.Topics {
		result := kmsg.NewCreateTopicsResponseTopic()
		result.Topic, result.Configs = asked.Topic, []kmsg.CreateTopicsResponseTopicConfig{}
		var err error
		switch {
		case mentions[asked.Topic] == 0:
			continue
		case mentions[asked.Topic] > 1:
			err = errDuplicateTopic
		case partitions > topic.MaxPartitions:
			err = codes.New(kerr.PolicyViolation, fmt.Sprintf("one request can create at most %d partitions", topic.MaxPartitions))
		default:
			err = h.createTopic(ctx, c, asked, req.ValidateOnly, &result)
		}
		delete(mentions, asked.Topic)
		result.ErrorCode, result.ErrorMessage = codes.WithMessage(c, err)
		response.Topics = append(response.Topics, result)
	}
	return response
}

func (h Handler) createTopic(
	ctx context.Context, c *wire.Call, asked kmsg.CreateTopicsRequestTopic, validateOnly bool, result *kmsg.CreateTopicsResponseTopic,
) error {
	if err := h.Broker.Topics().CheckCreate(ctx, c.Principal, asked.Topic); err != nil {
		return err
	}
	spec, err := h.specOf(asked)
	if err != nil {
		return err
	}
	if validateOnly {
		if err := h.Broker.Topics().CheckSpec(ctx, c.Principal, spec); err != nil {
			return err
		}
		result.TopicID, spec.Configs = topic.ID{1}, h.Broker.Topics().InitialConfigs(spec) // Kafka gives an id that it does not keep
	} else {
		created, err := h.Broker.Topics().Create(ctx, c.Principal, spec)
		if err != nil {
			return err
		}
		result.TopicID, spec = created.ID, created.Spec
	}
	if !c.Principal.May(auth.DescribeConfigs, auth.Topic(asked.Topic)) {
		result.ConfigErrorCode = kerr.TopicAuthorizationFailed.Code
		return nil
	}
	result.NumPartitions, result.ReplicationFactor = int32(spec.Partitions), int16(replicationOf(h.Broker, spec).replicas)
	view := h.Broker.Configs().OfTopic(spec.Configs)
	for _, name := range view.Names() {
		given, _ := view.Lookup(name) // Kafka normalizes a value only in DescribeConfigs
		source, readOnly := lookup.ConfigSource(view, name)
		result.Configs = append(result.Configs, kmsg.CreateTopicsResponseTopicConfig{
			Name: name, Value: &given, Source: int8(source), ReadOnly: readOnly,
		})
	}
	return nil
}

func (h Handler) specOf(asked kmsg.CreateTopicsRequestTopic) (topic.Spec, error) {
	if err := checkReplicas(asked); err != nil {
		return topic.Spec{}, err
	}
	configs := make(config.Values, len(asked.Configs))
	for _, set := range asked.Configs {
		if set.Value == nil {
			return topic.Spec{}, fmt.Errorf("%w: %.100q has a null value", config.ErrInvalid, set.Name)
		}
		configs[set.Name] = *set.Value
	}
	spec := broker.KafkaSpec(asked.Topic, h.partitionsOf(asked), configs)
	spec.ReplicationFactor = max(int(asked.ReplicationFactor), 0)
	if len(asked.ReplicaAssignment) > 0 {
		spec.ReplicationFactor = len(asked.ReplicaAssignment[0].Replicas)
	}
	return spec, spec.Check()
}

func (h Handler) partitionsOf(asked kmsg.CreateTopicsRequestTopic) int {
	switch {
	case len(asked.ReplicaAssignment) > 0:
		return len(asked.ReplicaAssignment)
	case asked.NumPartitions == useDefault:
		return h.Broker.Topics().DefaultPartitions()
	default:
		return int(asked.NumPartitions)
	}
}

// checkReplicas checks only the form of the request. The store does the replicating, so the number of replicas and
// their nodes make no difference.
func checkReplicas(asked kmsg.CreateTopicsRequestTopic) error {
	if len(asked.ReplicaAssignment) == 0 {
		if asked.ReplicationFactor < 1 && asked.ReplicationFactor != useDefault {
			return codes.New(kerr.InvalidReplicationFactor, "the replication factor must be at least 1, or -1 for the default")
		}
		return nil
	}
	if asked.NumPartitions != useDefault || asked.ReplicationFactor != useDefault {
		return codes.New(kerr.InvalidRequest, "with an assignment, the number of partitions and the replication factor must be -1")
	}
	assigned := make([]bool, len(asked.ReplicaAssignment))
	for _, a := range asked.ReplicaAssignment {
		if a.Partition < 0 || int(a.Partition) >= len(assigned) || assigned[a.Partition] || len(a.Replicas) == 0 {
			return codes.New(kerr.InvalidReplicaAssignment, "an assignment must give replicas to each partition once, counting from 0")
		}
		assigned[a.Partition] = true
	}
	return nil
}

// DeleteTopics answers each topic once. From v6 a topic can be given by its id.
func (h Handler) DeleteTopics(ctx context.Context, c *wire.Call, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, max(wire.RequestTimeout(req.TimeoutMillis), c.Timeout))
	defer cancel()
	for i := range req.TopicNames {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &req.TopicNames[i]})
	}
	refOf := func(t kmsg.DeleteTopicsRequestTopic) lookup.Ref {
		return lookup.Ref{Name: wire.EmptyIfNull(t.Topic), ID: t.TopicID, ByID: t.Topic == nil}
	}
	mentions := wire.Mentions(req.Topics, refOf)

	who, _ := c.Principal.WithClusterRight(auth.Delete)
	response := kmsg.NewPtrDeleteTopicsResponse()
	for _, asked := range req.Topics {
		ref, result := refOf(asked), kmsg.DeleteTopicsResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID}
		var err error
		switch {
		case mentions[ref] == 0:
			continue
		case ref.ByID == (ref.ID == topic.ID{}):
			err = codes.New(kerr.InvalidRequest, "give either the topic's name or its id")
		case mentions[ref] > 1:
			err = errDuplicateTopic
		default:
			t := lookup.Find(ctx, h.Broker, who, auth.Describe, ref)
			if t.Err != nil {
				err = t.Err
				break
			}
			result.Topic, result.TopicID = &t.Name, t.ID
			if byName, byID := (lookup.Ref{Name: t.Name}), (lookup.Ref{ID: t.ID, ByID: true}); mentions[byName] == 1 && mentions[byID] == 1 {
				err, mentions[byName], mentions[byID] = errDuplicateTopic, 0, 0
			} else {
				err = h.Broker.Topics().Delete(ctx, who, t.Topic)
			}
			if errors.Is(err, auth.ErrDenied) {
				result.TopicID = ref.ID
			}
		}
		delete(mentions, ref)
		result.ErrorCode, result.ErrorMessage = codes.WithMessage(c, err)
		response.Topics = append(response.Topics, result)
	}
	return response
}

// CreatePartitions answers each name once. Its versions differ only in their encoding.
func (h Handler) CreatePartitions(ctx context.Context, c *wire.Call, req *kmsg.CreatePartitionsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, max(wire.RequestTimeout(req.TimeoutMillis), c.Timeout))
	defer cancel()
	mentions := wire.Mentions(req.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })
	response := kmsg.NewPtrCreatePartitionsResponse()
	for _, asked := range req.Topics {
		err := errDuplicateTopic
		switch mentions[asked.Topic] {
		case 0:
			continue
		case 1:
			err = h.growTopic(ctx, c, asked, req.ValidateOnly)
		}
		delete(mentions, asked.Topic)
		response.Topics = append(response.Topics, kmsg.CreatePartitionsResponseTopic{
			Topic: asked.Topic, ErrorCode: codes.Of(c, err), ErrorMessage: codes.Message(err),
		})
	}
	return response
}

func (h Handler) growTopic(ctx context.Context, c *wire.Call, asked kmsg.CreatePartitionsRequestTopic, dryRun bool) error {
	t := lookup.Named(ctx, h.Broker, c.Principal, auth.Alter, asked.Topic)
	if t.Err != nil {
		return t.Err
	}
	unassigned := func(a kmsg.CreatePartitionsRequestTopicAssignment) bool { return len(a.Replicas) == 0 }
	_, err := h.Broker.Topics().Alter(ctx, c.Principal, t.Topic, dryRun, func(spec *topic.Spec) error {
		switch added := int(asked.Count) - spec.Partitions; {
		case added <= 0:
			return fmt.Errorf("%w: the topic has %d already", topic.ErrInvalidPartitions, spec.Partitions)
		case asked.Assignment != nil && (len(asked.Assignment) != added || slices.ContainsFunc(asked.Assignment, unassigned)):
			return codes.New(kerr.InvalidReplicaAssignment, "an assignment must give replicas to each new partition")
		}
		spec.Partitions = int(asked.Count)
		return nil
	})
	return err
}

type deleteResult = kmsg.DeleteRecordsResponseTopicPartition

// deletion is one partition of a DeleteRecords request.
type deletion struct {
	partition broker.Partition
	before    int64
	result    *deleteResult
}

// DeleteRecords raises the start of each partition, to the last offset given for it.
// Its versions differ only in their encoding.
func (h Handler) DeleteRecords(ctx context.Context, c *wire.Call, req *kmsg.DeleteRecordsRequest) kmsg.Response {
	response := kmsg.NewPtrDeleteRecordsResponse()
	lastOffsets := map[lookup.TopicPartition]int64{}
	for _, asked := range req.Topics {
		for _, p := range asked.Partitions {
			lastOffsets[lookup.TopicPartition{Topic: asked.Topic, Partition: p.Partition}] = p.Offset
		}
	}
	var deletions []deletion
	for _, asked := range req.Topics {
		t := lookup.Named(ctx, h.Broker, c.Principal, auth.Delete, asked.Topic)
		results := make([]deleteResult, 0, len(asked.Partitions))
		for _, p := range asked.Partitions {
			key := lookup.TopicPartition{Topic: asked.Topic, Partition: p.Partition}
			before, first := lastOffsets[key]
			if !first {
				continue
			}
			delete(lastOffsets, key)
			partition, err := t.Partition(p.Partition)
			results = append(results, deleteResult{Partition: p.Partition, LowWatermark: -1, ErrorCode: codes.Of(c, err)})
			if err == nil {
				deletions = append(deletions, deletion{partition, before, &results[len(results)-1]})
			}
		}
		response.Topics = append(response.Topics, kmsg.DeleteRecordsResponseTopic{Topic: asked.Topic, Partitions: results})
	}
	wire.InParallel(c, deletions, func(d deletion) { d.result.ErrorCode = codes.Of(c, d.run(ctx)) })
	response.Topics = wire.JoinRepeats(response.Topics, func(t *kmsg.DeleteRecordsResponseTopic) (string, *[]deleteResult) {
		return t.Topic, &t.Partitions
	})
	return response
}

func (d deletion) run(ctx context.Context) error {
	info, err := d.partition.Stat(ctx)
	if d.before == lookup.LatestOffset {
		d.before = info.End
	}
	if err == nil {
		err = d.partition.Trim(ctx, d.before)
	}
	if err == nil {
		d.result.LowWatermark = max(info.Start, d.before)
	}
	return err
}

package topics

import (
	"context"
	"fmt"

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

// CreateLayout is the layout of the request.
var CreateLayout = wire.Object(
	wire.Objects(wire.Text, wire.Fixed(6), wire.Objects(wire.Fixed(4), wire.NodeIDs), wire.Objects(wire.Text, wire.Text)),
	wire.Fixed(5))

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

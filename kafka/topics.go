package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
)

// useDefault stands for a number of partitions or replicas that is not given.
const useDefault = -1

var (
	errDuplicateTopic    = &refusal{kerr.InvalidRequest, "the request names this topic more than once"}
	errNameOrID          = &refusal{kerr.InvalidRequest, "give either the topic's name or its id"}
	errCountsAndAssigned = &refusal{kerr.InvalidRequest, "with an assignment, the number of partitions and the replication factor must be -1"}
	errReplicationFactor = &refusal{kerr.InvalidReplicationFactor, "the replication factor must be at least 1, or -1 for the default"}
	errAssignment        = &refusal{kerr.InvalidReplicaAssignment, "an assignment must give replicas to each partition once, counting from 0"}
	errTooManyPartitions = &refusal{kerr.PolicyViolation, fmt.Sprintf("one request can create at most %d partitions", topic.MaxPartitions)}
)

// createTopics answers each name once. From v5 it describes what it created, and
// from v7 gives its id.
func (c *conn) createTopics(ctx context.Context, req *kmsg.CreateTopicsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, max(requestTimeout(req.TimeoutMillis), patience(ctx)))
	defer cancel()
	mentions := make(map[string]int, len(req.Topics))
	var partitions int64
	for _, asked := range req.Topics {
		mentions[asked.Topic]++
		partitions += int64(max(c.partitionsOf(asked), 1))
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
			err = errTooManyPartitions
		default:
			err = c.createTopic(ctx, asked, req.ValidateOnly, &result)
		}
		delete(mentions, asked.Topic)
		result.ErrorCode, result.ErrorMessage = c.errorCode(kmsg.CreateTopics, err), errorMessage(err)
		response.Topics = append(response.Topics, result)
	}
	return response
}

func (c *conn) createTopic(ctx context.Context, asked kmsg.CreateTopicsRequestTopic, validateOnly bool, result *kmsg.CreateTopicsResponseTopic) error {
	if err := c.broker.Topics().CheckCreate(ctx, c.principal, asked.Topic); err != nil {
		return err
	}
	spec, err := c.specOf(asked)
	if err != nil {
		return err
	}
	if validateOnly {
		if err := c.broker.Topics().CheckSpec(ctx, c.principal, spec); err != nil {
			return err
		}
		result.TopicID, spec.Configs = topic.ID{1}, c.broker.Topics().InitialConfigs(spec) // Kafka gives an id that it does not keep
	} else {
		created, err := c.broker.Topics().Create(ctx, c.principal, spec)
		if err != nil {
			return err
		}
		result.TopicID, spec = created.ID, created.Spec
	}
	if !c.principal.May(auth.DescribeConfigs, auth.Topic(asked.Topic)) {
		result.ConfigErrorCode = kerr.TopicAuthorizationFailed.Code
		return nil
	}
	result.NumPartitions, result.ReplicationFactor = int32(spec.Partitions), int16(c.replicationOf(spec).replicas)
	view := c.broker.Configs().OfTopic(spec.Configs)
	for _, name := range view.Names() {
		d := describeConfig(view, name, false)
		given, _ := view.Lookup(name) // Kafka normalizes it only when it is described
		result.Configs = append(result.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: name, Value: &given, Source: int8(d.Source), ReadOnly: d.ReadOnly})
	}
	return nil
}

func (c *conn) specOf(asked kmsg.CreateTopicsRequestTopic) (topic.Spec, error) {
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
	spec := broker.KafkaSpec(asked.Topic, c.partitionsOf(asked), configs)
	if spec.ReplicationFactor = max(int(asked.ReplicationFactor), 0); len(asked.ReplicaAssignment) > 0 {
		spec.ReplicationFactor = len(asked.ReplicaAssignment[0].Replicas)
	}
	return spec, spec.Check()
}

func (c *conn) partitionsOf(asked kmsg.CreateTopicsRequestTopic) int {
	switch {
	case len(asked.ReplicaAssignment) > 0:
		return len(asked.ReplicaAssignment)
	case asked.NumPartitions == useDefault:
		return c.broker.Topics().DefaultPartitions()
	default:
		return int(asked.NumPartitions)
	}
}

// checkReplicas checks only the form of what is asked. The store does the
// replicating, so any number of replicas, on any nodes, is as good as another.
func checkReplicas(asked kmsg.CreateTopicsRequestTopic) error {
	if len(asked.ReplicaAssignment) == 0 {
		if asked.ReplicationFactor < 1 && asked.ReplicationFactor != useDefault {
			return errReplicationFactor
		}
		return nil
	}
	if asked.NumPartitions != useDefault || asked.ReplicationFactor != useDefault {
		return errCountsAndAssigned
	}
	assigned := make([]bool, len(asked.ReplicaAssignment))
	for _, a := range asked.ReplicaAssignment {
		if a.Partition < 0 || int(a.Partition) >= len(assigned) || assigned[a.Partition] || len(a.Replicas) == 0 {
			return errAssignment
		}
		assigned[a.Partition] = true
	}
	return nil
}

// deleteTopics answers each topic once. From v6 a topic can be given by its id.
func (c *conn) deleteTopics(ctx context.Context, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, max(requestTimeout(req.TimeoutMillis), patience(ctx)))
	defer cancel()
	for i := range req.TopicNames {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &req.TopicNames[i]})
	}
	refs := make([]topicRef, len(req.Topics))
	mentions := make(map[topicRef]int, len(req.Topics))
	for i, asked := range req.Topics {
		refs[i] = topicRef{id: asked.TopicID, byID: asked.Topic == nil}
		if asked.Topic != nil {
			refs[i].name = *asked.Topic
		}
		mentions[refs[i]]++
	}

	who, _ := c.principal.WithClusterRight(auth.Delete)
	response := kmsg.NewPtrDeleteTopicsResponse()
	for i, ref := range refs {
		result := kmsg.NewDeleteTopicsResponseTopic()
		result.Topic, result.TopicID = req.Topics[i].Topic, ref.id
		var err error
		switch {
		case mentions[ref] == 0:
			continue
		case ref.byID == (ref.id == topic.ID{}):
			err = errNameOrID
		case mentions[ref] > 1:
			err = errDuplicateTopic
		default:
			t := c.findTopicAs(ctx, who, auth.Describe, ref)
			if err = t.err; err != nil {
				break
			}
			result.Topic, result.TopicID = &t.Name, t.ID
			if byName, byID := (topicRef{name: t.Name}), (topicRef{id: t.ID, byID: true}); mentions[byName] == 1 && mentions[byID] == 1 {
				err, mentions[byName], mentions[byID] = errDuplicateTopic, 0, 0
			} else {
				err = c.broker.Topics().Delete(ctx, who, t.Topic)
			}
			if errors.Is(err, auth.ErrDenied) {
				result.TopicID = ref.id
			}
		}
		delete(mentions, ref)
		result.ErrorCode, result.ErrorMessage = c.errorCode(kmsg.DeleteTopics, err), errorMessage(err)
		response.Topics = append(response.Topics, result)
	}
	return response
}

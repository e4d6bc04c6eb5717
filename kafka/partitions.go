package kafka

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/topic"
)

var (
	errNewAssignment = &refusal{kerr.InvalidReplicaAssignment, "an assignment must give replicas to each new partition"}
	errNoElection    = &refusal{kerr.ElectionNotNeeded, "the partition's leader is its preferred replica"}
	errElectionType  = &refusal{kerr.InvalidRequest, "an election is preferred or unclean"}
)

// createPartitions answers each name once. Its versions differ only in their encoding.
func (c *conn) createPartitions(ctx context.Context, req *kmsg.CreatePartitionsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, max(requestTimeout(req.TimeoutMillis), patience(ctx)))
	defer cancel()
	mentions := map[string]int{}
	for _, asked := range req.Topics {
		mentions[asked.Topic]++
	}
	response := kmsg.NewPtrCreatePartitionsResponse()
	for _, asked := range req.Topics {
		var err error = errDuplicateTopic
		switch mentions[asked.Topic] {
		case 0:
			continue
		case 1:
			err = c.growTopic(ctx, asked, req.ValidateOnly)
		}
		delete(mentions, asked.Topic)
		response.Topics = append(response.Topics, kmsg.CreatePartitionsResponseTopic{
			Topic: asked.Topic, ErrorCode: c.errorCode(kmsg.CreatePartitions, err), ErrorMessage: errorMessage(err),
		})
	}
	return response
}

func (c *conn) growTopic(ctx context.Context, asked kmsg.CreatePartitionsRequestTopic, dryRun bool) error {
	t := c.findTopic(ctx, auth.Alter, topicRef{name: asked.Topic})
	if t.err != nil {
		return t.err
	}
	unassigned := func(a kmsg.CreatePartitionsRequestTopicAssignment) bool { return len(a.Replicas) == 0 }
	_, err := c.broker.Topics().Alter(ctx, c.principal, t.Topic, dryRun, func(spec *topic.Spec) error {
		switch added := int(asked.Count) - spec.Partitions; {
		case added <= 0:
			return fmt.Errorf("%w: the topic has %d already", topic.ErrInvalidPartitions, spec.Partitions)
		case asked.Assignment != nil && (len(asked.Assignment) != added || slices.ContainsFunc(asked.Assignment, unassigned)):
			return errNewAssignment
		}
		spec.Partitions = int(asked.Count)
		return nil
	})
	return err
}

// electLeaders finds no election needed, as the leader is always the first replica. For null topics
// Kafka lists each topic with those of its partitions that needed one. v1 adds unclean elections.
func (c *conn) electLeaders(ctx context.Context, req *kmsg.ElectLeadersRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	const uncleanElection = 1
	response := kmsg.NewPtrElectLeadersResponse()
	who, refused := c.principal.WithClusterRight(auth.Alter)
	if refused == nil && req.ElectionType != 0 && req.ElectionType != uncleanElection && (req.Topics == nil || len(req.Topics) > 0) {
		refused = errElectionType
	}
	if response.ErrorCode = c.errorCode(kmsg.ElectLeaders, refused); refused == nil && req.Topics == nil {
		names, err := c.topicNames(who)
		for _, name := range names {
			if response.Topics = append(response.Topics, kmsg.ElectLeadersResponseTopic{Topic: name}); !c.reserve(len(name)) {
				return nil
			}
		}
		response.ErrorCode = c.errorCode(kmsg.ElectLeaders, err)
	}
	for _, asked := range req.Topics {
		t, result := c.findTopicAs(ctx, who, auth.Describe, topicRef{name: asked.Topic}), kmsg.ElectLeadersResponseTopic{Topic: asked.Topic}
		for _, index := range asked.Partitions {
			_, err := c.partition(t, index)
			err = cmp.Or(refused, err, error(errNoElection))
			result.Partitions = append(result.Partitions, kmsg.ElectLeadersResponseTopicPartition{
				Partition: index, ErrorCode: c.errorCode(kmsg.ElectLeaders, err), ErrorMessage: errorMessage(err),
			})
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

// listPartitionReassignments lists none: each is done at once, as a partition's data never moves.
func (c *conn) listPartitionReassignments(context.Context, *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	err := c.principal.Check(auth.Describe, auth.Cluster())
	return &kmsg.ListPartitionReassignmentsResponse{ErrorCode: c.errorCode(kmsg.ListPartitionReassignments, err), ErrorMessage: errorMessage(err)}
}

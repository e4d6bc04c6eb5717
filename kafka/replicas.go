package kafka

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
)

// maxReplicas keeps a topic with an absurd replication factor from swelling Metadata.
const maxReplicas = 32

var (
	errNoReassignment = &refusal{kerr.NoReassignmentInProgress, "no reassignment is in progress"}
	errNoReplicas     = &refusal{kerr.InvalidReplicaAssignment, "a partition needs at least one replica"}
	errFactorChange   = &refusal{kerr.InvalidReplicationFactor, "the request does not allow the replication factor to change"}
	errUnevenFactor   = &refusal{kerr.InvalidReplicaAssignment, "all the partitions of a topic have the same number of replicas"}
	errLogDir         = &refusal{kerr.LogDirNotFound, "the only directory is " + config.LogDir}
)

// replication is how many replicas a topic's partitions are shown to have, and how many in sync.
//
// The store does the replicating, and any node can serve any partition from it, so no replica is
// ever behind. But monitors compare these counts with min.insync.replicas, and tools that manage
// topics compare the first with the replication factor that they asked for.
type replication struct{ replicas, inSync int }

func (c *conn) replicationOf(spec topic.Spec) replication {
	minimum := int(min(c.broker.Configs().OfTopic(spec.Configs).Int(config.MinInSyncReplicas), maxReplicas-1))
	replicas := min(spec.ReplicationFactor, maxReplicas)
	switch {
	case replicas > 0:
	case spec.Internal():
		replicas = max(config.OffsetsTopicReplicas, minimum+1)
	case minimum > 1:
		replicas = minimum + 1
	default:
		replicas = 1
	}
	if replicas < minimum { // appends succeed all the same, so this must not look like an outage
		return replication{replicas, minimum + 1}
	}
	return replication{replicas, replicas}
}

// replicaNodes names count live nodes, the leader first. Nodes repeat if there are too few, as
// tools take an id that is not a broker's for a replica that is offline.
func (c *conn) replicaNodes(leader int32, count int) []int32 {
	ids := append(make([]int32, 0, count), leader)
	if count == 1 {
		return ids
	}
	nodes := []int32{leader}
	for _, n := range c.broker.Cluster().Nodes() {
		nodes = append(nodes, n.ID)
	}
	slices.Sort(nodes)
	nodes = slices.Compact(nodes)
	for next := slices.Index(nodes, leader) + 1; len(ids) < count; next++ {
		ids = append(ids, nodes[next%len(nodes)])
	}
	return ids
}

// alterPartitionReassignments changes the replication factor that a topic shows, which is done at
// once. It refuses to move a leader, as the cluster places those. v1 can forbid a change of factor.
func (c *conn) alterPartitionReassignments(ctx context.Context, req *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, max(requestTimeout(req.TimeoutMillis), patience(ctx)))
	defer cancel()
	response := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	who, denied := c.principal.WithClusterRight(auth.Alter)
	response.ErrorCode, response.ErrorMessage = c.errorCode(kmsg.AlterPartitionAssignments, denied), errorMessage(denied)
	response.AllowReplicationFactorChange = req.AllowReplicationFactorChange
	for _, asked := range req.Topics {
		t := foundTopic{err: denied}
		if denied == nil {
			t = c.findTopicAs(ctx, who, auth.Describe, topicRef{name: asked.Topic})
		}
		result := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: asked.Topic}
		for i, err := range c.reassign(ctx, who, t, asked.Partitions, req.AllowReplicationFactorChange) {
			result.Partitions = append(result.Partitions, kmsg.AlterPartitionAssignmentsResponseTopicPartition{
				Partition: asked.Partitions[i].Partition, ErrorCode: c.errorCode(kmsg.AlterPartitionAssignments, err), ErrorMessage: errorMessage(err),
			})
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

// reassign returns an error or nil for each partition.
func (c *conn) reassign(
	ctx context.Context, who auth.Principal, t foundTopic, asked []kmsg.AlterPartitionAssignmentsRequestTopicPartition, factorMayChange bool,
) []error {
	errs, factor := make([]error, len(asked)), 0
	if t.err != nil {
		return eachOr(errs, t.err, len(errs))
	}
	shown := c.replicationOf(t.Spec)
	for i, p := range asked {
		switch _, err := c.partition(t, p.Partition); {
		case err != nil:
			errs[i] = err
		case p.Replicas == nil:
			errs[i] = errNoReassignment
		case len(p.Replicas) == 0:
			errs[i] = errNoReplicas
		case len(p.Replicas) != shown.replicas && !factorMayChange:
			errs[i] = errFactorChange
		case factor != 0 && len(p.Replicas) != factor:
			errs[i] = errUnevenFactor
		default:
			if errs[i] = c.checkLeaderStays(t.Topic, p.Partition, p.Replicas[0]); errs[i] == nil {
				factor = len(p.Replicas)
			}
		}
	}
	if factor == 0 || factor == t.ReplicationFactor {
		return errs
	}
	_, err := c.broker.Topics().Alter(ctx, who, t.Topic, false, func(spec *topic.Spec) error {
		spec.ReplicationFactor = factor
		return nil
	})
	for i := range errs {
		errs[i] = cmp.Or(errs[i], err)
	}
	return errs
}

func (c *conn) checkLeaderStays(t *broker.Topic, index, wanted int32) error {
	owner, found := c.broker.Cluster().OwnerOfStream(t.Streams[index])
	if !found || owner.ID == wanted {
		return nil
	}
	return &refusal{kerr.InvalidReplicaAssignment, fmt.Sprintf(
		"Pico places the leaders itself, so the first replica must stay node %d; pico admin transfer moves a partition, and pico admin set-slots drains a node", owner.ID)}
}

// alterReplicaLogDirs can only leave a partition where it is. Its versions differ only in their encoding.
func (c *conn) alterReplicaLogDirs(ctx context.Context, req *kmsg.AlterReplicaLogDirsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	who, denied := c.principal.WithClusterRight(auth.Alter)
	response := kmsg.NewPtrAlterReplicaLogDirsResponse()
	for _, dir := range req.Dirs {
		refused := denied
		if refused == nil && dir.Dir != config.LogDir {
			refused = errLogDir
		}
		for _, asked := range dir.Topics {
			t, result := foundTopic{err: refused}, kmsg.AlterReplicaLogDirsResponseTopic{Topic: asked.Topic}
			if refused == nil {
				t = c.findTopicAs(ctx, who, auth.Describe, topicRef{name: asked.Topic})
			}
			for _, index := range asked.Partitions {
				_, err := c.partition(t, index)
				result.Partitions = append(result.Partitions, kmsg.AlterReplicaLogDirsResponseTopicPartition{
					Partition: index, ErrorCode: c.errorCode(kmsg.AlterReplicaLogDirs, err),
				})
			}
			response.Topics = append(response.Topics, result)
		}
	}
	response.Topics = joinRepeats(response.Topics, func(t *kmsg.AlterReplicaLogDirsResponseTopic) (string, *[]kmsg.AlterReplicaLogDirsResponseTopicPartition) {
		return t.Topic, &t.Partitions
	})
	return response
}

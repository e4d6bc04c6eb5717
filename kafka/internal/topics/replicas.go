package topics

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// maxReplicas keeps a topic with an absurd replication factor from swelling Metadata.
const maxReplicas = 32

var errNoElection = codes.New(kerr.ElectionNotNeeded, "the partition's leader is its preferred replica")

// The layouts of the requests.
var (
	AlterReassignmentsLayout = wire.Object(
		wire.Fixed(4), wire.Since(1, wire.Fixed(1)), wire.Objects(wire.Text, wire.Objects(wire.Fixed(4), wire.NodeIDs)))
	ElectLeadersLayout      = wire.Object(wire.Since(1, wire.Fixed(1)), wire.TopicsAndIndexes, wire.Fixed(4))
	ListReassignmentsLayout = wire.Object(wire.Fixed(4), wire.TopicsAndIndexes)
)

// replication is how many replicas a topic's partitions are shown to have, and how many in sync.
//
// The store does the replicating, and any node can serve any partition from it, so no replica is
// ever behind. But monitors compare these counts with min.insync.replicas, and tools that manage
// topics compare the number of replicas with the factor that they asked for.
type replication struct{ replicas, inSync int }

func replicationOf(b *broker.Broker, spec topic.Spec) replication {
	minimum := int(min(b.Configs().OfTopic(spec.Configs).Int(config.MinInSyncReplicas), maxReplicas-1))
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

// replicaNodes names count live nodes, the leader first. Nodes repeat if there are too few, because tools treat an id
// that is not a live broker's as an offline replica.
func replicaNodes(live *cluster.Membership, leader int32, count int) []int32 {
	ids := append(make([]int32, 0, count), leader)
	if count == 1 {
		return ids
	}
	nodes := []int32{leader}
	for _, n := range live.Nodes() {
		nodes = append(nodes, n.ID)
	}
	slices.Sort(nodes)
	nodes = slices.Compact(nodes)
	for next := slices.Index(nodes, leader) + 1; len(ids) < count; next++ {
		ids = append(ids, nodes[next%len(nodes)])
	}
	return ids
}

// AlterPartitionReassignments changes the replication factor that a topic shows, at once. It refuses to move a
// leader, because the cluster places leaders itself. v1 can forbid a change of factor.
func (h Handler) AlterPartitionReassignments(ctx context.Context, c *wire.Call, req *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, max(wire.RequestTimeout(req.TimeoutMillis), c.Timeout))
	defer cancel()
	response := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	who, denied := c.Principal.WithClusterRight(auth.Alter)
	response.ErrorCode, response.ErrorMessage = codes.WithMessage(c, denied)
	response.AllowReplicationFactorChange = req.AllowReplicationFactorChange
	for _, asked := range req.Topics {
		t := lookup.FindUnless(ctx, denied, h.Broker, who, auth.Describe, lookup.Ref{Name: asked.Topic})
		result := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: asked.Topic}
		for i, err := range h.reassign(ctx, who, t, asked.Partitions, req.AllowReplicationFactorChange) {
			result.Partitions = append(result.Partitions, kmsg.AlterPartitionAssignmentsResponseTopicPartition{
				Partition: asked.Partitions[i].Partition, ErrorCode: codes.Of(c, err), ErrorMessage: codes.Message(err),
			})
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

// reassign returns an error or nil for each partition.
func (h Handler) reassign(
	ctx context.Context, who auth.Principal, t lookup.Topic, asked []kmsg.AlterPartitionAssignmentsRequestTopicPartition, factorMayChange bool,
) []error {
	if t.Err != nil {
		return slices.Repeat([]error{t.Err}, len(asked))
	}
	errs, factor := make([]error, len(asked)), 0
	shown := replicationOf(h.Broker, t.Spec)
	for i, p := range asked {
		switch _, err := t.Partition(p.Partition); {
		case err != nil:
			errs[i] = err
		case p.Replicas == nil:
			errs[i] = codes.New(kerr.NoReassignmentInProgress, "no reassignment is in progress")
		case len(p.Replicas) == 0:
			errs[i] = codes.New(kerr.InvalidReplicaAssignment, "a partition needs at least one replica")
		case len(p.Replicas) != shown.replicas && !factorMayChange:
			errs[i] = codes.New(kerr.InvalidReplicationFactor, "the request does not allow the replication factor to change")
		case factor != 0 && len(p.Replicas) != factor:
			errs[i] = codes.New(kerr.InvalidReplicaAssignment, "all the partitions of a topic have the same number of replicas")
		default:
			errs[i] = h.checkLeaderStays(t.Topic, p.Partition, p.Replicas[0])
			if errs[i] == nil {
				factor = len(p.Replicas)
			}
		}
	}
	if factor == 0 || factor == t.ReplicationFactor {
		return errs
	}
	_, err := h.Broker.Topics().Alter(ctx, who, t.Topic, false, func(spec *topic.Spec) error {
		spec.ReplicationFactor = factor
		return nil
	})
	for i := range errs {
		errs[i] = cmp.Or(errs[i], err)
	}
	return errs
}

func (h Handler) checkLeaderStays(t *broker.Topic, index, wanted int32) error {
	owner, found := h.Broker.Cluster().OwnerOfStream(t.Streams[index])
	if !found || owner.ID == wanted {
		return nil
	}
	return codes.New(kerr.InvalidReplicaAssignment, fmt.Sprintf("Pico places the leaders itself, so the first replica must stay node %d; "+
		"pico admin transfer moves a partition, and pico admin set-slots drains a node", owner.ID))
}

// ElectLeaders finds that no election is needed, because the leader is always the first replica. For null topics it
// lists every topic with no partitions, as Kafka does when none needed an election. v1 adds unclean elections.
func (h Handler) ElectLeaders(ctx context.Context, c *wire.Call, req *kmsg.ElectLeadersRequest) kmsg.Response {
	const uncleanElection = 1
	response := kmsg.NewPtrElectLeadersResponse()
	who, refused := c.Principal.WithClusterRight(auth.Alter)
	if refused == nil && req.ElectionType != 0 && req.ElectionType != uncleanElection && (req.Topics == nil || len(req.Topics) > 0) {
		refused = codes.New(kerr.InvalidRequest, "an election is preferred or unclean")
	}
	response.ErrorCode = codes.Of(c, refused)
	if refused == nil && req.Topics == nil {
		names, err := lookup.AllNames(c, h.Broker, who)
		for _, name := range names {
			response.Topics = append(response.Topics, kmsg.ElectLeadersResponseTopic{Topic: name})
			if !c.Reserve(len(name)) {
				return nil
			}
		}
		response.ErrorCode = codes.Of(c, err)
	}
	for _, asked := range req.Topics {
		t, result := lookup.Named(ctx, h.Broker, who, auth.Describe, asked.Topic), kmsg.ElectLeadersResponseTopic{Topic: asked.Topic}
		for _, index := range asked.Partitions {
			_, err := t.Partition(index)
			err = cmp.Or(refused, err, errNoElection)
			result.Partitions = append(result.Partitions, kmsg.ElectLeadersResponseTopicPartition{
				Partition: index, ErrorCode: codes.Of(c, err), ErrorMessage: codes.Message(err),
			})
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

// ListPartitionReassignments lists none. A reassignment finishes at once, because a partition's data never moves.
func ListPartitionReassignments(_ context.Context, c *wire.Call, _ *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	err := c.Principal.Check(auth.Describe, auth.Cluster())
	return &kmsg.ListPartitionReassignmentsResponse{ErrorCode: codes.Of(c, err), ErrorMessage: codes.Message(err)}
}

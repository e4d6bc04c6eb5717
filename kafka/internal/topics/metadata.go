// Package topics answers the APIs that describe, create, change and delete topics and their partitions.
// It calls only the broker.
package topics

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// maxDescribedPartitions is Kafka's max.request.partition.size.limit.
const maxDescribedPartitions = 2000

// The layouts of the requests.
var (
	MetadataLayout = wire.Object(
		wire.Objects(wire.Since(10, wire.Fixed(16)), wire.Text), wire.Since(4, wire.Fixed(1)), wire.Between(8, 10, wire.Fixed(1)),
		wire.Since(8, wire.Fixed(1)))
	DescribePartitionsLayout = wire.Object(wire.Objects(wire.Text), wire.Fixed(4), wire.Optional(wire.Object(wire.Text, wire.Fixed(4))))
)

// Handler answers the APIs about topics and their partitions.
type Handler struct{ Broker *broker.Broker }

// Metadata describes the nodes and topics. Null asks for all topics, as does an empty list in v0. Before v4 a client
// cannot decline to have a missing topic created, and from v12 it can ask by id.
func (h Handler) Metadata(ctx context.Context, c *wire.Call, req *kmsg.MetadataRequest) kmsg.Response {
	response := kmsg.NewPtrMetadataResponse()
	byID := func(t kmsg.MetadataRequestTopic) bool { return t.Topic == nil || t.TopicID != topic.ID{} }
	if req.Version < 12 && slices.ContainsFunc(req.Topics, byID) {
		for _, asked := range req.Topics {
			refused := kmsg.NewMetadataResponseTopic()
			refused.ErrorCode, refused.Topic, refused.TopicID = c.Count(kerr.InvalidRequest), new(wire.EmptyIfNull(asked.Topic)), asked.TopicID
			response.Topics = append(response.Topics, refused)
		}
		return response
	}
	h.Broker.Cluster().AwaitHandovers(ctx)
	h.listNodes(c, response)
	defer h.listNodes(c, response) // a node that joins meanwhile may be named as a leader
	response.ClusterID = new(h.Broker.ClusterID())
	response.ControllerID = h.Broker.Cluster().ID() // any node can make any change
	if req.IncludeClusterAuthorizedOperations {
		response.AuthorizedOperations = lookup.Operations(c.Principal, auth.Cluster())
	}

	if req.Topics == nil || req.Version == 0 && len(req.Topics) == 0 {
		topics, err := lookup.All(c, h.Broker, c.Principal)
		if err != nil {
			// No field can report the error, and a short list would tell the client that topics were deleted.
			c.Drop(fmt.Errorf("list the topics: %w", err))
			return nil
		}
		if !c.Reserve(describedBytes(h.Broker, topics...)) {
			return nil
		}
		response.Topics = wire.Convert(topics, func(t *broker.Topic) kmsg.MetadataResponseTopic { return h.describeTopic(c, req, t) })
		return response
	}

	refs := askedTopics(req)
	ctx = lookup.Preload(ctx, h.Broker, refs, func(ref lookup.Ref) string { return ref.Name })
	for _, ref := range refs {
		if t := h.findOrCreateTopic(ctx, c, req, ref); t.Err == nil {
			if !c.Reserve(describedBytes(h.Broker, t.Topic)) {
				return nil
			}
			response.Topics = append(response.Topics, h.describeTopic(c, req, t.Topic))
		} else {
			failed := kmsg.NewMetadataResponseTopic()
			failed.ErrorCode, failed.TopicID = codes.Of(c, t.Err), ref.ID
			if !ref.ByID {
				failed.Topic = &ref.Name
				if req.IncludeTopicAuthorizedOperations && !errors.Is(t.Err, auth.ErrDenied) {
					failed.AuthorizedOperations = lookup.Operations(c.Principal, auth.Topic(ref.Name))
				}
			}
			response.Topics = append(response.Topics, failed)
		}
	}
	return response
}

// askedTopics lists each topic once. As on Kafka, names are ignored if the request has any ids.
func askedTopics(req *kmsg.MetadataRequest) []lookup.Ref {
	var refs []lookup.Ref
	seen := make(map[lookup.Ref]bool, len(req.Topics))
	for _, asked := range req.Topics {
		ref := lookup.Ref{ID: asked.TopicID, ByID: true}
		if asked.Topic != nil && ref.ID == (topic.ID{}) {
			ref = lookup.Ref{Name: *asked.Topic}
		}
		if !seen[ref] {
			seen[ref] = true
			refs = append(refs, ref)
		}
	}
	if slices.ContainsFunc(refs, func(ref lookup.Ref) bool { return ref.ByID }) {
		return slices.DeleteFunc(refs, func(ref lookup.Ref) bool { return !ref.ByID })
	}
	return refs
}

func (h Handler) findOrCreateTopic(ctx context.Context, c *wire.Call, req *kmsg.MetadataRequest, ref lookup.Ref) lookup.Topic {
	if ref.ByID {
		return lookup.Find(ctx, h.Broker, c.Principal, auth.Describe, ref)
	}
	if req.Version >= 4 && !req.AllowAutoTopicCreation || topic.CheckKafkaName(ref.Name) != nil {
		return lookup.Valid(ctx, h.Broker, c.Principal, auth.Describe, ref.Name)
	}
	t, err := h.Broker.Topics().AutoCreate(ctx, c.Principal, ref.Name)
	return lookup.Topic{Topic: t, Err: err}
}

// describedBytes estimates the size of topics in a response.
func describedBytes(b *broker.Broker, topics ...*broker.Topic) (total int) {
	const each = 28 // for a topic, or a partition before its replicas
	for _, t := range topics {
		shown := replicationOf(b, t.Spec)
		total += len(t.Name) + each + len(t.Streams)*(each+4*(shown.replicas+shown.inSync))
	}
	return total
}

func (h Handler) describeTopic(c *wire.Call, req *kmsg.MetadataRequest, t *broker.Topic) kmsg.MetadataResponseTopic {
	described := kmsg.NewMetadataResponseTopic()
	described.Topic, described.TopicID, described.IsInternal = &t.Name, t.ID, t.Internal()
	if req.IncludeTopicAuthorizedOperations {
		described.AuthorizedOperations = lookup.Operations(c.Principal, auth.Topic(t.Name))
	}
	described.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(t.Streams))
	shown := replicationOf(h.Broker, t.Spec)
	for i := range described.Partitions {
		described.Partitions[i] = h.describePartition(c, t, int32(i), shown)
	}
	return described
}

func (h Handler) describePartition(c *wire.Call, t *broker.Topic, index int32, shown replication) kmsg.MetadataResponseTopicPartition {
	described, first := kmsg.MetadataResponseTopicPartition{Partition: index}, h.Broker.Cluster().ID()
	p, _ := h.Broker.Partition(c.Principal, t, index) // the topic has this partition
	if owner, found := p.Owner(); found {
		described.Leader, described.LeaderEpoch, first = owner.ID, owner.Epoch, owner.ID
	} else {
		described.Leader, described.LeaderEpoch, described.ErrorCode = cluster.NoNode, lookup.NoEpoch, c.Count(kerr.LeaderNotAvailable)
	}
	described.Replicas = replicaNodes(h.Broker.Cluster(), first, shown.replicas)
	described.ISR = described.Replicas
	for len(described.ISR) < shown.inSync {
		described.ISR = append(described.ISR, first)
	}
	return described
}

// listNodes adds the nodes that the response lacks.
func (h Handler) listNodes(c *wire.Call, response *kmsg.MetadataResponse) {
	for _, e := range lookup.Endpoints(c.Client, h.Broker.Cluster()) {
		if !slices.ContainsFunc(response.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == e.Node }) {
			response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: e.Node, Host: e.Host, Port: e.Port})
		}
	}
}

// DescribeTopicPartitions is Metadata in pages, in order of name and partition. No topics means all.
func (h Handler) DescribeTopicPartitions(ctx context.Context, c *wire.Call, req *kmsg.DescribeTopicPartitionsRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeTopicPartitionsResponse()
	names := wire.Convert(req.Topics, func(t kmsg.DescribeTopicPartitionsRequestTopic) string { return t.Topic })
	var cursor kmsg.DescribeTopicPartitionsRequestCursor
	if req.Cursor != nil {
		cursor = *req.Cursor
		if cursor.Partition < 0 || len(names) > 0 && !slices.Contains(names, cursor.Topic) {
			for _, name := range names {
				refused := kmsg.NewDescribeTopicPartitionsResponseTopic()
				refused.Topic, refused.ErrorCode = &name, c.Count(kerr.InvalidRequest)
				response.Topics = append(response.Topics, refused)
			}
			return response
		}
	}
	if len(names) == 0 {
		var err error
		if names, err = lookup.AllNames(c, h.Broker, c.Principal); err != nil {
			c.Drop(fmt.Errorf("list the topics: %w", err)) // as for Metadata
			return nil
		}
	}
	slices.Sort(names)
	first, _ := slices.BinarySearch(names, cursor.Topic)
	room := max(min(req.ResponsePartitionLimit, maxDescribedPartitions), 1)
	for _, name := range slices.Compact(names[first:]) {
		if name != cursor.Topic {
			cursor.Partition = 0
		}
		if room == 0 {
			response.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			break
		}
		page, more := h.describePage(ctx, c, name, cursor.Partition, room)
		response.Topics, room = append(response.Topics, page), room-int32(len(page.Partitions))
		if more {
			next := cursor.Partition + int32(len(page.Partitions))
			response.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: next}
			break
		}
	}
	return response
}

func (h Handler) describePage(
	ctx context.Context, c *wire.Call, name string, from, count int32,
) (page kmsg.DescribeTopicPartitionsResponseTopic, more bool) {
	t := lookup.Valid(ctx, h.Broker, c.Principal, auth.Describe, name)
	page.Topic, page.AuthorizedOperations = &name, math.MinInt32
	if !errors.Is(t.Err, auth.ErrDenied) {
		page.AuthorizedOperations = lookup.Operations(c.Principal, auth.Topic(name))
	}
	page.ErrorCode = codes.Of(c, t.Err)
	if t.Err != nil {
		return page, false
	}
	page.TopicID, page.IsInternal = t.ID, t.Internal()
	shown := replicationOf(h.Broker, t.Spec)
	for ; int(from) < t.Partitions && count > 0; from, count = from+1, count-1 {
		p := h.describePartition(c, t.Topic, from, shown)
		page.Partitions = append(page.Partitions, kmsg.DescribeTopicPartitionsResponseTopicPartition{
			ErrorCode: p.ErrorCode, Partition: from, LeaderID: p.Leader, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR,
			EligibleLeaderReplicas: []int32{}, LastKnownELR: []int32{},
		})
	}
	return page, int(from) < t.Partitions
}

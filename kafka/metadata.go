package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/topic"
)

// metadata describes the nodes and topics. All topics are asked for with null, or
// in v0 with an empty list. Before v4 a client cannot decline to have a missing
// topic created, and from v12 it can ask by id.
func (c *conn) metadata(ctx context.Context, req *kmsg.MetadataRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	response := kmsg.NewPtrMetadataResponse()
	if req.Version < 12 && slices.ContainsFunc(req.Topics, func(t kmsg.MetadataRequestTopic) bool { return t.Topic == nil || t.TopicID != topic.ID{} }) {
		for _, asked := range req.Topics {
			refused := kmsg.NewMetadataResponseTopic()
			refused.ErrorCode, refused.Topic, refused.TopicID = c.counted(kmsg.Metadata, kerr.InvalidRequest), new(emptyIfNull(asked.Topic)), asked.TopicID
			response.Topics = append(response.Topics, refused)
		}
		return response
	}
	c.broker.Cluster().AwaitHandovers(ctx)
	c.listNodes(response)
	defer c.listNodes(response) // one that is named as a leader may come meanwhile
	response.ClusterID = new(c.broker.ClusterID())
	response.ControllerID = c.broker.Cluster().ID() // any node can make any change
	if req.IncludeClusterAuthorizedOperations {
		response.AuthorizedOperations = c.operationsOn(auth.Cluster())
	}

	if req.Topics == nil || req.Version == 0 && len(req.Topics) == 0 {
		topics, err := c.allTopics(c.principal)
		if err != nil {
			// No field can say so, and a short list would tell that topics were deleted.
			c.drop(fmt.Errorf("list the topics: %w", err))
			return nil
		}
		if !c.reserve(c.describedBytes(topics...)) {
			return nil
		}
		for _, t := range topics {
			response.Topics = append(response.Topics, c.describeTopic(req, t))
		}
		return response
	}

	refs := askedTopics(req)
	ctx = preloadTopics(ctx, c, refs, func(ref topicRef) string { return ref.name })
	for _, ref := range refs {
		if t := c.findOrCreateTopic(ctx, req, ref); t.err == nil {
			if !c.reserve(c.describedBytes(t.Topic)) {
				return nil
			}
			response.Topics = append(response.Topics, c.describeTopic(req, t.Topic))
		} else {
			failed := kmsg.NewMetadataResponseTopic()
			failed.ErrorCode, failed.TopicID = c.errorCode(kmsg.Metadata, t.err), ref.id
			if !ref.byID {
				if failed.Topic = &ref.name; req.IncludeTopicAuthorizedOperations && !errors.Is(t.err, auth.ErrDenied) {
					failed.AuthorizedOperations = c.operationsOn(auth.Topic(ref.name))
				}
			}
			response.Topics = append(response.Topics, failed)
		}
	}
	return response
}

// askedTopics has each topic once. As on Kafka, names are ignored beside ids.
func askedTopics(req *kmsg.MetadataRequest) []topicRef {
	var refs []topicRef
	seen := make(map[topicRef]bool, len(req.Topics))
	for _, asked := range req.Topics {
		ref := topicRef{id: asked.TopicID, byID: true}
		if asked.Topic != nil && ref.id == (topic.ID{}) {
			ref = topicRef{name: *asked.Topic}
		}
		if !seen[ref] {
			seen[ref] = true
			refs = append(refs, ref)
		}
	}
	if slices.ContainsFunc(refs, func(ref topicRef) bool { return ref.byID }) {
		return slices.DeleteFunc(refs, func(ref topicRef) bool { return !ref.byID })
	}
	return refs
}

func (c *conn) findOrCreateTopic(ctx context.Context, req *kmsg.MetadataRequest, ref topicRef) foundTopic {
	if ref.byID {
		return c.findTopic(ctx, auth.Describe, ref)
	}
	if req.Version >= 4 && !req.AllowAutoTopicCreation || topic.CheckKafkaName(ref.name) != nil {
		return c.findValidTopic(ctx, auth.Describe, ref.name)
	}
	t, err := c.broker.Topics().AutoCreate(ctx, c.principal, ref.name)
	return foundTopic{t, err}
}

// describedBytes is about what topics take in a response.
func (c *conn) describedBytes(topics ...*broker.Topic) (total int) {
	const each = 28 // for a topic, or a partition before its replicas
	for _, t := range topics {
		shown := c.replicationOf(t.Spec)
		total += len(t.Name) + each + len(t.Streams)*(each+4*(shown.replicas+shown.inSync))
	}
	return total
}

func (c *conn) describeTopic(req *kmsg.MetadataRequest, t *broker.Topic) kmsg.MetadataResponseTopic {
	described := kmsg.NewMetadataResponseTopic()
	described.Topic, described.TopicID, described.IsInternal = &t.Name, t.ID, t.Internal()
	if req.IncludeTopicAuthorizedOperations {
		described.AuthorizedOperations = c.operationsOn(auth.Topic(t.Name))
	}
	described.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(t.Streams))
	shown := c.replicationOf(t.Spec)
	for i := range described.Partitions {
		described.Partitions[i] = c.describePartition(kmsg.Metadata, t, int32(i), shown)
	}
	return described
}

func (c *conn) describePartition(key kmsg.Key, t *broker.Topic, index int32, shown replication) kmsg.MetadataResponseTopicPartition {
	described, first := kmsg.MetadataResponseTopicPartition{Partition: index}, c.broker.Cluster().ID()
	p, _ := c.broker.Partition(c.principal, t, index) // the topic has this partition
	if owner, found := p.Owner(); found {
		described.Leader, described.LeaderEpoch, first = owner.ID, owner.Epoch, owner.ID
	} else {
		described.Leader, described.LeaderEpoch, described.ErrorCode = cluster.NoNode, noEpoch, c.counted(key, kerr.LeaderNotAvailable)
	}
	described.Replicas = c.replicaNodes(first, shown.replicas)
	for described.ISR = described.Replicas; len(described.ISR) < shown.inSync; {
		described.ISR = append(described.ISR, first)
	}
	return described
}

// listNodes adds those that the response lacks.
func (c *conn) listNodes(response *kmsg.MetadataResponse) {
	for _, e := range c.endpoints() {
		if !slices.ContainsFunc(response.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == e.node }) {
			response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: e.node, Host: e.host, Port: e.port})
		}
	}
}

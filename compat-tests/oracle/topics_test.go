package oracle

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// only is null if it keeps nothing, as an empty list is decoded.
func only[T any](all []T, keep func(T) bool) (kept []T) {
	for _, item := range all {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

func (s *side) metadata(names ...string) { ask(s, 12, &kmsg.MetadataRequest{Topics: named(names...)}) }

func TestMetadata(t *testing.T) {
	atEachVersion(t, kmsg.Metadata, func(s *side, version int16) {
		orders := s.topic("orders", 3)
		ours := func(r *kmsg.MetadataResponse) {
			r.Topics = only(r.Topics, func(t kmsg.MetadataResponseTopic) bool {
				return t.Topic == nil || s.owns(*t.Topic) || *t.Topic == "__consumer_offsets"
			})
			for _, t := range r.Topics {
				for i, p := range t.Partitions {
					if *t.Topic == "__consumer_offsets" { // this Kafka is set to have one replica of it, and not its usual three
						t.Partitions[i].Replicas, t.Partitions[i].ISR = p.Replicas[:1], p.ISR[:1]
					}
				}
			}
		}
		askAbout(s, version, &kmsg.MetadataRequest{Topics: named()}, ours)
		askAbout(s, version, &kmsg.MetadataRequest{IncludeClusterAuthorizedOperations: true, IncludeTopicAuthorizedOperations: true}, ours)
		ask(s, version, &kmsg.MetadataRequest{Topics: named(orders.name, orders.name, "", ".", "a/b", strings.Repeat("a", 250))})
		if version >= 4 {
			ask(s, version, &kmsg.MetadataRequest{Topics: named(s.missing().name), IncludeTopicAuthorizedOperations: true})
		}
		if version >= 12 {
			byID := &kmsg.MetadataRequest{Topics: append(named(s.missing().name), []kmsg.MetadataRequestTopic{{TopicID: orders.id}, {TopicID: s.missing().id}}...)}
			ask(s, version, byID)
			s.deleteTopic(orders)
			s.topic("orders", 1)
			ask(s, version, byID)
		} else if version >= 10 {
			ask(s, version, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &orders.name, TopicID: orders.id}}})
		}
		s.differs("auto-create", func() {
			ask(s, version, &kmsg.MetadataRequest{Topics: named(s.name("new")), AllowAutoTopicCreation: true})
		})
		s.await("the new topic", func() bool {
			return peek(s, 4, &kmsg.MetadataRequest{Topics: named(s.name("new"))}).Topics[0].ErrorCode == 0
		})
		ask(s, version, &kmsg.MetadataRequest{Topics: named(s.name("new"))})
	})
}

func TestCreateTopics(t *testing.T) {
	atEachVersion(t, kmsg.CreateTopics, func(s *side, version int16) {
		made := func(short string, partitions int32, replicas int16, assignment ...int32) kmsg.CreateTopicsRequestTopic {
			t := newTopic(s.name(short), partitions, ownDefaults...)
			t.ReplicationFactor = replicas
			for _, partition := range assignment {
				t.ReplicaAssignment = append(t.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: partition, Replicas: []int32{1}})
			}
			return t
		}
		dry := creation(made("dry", 2, 1), made("dry-bad", 0, 1))
		dry.ValidateOnly = true
		ask(s, version, dry)
		ask(s, version, creation())
		ask(s, version, creation(made("a", 3, 1), made("defaults", -1, -1), made("twice", 1, 1), made("twice", 2, 1), made("assigned", -1, -1, 1, 0)))
		ask(s, version, creation(
			made("a", 1, 1), made("none", 0, 1), made("less", -2, 1), made("no-replica", 1, 0), made("less-replicas", 1, -2),
			made("both", 1, 1, 0), made("gap", -1, -1, 0, 2), made("repeat", -1, -1, 0, 0),
			newTopic("", 1), newTopic("..", 1), newTopic("a b", 1), newTopic(strings.Repeat("a", 250), 1), newTopic("__consumer_offsets", 1),
			newTopic(s.name("unknown"), 1, "no.such.config=1"), newTopic(s.name("null"), 1, "flush.ms"), newTopic(s.name("bad"), 1, "flush.ms=x"),
			newTopic(s.name("spaced"), 1, append(ownDefaults, "flush.ms=1", "flush.ms=2", "preallocate=TRUE")...)))
		ask(s, version, creation(made("huge", 10_001, 1), made("beside", 1, 1)))
		s.metadata(s.name("dry"), s.name("a"), s.name("defaults"), s.name("twice"), s.name("assigned"), s.name("beside"))

		s.topic("a.b", 1)
		s.differs("replicas", func() { ask(s, version, creation(made("replicated", 1, 3))) })
		s.differs("name-collisions", func() { ask(s, version, creation(made("a_b", 1, 1))) })
	})
}

func TestDeleteTopics(t *testing.T) {
	atEachVersion(t, kmsg.DeleteTopics, func(s *side, version int16) {
		a, b, c, twice := s.topic("a", 1), s.topic("b", 1), s.topic("c", 1), s.topic("twice", 1)
		for _, names := range [][]string{nil, {a.name, twice.name, twice.name, s.missing().name, "", "a/b"}, {a.name}} {
			req := &kmsg.DeleteTopicsRequest{TopicNames: names, TimeoutMillis: timeoutMs}
			for _, name := range names {
				req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
			}
			ask(s, version, req)
		}
		if version >= 6 {
			for _, topics := range [][]kmsg.DeleteTopicsRequestTopic{
				{{TopicID: b.id}, {TopicID: a.id}, {}, {Topic: &c.name, TopicID: c.id}}, {{TopicID: c.id}, {TopicID: c.id}}, {{TopicID: c.id}, {Topic: &c.name}},
			} {
				ask(s, version, &kmsg.DeleteTopicsRequest{Topics: topics, TimeoutMillis: timeoutMs})
			}
		}
		s.metadata(a.name, b.name, c.name, twice.name)
	})
}

func growth(name string, count int32) *kmsg.CreatePartitionsRequest {
	return &kmsg.CreatePartitionsRequest{TimeoutMillis: timeoutMs, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: count}}}
}

func TestCreatePartitions(t *testing.T) {
	atEachVersion(t, kmsg.CreatePartitions, func(s *side, version int16) {
		orders := s.topic("orders", 2)
		assigned := func(count int32, replicas ...[]int32) *kmsg.CreatePartitionsRequest {
			req := growth(orders.name, count)
			req.Topics[0].Assignment = []kmsg.CreatePartitionsRequestTopicAssignment{}
			for _, r := range replicas {
				req.Topics[0].Assignment = append(req.Topics[0].Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: r})
			}
			return req
		}
		dry, twice := growth(orders.name, 9), growth(orders.name, 9)
		dry.ValidateOnly, twice.Topics = true, slices.Repeat(twice.Topics, 2)
		for _, req := range []*kmsg.CreatePartitionsRequest{
			dry, twice, {TimeoutMillis: timeoutMs}, growth(orders.name, 3), growth(orders.name, 3), growth(orders.name, 1), growth(orders.name, -1),
			growth(s.missing().name, 5), growth("", 5), assigned(4), assigned(5, []int32{1}), assigned(4, nil), assigned(4, []int32{1}),
		} {
			ask(s, version, req)
			s.metadata(orders.name)
		}
		s.produce(orders, 3, newBatch(1))
		s.differs("replicas", func() { ask(s, version, assigned(5, []int32{7, 8})) })
	})
}

func TestDescribeTopicPartitions(t *testing.T) {
	atEachVersion(t, kmsg.DescribeTopicPartitions, func(s *side, version int16) {
		a, b := s.topic("a", 3), s.topic("b", 2)
		var topics []kmsg.DescribeTopicPartitionsRequestTopic
		for _, name := range []string{b.name, s.missing().name, a.name, a.name, s.name("a/b")} {
			topics = append(topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
		}
		for _, limit := range []int32{-1, 0, 2, 3, 4, 5, 100} {
			for _, cursor := range []*kmsg.DescribeTopicPartitionsRequestCursor{
				nil, {Topic: a.name, Partition: 2}, {Topic: a.name, Partition: 3}, {Topic: b.name}, {Topic: b.name, Partition: -1}, {Topic: "other"},
			} {
				ask(s, version, &kmsg.DescribeTopicPartitionsRequest{Topics: topics, ResponsePartitionLimit: limit, Cursor: cursor})
			}
		}
		ask(s, version, &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 4, Cursor: &kmsg.DescribeTopicPartitionsRequestCursor{Topic: s.name("")}})
		s.differs("kafka-fails", func() {
			ask(s, version, &kmsg.DescribeTopicPartitionsRequest{Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{}}, ResponsePartitionLimit: 1})
		})
	})
}

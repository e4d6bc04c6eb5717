package oracle

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A topic has both of the things that requests name it by.
type topic struct {
	name string
	id   [16]byte
}

// missing is a topic that was never made.
func (s *side) missing() topic { return topic{s.name("missing"), [16]byte{1, 2, 3}} }

// newTopic takes configs as name=value.
func newTopic(name string, partitions int32, configs ...string) kmsg.CreateTopicsRequestTopic {
	t := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}
	for _, config := range configs {
		name, value := splitConfig(config)
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: value})
	}
	return t
}

// splitConfig gives a name alone the value null.
func splitConfig(config string) (name string, value *string) {
	if name, text, found := strings.Cut(config, "="); found {
		return name, &text
	}
	return config, nil
}

func creation(topics ...kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{Topics: topics, TimeoutMillis: timeoutMs}
}

// topic makes one that is ready for use.
func (s *side) topic(short string, partitions int32, configs ...string) topic {
	made := peek(s, 7, creation(newTopic(s.name(short), partitions, configs...))).Topics[0]
	if made.ErrorCode != 0 {
		s.Fatalf("%s cannot create %s: error %d", s.address, made.Topic, made.ErrorCode)
	}
	s.awaitMetadata()
	note(s, "created", struct{ TopicID [16]byte }{made.TopicID})
	return topic{made.Topic, made.TopicID}
}

func (s *side) deleteTopic(t topic) {
	ask(s, 5, &kmsg.DeleteTopicsRequest{TopicNames: []string{t.name}, TimeoutMillis: timeoutMs})
}

func named(names ...string) []kmsg.MetadataRequestTopic {
	topics := []kmsg.MetadataRequestTopic{}
	for _, name := range names {
		topics = append(topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return topics
}

func (t topic) production(partition int32, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: timeoutMs, Topics: []kmsg.ProduceRequestTopic{{
		Topic: t.name, TopicID: t.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: records}},
	}}}
}

func (s *side) produce(t topic, partition int32, batches ...*draft) {
	for _, b := range batches {
		ask(s, 12, t.production(partition, b.encode()))
	}
}

// at is a part of a Fetch.
func (t topic) at(partition int32, offset int64) kmsg.FetchRequestTopic {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, 1<<20
	return kmsg.FetchRequestTopic{Topic: t.name, TopicID: t.id, Partitions: []kmsg.FetchRequestTopicPartition{p}}
}

func fetchOf(parts ...kmsg.FetchRequestTopic) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Topics = parts
	return req
}

func (t topic) offsetsAt(partition int32, timestamp int64) *kmsg.ListOffsetsRequest {
	req, p := kmsg.NewPtrListOffsetsRequest(), kmsg.NewListOffsetsRequestTopicPartition()
	p.Partition, p.Timestamp = partition, timestamp
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: t.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}}
	return req
}

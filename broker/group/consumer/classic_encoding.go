package consumer

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/group/classic"
)

// ProtocolType is the protocol type of a classic group whose members are consumers. Their metadata and assignments have
// a known encoding, which this file reads and writes.
const ProtocolType = "consumer"

// newestEmbeddedVersion is the newest known version of that encoding. Later versions only append fields.
const newestEmbeddedVersion = 3

// SubscribedIn returns a test of whether any member of a classic group of consumers reads a topic. If a member's
// metadata cannot be decoded, every topic counts as read.
func SubscribedIn(group classic.Snapshot) func(topic string) bool {
	names := map[string]bool{}
	for _, m := range group.Members {
		// Every version begins with the fields of version 0, so decode it as that.
		metadata, first := m.Metadata(group.Protocol), kmsg.ConsumerMemberMetadata{}
		if len(metadata) < 2 || first.ReadFrom(append([]byte{0, 0}, metadata[2:]...)) != nil {
			return func(string) bool { return true }
		}
		for _, name := range first.Topics {
			names[name] = true
		}
	}
	return func(topic string) bool { return names[topic] }
}

// namedPartition is a partition as the classic protocol knows it.
type namedPartition struct {
	topic string
	index int32
}

// consumerMetadata is the decoded metadata of a classic consumer.
type consumerMetadata struct {
	Subscription Subscription
	rackID       string
	owned        map[namedPartition]bool
}

func readMetadata(metadata []byte) (_ consumerMetadata, ok bool) {
	var decoded kmsg.ConsumerMemberMetadata
	if decoded.ReadFrom(metadata) != nil || decoded.Version < 0 {
		return consumerMetadata{}, false
	}
	result := consumerMetadata{Subscription: Subscription{Names: NormalizeNames(decoded.Topics)}, owned: map[namedPartition]bool{}}
	if decoded.Rack != nil {
		result.rackID = *decoded.Rack
	}
	for _, t := range decoded.OwnedPartitions {
		for _, index := range t.Partitions {
			result.owned[namedPartition{t.Topic, index}] = true
		}
	}
	return result, true
}

// readAssignment rejects an assignment with user data, which only the client's own assignor can maintain.
func readAssignment(assignment []byte) (_ map[namedPartition]bool, ok bool) {
	var decoded kmsg.ConsumerMemberAssignment
	if decoded.ReadFrom(assignment) != nil || decoded.Version < 0 || len(decoded.UserData) > 0 {
		return nil, false
	}
	partitions := map[namedPartition]bool{}
	for _, t := range decoded.Topics {
		for _, index := range t.Partitions {
			partitions[namedPartition{t.Topic, index}] = true
		}
	}
	return partitions, true
}

// encode writes an assignment in the version of a member's metadata.
func (a Assignment) encode(metadata []byte) []byte {
	var encoded kmsg.ConsumerMemberAssignment
	if len(metadata) >= 2 {
		encoded.Version = int16(min(binary.BigEndian.Uint16(metadata), newestEmbeddedVersion))
	}
	for partitions := range a.ByTopic {
		encoded.Topics = append(encoded.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: partitions[0].Topic, Partitions: partitions.Indexes()})
	}
	return encoded.AppendTo(nil)
}

package topic

import (
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/pico/pico/broker/config"
)

// MaxPartitions bounds the partitions of one topic.
const MaxPartitions = 10_000

// DefaultContentType is the media type of records that nobody has described.
const DefaultContentType = "application/octet-stream"

// ErrInvalidPartitions means that no topic can have that many partitions.
var ErrInvalidPartitions = errors.New("invalid number of partitions")

// ID is Kafka's topic id: not zero, and reused only by a migration, so a topic that
// is deleted and made again is a new one.
type ID [16]byte

// Origin is the protocol through which a topic was created.
type Origin string

// The origins, as the catalog stores them.
const (
	OriginKafka Origin = "kafka"
	OriginHTTP  Origin = "http"
)

// Spec is what a topic is created from.
type Spec struct {
	// Name is the same in every protocol: orders.eu.
	Name string
	// Path is how HTTP shows it: /orders/eu, as it was spelled at creation.
	Path        string
	Origin      Origin
	Partitions  int
	ContentType string
	Configs     config.Values
	Expiry      Expiry
	// ReplicationFactor is the one that a Kafka client chose, or 0. It is only shown, as the store does the replicating.
	ReplicationFactor int
}

// Check returns the first thing that is wrong with s.
func (s Spec) Check() error {
	if s.Origin == OriginKafka {
		if err := CheckKafkaName(s.Name); err != nil {
			return err
		}
	}
	if _, err := NameOfPath(s.Path); err != nil {
		return err
	}
	if s.Partitions < 1 || s.Partitions > MaxPartitions {
		return fmt.Errorf("%w: %d is not from 1 to %d", ErrInvalidPartitions, s.Partitions, MaxPartitions)
	}
	return config.CheckTopic(s.Configs)
}

// Internal reports whether the topic is Pico's own, which clients can only read.
func (s Spec) Internal() bool { return s.Name == ConsumerOffsets }

// Text is the id as Kafka prints it.
func (id ID) Text() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// ParseID returns the zero ID for text that is not one.
func ParseID(text string) ID {
	if decoded, err := base64.RawURLEncoding.DecodeString(text); err == nil && len(decoded) == len(ID{}) {
		return ID(decoded)
	}
	return ID{}
}

// KafkaName is nil if Kafka cannot spell the topic's name.
func (s Spec) KafkaName() *string {
	if CheckKafkaName(s.Name) != nil {
		return nil
	}
	return &s.Name
}

// Package topic defines a topic apart from its records: its name, id and settings. It does no I/O, and imports only
// package config. It is Pico's own, and not a promised API.
package topic

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/pico/pico/broker/config"
)

const (
	// MaxNameBytes limits every topic's name.
	MaxNameBytes = 1024
	// maxKafkaNameBytes limits the names that Kafka clients can use.
	maxKafkaNameBytes = 249
	// MaxPartitions limits the partitions of one topic.
	MaxPartitions = 10_000
	// DefaultContentType is the media type of a topic that was created without a type.
	DefaultContentType = "application/octet-stream"

	// ConsumerOffsets is the internal topic that lag monitors read. Committed offsets are kept in the database, and are
	// copied to this topic only for its readers.
	ConsumerOffsets = "__consumer_offsets"
)

// The errors for a name, or a number of partitions, that no topic can have.
var (
	ErrInvalidName       = errors.New("invalid topic name")
	ErrInvalidPartitions = errors.New("invalid number of partitions")
)

// Dotted turns an HTTP path, or a prefix of a path, into a topic name. A slash and a dot are the same separator, so
// /orders/eu is orders.eu.
func Dotted(path string) string { return strings.ReplaceAll(strings.TrimPrefix(path, "/"), "/", ".") }

// NameOfPath returns the name of the topic at a decoded HTTP path.
func NameOfPath(path string) (string, error) {
	name := Dotted(path)
	switch {
	case name == "":
		return "", fmt.Errorf("%w: it is empty", ErrInvalidName)
	case len(name) > MaxNameBytes:
		return "", fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrInvalidName, len(name), MaxNameBytes)
	case !utf8.ValidString(name):
		return "", fmt.Errorf("%w: %q is not UTF-8", ErrInvalidName, name)
	case strings.ContainsFunc(name, unicode.IsControl):
		return "", fmt.Errorf("%w: %q has a control character", ErrInvalidName, name)
	}
	return name, nil
}

// CheckKafkaName returns nil if the name is valid in Kafka. A topic with any other name can be reached only over HTTP.
func CheckKafkaName(name string) error {
	switch {
	case name == "":
		return fmt.Errorf("%w: it is empty", ErrInvalidName)
	case name == "." || name == "..":
		return fmt.Errorf("%w: it cannot be %q", ErrInvalidName, name)
	case len(name) > maxKafkaNameBytes:
		return fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrInvalidName, len(name), maxKafkaNameBytes)
	case strings.ContainsFunc(name, outsideKafkaAlphabet):
		return fmt.Errorf("%w: %q has characters other than ASCII letters, digits, '.', '_' and '-'", ErrInvalidName, name)
	}
	return nil
}

func outsideKafkaAlphabet(r rune) bool {
	letter := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
	digit := '0' <= r && r <= '9'
	return !letter && !digit && r != '.' && r != '_' && r != '-'
}

// ID is Kafka's topic id. It is never zero, and only a migration reuses an id, so a topic that is deleted and created
// again is a different topic.
type ID [16]byte

// Origin is the protocol through which a topic was created.
type Origin string

// The origins, as the database stores them.
const (
	OriginKafka Origin = "kafka"
	OriginHTTP  Origin = "http"
)

// Spec is what a topic is created from.
type Spec struct {
	// Name is the same in every protocol: orders.eu.
	Name string
	// Path is the name that HTTP shows, as it was written at creation: /orders/eu.
	Path        string
	Origin      Origin
	Partitions  int
	ContentType string
	Configs     config.Values
	Expiry      Expiry
	// ReplicationFactor is what a Kafka client asked for, or 0. It is only shown to clients: the store replicates.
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

// Text returns the id as Kafka prints it.
func (id ID) Text() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// ParseID reads the form that [ID.Text] writes. It returns the zero ID for any other text.
func ParseID(text string) ID {
	if decoded, err := base64.RawURLEncoding.DecodeString(text); err == nil && len(decoded) == len(ID{}) {
		return ID(decoded)
	}
	return ID{}
}

// KafkaName returns the topic's name, or nil if the name is not valid in Kafka.
func (s Spec) KafkaName() *string {
	if CheckKafkaName(s.Name) != nil {
		return nil
	}
	return &s.Name
}

// Expiry says when a topic is deleted automatically. The zero value means never.
type Expiry struct {
	Kind ExpiryKind
	// Millis is a duration if Kind is [WhenIdle], and otherwise a Unix time.
	Millis int64
}

// ExpiryKind is a way to expire, as the database stores it.
type ExpiryKind string

// The kinds of [Expiry].
const (
	Never    ExpiryKind = ""
	WhenIdle ExpiryKind = "idle"
	AtTime   ExpiryKind = "time"
)

// maxIdleSlack is the most by which a topic outlives its idle time.
const maxIdleSlack = time.Hour

// Deadline returns when a topic that is used at now will expire, in Unix milliseconds. An idle time is extended by a
// tenth, so that not every use has to write a new deadline.
func (e Expiry) Deadline(now time.Time) int64 {
	if e.Kind != WhenIdle {
		return e.Millis
	}
	return now.UnixMilli() + e.Millis + min(e.Millis/10, maxIdleSlack.Milliseconds())
}

// NeedsRenewal reports whether a use at now must move the deadline.
func (e Expiry) NeedsRenewal(deadline int64, now time.Time) bool {
	return e.Kind == WhenIdle && deadline < now.UnixMilli()+e.Millis
}

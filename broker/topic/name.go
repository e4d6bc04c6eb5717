// Package topic defines a topic apart from its records: its name, id and settings. It does no I/O, and imports only
// package config. It is Pico's own, and not a promised API.
package topic

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// MaxNameBytes limits every topic's name.
	MaxNameBytes = 1024
	// maxKafkaNameBytes limits the names that Kafka clients can use.
	maxKafkaNameBytes = 249

	// ConsumerOffsets is the internal topic that lag monitors read. Committed offsets are kept in the database, and are
	// copied to this topic only for its readers.
	ConsumerOffsets = "__consumer_offsets"
)

// ErrInvalidName means that no topic can have the name.
var ErrInvalidName = errors.New("invalid topic name")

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

package wire

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Millis converts a field that counts milliseconds.
func Millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }

// RequestTimeout converts a request's timeout field. It has a default because Kafka ignores the field
// wherever it waits for no replica, so some clients leave it unset.
func RequestTimeout(millis int32) time.Duration {
	if millis <= 0 {
		return DefaultTimeout
	}
	return min(Millis(millis), maxRequestTimeout)
}

// EmptyIfNull reads a nullable string.
func EmptyIfNull(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// NullIfEmpty makes a nullable string.
func NullIfEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// Tag returns the value of a tagged field that kmsg does not know.
func Tag(tags *kmsg.Tags, key uint32) (value []byte, found bool) {
	tags.Each(func(tag uint32, data []byte) {
		if tag == key {
			value, found = data, true
		}
	})
	return value, found
}

// Convert returns the result of convert for each item.
func Convert[T, R any](items []T, convert func(T) R) []R {
	results := make([]R, len(items))
	for i, item := range items {
		results[i] = convert(item)
	}
	return results
}

// Mentions counts how often each key occurs among a request's items.
func Mentions[T any, K comparable](items []T, keyOf func(T) K) map[K]int {
	counts := make(map[K]int, len(items))
	for _, item := range items {
		counts[keyOf(item)]++
	}
	return counts
}

// JoinRepeats merges the elements of a response that are for the same topic, and drops those with no partitions.
func JoinRepeats[T, P any, K comparable](topics []T, parts func(*T) (K, *[]P)) []T {
	if len(topics) == 1 {
		if _, partitions := parts(&topics[0]); len(*partitions) > 0 {
			return topics
		}
	}
	joined, places := topics[:0], map[K]int{}
	for i := range topics {
		key, partitions := parts(&topics[i])
		if place, seen := places[key]; seen {
			_, earlier := parts(&joined[place])
			*earlier = append(*earlier, *partitions...)
		} else if len(*partitions) > 0 {
			*partitions = slices.Clip(*partitions)
			places[key], joined = len(joined), append(joined, topics[i])
		}
	}
	return joined
}

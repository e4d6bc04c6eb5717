package consumer

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/pico/pico/broker/topic"
)

// Topic is what a group needs to know of a topic.
type Topic struct {
	ID         topic.ID
	Name       string
	Partitions int32
}

func compareTopics(a, b Topic) int { return bytes.Compare(a.ID[:], b.ID[:]) }

func (t Topic) partition(index int32) Partition {
	return Partition{TopicID: t.ID, Topic: t.Name, Index: index}
}

// Partition is one partition, identified by its topic's id and its index.
type Partition struct {
	TopicID topic.ID
	Topic   string // for members of the classic protocol
	Index   int32
	Since   int32 // the epoch in which it was assigned to its member; 0 in a target
}

type partitionKey struct {
	topic topic.ID
	index int32
}

func (p Partition) key() partitionKey { return partitionKey{p.TopicID, p.Index} }

func comparePartitions(a, b Partition) int {
	return cmp.Or(bytes.Compare(a.TopicID[:], b.TopicID[:]), cmp.Compare(a.Index, b.Index))
}

// Assignment is a set of partitions, in the order of their topics' ids and their indexes.
type Assignment []Partition

// NewAssignment sorts partitions in place, and drops any that repeat.
func NewAssignment(partitions []Partition) Assignment {
	slices.SortFunc(partitions, comparePartitions)
	return slices.CompactFunc(partitions, func(a, b Partition) bool { return a.key() == b.key() })
}

// ByTopic yields each topic's partitions.
func (a Assignment) ByTopic(yield func(Assignment) bool) {
	for len(a) > 0 {
		n := 1
		for n < len(a) && a[n].TopicID == a[0].TopicID {
			n++
		}
		if !yield(a[:n]) {
			return
		}
		a = a[n:]
	}
}

// Indexes lists the indexes of the partitions.
func (a Assignment) Indexes() []int32 {
	indexes := make([]int32, len(a))
	for i, p := range a {
		indexes[i] = p.Index
	}
	return indexes
}

func (a Assignment) find(p Partition) (Partition, bool) {
	if i, found := slices.BinarySearchFunc(a, p, comparePartitions); found {
		return a[i], true
	}
	return Partition{}, false
}

func (a Assignment) has(p Partition) bool {
	_, found := a.find(p)
	return found
}

func (a Assignment) split(match func(Partition) bool) (matching, others Assignment) {
	for _, p := range a {
		if match(p) {
			matching = append(matching, p)
		} else {
			others = append(others, p)
		}
	}
	return matching, others
}

// since returns a copy in which every partition was assigned in the given epoch.
func (a Assignment) since(epoch int32) Assignment {
	stamped := slices.Clone(a)
	for i := range stamped {
		stamped[i].Since = epoch
	}
	return stamped
}

func (a Assignment) union(other Assignment) Assignment {
	if len(other) == 0 {
		return a
	}
	return NewAssignment(slices.Concat(a, other))
}

package web

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/pico/pico/engine/core"
)

// sequences has the requests of each exactly-once producer that are in progress, lowest sequence first.
//
// A request that is ahead of its producer's next sequence keeps its memory while it waits for the earlier requests. If those
// had to wait for that memory, all would stand still until the later requests timed out. So the lowest of several requests
// is marked as awaited, and may then use [Bodies.AwaitedMemory].
type sequences struct {
	mu         sync.Mutex
	inProgress map[producer][]*sequenced
}

type producer struct {
	path, partition, name string
	epoch                 int64
}

// A sequenced is one request in [sequences].
type sequenced struct {
	of       *sequences
	producer producer
	sequence int64
	// awaited ends once a later request may be waiting for this one.
	awaited     context.Context
	markAwaited func()
}

func (s *sequences) add(path, partition string, w core.Writer) *sequenced {
	added := &sequenced{of: s, producer: producer{path, partition, w.Name, w.Epoch}, sequence: w.Sequence}
	added.awaited, added.markAwaited = context.WithCancel(context.Background())
	s.mu.Lock()
	defer s.mu.Unlock()
	all := s.inProgress[added.producer]
	at, _ := slices.BinarySearchFunc(all, w.Sequence, func(r *sequenced, sequence int64) int { return cmp.Compare(r.sequence, sequence) })
	s.set(added.producer, slices.Insert(all, at, added))
	return added
}

// remove may be called more than once.
func (r *sequenced) remove() {
	r.of.mu.Lock()
	defer r.of.mu.Unlock()
	r.of.set(r.producer, slices.DeleteFunc(r.of.inProgress[r.producer], func(other *sequenced) bool { return other == r }))
}

func (s *sequences) set(p producer, all []*sequenced) {
	if len(all) == 0 {
		delete(s.inProgress, p)
		return
	}
	if s.inProgress == nil {
		s.inProgress = map[producer][]*sequenced{}
	}
	if s.inProgress[p] = all; len(all) > 1 {
		all[0].markAwaited()
	}
}

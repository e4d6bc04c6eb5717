package db

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pico/pico/engine/catalog"
)

// Urgency is how soon the store must have a write. The zero value allows a minute.
type Urgency int

// The urgencies above the default, in rising order.
const (
	// Soon allows seconds.
	Soon Urgency = iota + 1
	// BeforeReturn is Soon, and the write returns only once the loss of the database could no longer undo it.
	BeforeReturn
	// InStore has the write return only once the store has it.
	InStore
)

// secureTimeout bounds the wait for the journal after a commit.
const secureTimeout = 15 * time.Second

// journalNeeds is what a write asks of the journal's followers.
type journalNeeds struct {
	urgency  Urgency
	decision []byte
}

// Journal raises the urgency of the write.
func (s *Session) Journal(u Urgency) { s.needs.urgency = max(s.needs.urgency, u) }

// JournalDecision has [catalog.Follower.Decided] called if the write succeeds.
func (s *Session) JournalDecision(decision []byte) { s.needs.decision = decision }

// followers are those who are told of writes.
type followers struct {
	mu  sync.Mutex
	all []*catalog.Follower
}

// Follow implements [catalog.Journal.Follow].
func (f *followers) Follow(follower catalog.Follower) (stop func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.all = append(slices.Clip(f.all), &follower)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.all = slices.DeleteFunc(slices.Clone(f.all), func(other *catalog.Follower) bool { return other == &follower })
	}
}

func (f *followers) currentFollowers() []*catalog.Follower {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.all
}

// followed runs a write, and tells the followers of it. A write that has failed may have committed all the same.
func (d *Database) followed(ctx context.Context, kind string, write func(context.Context, Work) error, work Work) error {
	var needs journalNeeds
	err := d.counted(ctx, kind, write, func(s *Session) {
		s.needs = journalNeeds{}
		work(s)
		needs = s.needs
	})
	for _, follower := range d.currentFollowers() {
		(*follower).Changed(needs.urgency >= Soon)
		if err == nil && needs.decision != nil {
			(*follower).Decided(needs.decision)
		}
		if err == nil && needs.urgency >= BeforeReturn {
			// A caller that has given up must still learn that the write has committed, and update its caches.
			securing, cancel := context.WithTimeout(context.WithoutCancel(ctx), secureTimeout)
			err = (*follower).Secure(securing, needs.urgency == InStore)
			cancel()
		}
	}
	return err
}

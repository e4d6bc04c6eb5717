package fetch

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/wake"
	"github.com/pico/pico/kafka/internal/lookup"
)

// The session epochs of a full Fetch.
const openingEpoch, noSession = 0, -1

// maxSessionPartitions limits all sessions together, because each of their partitions stays loaded.
const maxSessionPartitions = 250_000

// session remembers a client's partitions, so that requests and responses name only the partitions that have changed.
// It watches the idle partitions, so a Fetch spends nothing on them.
//
// A connection has at most one session, and a client starts a new session on a new connection. A Fetch without a
// session gets a temporary one with id 0.
type session struct {
	id, epoch int32 // that the next request must have
	byID      bool
	parts     map[partitionRef]*part
	// active has the partitions that a Fetch must read, in the order of their turns.
	active []*part
	// counted is the session's share of maxSessionPartitions.
	counted int
	// overlong is set if a topic name is too long. Its memory is not counted, so the session is not kept.
	overlong bool

	changed chan struct{}
	mutex   sync.Mutex
	woken   []*part
}

type partitionRef struct {
	lookup.Ref
	index int32
}

// part is one partition of a session.
type part struct {
	partitionRef
	// What the client last asked for, and was last told.
	from        int64
	maxBytes    int
	leaderEpoch int32
	told        core.StreamInfo

	active, forgotten bool
	known             bool // its topic has been found
	woken             bool // guarded by the session's mutex
	stopWatching      func()

	// These belong to the Fetch in progress.
	partition broker.Partition
	read      core.Read // the last that was tried
	page      core.LentPage
	err       error
}

// hasMore reports whether more records follow those of the page.
func (p *part) hasMore() bool { return p.err == nil && max(p.page.Next, p.from) < p.end() }

// dropRecords leaves the page's records for a later Fetch.
func (p *part) dropRecords() { p.page.Pieces, p.page.Bytes, p.page.Aborted = nil, 0, nil }

// end returns how far the client can read.
func (p *part) end() int64 {
	if p.read.Committed {
		return p.page.Stable
	}
	return p.page.End
}

func (p *part) unwatch() {
	if p.stopWatching != nil {
		p.stopWatching()
		p.stopWatching = nil
	}
}

// sessionSlot is a connection's state. It is used only in replies.
type sessionSlot struct {
	session *session
	limit   *semaphore.Weighted
}

// resume applies a request to the connection's session, or starts one. It returns the session, or why there is none.
func (slot *sessionSlot) resume(req *kmsg.FetchRequest, limit *semaphore.Weighted) (*session, *kerr.Error) {
	slot.limit = limit
	s, byID := slot.session, req.Version >= firstByID
	named := s != nil && s.id == req.SessionID
	if req.SessionEpoch == openingEpoch || req.SessionEpoch == noSession {
		if named || req.SessionEpoch == openingEpoch {
			slot.Close()
		}
		s = &session{byID: byID, parts: map[partitionRef]*part{}, changed: make(chan struct{}, 1)}
		s.add(req.Topics)
		if req.SessionEpoch == openingEpoch && slot.makeRoom(s) {
			s.id, s.epoch, slot.session = 1+rand.Int32N(math.MaxInt32), 1, s //nolint:gosec // a session id is not a secret
		}
		return s, nil
	}
	switch {
	case !named:
		return nil, kerr.FetchSessionIDNotFound
	case req.SessionEpoch != s.epoch:
		return nil, kerr.InvalidFetchSessionEpoch
	case byID != s.byID:
		return nil, kerr.FetchSessionTopicIDError
	}
	s.add(req.Topics)
	s.forget(req.ForgottenTopics)
	s.epoch = s.epoch%math.MaxInt32 + 1
	if !slot.makeRoom(s) {
		slot.Close()
		return nil, kerr.FetchSessionIDNotFound
	}
	if len(s.parts) == 0 {
		slot.Close()
	}
	return s, nil
}

// makeRoom counts s against the limit on all sessions, at its present size.
func (slot *sessionSlot) makeRoom(s *session) bool {
	if s.overlong {
		return false
	}
	if growth := int64(len(s.parts) - s.counted); growth < 0 {
		slot.limit.Release(-growth)
	} else if !slot.limit.TryAcquire(growth) {
		return false
	}
	s.counted = len(s.parts)
	return true
}

// Close ends the connection's session, if it has one.
func (slot *sessionSlot) Close() {
	if s := slot.session; s != nil {
		s.close()
		slot.limit.Release(int64(s.counted))
		s.id, slot.session = 0, nil
	}
}

func (s *session) close() {
	for _, p := range s.parts {
		p.unwatch()
	}
}

// add, like Kafka, keeps a repeated partition in the place of its first mention, with the values of its last.
func (s *session) add(topics []kmsg.FetchRequestTopic) {
	for _, t := range topics {
		s.overlong = s.overlong || len(t.Topic) > topic.MaxNameBytes
		for _, asked := range t.Partitions {
			ref := partitionRef{lookup.Ref{Name: t.Topic, ID: t.TopicID, ByID: s.byID}, asked.Partition}
			p := s.parts[ref]
			if p == nil {
				p = &part{partitionRef: ref, told: core.StreamInfo{End: -1}}
				s.parts[ref] = p
			}
			p.from, p.maxBytes, p.leaderEpoch = asked.FetchOffset, max(int(asked.PartitionMaxBytes), 0), asked.CurrentLeaderEpoch
			s.activate(p)
		}
	}
}

func (s *session) forget(topics []kmsg.FetchRequestForgottenTopic) {
	for _, t := range topics {
		for _, index := range t.Partitions {
			ref := partitionRef{lookup.Ref{Name: t.Topic, ID: t.TopicID, ByID: s.byID}, index}
			if p := s.parts[ref]; p != nil {
				p.unwatch()
				p.forgotten = true
				delete(s.parts, ref)
			}
		}
	}
	s.active = slices.DeleteFunc(s.active, func(p *part) bool { return p.forgotten })
}

func (s *session) activate(p *part) {
	if !p.active && !p.forgotten {
		p.active, s.active = true, append(s.active, p)
	}
}

// watch must come before the read that may find p idle, or a change between the two would be missed.
func (s *session) watch(ctx context.Context, p *part) {
	if p.err != nil || p.stopWatching != nil {
		return
	}
	p.stopWatching, p.err = p.partition.OnChange(ctx, func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		if !p.woken {
			p.woken, s.woken = true, append(s.woken, p)
		}
		wake.Notify(s.changed)
	})
}

// wake activates the partitions that have changed. They must be watched again, because the change may be that their
// stream was unloaded or deleted.
func (s *session) wake() {
	s.mutex.Lock()
	woken := s.woken
	for _, p := range woken {
		p.woken = false
	}
	s.woken = nil
	s.mutex.Unlock()
	for _, p := range woken {
		p.unwatch()
		s.activate(p)
	}
}

// afterResponse deactivates the partitions that are up to date, and moves those that had records to the back.
func (s *session) afterResponse() {
	var served []*part
	s.active = append(slices.DeleteFunc(s.active, func(p *part) bool {
		if p.err != nil {
			p.unwatch()
		}
		if p.page.Bytes > 0 {
			served = append(served, p)
		}
		p.active = p.err != nil || p.from < p.end() || p.partition.Expires()
		leaves := !p.active || p.page.Bytes > 0
		p.page = core.LentPage{}
		return leaves
	}), served...)
}

package kafka

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
)

// The epochs of a Fetch that lists all its partitions.
const (
	openingEpoch = 0
	noSession    = -1
)

const (
	firstFetchByID = 13
	// maxSessionPartitions is for all sessions together. Each keeps its stream loaded.
	maxSessionPartitions = 250_000
)

// A fetchSession remembers a client's partitions, so that requests and responses name only
// those that have changed. It watches the idle ones, and a Fetch spends nothing on them.
//
// It belongs to its connection, which has one at a time: clients start afresh on a new one.
// A Fetch with no session has one of id 0, which ends with it.
type fetchSession struct {
	id, epoch int32 // of the next request
	byID      bool
	parts     map[partitionRef]*fetchPart
	// active is those that a Fetch must read, in the order of their turns.
	active []*fetchPart
	// counted is its share of maxSessionPartitions.
	counted int
	// overlong is set by a name that no topic can have, which would take more memory than is counted.
	overlong bool

	changed chan struct{}
	mutex   sync.Mutex
	woken   []*fetchPart
}

type partitionRef struct {
	topicRef
	index int32
}

// sessionOf returns the session as the request leaves it, or why there is none.
func (c *conn) sessionOf(req *kmsg.FetchRequest) (*fetchSession, *kerr.Error) {
	s, byID := c.session, req.Version >= firstFetchByID
	named := s != nil && s.id == req.SessionID
	if req.SessionEpoch == openingEpoch || req.SessionEpoch == noSession {
		if named || req.SessionEpoch == openingEpoch {
			c.endSession()
		}
		s = &fetchSession{byID: byID, parts: map[partitionRef]*fetchPart{}, changed: make(chan struct{}, 1)}
		if s.add(req.Topics); req.SessionEpoch == openingEpoch && c.makeRoom(s) {
			s.id, s.epoch, c.session = 1+rand.Int32N(math.MaxInt32), 1, s //nolint:gosec // it is no secret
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
	if s.epoch = s.epoch%math.MaxInt32 + 1; !c.makeRoom(s) {
		c.endSession()
		return nil, kerr.FetchSessionIDNotFound
	}
	if len(s.parts) == 0 {
		c.endSession()
	}
	return s, nil
}

// makeRoom counts s against the limit, at its present size.
func (c *conn) makeRoom(s *fetchSession) bool {
	if s.overlong {
		return false
	}
	if growth := int64(len(s.parts) - s.counted); growth < 0 {
		c.sessionPartitions.Release(-growth)
	} else if !c.sessionPartitions.TryAcquire(growth) {
		return false
	}
	s.counted = len(s.parts)
	return true
}

func (c *conn) endSession() {
	if s := c.session; s != nil {
		s.close()
		c.sessionPartitions.Release(int64(s.counted))
		s.id, c.session = 0, nil
	}
}

func (s *fetchSession) close() {
	for _, p := range s.parts {
		p.unwatch()
	}
}

// add keeps a partition that is repeated in the place of its first mention, with the offset
// and limit of its last, as Kafka does.
func (s *fetchSession) add(topics []kmsg.FetchRequestTopic) {
	for _, t := range topics {
		s.overlong = s.overlong || len(t.Topic) > topic.MaxNameBytes
		for _, asked := range t.Partitions {
			ref := partitionRef{topicRef{t.Topic, t.TopicID, s.byID}, asked.Partition}
			p := s.parts[ref]
			if p == nil {
				p = &fetchPart{partitionRef: ref, told: core.StreamInfo{End: -1}}
				s.parts[ref] = p
			}
			p.from, p.maxBytes, p.leaderEpoch = asked.FetchOffset, max(int(asked.PartitionMaxBytes), 0), asked.CurrentLeaderEpoch
			s.activate(p)
		}
	}
}

func (s *fetchSession) forget(topics []kmsg.FetchRequestForgottenTopic) {
	for _, t := range topics {
		for _, index := range t.Partitions {
			ref := partitionRef{topicRef{t.Topic, t.TopicID, s.byID}, index}
			if p := s.parts[ref]; p != nil {
				p.unwatch()
				p.forgotten = true
				delete(s.parts, ref)
			}
		}
	}
	s.active = slices.DeleteFunc(s.active, func(p *fetchPart) bool { return p.forgotten })
}

func (s *fetchSession) activate(p *fetchPart) {
	if !p.active && !p.forgotten {
		p.active, s.active = true, append(s.active, p)
	}
}

// watch comes before the read that may find p idle.
func (s *fetchSession) watch(ctx context.Context, p *fetchPart) {
	if p.err != nil || p.stopWatching != nil {
		return
	}
	p.stopWatching, p.err = p.partition.OnChange(ctx, func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		if !p.woken {
			p.woken, s.woken = true, append(s.woken, p)
		}
		select {
		case s.changed <- struct{}{}:
		default:
		}
	})
}

// wake activates the partitions that have changed. They must be watched anew, as the change
// may be that their stream has gone.
func (s *fetchSession) wake() {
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

// rest follows a response. The partitions that had records in it go to the back.
func (s *fetchSession) rest() {
	var served []*fetchPart
	s.active = append(slices.DeleteFunc(s.active, func(p *fetchPart) bool {
		if p.err != nil {
			p.unwatch()
		}
		if p.page.Bytes > 0 {
			served = append(served, p)
		}
		p.active = p.err != nil || p.from < p.end() || p.partition.Expires()
		leaves := !p.active || p.page.Bytes > 0
		p.page = core.Page{}
		return leaves
	}), served...)
}

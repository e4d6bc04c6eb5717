package produce

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
)

const (
	maxHolds    = 10_000
	maxHoldTime = 30 * time.Second
	// maxRefusedBatches limits what a node remembers. Past it, each new refusal replaces another.
	maxRefusedBatches = 20_000
)

var (
	errTooManyHolds = errors.New("too many of its producers' batches were refused and not sent again")
	errHeldTooLong  = errors.New("a producer keeps sending later batches, and not the one that was refused")
)

// outcome is what happened to a batch, and so whether its sequences will be sent again.
type outcome int

const (
	accepted outcome = iota
	refusedForGood
	willRetry
	// The Java producer splits a batch that is too large, and sends the parts under the same sequences.
	willSplit
)

type producerPartition struct {
	topicName string
	namedID   topic.ID // set if the client named the topic by id
	partition int32
	producer  int64
}

// place is a batch's position among its producer's batches. It is zero for a batch that is not idempotent.
type place struct {
	producerPartition
	idempotent  bool
	epoch       int16
	first, last int32
	topicID     topic.ID // zero if the topic was not found
}

func placeOf(b *Batch) place {
	h := b.Header
	if h == nil || h.ProducerID() < 0 || len(b.TopicName) > topic.MaxNameBytes {
		return place{}
	}
	p := place{
		producerPartition: producerPartition{b.TopicName, b.TopicID, b.Index, h.ProducerID()},
		idempotent:        true, epoch: h.ProducerEpoch(), first: h.BaseSequence(), last: h.LastSequence(),
	}
	if b.Topic != nil {
		p.topicID = b.Topic.ID
	}
	return p
}

// byName returns the place under its topic's name, which stays the same when the topic is created again.
// The name is empty if the request gave an id that no topic has.
func (p place) byName(found *broker.Topic) place {
	p.namedID = topic.ID{}
	if found != nil {
		p.topicName = found.Name
	}
	return p
}

// hold is a refused batch that its producer is expected to send again.
type hold struct {
	epoch    int16
	sequence int32
	since    time.Time
	topicID  topic.ID
}

func holdOf(p place) hold {
	return hold{epoch: p.epoch, sequence: p.first, since: time.Now(), topicID: p.topicID}
}

// follows reports whether sequence a is after b. Sequences wrap round to 0.
func follows(a, b int32) bool {
	distance := (a - b) & math.MaxInt32
	return distance > 0 && distance <= math.MaxInt32/2
}

// A gate keeps one connection's idempotent batches in order across refusals.
type gate struct {
	holds map[producerPartition]hold
	stuck bool // a batch has met a hold that is older than maxHoldTime
	// log is the write-ahead log that has admitted all the connection's idempotent batches, or 0 if there are none.
	log        int64
	logChanged bool
}

// err returns why the connection must take no more requests, or nil.
func (g *gate) err() error {
	switch {
	case len(g.holds) > maxHolds:
		return errTooManyHolds
	case g.logChanged:
		return core.ErrLogChanged
	case g.stuck:
		return errHeldTooLong
	default:
		return nil
	}
}

// blocks reports whether a batch would overtake a refused one.
func (g *gate) blocks(p place) bool {
	h, held := g.holds[p.producerPartition]
	return held && p.idempotent && p.epoch == h.epoch && follows(p.first, h.sequence)
}

func (g *gate) check(p place) error {
	if !g.blocks(p) {
		return nil
	}
	g.stuck = g.stuck || time.Since(g.holds[p.producerPartition].since) > maxHoldTime
	return ErrHeldBack
}

// learn ends a hold whose batch the partition already has. It also ends a hold from before the
// topic was created, because an earlier topic may have stored the batch. [refusedBatches] then keeps the order.
func (g *gate) learn(p place, producers []core.Producer) {
	h := g.holds[p.producerPartition]
	stored := slices.ContainsFunc(producers, func(known core.Producer) bool {
		return known.ID == p.producer && known.Epoch == h.epoch && known.LastSequence >= 0 && !follows(h.sequence, known.LastSequence)
	})
	if stored || h.topicID != p.topicID {
		delete(g.holds, p.producerPartition)
	}
}

// record notes the outcome of a batch that check let through.
func (g *gate) record(p place, o outcome) {
	h, held := g.holds[p.producerPartition]
	switch {
	case !p.idempotent || held && p.epoch < h.epoch:
	case o == willRetry:
		if g.holds == nil {
			g.holds = map[producerPartition]hold{}
		}
		g.holds[p.producerPartition] = holdOf(p)
	case held && (p.epoch > h.epoch || !follows(h.sequence, p.last)):
		delete(g.holds, p.producerPartition)
		if len(g.holds) == 0 {
			g.holds = nil
		}
	}
}

// requiredLog returns the only log that may admit the batch, or 0 for any log.
func (g *gate) requiredLog(p place) int64 {
	if !p.idempotent {
		return 0
	}
	return g.log
}

func (g *gate) noteLog(p place, log int64, refused error) {
	if p.idempotent {
		g.log = cmp.Or(g.log, log)
		g.logChanged = g.logChanged || errors.Is(refused, core.ErrLogChanged)
	}
}

// refusedBatches decides, for all connections, where a producer may start in a partition that does not know it.
type refusedBatches struct {
	inCluster bool

	mu       sync.Mutex
	earliest map[producerPartition]hold
}

// record remembers a batch that will be sent again, unless an earlier batch is awaited. Other outcomes end the wait.
func (r *refusedBatches) record(p place, o outcome) {
	if !p.idempotent {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	h, awaited := r.awaited(p)
	switch {
	case o != accepted && awaited && follows(p.first, h.sequence):
	case o == willRetry || o == willSplit:
		r.remember(p)
	default:
		delete(r.earliest, p.producerPartition)
	}
}

func (r *refusedBatches) remember(p place) {
	if r.earliest == nil {
		r.earliest = map[producerPartition]hold{}
	}
	for other := range r.earliest {
		if len(r.earliest) < maxRefusedBatches {
			break
		}
		delete(r.earliest, other)
	}
	r.earliest[p.producerPartition] = holdOf(p)
}

// awaited returns the refused batch that the producer should send again, unless maxHoldTime has passed. In a
// cluster it ignores a batch from before the topic was created, which another node may have stored in an earlier topic.
func (r *refusedBatches) awaited(p place) (hold, bool) {
	h, found := r.earliest[p.producerPartition]
	return h, found && h.epoch == p.epoch && time.Since(h.since) <= maxHoldTime && (!r.inCluster || h.topicID == p.topicID)
}

// mayStart reports whether the batch may be its producer's first in a partition.
func (r *refusedBatches) mayStart(p place) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if h, awaited := r.awaited(p); awaited {
		return p.first == h.sequence
	}
	// A batch that was sent to a deleted topic's id may have been meant for this topic.
	p.topicName = ""
	h, awaited := r.awaited(p)
	return !r.inCluster && (!awaited || !follows(p.first, h.sequence))
}

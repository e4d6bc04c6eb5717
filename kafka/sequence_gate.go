package kafka

import (
	"cmp"
	"errors"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

const (
	maxHolds    = 10_000
	maxHoldTime = 30 * time.Second
)

var (
	errHeldBack = &refusal{kerr.NotEnoughReplicas, "an earlier batch of this producer was refused, and must be sent again first"}

	errTooManyHolds = errors.New("too many of its producers' batches were refused and not sent again")
	errHeldTooLong  = errors.New("a producer keeps sending later batches, and not the one that was refused")
)

// sequenceGate keeps a connection's idempotent batches in order across refusals.
//
// A producer has several batches in flight. If the first is refused for a passing
// reason, and the partition does not know the producer, the second would be taken
// as where the producer starts. The first could then never be written, and some
// clients would count it as a duplicate. So after such a refusal, later sequences
// are refused too, until that batch is back or the producer has a new epoch.
//
// A client that loses its connection sends all its batches again in order. That
// is the safe way out when the gate would grow too large, or waits for a batch
// that has been written through another connection, or when the engine's log has
// failed, and may have lost batches that it had admitted.
type sequenceGate struct {
	holds map[producerPartition]hold
	stuck bool
	// log has admitted all the connection's idempotent batches, unless it is 0.
	log        int64
	logChanged bool
}

type producerPartition struct {
	topic     topicRef
	partition int32
	producer  int64
}

// hold is the batch that is awaited.
type hold struct {
	epoch    int16
	sequence int32
	since    time.Time
	topicID  topic.ID
}

func holdOf(p place) hold {
	return hold{epoch: p.epoch, sequence: p.first, since: time.Now(), topicID: p.topicID}
}

// place is where a batch stands among its producer's. It is zero for a batch
// that is not idempotent.
type place struct {
	producerPartition
	idempotent  bool
	epoch       int16
	first, last int32
	// topicID is zero if the topic was not found.
	topicID topic.ID
}

// placeOf takes nil for bytes that are no batch.
func placeOf(ref topicRef, t foundTopic, partition int32, b batch.Batch) place {
	if b == nil || b.ProducerID() < 0 || len(ref.name) > topic.MaxNameBytes {
		return place{}
	}
	p := place{producerPartition{ref, partition, b.ProducerID()}, true, b.ProducerEpoch(), b.BaseSequence(), b.LastSequence(), topic.ID{}}
	if t.err == nil {
		p.topicID = t.ID
	}
	return p
}

// blocks reports whether a batch would overtake a refused one.
func (g *sequenceGate) blocks(p place) bool {
	h, held := g.holds[p.producerPartition]
	return held && p.idempotent && p.epoch == h.epoch && follows(p.first, h.sequence)
}

// check refuses such a batch.
func (g *sequenceGate) check(p place) error {
	if !g.blocks(p) {
		return nil
	}
	g.stuck = g.stuck || time.Since(g.holds[p.producerPartition].since) > maxHoldTime
	return errHeldBack
}

// learn ends a hold whose batch the partition has had some other way. It also ends one from before
// the topic was made, whose batch an earlier topic may have had: [refusedBatches] then keeps the order.
func (g *sequenceGate) learn(p place, producers []core.Producer) {
	h := g.holds[p.producerPartition]
	if h.topicID != p.topicID {
		delete(g.holds, p.producerPartition)
	}
	for _, known := range producers {
		if known.ID == p.producer && known.Epoch == h.epoch && known.LastSequence >= 0 && !follows(h.sequence, known.LastSequence) {
			delete(g.holds, p.producerPartition)
		}
	}
}

// record notes what came of a batch that check let through.
func (g *sequenceGate) record(p place, refused error) {
	h, held := g.holds[p.producerPartition]
	switch {
	case !p.idempotent || held && p.epoch < h.epoch:
	case refused != nil && retriable(refused):
		if g.holds == nil {
			g.holds = map[producerPartition]hold{}
		}
		g.holds[p.producerPartition] = holdOf(p)
	case held && (p.epoch > h.epoch || !follows(h.sequence, p.last)):
		if delete(g.holds, p.producerPartition); len(g.holds) == 0 {
			g.holds = nil
		}
	}
}

// requiredLog is the only log that may admit the batch, or 0 for any.
func (g *sequenceGate) requiredLog(p place) int64 {
	if !p.idempotent {
		return 0
	}
	return g.log
}

// follow notes which log an idempotent batch has met.
func (g *sequenceGate) follow(p place, s submission) {
	if p.idempotent {
		g.log = cmp.Or(g.log, s.pending.Log())
		g.logChanged = g.logChanged || errors.Is(s.err, core.ErrLogChanged)
	}
}

// spent returns why the connection must take no more requests, or nil.
func (g *sequenceGate) spent() error {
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

// follows reports whether sequence a is after b. Sequences wrap round to 0.
func follows(a, b int32) bool {
	distance := (a - b) & math.MaxInt32
	return distance > 0 && distance <= math.MaxInt32/2
}

func retriable(err error) bool {
	listed := listedError(err)
	return listed == nil || listed.Retriable || errors.Is(listed, kerr.ConcurrentTransactions)
}

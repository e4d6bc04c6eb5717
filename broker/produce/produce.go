// Package produce holds the rules for accepting a Kafka producer's batches: keeping them in order, and enlisting
// partitions in a transaction. It calls the broker and the transaction coordinator, and knows no wire format
// or error code. It is Pico's own, and not a promised API.
//
// # Order
//
// The invariant is that an idempotent producer's batch is never stored ahead of an earlier batch that the
// producer will send again. If it were, the earlier batch could never be stored, and some clients would count
// that batch as a duplicate, and so as written.
//
// The engine enforces this for a producer that the partition knows, by checking sequences. For an unknown
// producer, a first batch with a sequence above 0 has one of two causes. The earlier batches may be in a topic
// that was deleted and created again, or be so old that the partition has forgotten them. Then the producer must
// be able to continue. Or an earlier batch was refused for a temporary reason while later batches were in
// flight. Then the later batches must wait. Two mechanisms tell these cases apart.
//
// Each connection has a [gate]. After a retriable refusal, the gate refuses the producer's later sequences
// until that batch comes back or the producer has a new epoch. A client that loses its connection sends all its
// batches again in order, so the node closes the connection in three cases: the gate would grow too
// large; it waits for a batch that was written through another connection; or the write-ahead log has failed,
// and may have lost batches that it had admitted.
//
// For all connections together, the node remembers the earliest batch that it has refused retriably for each
// producer and partition, and accepts no later batch as the producer's first. A single node has seen every refusal, so
// it accepts any other batch at once. In a cluster another node may have refused the earlier batch. There the
// node refuses the first batch once, retriably, and accepts it when it comes back, because a client retries
// its oldest unacknowledged batch first.
package produce

import (
	"context"
	"errors"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

// A request's records may decompress to decodeBytes, and decodeRatio more for each byte that was sent.
const decodeBytes, decodeRatio = 128 << 20, 16

// The errors that this package adds to those of the broker, the engine and the coordinator.
var (
	ErrHeldBack          = errors.New("an earlier batch of this producer was refused, and must be sent again first")
	ErrUnknownProducer   = errors.New("the partition does not know this producer; send its oldest unacknowledged batch again")
	ErrNoTransactionalID = errors.New("a transactional batch needs a transactional id")
)

// Service accepts the batches of all of a node's connections. It is safe for concurrent use.
type Service struct {
	broker       *broker.Broker
	transactions *txn.Coordinator
	retriable    func(error) bool
	refused      refusedBatches
}

// New returns a Service. retriable reports whether a client sends a batch again after it is told of an error.
func New(b *broker.Broker, transactions *txn.Coordinator, retriable func(error) bool) *Service {
	return &Service{broker: b, transactions: transactions, retriable: retriable, refused: refusedBatches{inCluster: !b.Cluster().Alone()}}
}

// Request is the batches that a client sends together.
type Request struct {
	Principal       auth.Principal
	TransactionalID *string
	// AddPartitions lets a batch add its partition to the transaction. Otherwise the client must have added it.
	AddPartitions bool
	// More says that another request follows at once, so the log may wait to carry both in one write.
	More    bool
	Batches []Batch
	// Submitted is called once every batch has been handed to the engine or refused, perhaps on another goroutine. If
	// it gets an error, the connection must take no more requests.
	Submitted func(closeConnection error)
	// Contain runs a step that is not on the caller's goroutine, and keeps a panic in it from ending the process.
	Contain func(step func())
}

// Batch is one partition's part of a request.
type Batch struct {
	// TopicName, TopicID and Index are how the client named the partition.
	TopicName string
	TopicID   topic.ID
	Index     int32
	// Topic is nil if it was not found. Partition is valid unless Err is set before [Service.Submit].
	Topic     *broker.Topic
	Partition broker.Partition
	// Records is what the client sent. Header is its first batch, or nil if it has none. Submit clears both.
	Records []byte
	Header  batch.Batch
	// Mirrored marks a write by a migration. The partition must end at MirrorEnd, so it needs no gate.
	Mirrored  bool
	MirrorEnd int64
	// Malformed, if set by the caller, is the batch's error unless Err is set.
	Malformed error

	// Err is set by the caller if the partition was not found, and by Submit if the batch is refused. Do not use the
	// fields from here on between Submit and [Request.Submitted].
	Err error
	// Rejected is set if Err comes from the broker's checks of the batch.
	Rejected bool
	// AppendTime is the timestamp that the topic gave to the records, or -1.
	AppendTime int64

	pending core.Pending
	place   place
}

// Submit hands each batch to the engine, or sets its Err. It waits neither for the writes nor for the batches' lanes,
// so that one write can carry many requests. It keeps no reference to the records.
func (s *Service) Submit(ctx context.Context, c *Connection, req Request) {
	budget, streams := broker.DecodeBudget(decodeBytes), make([]core.StreamID, len(req.Batches))
	for i := range req.Batches {
		budget += broker.DecodeBudget(decodeRatio * len(req.Batches[i].Records))
		streams[i] = req.Batches[i].Partition.Stream()
	}
	s.broker.Preload(ctx, streams)
	enlisted := s.enlist(ctx, req)
	for i := range req.Batches {
		b := &req.Batches[i]
		if b.Mirrored {
			s.mirror(ctx, c, &req, b)
		} else {
			a := b.check(ctx, enlisted, &budget)
			a.more = req.More || i < len(req.Batches)-1
			s.admitInTurn(ctx, c, &req, a)
		}
		b.Records, b.Header = nil, nil
	}
	submitted, contain := req.Submitted, req.Contain
	if c.idle() {
		submitted(c.gate.err())
	} else {
		c.enqueue(func() { contain(func() { submitted(c.gate.err()) }) })
	}
}

// Stored reports whether a submitted batch is already durable.
func (b *Batch) Stored() bool { return b.Err == nil && b.pending.Admitted() && b.pending.Ready() }

// Wait returns once a submitted batch is durable, or returns why it was refused or failed.
func (s *Service) Wait(ctx context.Context, b *Batch) (core.Receipt, error) {
	if b.Err != nil {
		return core.Receipt{}, b.Err
	}
	receipt, err := b.pending.Wait(ctx)
	if errors.Is(err, core.ErrUnknownOutcome) {
		s.refused.record(b.place, s.outcomeOf(b.place, err)) // a log that fails may lose the batch
	}
	return receipt, err
}

func (s *Service) outcomeOf(p place, err error) outcome {
	switch {
	case err == nil:
		return accepted
	case s.retriable(err):
		return willRetry
	case p.first != p.last && (errors.Is(err, batch.ErrTooLarge) || errors.Is(err, broker.ErrBatchTooLarge)):
		return willSplit
	default:
		return refusedForGood
	}
}

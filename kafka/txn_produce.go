package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

// The versions of Produce that know TRANSACTION_ABORTABLE, and that add their own partitions.
const firstAbortableProduce, firstAddingProduce = 11, 12

var errNoTxnID = &refusal{kerr.TransactionalIDAuthorizationFailed, "a transactional batch needs a transactional id"}

// An enlistment is what the coordinator has said of the batches of a Produce that are their
// transaction's first in their partitions. Later ones need no check but the engine's.
type enlistment struct {
	producer txn.Producer
	first    map[core.StreamID]bool
	open     txn.Transaction
	err      error
}

// checkTransactional is for every batch of a transaction, as only its first meets the coordinator.
func (c *conn) checkTransactional(req *kmsg.ProduceRequest) error {
	if req.TransactionID == nil {
		return nil
	}
	for _, asked := range req.Topics {
		for _, each := range asked.Partitions {
			if b, _, _ := batch.First(each.Records); b != nil && b.Transactional() {
				return c.principal.Check(auth.Write, auth.TransactionalID(*req.TransactionID))
			}
		}
	}
	return nil
}

// enlist asks once for the whole request. It returns nil if that names no transaction.
func (c *conn) enlist(ctx context.Context, req *kmsg.ProduceRequest, topics []foundTopic) *enlistment {
	if req.TransactionID == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	e, parts := &enlistment{first: map[core.StreamID]bool{}}, txn.Parts{}
	for i, asked := range req.Topics {
		t := topics[i]
		for _, each := range asked.Partitions {
			b, _, _ := batch.First(each.Records)
			p, err := c.partition(t, each.Partition)
			if err != nil || b == nil || !b.Transactional() || t.Internal() || p.CheckNotMirroring() != nil || len(e.first) > 0 && producerOf(b) != e.producer {
				continue
			}
			if open, _ := p.InTransaction(ctx, b.ProducerID(), b.ProducerEpoch()); !open {
				e.producer, e.first[p.Stream()], parts.Streams = producerOf(b), true, append(parts.Streams, p.Stream())
			}
		}
	}
	if len(e.first) > 0 {
		e.open, e.err = c.include(ctx, c.principal, *req.TransactionID, e.producer, parts, req.Version >= firstAddingProduce)
	}
	return e
}

func producerOf(b batch.Batch) txn.Producer {
	return txn.Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch()}
}

// numberFor returns the transaction that a batch may begin in a stream, or 0.
func (e *enlistment) numberFor(stream core.StreamID, b batch.Batch, version int16) (int64, error) {
	switch {
	case b == nil || !b.Transactional():
		return 0, nil
	case e == nil:
		return 0, errNoTxnID
	case !e.first[stream] || producerOf(b) != e.producer:
		return 0, nil
	case e.err == nil && e.open.Has(stream):
		return e.open.Number, nil
	case e.err == nil:
		return 0, produceRefusal(txn.ErrNotIncluded, version >= firstAbortableProduce)
	}
	return 0, produceRefusal(e.err, version >= firstAbortableProduce)
}

// produceRefusal is how Kafka passes on a coordinator's refusal of records or offsets.
func produceRefusal(err error, knowsAbortable bool) error {
	switch {
	case errors.Is(err, txn.ErrFenced):
		return &refusal{kerr.InvalidProducerEpoch, err.Error()}
	case errors.Is(err, txn.ErrNotIncluded) && !knowsAbortable:
		return &refusal{kerr.InvalidTxnState, err.Error()}
	}
	return err
}

package produce

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/core"
)

// enlistTimeout limits the wait for the coordinator. It is well below every client's own timeout.
const enlistTimeout = 5 * time.Second

// Authorize checks the right to use the request's transactional id, and needs only each batch's Header. Call
// it for every request, because only a transaction's first batch in a partition meets the coordinator's check.
func (r *Request) Authorize() error {
	if r.TransactionalID == nil || !slices.ContainsFunc(r.Batches, func(b Batch) bool { return b.transactional() }) {
		return nil
	}
	return r.Principal.Check(auth.Write, auth.TransactionalID(*r.TransactionalID))
}

func (b *Batch) transactional() bool { return b.Header != nil && b.Header.Transactional() }

func (b *Batch) producer() txn.Producer {
	return txn.Producer{ID: b.Header.ProducerID(), Epoch: b.Header.ProducerEpoch()}
}

// enlistment is the coordinator's answer about those batches of a request that are the first of their
// transaction in their partitions. Later batches need only the engine's check.
type enlistment struct {
	producer txn.Producer
	first    map[core.StreamID]bool
	open     txn.Transaction
	err      error
}

// enlist asks the coordinator once for the whole request. It returns nil if the request names no transaction.
func (s *Service) enlist(ctx context.Context, req Request) *enlistment {
	if req.TransactionalID == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, enlistTimeout)
	defer cancel()
	e, parts := &enlistment{first: map[core.StreamID]bool{}}, txn.Parts{}
	for i := range req.Batches {
		b := &req.Batches[i]
		if b.Err != nil || !b.transactional() || b.Topic.Internal() || b.Partition.CheckNotMirroring() != nil ||
			len(e.first) > 0 && b.producer() != e.producer {
			continue
		}
		if open, _ := b.Partition.InTransaction(ctx, b.Header.ProducerID(), b.Header.ProducerEpoch()); !open {
			stream := b.Partition.Stream()
			e.producer, e.first[stream], parts.Streams = b.producer(), true, append(parts.Streams, stream)
		}
	}
	if len(e.first) > 0 {
		e.open, e.err = Include(ctx, s.transactions, req.Principal, *req.TransactionalID, e.producer, parts, req.AddPartitions)
	}
	return e
}

// Include returns the producer's open transaction. With add it first adds parts, and opens the transaction if need be.
func Include(
	ctx context.Context, c *txn.Coordinator, who auth.Principal, id string, p txn.Producer, parts txn.Parts, add bool,
) (txn.Transaction, error) {
	if add {
		return c.Add(ctx, who, id, p, parts)
	}
	return c.Ongoing(ctx, who, id, p)
}

// numberFor returns the number of the transaction that b may begin in its partition, or 0.
func (e *enlistment) numberFor(b *Batch) (int64, error) {
	switch stream := b.Partition.Stream(); {
	case !b.transactional():
		return 0, nil
	case e == nil:
		return 0, ErrNoTransactionalID
	case !e.first[stream] || b.producer() != e.producer:
		return 0, nil
	case e.err == nil && e.open.Has(stream):
		return e.open.Number, nil
	default:
		return 0, cmp.Or(e.err, txn.ErrNotIncluded)
	}
}

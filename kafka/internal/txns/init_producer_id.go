// Package txns answers the APIs of producer ids and transactions. It calls the transaction coordinator and the broker.
package txns

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/wire"
)

// Handler answers the transaction APIs.
type Handler struct {
	Broker       *broker.Broker
	Transactions *txn.Coordinator
}

// txnCode is [codes.Of] for a client that may be too old to know PRODUCER_FENCED.
func txnCode(c *wire.Call, err error, knowsFenced bool) int16 {
	if errors.Is(err, txn.ErrFenced) && !knowsFenced {
		return c.Count(kerr.InvalidProducerEpoch)
	}
	return codes.Of(c, err)
}

// InitProducerID gives a producer an id and an epoch. From v3 a producer can state the id and epoch that it had. A
// producer with no transactional id gets a new id all the same, as on Kafka.
func (h Handler) InitProducerID(ctx context.Context, c *wire.Call, req *kmsg.InitProducerIDRequest) kmsg.Response {
	var p txn.Producer
	var err error
	switch had := (txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}); {
	case (had.ID == -1) != (had.Epoch == -1):
		err = codes.New(kerr.InvalidRequest, "give both a producer id and its epoch, or neither")
	case req.TransactionalID == nil:
		p.ID, err = h.Broker.NewProducerID(ctx, c.Principal)
	default:
		p, err = h.Transactions.Initialize(ctx, c.Principal, *req.TransactionalID, had, wire.Millis(req.TransactionTimeoutMillis))
	}
	if err != nil {
		p = txn.NoProducer
	}
	return &kmsg.InitProducerIDResponse{ErrorCode: txnCode(c, err, req.Version >= 4), ProducerID: p.ID, ProducerEpoch: p.Epoch}
}

package kafka

import (
	"context"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var (
	errNoTxnID     = &refusal{kerr.InvalidRequest, "a transactional id cannot be empty"}
	errHalfAnID    = &refusal{kerr.InvalidRequest, "give both a producer id and its epoch, or neither"}
	errTransaction = &refusal{kerr.UnsupportedVersion, "transactions are not supported"}
)

// initProducerID serves idempotent producers. From v3 one can show the id that it
// had, and gets a new one all the same, as on Kafka.
func (c *conn) initProducerID(ctx context.Context, req *kmsg.InitProducerIDRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	var id int64
	var err error
	switch {
	case (req.ProducerID == -1) != (req.ProducerEpoch == -1):
		err = errHalfAnID
	case req.TransactionalID == nil:
		id, err = c.broker.NewProducerID(ctx, c.principal)
	case *req.TransactionalID == "":
		err = errNoTxnID
	default:
		err = errTransaction
		c.complain(slog.LevelInfo, "refused a transactional producer", err)
	}
	response := kmsg.NewPtrInitProducerIDResponse()
	response.ProducerID, response.ProducerEpoch = id, 0
	if err != nil {
		response.ErrorCode, response.ProducerID, response.ProducerEpoch = c.errorCode(kmsg.InitProducerID, err), -1, -1
	}
	return response
}

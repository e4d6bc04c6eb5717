package txns

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// EndTxn answers once the outcome is durable. From v5 each transaction has its own epoch.
func (h Handler) EndTxn(ctx context.Context, c *wire.Call, req *kmsg.EndTxnRequest) kmsg.Response {
	producer := txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	next, err := h.Transactions.End(ctx, c.Principal, req.TransactionalID, producer, req.Commit, req.Version >= 5)
	return &kmsg.EndTxnResponse{ErrorCode: txnCode(c, err, req.Version >= 2), ProducerID: next.ID, ProducerEpoch: next.Epoch}
}

// WriteTxnMarkers serves the tools that abort a hanging transaction. Only Kafka's brokers use what v2 adds.
func (h Handler) WriteTxnMarkers(ctx context.Context, c *wire.Call, req *kmsg.WriteTxnMarkersRequest) kmsg.Response {
	who, _ := c.Principal.WithClusterRight(auth.ClusterAction)
	who, denied := who.WithClusterRight(auth.Alter)
	response := kmsg.NewPtrWriteTxnMarkersResponse()
	for _, marker := range req.Markers {
		result := kmsg.WriteTxnMarkersResponseMarker{ProducerID: marker.ProducerID}
		for _, asked := range marker.Topics {
			t, results := lookup.Named(ctx, h.Broker, who, auth.Describe, asked.Topic), kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: asked.Topic}
			for _, index := range asked.Partitions {
				p, err := t.Partition(index)
				err = cmp.Or(denied, err)
				if err == nil {
					err = h.forceAbort(ctx, who, p, marker)
				}
				results.Partitions = append(results.Partitions, kmsg.WriteTxnMarkersResponseMarkerTopicPartition{
					Partition: index, ErrorCode: codes.Of(c, err),
				})
			}
			result.Topics = append(result.Topics, results)
		}
		response.Markers = append(response.Markers, result)
	}
	return response
}

func (h Handler) forceAbort(ctx context.Context, who auth.Principal, p broker.Partition, marker kmsg.WriteTxnMarkersRequestMarker) error {
	if marker.Committed {
		return codes.New(kerr.InvalidRequest, "only a transaction's coordinator can commit it")
	}
	if err := p.CheckNotMirroring(); err != nil {
		return err
	}
	producers, err := p.Producers(ctx)
	switch i := slices.IndexFunc(producers, func(p core.Producer) bool { return p.ID == marker.ProducerID }); {
	case i >= 0 && marker.ProducerEpoch < producers[i].Epoch:
		return core.ErrStaleProducer
	case i >= 0 && producers[i].OpenFrom >= 0:
		producer := txn.Producer{ID: marker.ProducerID, Epoch: marker.ProducerEpoch}
		return h.Transactions.ForceAbort(ctx, who, producer, p.Stream(), producers[i].OpenFrom)
	case i >= 0: // its marker may still be in flight
		return h.Broker.EndTransaction(ctx, []core.StreamID{p.Stream()}, core.Ending{ProducerID: marker.ProducerID, First: -1})[0]
	}
	return err
}

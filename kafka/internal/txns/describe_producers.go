package txns

import (
	"context"
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// describedProducerBytes is about what a producer takes in a response.
const describedProducerBytes = 40

// DescribeProducersLayout is the layout of the request.
var DescribeProducersLayout = wire.Object(wire.TopicsAndIndexes)

// DescribeProducers lists the idempotent producers that each partition remembers.
func (h Handler) DescribeProducers(ctx context.Context, c *wire.Call, req *kmsg.DescribeProducersRequest) kmsg.Response {
	response := kmsg.NewPtrDescribeProducersResponse()
	for _, asked := range req.Topics {
		t := lookup.FindUnless(ctx, topic.CheckKafkaName(asked.Topic), h.Broker, c.Principal, auth.Read, lookup.Ref{Name: asked.Topic})
		result := kmsg.DescribeProducersResponseTopic{Topic: asked.Topic}
		for _, index := range asked.Partitions {
			described := kmsg.DescribeProducersResponseTopicPartition{Partition: index}
			p, err := t.Partition(index)
			if err == nil {
				described.ActiveProducers, err = activeProducers(ctx, p)
			}
			if _, byMigration := wire.Tag(&req.UnknownTags, topic.MirrorTag); byMigration && err == nil {
				err = addHTTPState(ctx, p, &described.UnknownTags)
			}
			if !c.Reserve(describedProducerBytes * len(described.ActiveProducers)) {
				return nil
			}
			described.ErrorCode, described.ErrorMessage = codes.WithMessage(c, err)
			result.Partitions = append(result.Partitions, described)
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

func activeProducers(ctx context.Context, of broker.Partition) ([]kmsg.DescribeProducersResponseTopicPartitionActiveProducer, error) {
	var active []kmsg.DescribeProducersResponseTopicPartitionActiveProducer
	producers, err := of.Producers(ctx)
	for _, p := range producers {
		coordinatorEpoch := int32(-1)
		if p.Ended {
			coordinatorEpoch = 0 // as in every marker
		}
		active = append(active, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
			ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: p.LastSequence, LastTimestamp: p.LastTimestamp,
			CoordinatorEpoch: coordinatorEpoch, CurrentTxnStartOffset: p.OpenFrom,
		})
	}
	return active, err
}

// addHTTPState adds a tag for a migration, with the state that HTTP requests have left in the partition.
func addHTTPState(ctx context.Context, p broker.Partition, tags *kmsg.Tags) error {
	state, err := p.HTTPState(ctx)
	if err == nil {
		encoded, _ := json.Marshal(state) // it has only booleans
		tags.Set(topic.MirrorTag, encoded)
	}
	return err
}

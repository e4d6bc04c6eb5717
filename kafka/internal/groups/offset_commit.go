package groups

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/broker/produce"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// The layouts of the requests.
var (
	OffsetCommitLayout = wire.Object(
		wire.Text, wire.Fixed(4), wire.Text, wire.Since(7, wire.Text), wire.Between(2, 4, wire.Fixed(8)),
		wire.Objects(wire.TopicByIDSince(10), wire.Objects(wire.Fixed(12), wire.Since(6, wire.Fixed(4)), wire.Text)))
	TxnOffsetCommitLayout = wire.Object(
		wire.Text, wire.Text, wire.Fixed(10), wire.Since(3, wire.Fixed(4)), wire.Since(3, wire.Text), wire.Since(3, wire.Text),
		wire.Objects(wire.Text, wire.Objects(wire.Fixed(12), wire.Since(2, wire.Fixed(4)), wire.Text)))
)

// Offsets answers the APIs for committed offsets.
type Offsets struct {
	Broker       *broker.Broker
	Groups       *group.Coordinator
	Transactions *txn.Coordinator
}

// OffsetCommit stores a group's offsets. v2 to v4 carry a retention time, which is ignored. v6 adds leader epochs and
// v7 static members. From v9 a group that does not exist has an error of its own, and the generation can be a member
// epoch. v10 names topics by id.
func (h Offsets) OffsetCommit(ctx context.Context, c *wire.Call, req *kmsg.OffsetCommitRequest) kmsg.Response {
	response, offsets, targets := h.resolveCommit(ctx, c, req, c.Principal.Check(auth.Read, auth.Group(req.Group)))
	if len(offsets) == 0 {
		return response
	}
	commit := group.Commit{
		Identity: identity(req.MemberID, req.InstanceID), Generation: req.Generation, KnowsEpochs: req.Version >= 9, Offsets: offsets,
	}
	errs, err := h.Groups.CommitOffsets(c.Principal, req.Group, commit).Wait(ctx)
	if errors.Is(err, group.ErrNoGroup) && req.Version < 9 {
		err = classic.ErrIllegalGeneration
	}
	for i, err := range codes.EachOr(errs, err, len(targets)) {
		*targets[i] = codes.Of(c, err)
	}
	return response
}

// resolveCommit builds the response, with errors for the partitions that are not found, or for all if the request is
// denied. It returns the offsets of the other partitions, and pointers to their error codes in the response.
func (h Offsets) resolveCommit(ctx context.Context, c *wire.Call, req *kmsg.OffsetCommitRequest, denied error) (
	response *kmsg.OffsetCommitResponse, offsets []group.PartitionOffset, targets []*int16,
) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	ctx = lookup.Preload(ctx, h.Broker, req.Topics, func(t kmsg.OffsetCommitRequestTopic) string { return t.Topic })
	response = kmsg.NewPtrOffsetCommitResponse()
	for _, asked := range req.Topics {
		ref := lookup.Ref{Name: asked.Topic, ID: asked.TopicID, ByID: req.Version >= 10}
		t := lookup.FindUnless(ctx, denied, h.Broker, c.Principal, auth.Read, ref)
		results := make([]kmsg.OffsetCommitResponseTopicPartition, len(asked.Partitions))
		for i, p := range asked.Partitions {
			partition, err := t.Partition(p.Partition)
			results[i].Partition, results[i].ErrorCode = p.Partition, codes.Of(c, err)
			if err != nil {
				continue
			}
			targets = append(targets, &results[i].ErrorCode)
			offsets = append(offsets, group.PartitionOffset{
				Offset: group.Offset{Stream: partition.Stream(), Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: wire.EmptyIfNull(p.Metadata)},
				Topic:  t.Name, TopicID: t.ID, Partition: p.Partition,
			})
		}
		if len(results) > 0 {
			response.Topics = append(response.Topics, kmsg.OffsetCommitResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID, Partitions: results})
		}
	}
	return response, offsets, targets
}

// TxnOffsetCommit stores offsets that take effect with their transaction. v3 names the member,
// v4 knows TRANSACTION_ABORTABLE, and v5 needs no AddOffsetsToTxn.
func (h Offsets) TxnOffsetCommit(ctx context.Context, c *wire.Call, req *kmsg.TxnOffsetCommitRequest) kmsg.Response {
	plain := kmsg.NewPtrOffsetCommitRequest()
	for _, t := range req.Topics {
		asked := kmsg.OffsetCommitRequestTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			asked.Partitions = append(asked.Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: p.Metadata,
			})
		}
		plain.Topics = append(plain.Topics, asked)
	}
	who := c.Principal
	denied := cmp.Or(who.Check(auth.Write, auth.TransactionalID(req.TransactionalID)), who.Check(auth.Read, auth.Group(req.Group)))
	results, offsets, targets := h.resolveCommit(ctx, c, plain, denied)
	if len(offsets) > 0 {
		errs, err := h.stageOffsets(ctx, c, req, offsets)
		for i, err := range codes.EachOr(errs, codes.ForTransactionalWrite(err, req.Version >= 4), len(targets)) {
			*targets[i] = codes.Of(c, err)
		}
	}
	response := kmsg.NewPtrTxnOffsetCommitResponse()
	for _, t := range results.Topics {
		result := kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			result.Partitions = append(result.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

func (h Offsets) stageOffsets(
	ctx context.Context, c *wire.Call, req *kmsg.TxnOffsetCommitRequest, offsets []group.PartitionOffset,
) ([]error, error) {
	limited, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	producer, parts := txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, txn.Parts{Offsets: true}
	open, err := produce.Include(limited, h.Transactions, c.Principal, req.TransactionalID, producer, parts, req.Version >= 5)
	commit := group.Commit{Identity: identity(req.MemberID, req.InstanceID), Generation: req.Generation, Offsets: offsets}
	if errors.Is(err, txn.ErrOtherProducer) {
		// After a migration the group does not know the member either, and Kafka Streams recovers only from the group's error.
		_, refusal := h.Groups.AdmitStaged(c.Principal, req.Group, commit).Wait(ctx)
		return nil, cmp.Or(stagingRefusal(refusal), err)
	}
	if err != nil || !open.Offsets {
		return nil, cmp.Or(err, txn.ErrNotIncluded)
	}
	commit.In = &group.Transaction{ID: open.ID, ProducerID: open.Producer.ID, Number: open.Number}
	errs, err := h.Groups.CommitOffsets(c.Principal, req.Group, commit).Wait(ctx)
	return errs, stagingRefusal(err)
}

// stagingRefusal turns the group's errors into the ones that Kafka gives for TxnOffsetCommit.
func stagingRefusal(err error) error {
	switch {
	case errors.Is(err, group.ErrNoGroup), errors.Is(err, consumer.ErrStaleEpoch):
		return classic.ErrIllegalGeneration
	case errors.Is(err, group.ErrTransactionEnded):
		return txn.ErrNotIncluded
	}
	return err
}

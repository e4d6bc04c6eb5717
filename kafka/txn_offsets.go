package kafka

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/broker/txn"
)

// txnOffsetCommit stores offsets that take effect with their transaction. v3 names the member,
// v4 knows TRANSACTION_ABORTABLE, and v5 needs no AddOffsetsToTxn.
func (c *conn) txnOffsetCommit(ctx context.Context, req *kmsg.TxnOffsetCommitRequest) kmsg.Response {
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
	results, offsets, codes := c.resolveCommit(ctx, plain, c.checkOffsetsIn(req.TransactionalID, req.Group))
	if len(offsets) > 0 {
		errs, err := c.stageOffsets(ctx, req, offsets)
		for i, err := range eachOr(errs, produceRefusal(err, req.Version >= 4), len(codes)) {
			*codes[i] = c.errorCode(kmsg.TxnOffsetCommit, err)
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

func (c *conn) checkOffsetsIn(transactionalID, groupID string) error {
	return cmp.Or(c.principal.Check(auth.Write, auth.TransactionalID(transactionalID)), c.principal.Check(auth.Read, auth.Group(groupID)))
}

func (c *conn) stageOffsets(ctx context.Context, req *kmsg.TxnOffsetCommitRequest, offsets []group.PartitionOffset) ([]error, error) {
	patient, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	open, err := c.include(patient, c.principal, req.TransactionalID, txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, txn.Parts{Offsets: true}, req.Version >= 5)
	commit := group.Commit{Identity: identity(req.MemberID, req.InstanceID), Generation: req.Generation, Offsets: offsets}
	if errors.Is(err, txn.ErrOtherProducer) {
		// After a migration Streams is unknown to the group too, and recovers only from being told that.
		_, refusal := c.groups.AdmitStaged(c.principal, req.Group, commit).Wait(ctx)
		return nil, cmp.Or(stagingRefusal(refusal), err)
	}
	if err != nil || !open.Offsets {
		return nil, cmp.Or(err, txn.ErrNotIncluded)
	}
	commit.In = &group.Transaction{ID: open.ID, ProducerID: open.Producer.ID, Number: open.Number}
	errs, err := c.groups.CommitOffsets(c.principal, req.Group, commit).Wait(ctx)
	return errs, stagingRefusal(err)
}

func stagingRefusal(err error) error {
	switch {
	case errors.Is(err, group.ErrNoGroup), errors.Is(err, consumer.ErrStaleEpoch):
		return classic.ErrIllegalGeneration
	case errors.Is(err, group.ErrTransactionEnded):
		return txn.ErrNotIncluded
	}
	return err
}

package groups

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/broker/produce"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

const (
	// maxOffsetFetchBytes bounds a response. A small request can ask for the same
	// large metadata, or the same large group, a great many times.
	maxOffsetFetchBytes = 64 << 20
	fetchedOffsetBytes  = 64 // about what a partition costs, before its metadata
)

// The layouts of the requests.
var (
	OffsetCommitLayout = wire.Object(
		wire.Text, wire.Fixed(4), wire.Text, wire.Since(7, wire.Text), wire.Between(2, 4, wire.Fixed(8)),
		wire.Objects(wire.TopicByIDSince(10), wire.Objects(wire.Fixed(12), wire.Since(6, wire.Fixed(4)), wire.Text)))
	TxnOffsetCommitLayout = wire.Object(
		wire.Text, wire.Text, wire.Fixed(10), wire.Since(3, wire.Fixed(4)), wire.Since(3, wire.Text), wire.Since(3, wire.Text),
		wire.Objects(wire.Text, wire.Objects(wire.Fixed(12), wire.Since(2, wire.Fixed(4)), wire.Text)))
	OffsetDeleteLayout = wire.Object(wire.Text, wire.Objects(wire.Text, wire.Objects(wire.Fixed(4))))
	OffsetFetchLayout  = wire.Object(
		wire.Between(0, 7, wire.Text), wire.Between(0, 7, wire.TopicsAndIndexes),
		wire.Since(8, wire.Objects(wire.Text, wire.Since(9, wire.Text), wire.Since(9, wire.Fixed(4)),
			wire.Objects(wire.TopicByIDSince(10), wire.Indexes))),
		wire.Since(7, wire.Fixed(1)))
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

// OffsetDelete removes a group's offsets in topics that none of its members reads.
func (h Offsets) OffsetDelete(ctx context.Context, c *wire.Call, req *kmsg.OffsetDeleteRequest) kmsg.Response {
	response := kmsg.NewPtrOffsetDeleteResponse()
	var partitions []group.PartitionOffset
	var targets []*int16
	for _, asked := range req.Topics {
		t := lookup.Named(ctx, h.Broker, c.Principal, auth.Read, asked.Topic)
		results := make([]kmsg.OffsetDeleteResponseTopicPartition, len(asked.Partitions))
		for i, p := range asked.Partitions {
			partition, err := t.Partition(p.Partition)
			results[i].Partition, results[i].ErrorCode = p.Partition, codes.Of(c, err)
			if err == nil {
				targets = append(targets, &results[i].ErrorCode)
				partitions = append(partitions, group.PartitionOffset{Offset: group.Offset{Stream: partition.Stream()}, Topic: t.Name})
			}
		}
		if len(results) > 0 {
			response.Topics = append(response.Topics, kmsg.OffsetDeleteResponseTopic{Topic: asked.Topic, Partitions: results})
		}
	}
	errs, err := h.Groups.DeleteOffsets(c.Principal, req.Group, partitions).Wait(ctx)
	if err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: codes.Of(c, err)}
	}
	for i, code := range targets {
		*code = codes.Of(c, errs[i])
	}
	return response
}

type (
	fetchedTopic  = kmsg.OffsetFetchResponseGroupTopic
	fetchedOffset = kmsg.OffsetFetchResponseGroupTopicPartition
)

// OffsetFetch reads committed offsets. From v2 null topics ask for all, and the group has an error of its own. v5 adds
// leader epochs. v7 can ask for stable offsets, in which no transaction is pending. v8 asks about many groups, v9 adds
// a member that only consumer groups check, and v10 names topics by id. As on Kafka, a partition or a group that is
// repeated is answered each time.
func (h Offsets) OffsetFetch(ctx context.Context, c *wire.Call, req *kmsg.OffsetFetchRequest) kmsg.Response {
	if req.Version < 8 {
		req.Groups = []kmsg.OffsetFetchRequestGroup{onlyGroup(req)}
	}
	response := kmsg.NewPtrOffsetFetchResponse()
	room := maxOffsetFetchBytes
	for _, asked := range req.Groups {
		var topics []fetchedTopic
		var err error
		if req.Version >= 9 && (asked.MemberID != nil || asked.MemberEpoch >= 0) {
			_, err = h.Groups.AdmitFetch(c.Principal, asked.Group, classic.MemberID(wire.EmptyIfNull(asked.MemberID)), asked.MemberEpoch).Wait(ctx)
		}
		switch {
		case room < 0 || err != nil:
		case asked.Topics == nil:
			topics, err = h.allOffsets(ctx, c, asked.Group, req.RequireStable)
		default:
			topics, err = h.askedOffsets(ctx, c, asked, req.Version >= 10, req.RequireStable)
		}
		room -= fetchedBytes(topics)
		if room < 0 {
			topics, err = nil, codes.ErrResponseTooLarge
		}
		if !c.Reserve(fetchedBytes(topics)) {
			return nil
		}
		response.Groups = append(response.Groups, kmsg.OffsetFetchResponseGroup{Group: asked.Group, Topics: topics, ErrorCode: codes.Of(c, err)})
	}
	if req.Version < 8 {
		answerOnlyGroup(req, response)
	}
	return response
}

func (h Offsets) allOffsets(ctx context.Context, c *wire.Call, groupID string, stable bool) ([]fetchedTopic, error) {
	offsets, err := h.Groups.FetchAllOffsets(ctx, c.Principal, groupID)
	var topics []fetchedTopic
	for i, o := range offsets {
		if i == 0 || o.TopicID != offsets[i-1].TopicID {
			topics = append(topics, fetchedTopic{Topic: o.Topic, TopicID: o.TopicID})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, offsetAnswer(c, o.Partition, o.Offset, stable))
	}
	return topics, err
}

// askedOffsets, like Kafka, reports no offset and no error for a topic or a partition that does not exist. But a
// failed look-up must fail the whole group, because a consumer that is told of no offset resets its position.
func (h Offsets) askedOffsets(ctx context.Context, c *wire.Call, asked kmsg.OffsetFetchRequestGroup, byID, stable bool) ([]fetchedTopic, error) {
	var topics []fetchedTopic
	ctx = lookup.Preload(ctx, h.Broker, asked.Topics, func(t kmsg.OffsetFetchRequestGroupTopic) string { return t.Topic })
	wanted := map[core.StreamID][]*fetchedOffset{}
	for _, askedTopic := range asked.Topics {
		t := lookup.Find(ctx, h.Broker, c.Principal, auth.Describe, lookup.Ref{Name: askedTopic.Topic, ID: askedTopic.TopicID, ByID: byID})
		results := make([]fetchedOffset, len(askedTopic.Partitions))
		for i, index := range askedTopic.Partitions {
			results[i] = noOffset(index)
			switch p, err := t.Partition(index); {
			case err == nil:
				wanted[p.Stream()] = append(wanted[p.Stream()], &results[i])
			case errors.Is(err, lookup.ErrUnknownTopicID), errors.Is(err, auth.ErrDenied):
				results[i].ErrorCode = codes.Of(c, err)
			case !errors.Is(err, broker.ErrNoTopic) && !errors.Is(err, broker.ErrNoPartition):
				return nil, err
			}
		}
		topics = append(topics, fetchedTopic{Topic: askedTopic.Topic, TopicID: askedTopic.TopicID, Partitions: results})
	}
	offsets, err := h.Groups.FetchOffsets(ctx, c.Principal, asked.Group, slices.Collect(maps.Keys(wanted)))
	if err != nil {
		return nil, err
	}
	for _, o := range offsets {
		for _, result := range wanted[o.Stream] {
			*result = offsetAnswer(c, result.Partition, o, stable)
		}
	}
	return topics, nil
}

func offsetAnswer(c *wire.Call, partition int32, o group.Offset, stable bool) fetchedOffset {
	if stable && o.Pending {
		unstable := noOffset(partition)
		unstable.ErrorCode = c.Count(kerr.UnstableOffsetCommit)
		return unstable
	}
	return fetchedOffset{Partition: partition, Offset: o.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: &o.Metadata}
}

func noOffset(partition int32) fetchedOffset {
	return fetchedOffset{Partition: partition, Offset: -1, LeaderEpoch: lookup.NoEpoch, Metadata: new("")}
}

func fetchedBytes(topics []fetchedTopic) (total int) {
	for _, t := range topics {
		total += len(t.Topic)
		for _, p := range t.Partitions {
			total += fetchedOffsetBytes + len(*p.Metadata)
		}
	}
	return total
}

// onlyGroup converts a request from before v8 to the later form.
func onlyGroup(req *kmsg.OffsetFetchRequest) kmsg.OffsetFetchRequestGroup {
	only := kmsg.OffsetFetchRequestGroup{Group: req.Group}
	if req.Topics != nil {
		only.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
	}
	for i, t := range req.Topics {
		only.Topics[i].Topic, only.Topics[i].Partitions = t.Topic, t.Partitions
	}
	return only
}

// answerOnlyGroup converts a response to the form from before v8.
func answerOnlyGroup(req *kmsg.OffsetFetchRequest, response *kmsg.OffsetFetchResponse) {
	only := response.Groups[0]
	response.ErrorCode = only.ErrorCode
	if req.Version < 2 && only.ErrorCode != 0 { // before v2 only partitions have an error code
		for _, asked := range req.Topics {
			failed := fetchedTopic{Topic: asked.Topic}
			for _, index := range asked.Partitions {
				p := noOffset(index)
				p.ErrorCode = only.ErrorCode
				failed.Partitions = append(failed.Partitions, p)
			}
			only.Topics = append(only.Topics, failed)
		}
	}
	for _, t := range only.Topics {
		older := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			older.Partitions = append(older.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, older)
	}
}

package groups

import (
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

// OffsetFetchLayout is the layout of the request.
var OffsetFetchLayout = wire.Object(
	wire.Between(0, 7, wire.Text), wire.Between(0, 7, wire.TopicsAndIndexes),
	wire.Since(8, wire.Objects(wire.Text, wire.Since(9, wire.Text), wire.Since(9, wire.Fixed(4)),
		wire.Objects(wire.TopicByIDSince(10), wire.Indexes))),
	wire.Since(7, wire.Fixed(1)))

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

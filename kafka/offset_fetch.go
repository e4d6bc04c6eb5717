package kafka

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
)

const (
	// maxOffsetFetchBytes bounds a response. A small request can ask for the same
	// large metadata, or the same large group, a great many times.
	maxOffsetFetchBytes = 64 << 20
	fetchedOffsetBytes  = 64 // about what a partition costs, before its metadata
)

var errResponseTooLarge = &refusal{kerr.InvalidRequest, "the response would be too large"}

type (
	fetchedTopic  = kmsg.OffsetFetchResponseGroupTopic
	fetchedOffset = kmsg.OffsetFetchResponseGroupTopicPartition
)

// offsetFetch reads committed offsets. From v2 null topics ask for all, and the
// group has an error of its own. v5 adds leader epochs. v7 can ask for stable
// offsets, in which no transaction is pending. v8 asks about many groups, v9
// adds a member that only consumer groups check, and v10 names topics by id. As on
// Kafka, a partition or a group that is repeated is answered each time.
func (c *conn) offsetFetch(ctx context.Context, req *kmsg.OffsetFetchRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	if req.Version < 8 {
		req.Groups = []kmsg.OffsetFetchRequestGroup{onlyGroup(req)}
	}
	response := kmsg.NewPtrOffsetFetchResponse()
	room := maxOffsetFetchBytes
	for _, asked := range req.Groups {
		var topics []fetchedTopic
		var err error
		if req.Version >= 9 && (asked.MemberID != nil || asked.MemberEpoch >= 0) {
			_, err = c.groups.AdmitFetch(c.principal, asked.Group, classic.MemberID(emptyIfNull(asked.MemberID)), asked.MemberEpoch).Wait(ctx)
		}
		switch {
		case room < 0 || err != nil:
		case asked.Topics == nil:
			topics, err = c.allOffsets(ctx, asked.Group, req.RequireStable)
		default:
			topics, err = c.askedOffsets(ctx, asked, req.Version >= 10, req.RequireStable)
		}
		if room -= fetchedBytes(topics); room < 0 {
			topics, err = nil, errResponseTooLarge
		}
		if !c.reserve(fetchedBytes(topics)) {
			return nil
		}
		response.Groups = append(response.Groups, kmsg.OffsetFetchResponseGroup{
			Group: asked.Group, Topics: topics, ErrorCode: c.errorCode(kmsg.OffsetFetch, err),
		})
	}
	if req.Version < 8 {
		answerOnlyGroup(req, response)
	}
	return response
}

func (c *conn) allOffsets(ctx context.Context, groupID string, stable bool) ([]fetchedTopic, error) {
	offsets, err := c.groups.FetchAllOffsets(ctx, c.principal, groupID)
	var topics []fetchedTopic
	for i, o := range offsets {
		if i == 0 || o.TopicID != offsets[i-1].TopicID {
			topics = append(topics, fetchedTopic{Topic: o.Topic, TopicID: o.TopicID})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, c.offsetAnswer(o.Partition, o.Offset, stable))
	}
	return topics, err
}

// askedOffsets, like Kafka, finds no offset and no fault in a name or a partition
// that does not exist. But a failure to look must fail the whole group: a consumer
// that is told of no offset resets its position.
func (c *conn) askedOffsets(ctx context.Context, asked kmsg.OffsetFetchRequestGroup, byID, stable bool) ([]fetchedTopic, error) {
	var topics []fetchedTopic
	ctx = preloadTopics(ctx, c, asked.Topics, func(t kmsg.OffsetFetchRequestGroupTopic) string { return t.Topic })
	wanted := map[core.StreamID][]*fetchedOffset{}
	for _, askedTopic := range asked.Topics {
		t := c.findTopic(ctx, auth.Describe, topicRef{name: askedTopic.Topic, id: askedTopic.TopicID, byID: byID})
		results := make([]fetchedOffset, len(askedTopic.Partitions))
		for i, index := range askedTopic.Partitions {
			results[i] = noOffset(index)
			switch p, err := c.partition(t, index); {
			case err == nil:
				wanted[p.Stream()] = append(wanted[p.Stream()], &results[i])
			case errors.Is(err, errUnknownTopicID), errors.Is(err, auth.ErrDenied):
				results[i].ErrorCode = c.errorCode(kmsg.OffsetFetch, err)
			case !errors.Is(err, broker.ErrNoTopic) && !errors.Is(err, broker.ErrNoPartition):
				return nil, err
			}
		}
		topics = append(topics, fetchedTopic{Topic: askedTopic.Topic, TopicID: askedTopic.TopicID, Partitions: results})
	}
	offsets, err := c.groups.FetchOffsets(ctx, c.principal, asked.Group, slices.Collect(maps.Keys(wanted)))
	if err != nil {
		return nil, err
	}
	for _, o := range offsets {
		for _, result := range wanted[o.Stream] {
			*result = c.offsetAnswer(result.Partition, o, stable)
		}
	}
	return topics, nil
}

func (c *conn) offsetAnswer(partition int32, o group.Offset, stable bool) fetchedOffset {
	if stable && o.Pending {
		unstable := noOffset(partition)
		unstable.ErrorCode = c.counted(kmsg.OffsetFetch, kerr.UnstableOffsetCommit)
		return unstable
	}
	return fetchedOffset{Partition: partition, Offset: o.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: &o.Metadata}
}

func noOffset(partition int32) fetchedOffset {
	return fetchedOffset{Partition: partition, Offset: -1, LeaderEpoch: noEpoch, Metadata: new("")}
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

// onlyGroup is a request from before v8 in the later form.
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

// answerOnlyGroup puts a response in the form from before v8.
func answerOnlyGroup(req *kmsg.OffsetFetchRequest, response *kmsg.OffsetFetchResponse) {
	only := response.Groups[0]
	response.ErrorCode = only.ErrorCode
	if req.Version < 2 && only.ErrorCode != 0 { // only partitions have room for it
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

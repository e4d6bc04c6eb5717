package migrate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	names "github.com/pico/pico/broker/topic"
)

// isPico asks for the cluster's controllers, which every version of Pico refuses in its own name.
func (s side) isPico(ctx context.Context) (bool, error) {
	const controllers = 2
	versions, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, s.raw)
	if err != nil || !slices.ContainsFunc(versions.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool {
		return k.ApiKey == kmsg.DescribeCluster.Int16() && k.MaxVersion > 0
	}) {
		return false, s.failed("list the APIs", err)
	}
	answer, err := (&kmsg.DescribeClusterRequest{EndpointType: controllers}).RequestWith(ctx, s.raw)
	return err == nil && answer.ErrorMessage != nil && strings.Contains(*answer.ErrorMessage, "Pico"), s.failed("describe the cluster", err)
}

var errUntagged = errors.New("the node is too old to tell what Kafka's protocol cannot carry")

// decodeTag reads what a Pico has added to an answer.
func decodeTag[T any](tags *kmsg.Tags) (value T, err error) {
	err = errUntagged
	tags.Each(func(tag uint32, data []byte) {
		if tag == names.MirrorTag {
			err = json.Unmarshal(data, &value)
		}
	})
	return value, err
}

// eachInventoried visits all of a Pico's topics.
func (s side) eachInventoried(ctx context.Context, visit func(names.InventoryEntry)) error {
	for after, more := "", true; more; {
		request := kmsg.NewPtrDescribeClusterRequest()
		request.UnknownTags.Set(names.MirrorTag, []byte(after))
		answer, err := request.RequestWith(ctx, s.raw)
		if err == nil {
			err = answerError(answer.ErrorCode, answer.ErrorMessage)
		}
		var page names.Inventory
		if err == nil {
			page, err = decodeTag[names.Inventory](&answer.UnknownTags)
		}
		if err != nil {
			return s.failed("list the topics that were made over HTTP", err)
		}
		for _, t := range page.Topics {
			visit(t)
			after = t.Name
		}
		more = page.More
	}
	return nil
}

// eachHTTPState visits those of a Pico's partitions that the user may read. The copy says which it may not.
func (s side) eachHTTPState(ctx context.Context, listed kadm.TopicDetails, partitions []*partition, visit func(topic string, state names.HTTPState)) error {
	byLeader := map[int32][]*partition{}
	for _, p := range partitions {
		if now, has := listed[p.name].Partitions[p.index]; has {
			byLeader[now.Leader] = append(byLeader[now.Leader], p)
		}
	}
	for leader, led := range byLeader {
		for chunk := range partitionsInRequests(led) {
			request := kmsg.NewPtrDescribeProducersRequest()
			request.UnknownTags.Set(names.MirrorTag, nil)
			for _, t := range setOf(chunk).IntoList() {
				request.Topics = append(request.Topics, kmsg.DescribeProducersRequestTopic{Topic: t.Topic, Partitions: t.Partitions})
			}
			answer, err := request.RequestWith(ctx, s.raw.Broker(int(leader)))
			if err != nil {
				return s.failed("ask for closures and sequences", err)
			}
			for _, t := range answer.Topics {
				for _, p := range t.Partitions {
					state, err := decodeTag[names.HTTPState](&p.UnknownTags)
					if err = cmp.Or(answerError(p.ErrorCode, p.ErrorMessage), err); err != nil && passing(err) {
						return s.failed("ask for the closures and sequences of "+t.Topic, err)
					}
					visit(t.Topic, state)
				}
			}
		}
	}
	return nil
}

// auditPico finds what a source that is itself a Pico has over HTTP.
func (m *Migration) auditPico(ctx context.Context, a *audit, listed kadm.TopicDetails, topics []*topic) (err error) {
	if m.sourceIsPico, err = m.source.isPico(ctx); !m.sourceIsPico {
		return err
	}
	var hidden, unspellable, overLimit, idle, timed, typed, respelled, closed, sequenced []string
	err = m.source.eachInventoried(ctx, func(t names.InventoryEntry) {
		isListed := listed.Has(t.Name)
		chosen := m.config.Topics.has(t.Name)
		if !isListed && (chosen || m.config.SkipExpired.has(t.Name)) {
			a.unlisted = append(a.unlisted, t.Name)
		}
		switch {
		case !chosen:
		case t.Hidden:
			hidden = append(hidden, t.Name)
		case names.CheckKafkaName(t.Name) != nil:
			unspellable = append(unspellable, fmt.Sprintf("%q", t.Name))
		case !isListed:
			overLimit = append(overLimit, t.Name)
		default:
			idle = appendIf(idle, t.Expiry == names.WhenIdle, t.Name)
			timed = appendIf(timed, t.Expiry == names.AtTime, t.Name)
			typed = appendIf(typed, t.ContentType != names.DefaultContentType, fmt.Sprintf("%s (%s)", t.Name, t.ContentType))
			respelled = appendIf(respelled, t.Path != "/"+t.Name, t.Path)
		}
	})
	if err == nil {
		err = m.source.eachHTTPState(ctx, listed, partitionsOf(topics), func(topic string, state names.HTTPState) {
			closed, sequenced = appendIf(closed, state.Closed, topic), appendIf(sequenced, state.Sequences, topic)
		})
	}
	if errors.Is(err, errUntagged) {
		a.leaveUnnamed(leftHidden, "any topics that Kafka cannot spell, TTLs, expiry times, content types, closures and HTTP producers' sequences. "+
			"The source is a Pico that is too old to tell which it has: upgrade it to have them named")
		err = nil
	}
	a.leave(leftHidden, hiddenTopics, hidden)
	a.leave(leftTopics, "%s, with all their records, as Kafka cannot spell their names", unspellable)
	a.leave(leftTopics, "%s, with all their records, as the source leaves them out of its list for Kafka clients", overLimit)
	a.leave(leftExpiry, "the TTL of %s. The copies never expire", idle)
	a.leave(leftExpiry, "the expiry time of %s. The copies never expire", timed)
	a.leave(leftContentTypes, "the content type of %s. The copies are "+names.DefaultContentType, typed)
	a.leave(leftClosures, "the closure of %s. The copies take appends, and their readers are never told of an end", closed)
	a.leave(leftSequences, "the HTTP producers' sequences in %s. A producer must begin a new epoch at sequence 0, and a repeat of an earlier request can be stored twice", sequenced)
	if len(respelled) > 0 {
		m.sayOnce("HTTP will list %s with dots for slashes. Both spellings reach the copy.", some(respelled))
	}
	return err
}

func appendIf(list []string, holds bool, item string) []string {
	if holds {
		return append(list, item)
	}
	return list
}

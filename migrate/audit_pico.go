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

// isPico asks for the cluster's controllers, which every version of Pico rejects with a message that has its name.
func (s side) isPico(ctx context.Context) (bool, error) {
	const controllers = 2
	versions, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, s.raw)
	if err != nil || !slices.ContainsFunc(versions.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool {
		return k.ApiKey == kmsg.DescribeCluster.Int16() && k.MaxVersion > 0
	}) {
		return false, s.failed("list the APIs", err)
	}
	response, err := (&kmsg.DescribeClusterRequest{EndpointType: controllers}).RequestWith(ctx, s.raw)
	return err == nil && response.ErrorMessage != nil && strings.Contains(*response.ErrorMessage, "Pico"), s.failed("describe the cluster", err)
}

var errUntagged = errors.New("the node is too old to report its HTTP features")

// decodeTag reads the tagged field that a Pico adds to a response.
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
		response, err := request.RequestWith(ctx, s.raw)
		if err == nil {
			err = responseError(response.ErrorCode, response.ErrorMessage)
		}
		var page names.Inventory
		if err == nil {
			page, err = decodeTag[names.Inventory](&response.UnknownTags)
		}
		if err != nil {
			return s.failed("list the topics that were created over HTTP", err)
		}
		for _, t := range page.Topics {
			visit(t)
			after = t.Name
		}
		more = page.More
	}
	return nil
}

// eachHTTPState visits the partitions of a Pico that the user may read. The copy itself reports the others.
func (s side) eachHTTPState(ctx context.Context, listed kadm.TopicDetails, partitions []*partition,
	visit func(topic string, state names.HTTPState)) error {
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
			response, err := request.RequestWith(ctx, s.raw.Broker(int(leader)))
			if err != nil {
				return s.failed("ask for closures and sequences", err)
			}
			for _, t := range response.Topics {
				for _, p := range t.Partitions {
					state, err := decodeTag[names.HTTPState](&p.UnknownTags)
					if err = cmp.Or(responseError(p.ErrorCode, p.ErrorMessage), err); err != nil && retriable(err) {
						return s.failed("ask for the closures and sequences of "+t.Topic, err)
					}
					visit(t.Topic, state)
				}
			}
		}
	}
	return nil
}

// auditPico finds the HTTP features in use on a source that is itself a Pico. The Kafka protocol cannot copy them.
func (au *auditor) auditPico(ctx context.Context, a *audit, listed kadm.TopicDetails, topics []*topic) (err error) {
	a.sourceIsPico, err = au.source.isPico(ctx)
	if !a.sourceIsPico {
		return err
	}
	var hidden, invalidNames, overLimit, idle, timed, typed, respelled, closed, sequenced []string
	err = au.source.eachInventoried(ctx, func(t names.InventoryEntry) {
		isListed := listed.Has(t.Name)
		chosen := au.chosen.has(t.Name)
		if !isListed && (chosen || au.skipExpired.has(t.Name)) {
			a.unlisted = append(a.unlisted, t.Name)
		}
		switch {
		case !chosen:
		case t.Hidden:
			hidden = append(hidden, t.Name)
		case names.CheckKafkaName(t.Name) != nil:
			invalidNames = append(invalidNames, fmt.Sprintf("%q", t.Name))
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
		err = au.source.eachHTTPState(ctx, listed, partitionsOf(topics), func(topic string, state names.HTTPState) {
			closed, sequenced = appendIf(closed, state.Closed, topic), appendIf(sequenced, state.Sequences, topic)
		})
	}
	if errors.Is(err, errUntagged) {
		a.leaveUnnamed(leftHidden, "any topics whose names are not valid in Kafka, TTLs, expiry times, content types, closures and HTTP producers' sequences. "+
			"The source is a Pico that is too old to report which it has: upgrade it to have them listed")
		err = nil
	}
	a.leave(leftHidden, hiddenTopics, hidden)
	a.leave(leftTopics, "%s, with all their records, because their names are not valid in Kafka", invalidNames)
	a.leave(leftTopics, "%s, with all their records, as the source leaves them out of its list for Kafka clients", overLimit)
	a.leave(leftExpiry, "the TTL of %s. The copies never expire", idle)
	a.leave(leftExpiry, "the expiry time of %s. The copies never expire", timed)
	a.leave(leftContentTypes, "the content type of %s. The copies are "+names.DefaultContentType, typed)
	a.leave(leftClosures, "the closure of %s. The copies accept appends, and readers are never told that they have ended", closed)
	a.leave(leftSequences, "the HTTP producers' sequences in %s. A producer must begin a new epoch at sequence 0, "+
		"and a repeat of an earlier request can be stored twice", sequenced)
	if len(respelled) > 0 {
		au.sayOnce("HTTP will list %s with dots for slashes. Both spellings reach the copy.", listFew(respelled))
	}
	return err
}

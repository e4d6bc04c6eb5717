package topics

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// DeleteLayout is the layout of the request.
var DeleteLayout = wire.Object(wire.Between(0, 5, wire.Texts), wire.Since(6, wire.Objects(wire.Text, wire.Fixed(16))), wire.Fixed(4))

// DeleteTopics answers each topic once. From v6 a topic can be given by its id.
func (h Handler) DeleteTopics(ctx context.Context, c *wire.Call, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, max(wire.RequestTimeout(req.TimeoutMillis), c.Timeout))
	defer cancel()
	for i := range req.TopicNames {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &req.TopicNames[i]})
	}
	refOf := func(t kmsg.DeleteTopicsRequestTopic) lookup.Ref {
		return lookup.Ref{Name: wire.EmptyIfNull(t.Topic), ID: t.TopicID, ByID: t.Topic == nil}
	}
	mentions := wire.Mentions(req.Topics, refOf)

	who, _ := c.Principal.WithClusterRight(auth.Delete)
	response := kmsg.NewPtrDeleteTopicsResponse()
	for _, asked := range req.Topics {
		ref, result := refOf(asked), kmsg.DeleteTopicsResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID}
		var err error
		switch {
		case mentions[ref] == 0:
			continue
		case ref.ByID == (ref.ID == topic.ID{}):
			err = codes.New(kerr.InvalidRequest, "give either the topic's name or its id")
		case mentions[ref] > 1:
			err = errDuplicateTopic
		default:
			t := lookup.Find(ctx, h.Broker, who, auth.Describe, ref)
			if t.Err != nil {
				err = t.Err
				break
			}
			result.Topic, result.TopicID = &t.Name, t.ID
			if byName, byID := (lookup.Ref{Name: t.Name}), (lookup.Ref{ID: t.ID, ByID: true}); mentions[byName] == 1 && mentions[byID] == 1 {
				err, mentions[byName], mentions[byID] = errDuplicateTopic, 0, 0
			} else {
				err = h.Broker.Topics().Delete(ctx, who, t.Topic)
			}
			if errors.Is(err, auth.ErrDenied) {
				result.TopicID = ref.ID
			}
		}
		delete(mentions, ref)
		result.ErrorCode, result.ErrorMessage = codes.WithMessage(c, err)
		response.Topics = append(response.Topics, result)
	}
	return response
}

package topics

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// CreatePartitionsLayout is the layout of the request.
var CreatePartitionsLayout = wire.Object(wire.Objects(wire.Text, wire.Fixed(4), wire.Objects(wire.NodeIDs)), wire.Fixed(5))

// CreatePartitions answers each name once. Its versions differ only in their encoding.
func (h Handler) CreatePartitions(ctx context.Context, c *wire.Call, req *kmsg.CreatePartitionsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, max(wire.RequestTimeout(req.TimeoutMillis), c.Timeout))
	defer cancel()
	mentions := wire.Mentions(req.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })
	response := kmsg.NewPtrCreatePartitionsResponse()
	for _, asked := range req.Topics {
		err := errDuplicateTopic
		switch mentions[asked.Topic] {
		case 0:
			continue
		case 1:
			err = h.growTopic(ctx, c, asked, req.ValidateOnly)
		}
		delete(mentions, asked.Topic)
		response.Topics = append(response.Topics, kmsg.CreatePartitionsResponseTopic{
			Topic: asked.Topic, ErrorCode: codes.Of(c, err), ErrorMessage: codes.Message(err),
		})
	}
	return response
}

func (h Handler) growTopic(ctx context.Context, c *wire.Call, asked kmsg.CreatePartitionsRequestTopic, dryRun bool) error {
	t := lookup.Named(ctx, h.Broker, c.Principal, auth.Alter, asked.Topic)
	if t.Err != nil {
		return t.Err
	}
	unassigned := func(a kmsg.CreatePartitionsRequestTopicAssignment) bool { return len(a.Replicas) == 0 }
	_, err := h.Broker.Topics().Alter(ctx, c.Principal, t.Topic, dryRun, func(spec *topic.Spec) error {
		switch added := int(asked.Count) - spec.Partitions; {
		case added <= 0:
			return fmt.Errorf("%w: the topic has %d already", topic.ErrInvalidPartitions, spec.Partitions)
		case asked.Assignment != nil && (len(asked.Assignment) != added || slices.ContainsFunc(asked.Assignment, unassigned)):
			return codes.New(kerr.InvalidReplicaAssignment, "an assignment must give replicas to each new partition")
		}
		spec.Partitions = int(asked.Count)
		return nil
	})
	return err
}

package kafka

import (
	"context"
	"encoding/binary"
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/topic"
)

var errMirrorTag = &refusal{kerr.InvalidRequest, "the tag of a mirrored write must have an offset of 8 bytes"}

// mirrorTagOf returns nil for an ordinary producer's.
func mirrorTagOf(p kmsg.ProduceRequestTopicPartition) (end []byte) {
	end, _ = askedByMigration(&p.UnknownTags)
	return end
}

// mirror needs no gate: each write says where the partition must end.
func (c *conn) mirror(ctx context.Context, t foundTopic, asked kmsg.ProduceRequestTopicPartition, end []byte) (broker.Produced, error) {
	p, err := c.partition(t, asked.Partition)
	switch {
	case err != nil:
		return broker.Produced{}, err
	case len(end) != 8:
		return broker.Produced{}, errMirrorTag
	}
	return p.Mirror(ctx, int64(binary.BigEndian.Uint64(end)), asked.Records)
}

// askedByMigration returns the value of a request's [topic.MirrorTag], if it has one.
func askedByMigration(tags *kmsg.Tags) (value []byte, asked bool) {
	tags.Each(func(tag uint32, data []byte) {
		if tag == topic.MirrorTag {
			value, asked = data, true
		}
	})
	return value, asked
}

// withInventory adds a page of the inventory to the response, if the request asks for one.
func (c *conn) withInventory(ctx context.Context, req *kmsg.DescribeClusterRequest, response *kmsg.DescribeClusterResponse) kmsg.Response {
	after, asked := askedByMigration(&req.UnknownTags)
	if !asked {
		return response
	}
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	var page topic.Inventory
	_, err := topic.NameOfPath("/" + string(after)) // the catalog takes only text
	if err == nil || len(after) == 0 {
		page, err = c.broker.Listings().Inventory(ctx, c.principal, string(after))
	}
	if err != nil {
		response.ErrorCode, response.ErrorMessage = c.errorCode(kmsg.DescribeCluster, err), errorMessage(err)
		return response
	}
	encoded, _ := json.Marshal(page) // it has only strings and booleans
	if !c.reserve(len(encoded)) {
		return nil
	}
	response.UnknownTags.Set(topic.MirrorTag, encoded)
	return response
}

// httpStateTags has the partition's HTTP state, if the request asks for it.
func httpStateTags(ctx context.Context, req *kmsg.DescribeProducersRequest, p broker.Partition) (tags kmsg.Tags, _ error) {
	if _, asked := askedByMigration(&req.UnknownTags); !asked {
		return tags, nil
	}
	state, err := p.HTTPState(ctx)
	if err == nil {
		encoded, _ := json.Marshal(state) // it has only booleans
		tags.Set(topic.MirrorTag, encoded)
	}
	return tags, err
}

package kafka

import (
	"context"
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/internal/broker"
	"github.com/pico/pico/internal/topic"
)

var errMirrorTag = &refusal{kerr.InvalidRequest, "the tag of a mirrored write must have an offset of 8 bytes"}

// mirrorTagOf returns nil for an ordinary producer's.
func mirrorTagOf(p kmsg.ProduceRequestTopicPartition) (end []byte) {
	p.UnknownTags.Each(func(tag uint32, value []byte) {
		if tag == topic.MirrorTag {
			end = value
		}
	})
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

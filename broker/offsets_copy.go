package broker

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

const (
	offsetsBatchBytes = 512 << 10
	// offsetsSegmentBytes has the topic compacted early, as its leader reads all of it after each start.
	offsetsSegmentBytes = 16 << 20
	// offsetsStoreTimeout bounds one read of the topic, or one append.
	offsetsStoreTimeout = 30 * time.Second
)

// offsetsCopy is what __consumer_offsets holds: a hash of each key's latest value.
type offsetsCopy struct {
	broker *Broker
	stream core.StreamID
	// It is true of the records from start up to next, in one term of this node as the leader.
	lease       catalog.Lease
	start, next int64

	seed   maphash.Seed
	values map[string]heldValue
	round  int // counts the updates
	// appendTime is how long the last update waited for the log.
	appendTime time.Duration
}

type heldValue struct {
	hash  uint64
	round int // the last in which the source had the key
}

// readOffsetsTopic brings a copy, which may be nil, up to the topic's end. Even after an error,
// the next call can go on from what it returns.
func (b *Broker) readOffsetsTopic(ctx context.Context, held *offsetsCopy) (*offsetsCopy, error) {
	opening, cancel := context.WithTimeout(ctx, offsetsStoreTimeout)
	defer cancel()
	t, err := b.topicByName(opening, topic.ConsumerOffsets)
	if err != nil {
		return held, err
	}
	stream := t.Streams[0]
	lease, err := b.Cluster().Lease(catalog.ShardOf(stream))
	if err != nil {
		return nil, err
	}
	info, err := b.config.Engine.Stat(opening, stream)
	if err != nil {
		return held, err
	}
	if held == nil || held.lease != lease || held.start != info.Start {
		held = &offsetsCopy{
			broker: b, stream: stream, lease: lease, start: info.Start, next: info.Start, seed: maphash.MakeSeed(), values: map[string]heldValue{},
		}
	}
	if _, chosen := t.Configs[config.SegmentBytes]; !chosen && info.End > 0 {
		_, err = b.Topics().Alter(opening, auth.Trusted(), t, false, func(spec *topic.Spec) (err error) {
			spec.Configs, err = config.Topics.Edit(spec.Configs, []config.Edit{{Name: config.SegmentBytes, Value: strconv.Itoa(offsetsSegmentBytes)}})
			return err
		})
	}
	for err == nil && held.next < info.End {
		err = held.readPage(ctx)
	}
	return held, err
}

func (c *offsetsCopy) readPage(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, offsetsStoreTimeout)
	defer cancel()
	page, err := c.broker.config.Engine.Read(ctx, c.stream, core.Read{From: c.next, MaxBytes: 4 << 20, AtLeastOne: true})
	if err != nil {
		return err
	}
	for record, err := range page.Records(c.next) {
		if err != nil {
			return err
		}
		c.apply(record)
	}
	if c.next = page.Next; page.Bytes == 0 { // only a gap is left
		c.next = page.End
	}
	return nil
}

func (c *offsetsCopy) apply(record core.Record) {
	if record.Value == nil {
		delete(c.values, string(record.Key))
	} else {
		c.values[string(record.Key)] = heldValue{maphash.Bytes(c.seed, record.Value), c.round}
	}
}

// update appends what the source has and the topic lacks, and a tombstone for each key that has gone.
func (c *offsetsCopy) update(ctx context.Context, source OffsetsSource) error {
	c.round, c.appendTime = c.round+1, 0
	err := source(ctx, func(page []core.Record) error {
		return c.append(ctx, slices.DeleteFunc(page, func(record core.Record) (unchanged bool) {
			held, found := c.values[string(record.Key)]
			if found {
				c.values[string(record.Key)] = heldValue{held.hash, c.round}
			}
			return record.Value == nil || found && held.hash == maphash.Bytes(c.seed, record.Value)
		}))
	})
	if err != nil {
		return err
	}
	var tombstones []core.Record
	for key, held := range c.values {
		if held.round != c.round {
			tombstones = append(tombstones, core.Record{Key: []byte(key), Timestamp: time.Now().UnixMilli()})
		}
	}
	return c.append(ctx, tombstones)
}

// append writes only where the copy ends. So an append whose outcome is unknown can
// take effect later, and the next update reads it before it adds anything.
func (c *offsetsCopy) append(ctx context.Context, records []core.Record) error {
	began := time.Now()
	defer func() { c.appendTime += time.Since(began) }()
	for len(records) > 0 {
		var count, bytes int
		for ; count < len(records) && bytes < offsetsBatchBytes; count++ {
			bytes += len(records[count].Key) + len(records[count].Value)
		}
		writing, cancel := context.WithTimeout(ctx, offsetsStoreTimeout)
		_, err := c.broker.config.Engine.Append(writing, c.stream, core.Append{Batch: core.NewBatch(records[:count]...), Match: new(c.next)})
		if cancel(); err != nil {
			// The cause would mean something else to a reader, such as that its offset is out of range.
			return fmt.Errorf("%w: write to %s: %s", core.ErrUnavailable, topic.ConsumerOffsets, err.Error())
		}
		for _, record := range records[:count] {
			c.apply(record)
		}
		records, c.next = records[count:], c.next+int64(count)
	}
	return nil
}

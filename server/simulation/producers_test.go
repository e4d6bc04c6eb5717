package simulation

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/server/historytest"
)

// An identity is a producer's id and epoch, with its next sequence in each partition.
type identity struct {
	id        int64
	epoch     int16
	sequences map[partition]int32
}

func newIdentity(id int64, epoch int16) *identity { return &identity{id, epoch, map[partition]int32{}} }

// A batch keeps its bytes through every retry.
type batch struct {
	partition
	sends []historytest.Send
	bytes []byte
}

// newBatch builds a few records modelled on like. A tombstone has no value, so a header identifies it.
func (c *client) newBatch(p partition, by *identity, like historytest.Send) batch {
	b, now := batch{partition: p}, time.Now().UnixMilli()
	all := kmsg.RecordBatch{Magic: 2, FirstTimestamp: now, MaxTimestamp: now, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1}
	for delta := range 1 + c.dice.Int32N(3) {
		s := like
		s.Stamped = now * 1000
		s.Partition, s.Value, s.Key = p.String(), c.unique(c.name), fmt.Sprint(c.dice.IntN(pick(c.dice, 3, 30)))
		r := kmsg.Record{OffsetDelta: delta, Key: []byte(s.Key), Value: []byte(c.padded(s.Value))}
		if s.Tombstone = by != nil && p.compacted() && c.dice.chance(0.3); s.Tombstone {
			r.Value, r.Headers = nil, []kmsg.Header{{Key: "name", Value: []byte(s.Value)}}
		}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.sends, all.Records, all.LastOffsetDelta, all.NumRecords = append(b.sends, s), r.AppendTo(all.Records), delta, delta+1
	}
	if by != nil {
		all.ProducerID, all.ProducerEpoch, all.FirstSequence = by.id, by.epoch, by.sequences[p]
		by.sequences[p] += all.NumRecords
	}
	const transactional, lengthEnd, checksumEnd = 1 << 4, 12, 21
	if like.Transaction != "" {
		all.Attributes = transactional
	}
	b.bytes = all.AppendTo(nil)
	binary.BigEndian.PutUint32(b.bytes[lengthEnd-4:], uint32(len(b.bytes)-lengthEnd))
	binary.BigEndian.PutUint32(b.bytes[checksumEnd-4:], crc32.Checksum(b.bytes[checksumEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}

func (c *client) padded(value string) string {
	return value + strings.Repeat(".", c.dice.IntN(c.padding)) + c.ballast()
}

func unpadded(value string) string { return strings.TrimRight(value, ".") }

// produce pipelines batches of one partition. It returns how many succeeded before the first failure, and that
// failure's code.
func (c *client) produce(like kmsg.ProduceRequest, batches []batch, allowed ...*kerr.Error) (done int, failure int16) {
	var requests []kmsg.Request
	for _, b := range batches {
		r := like
		r.Acks, r.TimeoutMillis = -1, 4000
		r.Topics = []kmsg.ProduceRequestTopic{{Topic: b.topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: b.index, Records: b.bytes}}}}
		requests = append(requests, &r)
	}
	began := c.history.Now()
	c.lanes.watch(batches)
	answers := c.exchange(c.route(batches[0].partition), requests...)
	lastOffset := int64(-1)
	for i, b := range batches {
		result, outcome := kmsg.ProduceResponseTopicPartition{ErrorCode: noAnswer}, historytest.Rejected
		if i < len(answers) {
			result = answers[i].(*kmsg.ProduceResponse).Topics[0].Partitions[0]
		}
		switch result.ErrorCode {
		case 0:
			if result.BaseOffset <= lastOffset {
				c.reportUnexpected("%s got offset %d after %d, on one connection to %v", c.name, result.BaseOffset, lastOffset, b.partition)
			}
			outcome, lastOffset = historytest.Done, result.BaseOffset
		case noAnswer, kerr.RequestTimedOut.Code:
			outcome = historytest.Unknown
		}
		for j, s := range b.sends {
			s.Outcome, s.Offset = outcome, result.BaseOffset+int64(j)
			c.record(began, historytest.Event{Send: &s})
		}
		if failure == 0 { // those after it may be out of sequence
			if c.judge(b.partition, requests[i], result.ErrorCode, allowed...); result.ErrorCode == 0 {
				done++
			}
			failure = result.ErrorCode
		}
	}
	c.lanes.settle(batches, done)
	return done, failure
}

// initialize returns nil if it fails.
func (c *client) initialize(to target, transactionalID *string) *identity {
	answer, code := send(c, to, &kmsg.InitProducerIDRequest{
		Version: 4, TransactionalID: transactionalID, TransactionTimeoutMillis: pick[int32](c.dice, 5000, 15_000), ProducerID: -1, ProducerEpoch: -1,
	}, func(r *kmsg.InitProducerIDResponse) int16 { return r.ErrorCode }, kerr.ConcurrentTransactions)
	if code != 0 {
		return nil
	}
	return newIdentity(answer.ProducerID, answer.ProducerEpoch)
}

// idempotentProducer keeps up to five batches of each partition in flight, and resends them until they are
// acknowledged. It often takes a new producer id, because a partition accepts any sequence from an unknown producer.
func idempotentProducer(c *client) func() {
	var self *identity
	unacknowledged := map[partition][]batch{}
	return func() {
		p := pick(c.dice, sharedPartitions...)
		if self == nil || len(unacknowledged) == 0 && c.dice.chance(0.2) {
			if self = c.initialize(p, nil); self == nil {
				return
			}
		}
		for range min(1+c.dice.IntN(3), 5-len(unacknowledged[p])) {
			unacknowledged[p] = append(unacknowledged[p], c.newBatch(p, self, historytest.Send{Producer: c.name}))
		}
		for p, batches := range unacknowledged {
			done, _ := c.produce(kmsg.ProduceRequest{Version: 11}, batches)
			if unacknowledged[p] = batches[done:]; done == len(batches) {
				delete(unacknowledged, p)
			}
		}
	}
}

// plainProducer sends each record once, so a rejected record must never appear.
func plainProducer(c *client) func() {
	return func() {
		p := pick(c.dice, sharedPartitions...)
		c.produce(kmsg.ProduceRequest{Version: 11}, []batch{c.newBatch(p, nil, historytest.Send{}), c.newBatch(p, nil, historytest.Send{})})
	}
}

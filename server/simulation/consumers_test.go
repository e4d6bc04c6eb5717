package simulation

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/server/historytest"
)

// The times of ListOffsets that stand for a partition's end and its start.
const latest, earliest = -1, -2

func (c *client) listOffset(p partition, which int64) (offset int64, found bool) {
	answer, code := send(c, p, &kmsg.ListOffsetsRequest{Version: 6, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: p.topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: p.index, CurrentLeaderEpoch: -1, Timestamp: which}},
	}}}, func(r *kmsg.ListOffsetsResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	if code != 0 {
		return 0, false
	}
	return answer.Topics[0].Partitions[0].Offset, true
}

// fetch uses franz-go to decode the response and drop aborted records. It returns nil if there is no response.
func (c *client) fetch(p partition, from int64, uncommitted bool) *historytest.Poll {
	request := kmsg.NewPtrFetchRequest()
	options := kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: kgo.ReadUncommitted()}
	if request.Version = 12; !uncommitted {
		request.IsolationLevel, options.IsolationLevel = 1, kgo.ReadCommitted()
	}
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = p.index, from, pick[int32](c.dice, 1, 1<<10, 1<<20, 1<<20)
	request.MaxWaitMillis, request.MinBytes = 200, 1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: p.topic, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	answer, code := send(c, p, request, func(r *kmsg.FetchResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode }, kerr.OffsetOutOfRange)
	poll := &historytest.Poll{Partition: p.String(), From: from, Next: from, Uncommitted: uncommitted, OutOfRange: code == kerr.OffsetOutOfRange.Code}
	if poll.OutOfRange {
		return poll
	} else if code != 0 {
		return nil
	}
	var fetched kgo.FetchPartition
	if fetched, poll.Next = kgo.ProcessFetchPartition(options, &answer.Topics[0].Partitions[0], nil, nil); fetched.Err != nil {
		c.reportUnexpected("%s cannot decode %v from %d: %v", c.name, p, from, fetched.Err)
	}
	for _, r := range fetched.Records {
		if r.Value == nil {
			r.Value = r.Headers[0].Value
		}
		poll.Records = append(poll.Records, historytest.Record{Offset: r.Offset, Value: unpadded(string(r.Value))})
	}
	return poll
}

// consumer follows every partition, and sometimes seeks back to records that have left the node's memory.
func consumer(c *client) func() {
	positions, uncommitted, rewinds := map[partition]int64{}, c.dice.chance(0.3), pick(c.dice, 0.02, 0.3)
	return func() {
		p := pick(c.dice, partitions...)
		if c.dice.chance(rewinds) {
			positions[p] = c.dice.Int64N(positions[p] + 1)
		}
		began := c.history.Now()
		if poll := c.fetch(p, positions[p], uncommitted); poll != nil {
			c.record(began, historytest.Event{Poll: poll})
			if positions[p] = poll.Next; poll.OutOfRange {
				positions[p], _ = c.listOffset(p, earliest)
			}
		}
	}
}

// trimmer trims at any offset: inside a batch, inside an open transaction, or among records not yet checkpointed.
func trimmer(c *client) func() {
	return func() {
		for range 5 {
			c.think()
		}
		p := pick(c.dice, trimmedPartitions...)
		end, found := c.listOffset(p, latest)
		if !found {
			return
		}
		began, start := c.history.Now(), max(end-c.dice.Int64N(pick[int64](c.dice, 3, 40, 40)), 0)
		_, code := send(c, p, &kmsg.DeleteRecordsRequest{Version: 2, TimeoutMillis: 4000, Topics: []kmsg.DeleteRecordsRequestTopic{{
			Topic: p.topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: p.index, Offset: start}},
		}}}, func(r *kmsg.DeleteRecordsResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
		c.record(began, historytest.Event{Trim: &historytest.Trim{Partition: p.String(), Start: start, Outcome: outcomeOf(code)}})
	}
}

// readAll returns nil if it must be tried again.
func (c *client) readAll(p partition, uncommitted bool) *historytest.Poll {
	start, hasStart := c.listOffset(p, earliest)
	end, hasEnd := c.listOffset(p, latest)
	if !hasStart || !hasEnd {
		return nil
	}
	all := &historytest.Poll{Partition: p.String(), From: start, Next: start, Uncommitted: uncommitted, Final: true}
	for all.Next < end {
		poll := c.fetch(p, all.Next, uncommitted)
		if poll == nil || poll.Next == all.Next {
			return nil
		}
		all.Next, all.Records = poll.Next, append(all.Records, poll.Records...)
	}
	return all
}

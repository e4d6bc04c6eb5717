package kafka

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/batch"
)

func stamped(codec batch.Codec, timestamps ...int64) batch.Batch {
	var records []batch.Record
	for _, timestamp := range timestamps {
		records = append(records, batch.Record{Timestamp: timestamp})
	}
	return batch.Build(records, batch.Options{Codec: codec})
}

func TestListOffsetsInEveryVersion(t *testing.T) {
	c := startServer(t, setup{}).dial()
	orders := c.createTopic("orders", 1)
	c.produce(orders, stamped(batch.None, 10, 30, 20))
	epoch := c.leaderEpoch(orders)
	for _, version := range versionsOf(kmsg.ListOffsets) {
		for _, test := range []struct {
			since                    int16
			asked, offset, timestamp int64
		}{
			{1, -1, 3, -1}, {1, -2, 0, -1}, {1, 0, 0, 10}, {1, 11, 1, 30}, {1, 31, -1, -1},
			{7, -3, 1, 30}, {8, -4, 0, -1}, {9, -5, -1, -1}, {11, -6, -1, -1}, {99, -7, -1, -1},
		} {
			want := kmsg.ListOffsetsResponseTopicPartition{Offset: test.offset, Timestamp: test.timestamp, LeaderEpoch: -1}
			if version < test.since {
				want.ErrorCode, want.Offset, want.Timestamp = kerr.UnsupportedVersion.Code, -1, -1
			}
			if version >= 4 && want.Offset >= 0 {
				want.LeaderEpoch = epoch
			}
			if got := c.listOffset(orders.listRequest(version, test.asked)); got.Offset != want.Offset || got.Timestamp != want.Timestamp ||
				got.LeaderEpoch != want.LeaderEpoch || got.ErrorCode != want.ErrorCode {
				t.Errorf("v%d at %d: %+v, want %+v", version, test.asked, got, want)
			}
		}
	}
}

func TestTimeFiveInACompressedBatchStampedTwoToEight(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders := c.createTopic("orders", 1)
		c.produce(orders, stamped(batch.Gzip, 2, 4, 6, 8))
		for range 2 { // from memory, and from the store
			found := c.listOffset(orders.listRequest(11, 5))
			wantEqual(t, "offset and timestamp", []int64{found.Offset, found.Timestamp}, []int64{2, 6})
			s.restart()
			c = s.dial()
		}
	})
}

func TestListOffsetsErrors(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders := c.createTopic("orders", 1)
		c.produce(orders, batchOf("a"))
		s.restart()
		c = s.dial()
		wantCode(t, c.listOffset(testTopic{name: "missing"}.listRequest(11, -1)).ErrorCode, kerr.UnknownTopicOrPartition)

		req := orders.listRequest(11, -1)
		req.Topics[0].Partitions[0].CurrentLeaderEpoch = c.leaderEpoch(orders) - 1
		wantCode(t, c.listOffset(req).ErrorCode, kerr.FencedLeaderEpoch)
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, req.Topics[0].Partitions...)
		wantCode(t, c.listOffset(req).ErrorCode, kerr.InvalidRequest)

		s.stallStore(storetest.Get)
		wantCode(t, c.listOffset(orders.listRequest(11, 0)).ErrorCode, kerr.KafkaStorageError)
		wantEqual(t, "the end, which needs no store", c.listOffset(orders.listRequest(11, -1)).Offset, 1)
	})
}

func TestEveryEpochUpToTheCurrentEndsAtTheStreamsEnd(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders := c.createTopic("orders", 1)
		c.produce(orders, batchOf("a"))
		old := c.leaderEpoch(orders)
		s.crash()
		c = s.dial()
		c.produce(orders, batchOf("b"))
		now := c.leaderEpoch(orders)

		type result = kmsg.OffsetForLeaderEpochResponseTopicPartition
		for _, version := range versionsOf(kmsg.OffsetForLeaderEpoch) {
			for asked, want := range map[[2]int32]result{
				{now, old}:     {LeaderEpoch: old, EndOffset: 2},
				{-1, now}:      {LeaderEpoch: now, EndOffset: 2},
				{now, now + 1}: {LeaderEpoch: -1, EndOffset: -1},
				{now, -1}:      {LeaderEpoch: -1, EndOffset: -1},
				{old, old}:     {LeaderEpoch: -1, EndOffset: -1, ErrorCode: kerr.FencedLeaderEpoch.Code},
				{now + 1, old}: {LeaderEpoch: -1, EndOffset: -1, ErrorCode: kerr.UnknownLeaderEpoch.Code},
			} {
				req := &kmsg.OffsetForLeaderEpochRequest{Version: version, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
					Topic: "orders", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: asked[0], LeaderEpoch: asked[1]}},
				}}}
				wantEqual(t, "result", ask[*kmsg.OffsetForLeaderEpochResponse](c, req).Topics[0].Partitions[0], want)
			}
		}
	})
}

func TestAReplacedLeaderSaysNothingOfWhereAnEpochEnds(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders := c.createTopic("orders", 1)
		c.produce(orders, batchOf("a"))
		next := c.leaderEpoch(orders) + 1
		s.node.Replace()

		req := &kmsg.OffsetForLeaderEpochRequest{Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
			Topic: "orders", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1, LeaderEpoch: next}},
		}}}
		got := ask[*kmsg.OffsetForLeaderEpochResponse](c, req).Topics[0].Partitions[0]
		wantEqual(t, "error", got.ErrorCode, kerr.NotLeaderForPartition.Code)
	})
}

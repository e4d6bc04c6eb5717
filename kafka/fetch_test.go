package kafka

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

// hotAndCold checks what fill has produced twice: in memory, and in the store.
func hotAndCold(t *testing.T, partitions int32, fill func(*testServer, *client, testTopic), check func(*testing.T, *client, testTopic)) {
	t.Helper()
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders := c.createTopic("orders", partitions, "max.message.bytes", "30000000")
		fill(s, c, orders)
		check(t, c, orders)
		t.Log("from the store")
		s.restart()
		check(t, s.dial(), orders)
	})
}

func sizesOf(results []kmsg.FetchResponseTopicPartition) (sizes []int) {
	for _, result := range results {
		sizes = append(sizes, len(result.RecordBatches))
	}
	return sizes
}

func TestFetchInEveryVersion(t *testing.T) {
	hotAndCold(t, 2, func(_ *testServer, c *client, orders testTopic) {
		c.produce(orders, batchOf("a", "b"), batchOf("c"))
		c.produce(orders, batch.Build(recordsOf("zstd"), batch.Options{Codec: batch.Zstd}))
	}, func(t *testing.T, c *client, orders testTopic) {
		for _, version := range versionsOf(kmsg.Fetch) {
			for isolation := range int8(2) {
				req := orders.fetchRequest(0, 0)
				req.Version, req.IsolationLevel, req.Rack = version, isolation, "rack"
				req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: "old", Partitions: []int32{1, 2}}}
				results := c.fetch(req)
				wantEqual(t, "values", [][]string{valuesOf(t, results[0]), valuesOf(t, results[1])}, [][]string{{"a", "b", "zstd"}, {"c"}})
				wantEqual(t, "high watermark and last stable offset", []int64{results[0].HighWatermark, results[0].LastStableOffset}, []int64{3, 3})
				wantEqual(t, "has the start", results[0].LogStartOffset == 0, version >= 5)
				wantEqual(t, "lists aborted transactions", results[0].AbortedTransactions != nil, isolation == readCommitted)
			}
		}
	})
}

func TestFetchWithNothingOrAnErrorHasEmptyRecordsNeverNull(t *testing.T) {
	c := startServer(t, setup{}).dial()
	orders := c.createTopic("orders", 4)
	for _, version := range versionsOf(kmsg.Fetch) {
		req := orders.fetchRequest(0, 1, -1, 0, 0)
		req.Version, req.MaxWaitMillis = version, 3_600_000 // an error ends the wait
		req.Topics[0].Partitions[3].CurrentLeaderEpoch = 1000
		want := []*kerr.Error{nil, kerr.OffsetOutOfRange, kerr.OffsetOutOfRange, kerr.UnknownLeaderEpoch, kerr.UnknownTopicOrPartition}
		if version < 9 {
			want[3] = nil
		}
		for i, result := range c.fetch(req) {
			wantCode(t, result.ErrorCode, want[i])
			wantEqual(t, "records", result.RecordBatches, []byte{})
			wantEqual(t, "has a high watermark", result.HighWatermark != -1, want[i] == nil)
		}
	}
}

func TestFetchWithBothByteLimitsAtOneGetsTheFirstBatchWhole(t *testing.T) {
	hotAndCold(t, 3, func(_ *testServer, c *client, orders testTopic) {
		c.produce(orders, batchOf("read"), batchOf("a", "b"), batchOf("other"))
		c.produce(orders, batchOf("read"), batchOf("c"))
	}, func(t *testing.T, c *client, orders testTopic) {
		req := orders.fetchRequest(2, 0, 0)
		req.MaxBytes = 1
		for i := range req.Topics[0].Partitions {
			req.Topics[0].Partitions[i].PartitionMaxBytes = 1
		}
		results := c.fetch(req)
		wantEqual(t, "values", [][]string{valuesOf(t, results[0]), valuesOf(t, results[1]), valuesOf(t, results[2])}, [][]string{nil, {"a", "b"}, nil})
		wantEqual(t, "the end of a partition that was left out", results[2].HighWatermark, 1)
	})
}

func TestFetchLimitsCutOnlyTheTail(t *testing.T) {
	small, large := batchOfSize(100), batchOfSize(1000)
	hotAndCold(t, 3, func(_ *testServer, c *client, orders testTopic) {
		for _, b := range []batch.Batch{small, large, small} {
			c.produce(orders, b, small, small)
		}
	}, func(t *testing.T, c *client, orders testTopic) {
		req := orders.fetchRequest(0, 0, 0)
		req.MaxBytes, req.Topics[0].Partitions[0].PartitionMaxBytes = int32(5*len(small)), int32(2*len(small))
		sizes := sizesOf(c.fetch(req))
		wantEqual(t, "the first two", sizes[:2], []int{len(small), 3 * len(small)})
		wantEqual(t, "the third is within what is left", sizes[2] <= len(small), true)
	})
}

func TestAResponseIsCappedButAlwaysHasABatch(t *testing.T) {
	medium, huge := batchOfSize(6<<20), batchOfSize(maxResponseRecordBytes+1)
	hotAndCold(t, 1, func(_ *testServer, c *client, orders testTopic) {
		for _, b := range []batch.Batch{medium, medium, medium, huge} {
			c.produce(orders, b)
		}
	}, func(t *testing.T, c *client, orders testTopic) {
		for offset, want := range map[int64]int{0: 2 * len(medium), 3: len(huge)} {
			req := orders.fetchRequest(offset)
			req.Topics[0].Partitions[0].PartitionMaxBytes = 100 << 20
			wantEqual(t, "size", sizesOf(c.fetch(req)), []int{want})
		}
	})
}

func TestFetchInsideABatchGetsThatWholeBatch(t *testing.T) {
	hotAndCold(t, 1, func(_ *testServer, c *client, orders testTopic) {
		c.produce(orders, batchOf("before"))
		c.produce(orders, batchOf("a", "b", "c"))
	}, func(t *testing.T, c *client, orders testTopic) {
		wantEqual(t, "values", valuesOf(t, c.fetch(orders.fetchRequest(2))[0]), []string{"a", "b", "c"})
	})
}

func TestReadingATopicWithGapsReachesItsEnd(t *testing.T) {
	hotAndCold(t, 1, func(s *testServer, _ *client, orders testTopic) {
		found, err := s.node.Broker.Topics().Find(context.Background(), auth.Trusted(), auth.Describe, orders.name)
		for _, offsets := range [][2]int64{{0, 3}, {10, 19}} {
			if err == nil {
				gapped := batch.Build([]batch.Record{{Offset: offsets[0]}, {Offset: offsets[1]}}, batch.Options{KeepOffsets: true})
				_, err = s.node.Engine.Append(context.Background(), found.Streams[0], core.Append{Batch: gapped, KeepOffsets: true})
			}
		}
		if err != nil {
			s.t.Fatal(err)
		}
	}, func(t *testing.T, c *client, orders testTopic) {
		result := c.fetch(orders.fetchRequest(4))[0]
		wantEqual(t, "position and end", []int64{batch.Batch(result.RecordBatches).NextOffset(), result.HighWatermark}, []int64{20, 20})
	})
}

func TestSessionsAreDeclinedWhileThereIsNoRoom(t *testing.T) {
	inBubble(t, setup{server: func(s *server) { s.fetcher.SessionPartitions = semaphore.NewWeighted(3) }}, func(t *testing.T, s *testServer, c *client) {
		req, other := c.createTopic("orders", 2).fetchRequest(0, 0), s.dial()
		req.SessionEpoch = openingEpoch
		opens := func(c *client) bool {
			response := ask[*kmsg.FetchResponse](c, req)
			wantEqual(t, "partitions", len(response.Topics[0].Partitions), 2)
			return response.SessionID != 0
		}
		wantEqual(t, "sessions", []bool{opens(c), opens(c), opens(other)}, []bool{true, true, false})
		c.socket.Close()
		synctest.Wait()
		wantEqual(t, "a session once the first has gone", opens(other), true)
	})
}

func TestASessionTellsOnlyOfWhatHasChanged(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders := c.createTopic("orders", 1000)
		req := orders.fetchRequest(make([]int64, 1000)...)
		req.SessionEpoch = openingEpoch
		req.SessionID, req.Topics = ask[*kmsg.FetchResponse](c, req).SessionID, nil
		req.SessionEpoch, req.MinBytes, req.MaxWaitMillis = 1, 1, 3_600_000
		c.send(req)
		time.Sleep(9 * time.Minute) // an idle stream would have been unloaded
		s.dial().produce(orders, batchOf("a"))
		results := c.fetched(req)
		wantEqual(t, "partitions", len(results), 1)
		wantEqual(t, "values", valuesOf(t, results[0]), []string{"a"})
	})
}

func TestFetchWithAnUnknownSessionID(t *testing.T) {
	c := startServer(t, setup{}).dial()
	req := c.createTopic("orders", 1).fetchRequest(0)
	req.SessionID, req.SessionEpoch = 5, 1
	wantCode(t, ask[*kmsg.FetchResponse](c, req).ErrorCode, kerr.FetchSessionIDNotFound)
}

func TestALongPollEndsWithEnoughBytesOrAtItsTime(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders := c.createTopic("orders", 1000)
		req := orders.fetchRequest(make([]int64, 1000)...)
		req.MaxWaitMillis, req.MinBytes = 20_000, int32(2*len(batchOf("a")))
		for _, want := range []struct {
			values []string
			after  time.Duration
		}{{[]string{"a"}, 20 * time.Second}, {[]string{"a", "a"}, 10 * time.Second}} {
			began := time.Now()
			c.send(req)
			time.Sleep(10 * time.Second)
			s.dial().produce(orders, batchOf("a"))
			wantEqual(t, "values", valuesOf(t, c.fetched(req)[0]), want.values)
			wantEqual(t, "the wait", time.Since(began), want.after)
		}
	})
}

func TestALongPollEndsWhenItsTopicIsDeleted(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		for _, version := range []int16{12, 13} {
			orders := c.createTopic("orders", 1)
			req := orders.fetchRequest(0)
			req.Version, req.MaxWaitMillis = version, 60_000
			began := time.Now()
			c.send(req)
			synctest.Wait()
			ask[*kmsg.DeleteTopicsResponse](s.dial(), orders.deleteRequest())
			wantCode(t, c.fetched(req)[0].ErrorCode, kerr.UnknownTopicOrPartition)
			wantEqual(t, "the wait", time.Since(began), 0)
		}
	})
}

func TestARepeatedPartitionIsFetchedOnceAtItsLastOffset(t *testing.T) {
	atEveryVersion(t, kmsg.Fetch, func(t *testing.T, _ *testServer, c *client, version int16) {
		orders, payments := c.createTopic("orders", 2), c.createTopic("payments", 1)
		c.produce(orders, batchOf("a"), batchOf("x"))
		c.produce(orders, batchOf("b"))
		c.produce(payments, batchOf("paid"))
		req := orders.fetchRequest(0, 0, 0)
		req.Version, req.Topics[0].Partitions[2].Partition = version, 0
		req.Topics = slices.Concat(req.Topics, payments.fetchRequest(0).Topics, orders.fetchRequest(1).Topics)

		var got [][]string
		for _, topic := range ask[*kmsg.FetchResponse](c, req).Topics {
			for _, p := range topic.Partitions {
				got = append(got, valuesOf(t, p))
			}
		}
		wantEqual(t, "values", got, [][]string{{"b"}, {"x"}, {"paid"}})
	})
}

func TestASessionKeepsNoNameThatATopicCannotHave(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, _ *testServer, c *client) {
		req := c.createTopic("orders", 1).fetchRequest(0)
		req.SessionEpoch = openingEpoch
		req.SessionID = ask[*kmsg.FetchResponse](c, req).SessionID
		req.SessionEpoch, req.Topics[0].Topic = 1, strings.Repeat("x", 32000)
		wantCode(t, ask[*kmsg.FetchResponse](c, req).ErrorCode, kerr.FetchSessionIDNotFound)
	})
}

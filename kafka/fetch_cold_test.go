package kafka

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/kafka/internal/wire"
)

// coldTopic has one batch in each partition, which only the store holds.
func coldTopic(s *testServer, partitions int, b []byte) testTopic {
	c := s.dial()
	orders := c.createTopic("orders", int32(partitions))
	c.produce(orders, slices.Repeat([][]byte{b}, partitions)...)
	s.restart()
	return orders
}

func (s *testServer) delayGets(delay time.Duration) {
	s.store.SetHook(func(ctx context.Context, call storetest.Call, run func() error) error {
		if call.Op == storetest.Get {
			select {
			case <-time.After(delay):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return run()
	})
}

func (s *testServer) wantNothingPinned() {
	s.t.Helper()
	synctest.Wait()
	wantEqual(s.t, "all room for cold responses is free", s.fetcher.ColdBytes.TryAcquire(coldResponseBytes), true)
	s.fetcher.ColdBytes.Release(coldResponseBytes)
}

func TestFetchWhileTheStoreStallsOrFails(t *testing.T) {
	for version, want := range map[int16]*kerr.Error{5: kerr.NotLeaderForPartition, 12: kerr.KafkaStorageError} {
		inBubble(t, setup{}, func(t *testing.T, s *testServer, _ *client) {
			orders := coldTopic(s, 1, batchOf("old"))
			c, req := s.dial(), orders.fetchRequest(0)
			req.Version = version
			s.failStore(storetest.Get)
			wantCode(t, c.fetch(req)[0].ErrorCode, want)

			resume, began := s.stallStore(storetest.Get), time.Now()
			wantCode(t, c.fetch(req)[0].ErrorCode, want)
			wantEqual(t, "the wait", time.Since(began), wire.StoreTimeout)

			resume()
			c.wantStored(orders, "old")
			s.wantNothingPinned()
		})
	}
}

func TestAStalledStoreIsReportedToAFetchOfManyPartitions(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, _ *client) {
		orders := coldTopic(s, 100, batchOf("old"))
		s.stallStore(storetest.Get)
		wantCode(t, s.dial().fetch(orders.fetchRequest(make([]int64, 100)...))[0].ErrorCode, kerr.KafkaStorageError)
	})
}

func TestAStalledStoreHoldsUpTheTailsOnlyBriefly(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, _ *client) {
		orders := coldTopic(s, 2, batchOf("old"))
		c := s.dial()
		c.produce(orders, batchOf("new"), batchOf("new"))
		s.stallStore(storetest.Get)
		began := time.Now()
		results := c.fetch(orders.fetchRequest(0, 1))
		wantEqual(t, "values", [][]string{valuesOf(t, results[0]), valuesOf(t, results[1])}, [][]string{nil, {"new"}})
		wantEqual(t, "the wait", time.Since(began), tailTimeout)
	})
}

func TestASlowStoreDeliversInParallelEvenWithNoWait(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, _ *client) {
		b := batchOf("old")
		orders := coldTopic(s, wire.ParallelReads, b)
		s.delayGets(2 * time.Second)
		got := sizesOf(s.dial().fetch(orders.fetchRequest(make([]int64, wire.ParallelReads)...)))
		wantEqual(t, "sizes", got, slices.Repeat([]int{len(b)}, wire.ParallelReads))
	})
}

func TestOneFetchGathersManySmallColdPartitions(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, _ *client) {
		b := batchOf("old")
		orders := coldTopic(s, 100, b)
		wantEqual(t, "sizes", sizesOf(s.dial().fetch(orders.fetchRequest(make([]int64, 100)...))), slices.Repeat([]int{len(b)}, 100))
		s.wantNothingPinned()
	})
}

func TestBusyTailsDoNotStarveAColdPartition(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, _ *client) {
		b := batchOfSize(1000)
		orders := coldTopic(s, 2, b)
		c := s.dial()
		for range 4 {
			c.produce(orders, b, b)
		}
		req := orders.fetchRequest(0, 1)
		req.MaxBytes = int32(4 * len(b))
		wantEqual(t, "sizes", sizesOf(c.fetch(req)), []int{2 * len(b), 2 * len(b)})
	})
}

func TestALargeColdBatchWaitsForRoom(t *testing.T) {
	noReadAhead := func(c *core.Config) { c.BlockCacheBytes = 1 << 20 }
	inBubble(t, setup{engine: noReadAhead}, func(t *testing.T, s *testServer, c *client) {
		large, small := batchOfSize(10<<20), batchOf("small")
		orders := c.createTopic("orders", 3, "max.message.bytes", "20000000")
		c.produce(orders, large, small, large)
		s.restart()
		req := orders.fetchRequest(0, 0, 0)
		req.MaxBytes = 1 << 20

		const others = coldResponseBytes - 8<<20
		wantEqual(t, "the room was free", s.fetcher.ColdBytes.TryAcquire(others), true)
		const wait = wire.StoreTimeout - time.Millisecond
		time.AfterFunc(wait, func() {
			s.delayGets(time.Second)
			s.fetcher.ColdBytes.Release(others)
		})
		began := time.Now()
		wantEqual(t, "sizes", sizesOf(s.dial().fetch(req)), []int{len(large), 0, 0})
		wantEqual(t, "the wait", time.Since(began), wait+time.Second)
		wantEqual(t, "sizes after it", sizesOf(s.dial().fetch(orders.fetchRequest(1, 0, 1))), []int{0, len(small), 0})
		wantEqual(t, "sizes at last", sizesOf(s.dial().fetch(orders.fetchRequest(1, 1, 0))), []int{0, 0, len(large)})
		s.wantNothingPinned()
	})
}

func TestClientsThatDoNotReadPinBoundedMemoryAndAreDropped(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, _ *client) {
		b := batchOfSize(1<<20 - 100)
		req := coldTopic(s, 16, b).fetchRequest(make([]int64, 16)...)
		var deaf []*client
		for range 10 {
			deaf = append(deaf, s.dial())
			deaf[len(deaf)-1].send(req)
			synctest.Wait()
		}
		began, served := time.Now(), 0
		for _, size := range sizesOf(s.dial().fetch(req)) {
			served += size / len(b)
		}
		if served == 0 || served > 4 || time.Since(began) > 0 {
			t.Fatalf("a client that reads got %d batches after %v, want a few at once", served, time.Since(began))
		}

		time.Sleep(transferTime(maxResponseRecordBytes))
		s.wantNothingPinned()
		for _, c := range deaf {
			c.wantClosed()
		}
	})
}

package kafka

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/pico/pico/internal/budget"
	"github.com/pico/pico/kafka/internal/wire"
)

// sendInBackground goes on while the server is not reading.
func (c *client) sendInBackground(requests ...kmsg.Request) {
	frames := c.encode(requests...)
	go func() { _, _ = c.socket.Write(frames) }()
	synctest.Wait()
}

// countFetches has Fetch requests counted as they are decoded, in so much memory.
func countFetches(decoded *atomic.Int32, memory int) setup {
	return setup{server: func(s *server) {
		s.Memory.OtherCalls = budget.New(memory)
		admit := s.Route(kmsg.Fetch).Admit
		s.Route(kmsg.Fetch).Admit = func(ctx context.Context, c *wire.Call, req kmsg.Request) wire.Reply {
			decoded.Add(1)
			return admit(ctx, c, req)
		}
	}}
}

func TestARequestIsNotDecodedUntilItsPipelineHasRoom(t *testing.T) {
	var decoded atomic.Int32
	inBubble(t, countFetches(&decoded, wire.OtherCallBytes), func(t *testing.T, _ *testServer, c *client) {
		req := c.createTopic("orders", 1).fetchRequest(make([]int64, pipelineBytes/elementBytes)...)
		c.sendInBackground(req, req)
		wantEqual(t, "requests decoded", decoded.Load(), 1)
		c.fetched(req)
		c.fetched(req)
	})
}

func TestDecodedRequestsShareABudgetThatNobodyCanSitOn(t *testing.T) {
	const partitions = 1000
	for name, wait := range map[string]int32{"clients that do not read": 0, "long polls": 600_000} {
		t.Run(name, func(t *testing.T) {
			var decoded atomic.Int32
			const memory = 3 * partitions * elementBytes // two requests, and not three
			inBubble(t, withSpools(countFetches(&decoded, memory), 0, 0), func(t *testing.T, s *testServer, c *client) {
				orders := c.createTopic("orders", partitions)
				req := orders.fetchRequest(make([]int64, partitions)...)
				req.MaxWaitMillis = wait
				for range 5 {
					s.dial().sendInBackground(req)
				}
				wantEqual(t, "requests decoded: the budget's, and one that overdraws it", decoded.Load(), 3)

				began := time.Now()
				c.wantStored(orders)
				wantEqual(t, "the wait of a small request", time.Since(began), 0)
				c.fetch(orders.fetchRequest(make([]int64, partitions)...))
				if waited := time.Since(began); waited < stallTime || waited > 4*stallTime {
					t.Fatalf("a large request waited for %v", waited)
				}
				s.stop()
				wantEqual(t, "free memory", s.Memory.OtherCalls.Free(), memory)
			})
		})
	}
}

func TestALargeLongPollIsLeftAloneWhileMemoryIsFree(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, _ *testServer, c *client) {
		poll := c.createTopic("orders", 1000).fetchRequest(make([]int64, 1000)...)
		poll.MaxWaitMillis = 60_000
		began := time.Now()
		c.fetch(poll)
		wantEqual(t, "the wait", time.Since(began), time.Minute)
	})
}

func TestAClientThatLeavesIsNoticedWhileItsReaderWaits(t *testing.T) {
	orders := testTopic{name: "orders"}
	poll := orders.fetchRequest(0)
	poll.MinBytes, poll.MaxWaitMillis = 1<<20, 600_000
	for name, requests := range map[string][]kmsg.Request{
		"for room":            slices.Repeat([]kmsg.Request{poll}, pipelineRequests+3),
		"for an earlier call": {poll, metadataRequest(12), orders.produceRequest(batchOf("a"))},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
				c.createTopic("orders", 1)
				c.sendInBackground(requests...)
				_ = c.socket.Close()
				synctest.Wait()
				wantEqual(t, "no connection is left", s.Connections.TryAcquire(defaultMaxConnections), true)
			})
		})
	}
}

func TestLargeResponsesShareABudget(t *testing.T) {
	large := strings.Repeat("m", 2*wire.OwnBytes)
	for name, prepare := range map[string]func(*client) kmsg.Request{
		"OffsetFetch": func(c *client) kmsg.Request {
			orders := c.createTopic("orders", 1)
			commit := c.outsider().commitRequest(9, orders, 5)
			commit.Topics[0].Partitions[0].Metadata = new(large[:4096])
			c.wantCommit(commit, nil)
			return &kmsg.OffsetFetchRequest{Version: 8, Groups: []kmsg.OffsetFetchRequestGroup{{Group: "app", Topics: orders.partitions(make([]int32, 32)...)}}}
		},
		"Metadata of all topics": func(c *client) kmsg.Request {
			c.createTopic("orders", 3000)
			return metadataRequest(12)
		},
		"Metadata of one": func(c *client) kmsg.Request {
			return metadataRequest(12, c.createTopic("orders", 3000).name)
		},
		"JoinGroup": func(c *client) kmsg.Request {
			m := c.outsider()
			wantCode(c.t, m.join(9).ErrorCode, kerr.MemberIDRequired)
			join := m.joinRequest(9)
			join.Protocols[0].Metadata = []byte(large)
			wantCode(c.t, ask[*kmsg.JoinGroupResponse](c, join).ErrorCode, nil)
			return join
		},
		"SyncGroup": func(c *client) kmsg.Request {
			m := c.soleMember(nil)
			wantCode(c.t, m.join(9).ErrorCode, nil)
			wantCode(c.t, ask[*kmsg.SyncGroupResponse](c, m.syncRequest(5, m.id, large)).ErrorCode, nil)
			return m.syncRequest(5)
		},
	} {
		t.Run(name, func(t *testing.T) {
			// There is room for only the response that overdraws the budget.
			inBubble(t, withSpools(setup{server: func(s *server) { s.Memory.Responses = budget.New(0) }}, 0, 0), func(t *testing.T, s *testServer, c *client) {
				req, deaf, began := prepare(c), s.dial(), time.Now()
				deaf.sendInBackground(req)
				c.createTopic("other", 1)
				wantEqual(t, "a small response", c.partitionsOf("other"), 1)
				wantEqual(t, "its wait", time.Since(began), 0)
				wantEqual(t, "the response is large", len(ask[kmsg.Response](c, req).AppendTo(nil)) > wire.OwnBytes, true)
				wantEqual(t, "its wait", time.Since(began), slowTime+stallTime)
				deaf.wantClosed()
			})
		})
	}
}

func TestAConnectionIsClosedOnceIdleWithNothingOutstanding(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		poll := c.createTopic("orders", 1).fetchRequest(0)
		poll.MaxWaitMillis = 120_000
		silent, began := s.dial(), time.Now()
		time.Sleep(9 * time.Minute)
		c.send(poll)
		silent.wantClosed()
		wantEqual(t, "the silent one's life", time.Since(began), 10*time.Minute)
		c.fetched(poll)
		wantEqual(t, "the poll's end", time.Since(began), 11*time.Minute)
		time.Sleep(9 * time.Minute)
		c.wantClosed()
		wantEqual(t, "the other's life", time.Since(began), 21*time.Minute)
	})
}

func TestConnectionsPastTheLimitAreClosed(t *testing.T) {
	inBubble(t, setup{server: func(s *server) { s.Connections = semaphore.NewWeighted(1) }}, func(t *testing.T, s *testServer, first *client) {
		orders := first.createTopic("orders", 1)
		s.dial().wantClosed()
		wantEqual(t, "the log says why", strings.Contains(s.log.String(), "too many Kafka connections"), true)
		first.wantStored(orders)
		_ = first.socket.Close()
		synctest.Wait()
		s.dial().wantStored(orders)
	})
}

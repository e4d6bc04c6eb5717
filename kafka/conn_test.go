package kafka

import (
	"context"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/kafka/internal/wire"
)

func TestPipelinedRequestsSeeTheEffectsOfEarlierOnes(t *testing.T) {
	c := startServer(t, setup{}).dial()
	orders := testTopic{name: "orders"}
	create, produce, list, remove := createRequest(newTopic("orders", 1)), orders.produceRequest(batchOf("a")), orders.listRequest(11, -1), orders.deleteRequest()
	for range 10 {
		c.send(create, produce, list, produce, remove, produce)
		wantCode(t, receive[*kmsg.CreateTopicsResponse](c, create).Topics[0].ErrorCode, nil)
		wantEqual(t, "offset", c.produced(produce)[0].BaseOffset, 0)
		wantEqual(t, "end", receive[*kmsg.ListOffsetsResponse](c, list).Topics[0].Partitions[0].Offset, 1)
		wantEqual(t, "offset", c.produced(produce)[0].BaseOffset, 1)
		wantCode(t, receive[*kmsg.DeleteTopicsResponse](c, remove).Topics[0].ErrorCode, nil)
		wantCode(t, c.produced(produce)[0].ErrorCode, kerr.UnknownTopicOrPartition)
	}
}

func TestRequestsBeforeAHalfCloseAreAnswered(t *testing.T) {
	c := startServer(t, setup{}).dial()
	orders := testTopic{name: "orders"}
	create, produce, poll := createRequest(newTopic("orders", 1)), orders.produceRequest(batchOf("a")), orders.fetchRequest(0)
	poll.MinBytes, poll.MaxWaitMillis = 1<<20, 3_600_000
	c.send(create, produce, poll)
	if err := c.socket.(*net.TCPConn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	receive[*kmsg.CreateTopicsResponse](c, create)
	wantEqual(t, "offset", c.produced(produce)[0].BaseOffset, 0)
	wantEqual(t, "values", valuesOf(t, c.fetched(poll)[0]), []string{"a"})
	c.wantClosed()
}

func TestRequestsBeforeACloseAreStillAdmitted(t *testing.T) {
	s := startServer(t, setup{})
	reader, writer := s.dial(), s.dial()
	orders := reader.createTopic("orders", 1)
	produce := orders.produceRequest(batchOf("a"))
	produce.Acks = 0
	// The answers to the first two cannot be written.
	writer.send(append([]kmsg.Request{metadataRequest(12), metadataRequest(12)}, slices.Repeat([]kmsg.Request{produce}, 100)...)...)
	if err := writer.socket.Close(); err != nil {
		t.Fatal(err)
	}
	poll := orders.fetchRequest(0)
	poll.MinBytes, poll.MaxWaitMillis = int32(100*len(batchOf("a"))), 60_000
	wantEqual(t, "records", len(valuesOf(t, reader.fetch(poll)[0])), 100)
}

// answerWith replaces the second phase of an API.
func (s *server) answerWith(key kmsg.Key, answer func(context.Context, *wire.Call, kmsg.Request) kmsg.Response) {
	s.Route(key).Admit = func(_ context.Context, c *wire.Call, req kmsg.Request) wire.Reply {
		return func(ctx context.Context) kmsg.Response { return answer(ctx, c, req) }
	}
}

// watchFetches sends on ended when a Fetch has been answered.
func watchFetches(ended chan<- struct{}) setup {
	return setup{server: func(s *server) {
		s.answerWith(kmsg.Fetch, func(ctx context.Context, c *wire.Call, req kmsg.Request) kmsg.Response {
			defer func() { ended <- struct{}{} }()
			return s.fetcher.Fetch(ctx, c, req.(*kmsg.FetchRequest))
		})
	}}
}

func TestAClientThatVanishesEndsItsLongPoll(t *testing.T) {
	ended := make(chan struct{}, 1)
	inBubble(t, watchFetches(ended), func(t *testing.T, _ *testServer, c *client) {
		orders := c.createTopic("orders", 2)
		poll := orders.fetchRequest(0)
		poll.MinBytes, poll.MaxWaitMillis = 1<<20, 60_000
		c.send(poll, orders.produceRequest(batchOf("a")), metadataRequest(12))
		synctest.Wait()
		wantEqual(t, "polls ended", len(ended), 0)
		_ = c.socket.Close()
		synctest.Wait()
		wantEqual(t, "polls ended", len(ended), 1)
	})
}

func TestThePipelineIsBoundedAndAClientThatNeverReadsIsDropped(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders := c.createTopic("orders", 1)
		c.send(orders.produceRequest(batchOf("a")))
		response, err := c.readFrame()
		if err != nil {
			t.Fatal(err)
		}
		began, sent := time.Now(), 0
		for ; sent < 10*pipelineRequests; sent++ {
			if _, err := c.socket.Write(c.encode(orders.produceRequest(batchOf("a")))); err != nil {
				break
			}
		}
		// The pipeline's requests are taken, and the first bytes of one more. So are those whose responses wait to share a write.
		least, held := pipelineRequests+1, maxHeldBytes/(sizeBytes+len(response))
		if sent < least || sent > least+held {
			t.Errorf("%d requests were taken, want %d to %d", sent, least, least+held)
		}
		wantEqual(t, "dropped after", time.Since(began), transferTime(0))
		wantEqual(t, "the log says why", strings.Contains(s.log.String(), "not reading"), true)
	})
}

func TestAPanicClosesOnlyItsConnection(t *testing.T) {
	s := startServer(t, setup{server: func(s *server) {
		s.Route(kmsg.Produce).Admit = func(context.Context, *wire.Call, kmsg.Request) wire.Reply { panic("in the first phase") }
		s.answerWith(kmsg.Fetch, func(context.Context, *wire.Call, kmsg.Request) kmsg.Response { panic("in the second") })
		s.answerWith(kmsg.ListOffsets, func(_ context.Context, c *wire.Call, _ kmsg.Request) kmsg.Response {
			wire.InParallel(c, []int{1, 2}, func(int) { panic("in a read") })
			return nil
		})
	}})
	bystander := s.dial()
	orders := bystander.createTopic("orders", 1)
	for _, req := range []kmsg.Request{orders.produceRequest(batchOfSize(10_000)), orders.fetchRequest(0), orders.listRequest(11, -1)} {
		c := s.dial()
		c.send(req)
		c.wantClosed()
		wantEqual(t, "partitions", bystander.partitionsOf("orders"), 1)
	}
	s.stop()
	wantEqual(t, "free frame memory", s.Memory.OverlappingFrames.Free(), wire.OverlappingFrameBytes)
}

func TestDrainEndsLongPollsAndAnswersWhatWasAdmitted(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, producer *client) {
		orders := producer.createOldTopic("orders", 1)
		consumer, idle, halfway := s.dial(), s.dial(), s.dial()
		produce, poll := orders.produceRequest(batchOf("a")), orders.fetchRequest(0)
		poll.MaxWaitMillis = 60_000
		resume := s.stallStore(storetest.Put)
		producer.send(produce, produce)
		consumer.send(poll)
		halfway.write(halfway.encode(produce)[:50])
		synctest.Wait()

		began := time.Now()
		go s.stop()
		wantEqual(t, "values", valuesOf(t, consumer.fetched(poll)[0]), nil)
		for _, c := range []*client{consumer, idle, halfway} {
			c.wantClosed()
		}
		resume()
		wantEqual(t, "offsets", []int64{producer.produced(produce)[0].BaseOffset, producer.produced(produce)[0].BaseOffset}, []int64{0, 1})
		producer.wantClosed()
		s.stop()
		wantEqual(t, "the drain", time.Since(began), 0)
	})
}

func TestDrainGivesUpAtItsTimeout(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		produce := c.createTopic("orders", 1).produceRequest(batchOf("a"))
		s.stallStore(storetest.Put)
		c.send(produce)
		synctest.Wait()
		began := time.Now()
		s.stop()
		wantEqual(t, "the drain", time.Since(began), defaultDrainTimeout)
		c.wantClosed()
	})
}

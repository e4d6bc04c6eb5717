package kafka

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/batch"
)

// A lanesTest has a server whose log has two lanes, and whose PUTs of staged objects take a second.
type lanesTest struct {
	*testing.T
	server *testServer
	client *client
	orders testTopic
	// failNextPut fails one PUT of a staged object.
	failNextPut              atomic.Bool
	inlineBytes, stagedBytes atomic.Int64
}

// largeValue is over the budget of a [lanesTest], and too small to make its connection a bulk sender.
func largeValue(name string) string { return name + strings.Repeat(".", 100<<10) }

func withLanes(t *testing.T, test func(*lanesTest)) {
	t.Helper()
	l := new(lanesTest)
	countLanes := func(c *core.Config) {
		c.OnWrite = func(w core.Write) {
			l.inlineBytes.Add(w.InlineBytes)
			l.stagedBytes.Add(w.StagedBytes)
		}
	}
	inBubble(t, setup{inlineBudget: 64 << 10, engine: countLanes}, func(t *testing.T, s *testServer, c *client) {
		l.T, l.server, l.client, l.orders = t, s, c, c.createTopic("orders", 1)
		s.store.SetHook(func(_ context.Context, call storetest.Call, run func() error) error {
			if call.Op != storetest.Put || !strings.HasSuffix(call.Key, ".staged") {
				return run()
			}
			time.Sleep(time.Second)
			if l.failNextPut.Swap(false) {
				return errors.New("the PUT failed")
			}
			return run()
		})
		test(l)
	})
}

// sendApart sends each batch once the PUT of the one before has begun, so that a small batch is ready before a large
// one that came earlier.
func (l *lanesTest) sendApart(acks int16, batches ...batch.Batch) (requests []*kmsg.ProduceRequest) {
	for _, b := range batches {
		req := l.orders.produceRequest(b)
		req.Acks = acks
		l.client.sendInBackground(req)
		requests = append(requests, req)
		time.Sleep(100 * time.Millisecond)
	}
	return requests
}

func (l *lanesTest) wantCodes(requests []*kmsg.ProduceRequest, want ...*kerr.Error) {
	l.Helper()
	for i, req := range requests {
		wantCode(l, l.client.produced(req)[0].ErrorCode, want[i])
	}
}

// wantStored leaves out the padding of large values, and checks that both lanes were used.
func (l *lanesTest) wantStored(want ...string) {
	l.Helper()
	l.server.crash()
	values := valuesOf(l, l.server.dial().fetch(l.orders.fetchRequest(0))[0])
	for i := range values {
		values[i] = strings.TrimRight(values[i], ".")
	}
	wantEqual(l, "the stored values", values, want)
	if l.inlineBytes.Load() == 0 || l.stagedBytes.Load() == 0 {
		l.Fatalf("%d bytes were inline, and %d staged", l.inlineBytes.Load(), l.stagedBytes.Load())
	}
}

func TestAConnectionsBatchesKeepTheirOrderAcrossLanes(t *testing.T) {
	for name, build := range map[string]func(sequence int32, value string) batch.Batch{
		"plain":      func(_ int32, value string) batch.Batch { return batchOf(value) },
		"idempotent": func(sequence int32, value string) batch.Batch { return sequenced(0, sequence, value) },
	} {
		t.Run(name, func(t *testing.T) {
			withLanes(t, func(l *lanesTest) {
				requests := l.sendApart(-1, build(0, largeValue("a")), build(1, "b"), build(2, largeValue("c")), build(3, "d"))
				wantEqual(l, "the offset of another connection's batch", l.server.dial().produce(l.orders, batchOf("other")), 0)
				wantEqual(l, "PUTs under way", l.server.store.Count(storetest.Put, "logs/")-1, 2) // the log's head was one
				l.wantCodes(requests, nil, nil, nil, nil)
				l.wantStored("other", "a", "b", "c", "d")
			})
		})
	}
}

func TestABatchThatIsRejectedBetweenTwoLanesKeepsItsPlace(t *testing.T) {
	withLanes(t, func(l *lanesTest) {
		corrupt := batchOf("corrupt")
		corrupt[len(corrupt)-2] ^= 1
		l.wantCodes(l.sendApart(-1, batchOf(largeValue("a")), corrupt, batchOf("b")), nil, kerr.CorruptMessage, nil)
		l.wantStored("a", "b")
	})
}

func TestAnInlineBatchCannotOvertakeOneWhosePutFailed(t *testing.T) {
	withLanes(t, func(l *lanesTest) {
		l.client.produce(l.orders, batchOf("other")) // so that an unknown producer may start anywhere
		// The partition knows the producer only in the second round.
		for _, round := range [][]batch.Batch{
			{sequenced(0, 0, largeValue("a")), sequenced(0, 1, "b")},
			{sequenced(0, 2, largeValue("c")), sequenced(0, 3, "d")},
		} {
			l.failNextPut.Store(true)
			l.wantCodes(l.sendApart(-1, round...), kerr.NotEnoughReplicas, kerr.NotEnoughReplicas)
			l.wantCodes(l.sendApart(-1, round...), nil, nil)
		}
		l.wantStored("other", "a", "b", "c", "d")
	})
}

func TestAPlainBatchWhosePutFailedIsRefusedAndTheNextIsStored(t *testing.T) {
	withLanes(t, func(l *lanesTest) {
		l.failNextPut.Store(true)
		requests := l.sendApart(-1, batchOf(largeValue("a")), batchOf("b"), batchOf(largeValue("c")))
		l.wantCodes(requests, kerr.NotEnoughReplicas, nil, nil)
		l.wantStored("b", "c")
	})
}

func TestBatchesWithNoAcksAreStoredThoughTheirClientLeavesDuringThePut(t *testing.T) {
	withLanes(t, func(l *lanesTest) {
		l.sendApart(0, batchOf(largeValue("a")), batchOf("b"))
		_ = l.client.socket.Close()
		time.Sleep(2 * time.Second)
		l.wantStored("a", "b")
	})
}

func TestAServerThatStopsAnswersTheBatchesThatWaitForALane(t *testing.T) {
	withLanes(t, func(l *lanesTest) {
		requests := l.sendApart(-1, batchOf(largeValue("a")), batchOf("b"))
		go l.server.stop()
		l.wantCodes(requests, nil, nil)
		l.wantStored("a", "b")
	})
}

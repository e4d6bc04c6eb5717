package produce

import (
	"math"
	"testing"
	"time"

	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/internal/bubbletest"
)

func TestGate(t *testing.T) {
	type step struct {
		epoch       int16
		first, last int32
		outcome     outcome // if the gate lets it through
		held        bool
	}
	for name, steps := range map[string][]step{
		"a new epoch lifts the hold":   {{0, 5, 9, willRetry, false}, {1, 0, 5, accepted, false}, {1, 6, 7, accepted, false}},
		"an old epoch does not":        {{1, 5, 9, willRetry, false}, {0, 5, 9, willRetry, false}, {1, 10, 10, accepted, true}},
		"an earlier batch does not":    {{0, 5, 9, willRetry, false}, {0, 0, 4, accepted, false}, {0, 10, 10, accepted, true}},
		"a batch that covers it does":  {{0, 5, 9, willRetry, false}, {0, 3, 6, accepted, false}, {0, 7, 7, accepted, false}},
		"a second refusal keeps it":    {{0, 5, 9, willRetry, false}, {0, 5, 9, willRetry, false}, {0, 10, 10, accepted, true}},
		"a final refusal holds no one": {{0, 5, 9, refusedForGood, false}, {0, 10, 10, accepted, false}},
		"sequences wrap":               {{0, math.MaxInt32, 1, willRetry, false}, {0, 2, 2, accepted, true}, {0, math.MaxInt32, 1, accepted, false}, {0, 2, 2, accepted, false}},
	} {
		var gate gate
		for i, s := range steps {
			p := place{idempotent: true, epoch: s.epoch, first: s.first, last: s.last}
			held := gate.check(p) != nil
			if held != s.held {
				t.Errorf("%s: step %d: held is %v", name, i, held)
			}
			if !held {
				gate.record(p, s.outcome)
			}
		}
	}
}

func TestInAClusterAProducerStartsAtTheBatchThatItRetries(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		refused, id := refusedBatches{inCluster: true}, topic.ID{1}
		send := func(sequence int32, want bool) {
			t.Helper()
			p := place{producerPartition{topicName: "orders"}, true, 0, sequence, sequence, id}
			if got := refused.mayStart(p); got != want {
				t.Fatalf("may sequence %d start? Got %t", sequence, got)
			}
			refused.record(p, map[bool]outcome{true: accepted, false: willRetry}[want])
		}
		send(8, false) // 7 was refused by another node
		send(9, false)
		send(7, false)
		send(8, false)
		send(7, true)

		send(20, false) // the topic has been made again, and the producer gives this batch up
		send(21, false)
		time.Sleep(maxHoldTime + time.Second)
		send(21, false)
		send(21, true)

		send(30, false) // another node stores this one, and then the topic is made again
		id = topic.ID{2}
		send(31, false)
		send(31, true)
	})
}

func TestRefusedBatchesAreBounded(t *testing.T) {
	var refused refusedBatches
	for id := range int64(2 * maxRefusedBatches) {
		refused.record(place{producerPartition: producerPartition{producer: id}, idempotent: true}, willRetry)
	}
	if got := len(refused.earliest); got != maxRefusedBatches {
		t.Fatalf("%d batches are remembered, want %d", got, maxRefusedBatches)
	}
}

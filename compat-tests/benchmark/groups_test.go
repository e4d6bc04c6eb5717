//go:build linux

package benchmark

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const partitionsPerMember = 5

// groups starts 200 consumers at once, and times them until each has its five
// partitions. Neither broker waits for more members before a first rebalance, and all
// else is at its default: a classic member heartbeats every 3 s, and the others every 5.
func (c *comparison) groups(b *testing.B) {
	members := max(2, int(*scale*200))
	c.interleave(b, []side{pico, defaultKafka}, func(t turn) {
		on := t.target(members * partitionsPerMember)
		t.report(classicRebalance, on.rebalanceSeconds("classic", members))
		t.report(consumerRebalance, on.rebalanceSeconds("consumer", members, kgo.ServerSideBalancer()))
	})
}

func (on target) rebalanceSeconds(protocol string, members int, options ...kgo.Opt) float64 {
	group, clients := on.topic+"-"+protocol, make([]*kgo.Client, members)
	owners := &ownership{owned: make([]int, members), owners: map[int32]int{}, settled: make(chan struct{})}
	defer func() {
		var closing sync.WaitGroup
		for _, client := range clients {
			closing.Go(client.Close)
		}
		closing.Wait()
	}()
	taken := seconds(func() {
		for i := range clients {
			clients[i] = on.consumer(append(options, kgo.ConsumerGroup(group), kgo.OnPartitionsAssigned(owners.change(i, 1)),
				kgo.OnPartitionsRevoked(owners.change(i, -1)), kgo.OnPartitionsLost(owners.change(i, -1)))...)
		}
		select {
		case <-owners.settled:
		case <-time.After(2 * harness.Timeout):
			on.Fatalf("the %s group has not settled", protocol)
		}
	})
	checktest.NoError(on, owners.failure)
	return taken
}

// ownership follows what the members say that they own, until that is even.
type ownership struct {
	mutex   sync.Mutex
	owned   []int         // by member
	owners  map[int32]int // how many each partition has
	even    int           // members that have their share
	failure error
	settled chan struct{}
}

func (o *ownership) change(member, sign int) func(context.Context, *kgo.Client, map[string][]int32) {
	return func(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
		o.mutex.Lock()
		defer o.mutex.Unlock()
		if o.even == len(o.owned) {
			return
		}
		if o.owned[member] == partitionsPerMember {
			o.even--
		}
		for _, partitions := range topics {
			for _, p := range partitions {
				o.owned[member] += sign
				if o.owners[p] += sign; o.owners[p] > 1 {
					o.failure = fmt.Errorf("partition %d has two owners", p)
				}
			}
		}
		if o.owned[member] == partitionsPerMember {
			o.even++
		}
		if o.even == len(o.owned) {
			close(o.settled)
		}
	}
}

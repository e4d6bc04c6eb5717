//go:build linux

package benchmark

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// transactions has each producer commit one after another, of a record in each of three partitions.
func (c *comparison) transactions(b *testing.B) {
	c.interleave(b, []side{pico, syncingKafka}, func(t turn) {
		on := t.target(12)
		on.transact(4, scaled(200*recordBytes)) // warms Kafka's coordinator
		for _, producers := range []int{1, 16} {
			on, each := t.target(12), scaled(1000*recordBytes/min(producers, 4))
			t.report(commitRate(producers), float64(producers*each)/on.transact(producers, each))
		}
	})
}

// transact returns the seconds that it took, once it has read all the records as committed.
func (on target) transact(producers, each int) float64 {
	_, taken := on.transactWhile(producers, func(committed int) bool { return committed < each })
	return taken
}

// transactWhile asks more before each transaction, with the number that the producer has committed.
func (on target) transactWhile(producers int, more func(committed int) bool) (commits int, taken float64) {
	const perTransaction = 3
	clients := make([]*kgo.Client, producers)
	for i := range clients {
		clients[i] = on.client(kgo.TransactionalID(fmt.Sprint(on.topic, i)), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
		defer clients[i].Close()
		_, _, err := clients[i].ProducerID(on.Context())
		checktest.NoError(on, err)
	}
	var work errgroup.Group
	var total atomic.Int64
	taken = seconds(func() {
		for _, client := range clients {
			work.Go(func() error {
				for committed := 0; more(committed); committed++ {
					if err := client.BeginTransaction(); err != nil {
						return err
					}
					var produced kgo.FirstErrPromise
					for i := range perTransaction {
						client.Produce(on.Context(), &kgo.Record{Value: noise().value(i)}, produced.Promise())
					}
					if err := errors.Join(client.Flush(on.Context()), produced.Err(), client.EndTransaction(on.Context(), kgo.TryCommit)); err != nil {
						return err
					}
					total.Add(1)
				}
				return nil
			})
		}
		checktest.NoError(on, work.Wait())
	})
	commits = int(total.Load())
	reader, ctx := on.consumer(kgo.FetchIsolationLevel(kgo.ReadCommitted())), harness.Context(on)
	defer reader.Close()
	for left := commits * perTransaction; left != 0; {
		fetches := reader.PollFetches(ctx)
		checktest.NoError(on, fetches.Err())
		left -= fetches.NumRecords()
	}
	return commits, taken
}

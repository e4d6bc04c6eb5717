package frameworks

import (
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// order is a record in each of the topics orders and payments.
type order struct {
	id, customer string
	amount       int
	placed, paid time.Time
}

// orderFeed writes the input of the Streams application, and knows what must come of it.
type orderFeed struct {
	t        testing.TB
	producer *kgo.Client
	epoch    time.Time
	written  atomic.Int64
}

func newOrderFeed(t testing.TB, c cluster) *orderFeed {
	t.Helper()
	// Recent, or the retention of the windows' changelogs would remove them.
	epoch := time.Now().Add(-time.Hour).Truncate(time.Minute)
	return &orderFeed{t: t, epoch: epoch, producer: c.client(t, kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)))}
}

// order jumps about in time, so that every window's state matters to the end.
func (f *orderFeed) order(n int) order {
	placed := f.epoch.Add(time.Duration(n*37%229) * time.Second)
	return order{
		id: fmt.Sprint("order-", n), customer: fmt.Sprint("customer-", n%11), amount: 1 + n*n%997,
		placed: placed, paid: placed.Add(time.Duration(n%13) * time.Second),
	}
}

// flow writes orders until stop is called, which waits for them to be stored.
func (f *orderFeed) flow(tallied func() int) (stop func()) {
	// Each payment trails its order, so a join needs state from before a crash.
	const paymentLag = 50
	// On a busy machine it waits for the application, or the backlog would grow with each kill.
	const mostAhead = 1000
	sold := len(f.expected().Sales)
	ticker, stopped := time.NewTicker(10*time.Millisecond), make(chan struct{})
	var writer sync.WaitGroup
	writer.Go(func() {
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
			case <-stopped:
				return
			case <-f.t.Context().Done():
				return
			}
			if sold-tallied() > mostAhead {
				continue
			}
			n := int(f.written.Add(1)) - 1
			ahead, o := f.order(n+paymentLag), f.order(n)
			if o.paidInTime() {
				sold++
			}
			if n < paymentLag {
				f.write("orders", o.id, o.customer, o.placed)
			}
			f.write("orders", ahead.id, ahead.customer, ahead.placed)
			f.write("payments", o.id, strconv.Itoa(o.amount), o.paid)
		}
	})
	return func() {
		f.t.Helper()
		close(stopped)
		writer.Wait()
		checktest.NoError(f.t, f.producer.Flush(harness.Context(f.t)))
	}
}

func (f *orderFeed) write(topic, key, value string, at time.Time) {
	record := &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value), Timestamp: at}
	f.producer.Produce(f.t.Context(), record, func(_ *kgo.Record, err error) {
		if err != nil && f.t.Context().Err() == nil {
			f.t.Errorf("write %s to %s: %v", key, topic, err)
		}
	})
}

func (o order) paidInTime() bool { return o.paid.Sub(o.placed) <= 10*time.Second }

// tally is what an aggregate holds for a key.
type tally struct{ Count, Sum int }

// results is the application's output.
type results struct {
	Sales           map[string][]string // by order
	Totals, Minutes map[string]tally    // the last of each key
}

func (f *orderFeed) expected() results {
	want := results{Sales: map[string][]string{}, Totals: map[string]tally{}, Minutes: map[string]tally{}}
	for n := range int(f.written.Load()) {
		o := f.order(n)
		if !o.paidInTime() {
			continue
		}
		want.Sales[o.id] = []string{fmt.Sprint(o.customer, " ", o.amount)}
		add := func(tallies map[string]tally, key string) {
			tallies[key] = tally{Count: tallies[key].Count + 1, Sum: tallies[key].Sum + o.amount}
		}
		add(want.Totals, o.customer)
		add(want.Minutes, fmt.Sprint(o.customer, "@", o.paid.Truncate(time.Minute).UnixMilli()))
	}
	return want
}

// lastTallies requires that each key's updates count 1, 2, 3 and so on.
func lastTallies(t testing.TB, updates []*kgo.Record) map[string]tally {
	t.Helper()
	last := map[string]tally{}
	for _, r := range updates {
		var next tally
		_, err := fmt.Sscan(string(r.Value), &next.Count, &next.Sum)
		checktest.NoError(t, err)
		if before := last[string(r.Key)]; next.Count != before.Count+1 {
			t.Fatalf("at %s/%d offset %d, %s goes from %v to %v", r.Topic, r.Partition, r.Offset, r.Key, before, next)
		}
		last[string(r.Key)] = next
	}
	return last
}

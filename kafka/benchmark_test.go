package kafka

import (
	"runtime"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// BenchmarkIdleLongPoll is a Fetch that waits, for 1 ms, on 1,000 empty partitions.
// It includes the client's encoding.
func BenchmarkIdleLongPoll(b *testing.B) {
	c := startServer(b, setup{}).dial()
	req := c.createTopic("orders", 1000).fetchRequest(make([]int64, 1000)...)
	req.MaxWaitMillis = 1
	c.fetch(req)
	b.ReportAllocs()
	for b.Loop() {
		c.send(req)
		if _, err := c.readFrame(); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkIdleConnections weighs connections that have each sent a large Produce.
// It includes the clients' sockets.
func BenchmarkIdleConnections(b *testing.B) {
	const connections = 500
	s := startServer(b, setup{})
	refused := testTopic{name: "missing"}.produceRequest(batchOfSize(100_000))
	inUse := func() (heap, stacks float64) {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc), float64(stats.StackInuse)
	}
	heapBefore, stacksBefore := inUse()
	var opened float64
	for b.Loop() {
		for range connections {
			ask[*kmsg.ProduceResponse](s.dial(), refused)
			opened++
		}
	}
	heap, stacks := inUse()
	b.ReportMetric((heap-heapBefore)/opened, "heap-B/connection")
	b.ReportMetric((stacks-stacksBefore)/opened, "stack-B/connection")
}

// BenchmarkSmallRequests is one round trip at a time, for one partition. It includes the client's encoding.
func BenchmarkSmallRequests(b *testing.B) {
	c := startServer(b, setup{}).dial()
	orders, payments := c.createTopic("orders", 1), c.createTopic("payments", 1)
	c.produce(payments, batchOf("a"))
	for name, req := range map[string]kmsg.Request{"Produce": orders.produceRequest(batchOf("a")), "Fetch": payments.fetchRequest(0)} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				c.send(req)
				if _, err := c.readFrame(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

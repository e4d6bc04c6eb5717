//go:build linux

package benchmark

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// start times a new broker's process up to the acknowledgement of a record in a
// new topic. Formatting Kafka's folder is not counted.
func (c *comparison) start(b *testing.B) {
	c.interleave(b, []side{pico, defaultKafka}, func(t turn) {
		on := target{TB: t.B, topic: "first"}
		var launch func()
		if t.side == pico {
			harness.Binary(t.B)
			on.node = harness.NewNode(t.B, harness.Directory(t.TempDir()))
			on.address, launch = on.node.Kafka, on.node.Launch
		} else {
			on.kafka = harness.NewTimedKafka(t.B)
			on.address, launch = on.kafka.Address, on.kafka.Launch
		}
		t.report(startTime, 1000*seconds(func() {
			launch()
			awaitListener(on.process(), on.address)
			on.produce(noise(), 1, kgo.AllowAutoTopicCreation(), kgo.ProducerLinger(0), kgo.UnknownTopicRetries(-1),
				kgo.MetadataMinAge(10*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }))
		}))
		time.Sleep(time.Duration(*scale * float64(3*time.Second)))
		t.report(idleMemory, float64(on.process().Usage().ResidentBytes)/mebibyte)
	})
}

func (c *comparison) produce(b *testing.B) {
	records := scaled(4 * gibibyte)
	c.interleave(b, []side{pico, defaultKafka, syncingKafka, bare}, func(t turn) {
		if t.side == bare {
			t.report(produceRate, syncedWriteRate(t.B, records))
			return
		}
		on := t.target(12)
		var written tally
		on.process().ResetPeak()
		before := on.process().Usage()
		t.report(produceRate, rate(records, func() { written = on.produce(noise(), records) }))
		t.report(produceCPU, on.cpuPerGiB(before, records))
		producing, after := on.process(), on.process().Usage()
		on.chill()
		if t.side == pico {
			t.report(amplification, float64(producing.WrittenBytes())/float64(records*recordBytes))
		}
		t.report(coldRate, rate(records, func() { on.readBack(written) }))
		t.report(loadedMemory, float64(max(after.PeakResidentBytes, on.process().Usage().PeakResidentBytes))/mebibyte)
	})
}

func (on target) cpuPerGiB(since harness.Usage, records int) float64 {
	return (on.process().Usage().CPU - since.CPU).Seconds() / (float64(records) * recordBytes / gibibyte)
}

// produceAndCheck reports the rate of the writing alone.
func (t turn) produceAndCheck(m measure, on target, values *pool, records int, options ...kgo.Opt) {
	var written tally
	before := on.process().Usage()
	t.report(m, rate(records, func() { written = on.produce(values, records, options...) }))
	t.ReportMetric(on.cpuPerGiB(before, records), "cpu-s/GiB")
	on.readBack(written)
}

// manyProducers lets Kafka work on several requests at once, as it does not for one
// connection. It reads back from whatever caches a broker has.
func (c *comparison) manyProducers(b *testing.B) {
	const producers = 4
	each := scaled(2 * gibibyte / producers)
	c.interleave(b, []side{pico, defaultKafka, syncingKafka}, func(t turn) {
		on, written := t.target(12), tally{}
		t.report(producersRate, rate(producers*each, func() {
			var all sync.WaitGroup
			for range producers {
				written.add(noise().tally(each))
				all.Go(func() { on.produce(noise(), each) })
			}
			all.Wait()
		}))
		t.report(warmRate, rate(producers*each, func() { on.readBack(written) }))
	})
}

// manyPartitions hurries Pico's upkeep, so that its merging is inside the measurement.
func (c *comparison) manyPartitions(b *testing.B) {
	records := scaled(3 * gibibyte)
	c.interleave(b, []side{pico, defaultKafka}, func(t turn) {
		on := t.target(1000, "--upkeep-interval=2s")
		if t.produceAndCheck(partitionsRate, on, noise(), records); t.side == pico {
			awaitRest(on.node)
			t.report(mergingMemory, float64(on.node.Usage().PeakResidentBytes)/mebibyte)
			checkPeak(on, on.node)
			on.node.Stop()
			t.report(mergedAmplification, float64(on.node.WrittenBytes())/float64(records*recordBytes))
		}
	})
}

func (c *comparison) codecs(b *testing.B) {
	for _, codec := range codecs {
		b.Run(codec.name, func(b *testing.B) {
			c.interleave(b, []side{pico, defaultKafka}, func(t turn) {
				t.produceAndCheck(codecRate(codec.name), t.target(12), events(), scaled(codec.bytes), kgo.ProducerBatchCompression(codec.option))
			})
		})
	}
}

// tail times a producer and three groups, from the first record until each group has the last.
func (c *comparison) tail(b *testing.B) {
	records := scaled(2 * gibibyte)
	c.interleave(b, []side{pico, defaultKafka}, func(t turn) {
		on, written := t.target(12), noise().tally(records)
		var readers errgroup.Group
		var joined sync.WaitGroup
		for _, group := range []string{"a", "b", "c"} {
			joined.Add(1)
			assigned := sync.OnceFunc(joined.Done)
			client := on.consumer(kgo.ConsumerGroup(on.topic+group),
				kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { assigned() }))
			defer client.Close()
			readers.Go(func() error {
				defer assigned()
				return expect(client, written)
			})
		}
		joined.Wait()
		t.report(tailRate, rate(records, func() {
			on.produce(noise(), records)
			checktest.NoError(t.B, readers.Wait())
		}))
	})
}

func (c *comparison) latency(b *testing.B) {
	c.interleave(b, []side{pico, syncingKafka}, func(t turn) {
		latencies := t.target(12).pace(scaled(10_000*recordBytes), time.Millisecond, kgo.ProducerLinger(0))
		t.report(latencyMedian, percentile(latencies, 0.5))
		t.report(latencyTail, percentile(latencies, 0.99))
	})
}

// growth times writing and then reading cold, for a size and for a tenth of it.
func (c *comparison) growth(b *testing.B) {
	grow := func(m measure, partitions, records func(times int) int) func(*testing.B) {
		return func(b *testing.B) {
			c.interleave(b, []side{pico, tenth}, func(t turn) {
				times := map[side]int{pico: 10, tenth: 1}[t.side]
				on := t.target(partitions(times))
				var written tally
				writing := seconds(func() { written = on.produce(noise(), records(times)) })
				on.chill()
				t.report(m, writing+seconds(func() { on.readBack(written) }))
			})
		}
	}
	b.Run("data", grow(moreData, func(int) int { return 12 }, func(times int) int { return times * scaled(400*mebibyte) }))
	b.Run("partitions", grow(morePartitions, func(times int) int { return times * 1000 }, func(times int) int { return times * scaled(128*mebibyte) }))
}

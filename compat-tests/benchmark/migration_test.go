//go:build linux

package benchmark

import (
	"testing"

	"github.com/pico/pico/compat-tests/harness"
)

// migration reads a topic from Kafka, produces as much to Pico, and then copies the one to the other. The
// copy is timed from the command's start to its end.
func (c *comparison) migration(b *testing.B) {
	const partitions = 12
	records := scaled(2 * gibibyte)
	c.interleave(b, []side{pico}, func(t turn) {
		from := c.kafkaTarget(t.B, defaultKafka, partitions)
		written := from.produce(noise(), records)
		flushDisk()
		reading := rate(records, func() { from.readBack(written) })
		other := t.target(partitions)
		writing := rate(records, func() { other.produce(noise(), records) })
		other.node.Stop()
		flushDisk()
		c.results.add(copyRate, slower, min(reading, writing))
		t.report(sourceRate, reading)
		t.report(targetRate, writing)

		to := t.target(partitions)
		t.report(copyRate, rate(records, func() {
			copying := harness.Start(t, harness.Pico(t, "migrate", "copy", "--from", from.address, "--to", to.address, "--topics", from.topic))
			if t.report(copyMemory, float64(copying.AwaitPeak())/mebibyte); copying.Wait() != 0 {
				t.Fatal("the copy has failed")
			}
		}))
		to.topic = from.topic
		to.readBack(written)
	})
}

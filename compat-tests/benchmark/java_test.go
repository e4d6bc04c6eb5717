//go:build linux

package benchmark

import (
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func (c *comparison) javaUntuned(b *testing.B) {
	records := scaled(512 * mebibyte)
	c.interleave(b, []side{pico, syncingKafka}, func(t turn) {
		on := t.target(12)
		t.report(untunedRate, on.producerTool(records))
		on.countBack(records)
	})
}

func (c *comparison) javaTools(b *testing.B) {
	records := scaled(2 * gibibyte)
	c.interleave(b, []side{pico, defaultKafka, syncingKafka}, func(t turn) {
		on := t.target(12)
		t.report(toolProduce, on.producerTool(records, "batch.size=524288", "max.request.size=4194304", "buffer.memory=67108864"))
		on.chill()
		t.report(toolConsume, on.consumerTool(records))
	})
}

// countBack is for values that the tool has made up.
func (on target) countBack(records int) {
	client := on.consumer()
	defer client.Close()
	read, err := consume(client, records)
	if err != nil || read.records != records {
		on.Fatalf("read %d of %d records: %v", read.records, records, err)
	}
}

var producerSummary = regexp.MustCompile(`(?m)^(\d+) records sent, .*\(([\d.]+) MB/sec\).*99\.9th`)

// producerTool runs kafka-producer-perf-test, and returns its MiB/s. The values come
// from a file, since making up random ones would take the tool longer than sending them.
func (on target) producerTool(records int, settings ...string) float64 {
	output := harness.RunWithin(on, 10*harness.Timeout, on.producerCommand(records, settings...))
	summary := producerSummary.FindStringSubmatch(output)
	if summary == nil || summary[1] != strconv.Itoa(records) {
		on.Fatalf("the producer tool said:\n%s", output)
	}
	return parse(on, summary[2])
}

func (on target) producerCommand(records int, settings ...string) *exec.Cmd {
	args := []string{
		"--bootstrap-server", on.address, "--topic", on.topic, "--num-records", strconv.Itoa(records),
		"--throughput", "-1", "--payload-file", events().file(on),
	}
	if len(settings) > 0 {
		args = append(append(args, "--command-property"), settings...)
	}
	return harness.KafkaTool(on, "org.apache.kafka.tools.ProducerPerformance", args...)
}

// consumerTool runs kafka-consumer-perf-test, and returns its MiB/s from when it had joined its group.
func (on target) consumerTool(records int) float64 {
	output := harness.RunWithin(on, 10*harness.Timeout, harness.KafkaTool(on, "org.apache.kafka.tools.ConsumerPerformance",
		"--bootstrap-server", on.address, "--topic", on.topic, "--num-records", strconv.Itoa(records), "--hide-header"))
	const recordsColumn, fetchRateColumn = 4, 8
	lines := strings.Split(strings.TrimSpace(output), "\n")
	columns := strings.Split(lines[len(lines)-1], ", ")
	if len(columns) <= fetchRateColumn || columns[recordsColumn] != strconv.Itoa(records) {
		on.Fatalf("the consumer tool said:\n%s", output)
	}
	return parse(on, columns[fetchRateColumn])
}

func parse(t testing.TB, text string) (value float64) {
	_, err := fmt.Sscan(text, &value)
	checktest.NoError(t, err)
	return value
}

//go:build linux

package benchmark

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// A target is an empty topic on a broker.
type target struct {
	testing.TB
	address, topic string
	partitions     int
	folder         string // under which the data is
	encrypted      bool   // the address takes TLS, which only a [replayer] speaks

	node  *harness.Node // one of these is set
	kafka *harness.Kafka
}

// target gives Pico a new process and directory for each turn. Kafka keeps its
// process, which is warm, and has the topic deleted afterwards.
func (t turn) target(partitions int, picoFlags ...string) target {
	if t.side == defaultKafka || t.side == syncingKafka {
		return t.kafkaTarget(t.B, t.side, partitions)
	}
	folder := t.TempDir()
	return picoTarget(t.B, harness.Directory(folder), folder, partitions, picoFlags...)
}

// targetOver is [turn.target], with or without TLS.
func (t turn) targetOver(encrypted bool, partitions int) target {
	if !encrypted {
		return t.target(partitions)
	}
	certificate, key := harness.Certificate(t.B)
	address := harness.FreeAddress(t.B)
	on := t.target(partitions, "--tls-certificate", certificate, "--tls-key", key, "--tls-except=kafka,http,admin", "--kafka-internal-listen", address)
	if on.address, on.encrypted = address, true; on.kafka != nil {
		on.address = on.kafka.TLSAddress
	}
	return on
}

// startNode applies the flag -memory.
func startNode(t testing.TB, store harness.Store, flags ...string) *harness.Node {
	if *memory == 0 {
		return harness.StartNode(t, store, flags...)
	}
	node := harness.StartNode(t, store, append(flags, fmt.Sprintf("--memory=%dMiB", *memory))...)
	t.Cleanup(func() { checkPeak(t, node) })
	return node
}

// checkPeak must also be called before a node is stopped, since the next process has a peak of its own.
func checkPeak(t testing.TB, node *harness.Node) {
	if *memory == 0 || !node.Running() {
		return
	}
	peak := node.Usage().PeakResidentBytes / mebibyte
	if t.Logf("peak memory: %d MiB", peak); peak > int64(*memory) {
		t.Error("the node has used more than its --memory")
	}
}

func (on target) restart() {
	checkPeak(on, on.node)
	on.node.Restart()
}

func picoTarget(t testing.TB, store harness.Store, folder string, partitions int, flags ...string) target {
	node := startNode(t, store, flags...)
	on := target{TB: t, address: node.Kafka, topic: "benchmark", partitions: partitions, folder: folder, node: node}
	on.create(nil)
	return on
}

func (c *comparison) kafkaTarget(t testing.TB, s side, partitions int) target {
	if c.kafka == nil {
		c.startKafka(t)
	}
	on, configs := c.nextKafkaTopic(t, partitions), map[string]*string{}
	if s == syncingKafka {
		configs["flush.messages"] = new("1")
	}
	on.create(configs)
	t.Cleanup(on.remove)
	return on
}

func (c *comparison) nextKafkaTopic(t testing.TB, partitions int) target {
	c.topics++
	return target{
		TB: t, address: c.kafka.Address, topic: fmt.Sprint("benchmark", c.topics),
		partitions: partitions, folder: c.kafka.Data, kafka: c.kafka,
	}
}

// startKafka also has the JVM compile the paths that the workloads take.
func (c *comparison) startKafka(t testing.TB) {
	c.kafka = harness.NewTimedKafkaWithTLS(c.top, "log.segment.delete.delay.ms=0", "log.initial.task.delay.ms=0")
	c.kafka.Start()
	on := c.nextKafkaTopic(t, 12)
	on.create(map[string]*string{"flush.messages": new("1000")})
	written := on.produce(noise(), scaled(2*gibibyte))
	written.add(on.produce(noise(), scaled(256*mebibyte), kgo.ProducerBatchMaxBytes(4<<10)))
	for _, codec := range codecs {
		written.add(on.produce(events(), scaled(128*mebibyte), kgo.ProducerBatchCompression(codec.option)))
	}
	on.readBack(written, kgo.ConsumerGroup("warm-up"))
	on.remove()
	flushDisk()
}

func (on target) process() *harness.Process {
	if on.node != nil {
		return on.node.Process
	}
	return on.kafka.Process
}

func awaitListener(process *harness.Process, address string) {
	process.Await(func() error {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			err = conn.Close()
		}
		return err
	})
}

// create returns once every partition has a leader that answers.
func (on target) create(configs map[string]*string) {
	client := on.client()
	defer client.Close()
	admin := kadm.NewClient(client)
	_, err := admin.CreateTopic(on.Context(), int32(on.partitions), 1, configs, on.topic)
	checktest.NoError(on, err)
	harness.Eventually(on, func() error {
		ends, err := admin.ListEndOffsets(on.Context(), on.topic)
		if len(ends[on.topic]) != on.partitions {
			return errors.Join(errors.New("the topic has not appeared"), err)
		}
		return errors.Join(err, ends.Error())
	})
}

// remove deletes a topic of Kafka's, and waits until its files are gone.
func (on target) remove() {
	client := on.client()
	defer client.Close()
	_, err := kadm.NewClient(client).DeleteTopic(client.Context(), on.topic)
	checktest.NoError(on, err)
	harness.Eventually(on, func() error {
		left, err := filepath.Glob(filepath.Join(on.folder, on.topic+"-*"))
		if len(left) > 0 {
			return fmt.Errorf("%d partitions are still on the disk", len(left))
		}
		return err
	})
}

// chill leaves none of the data in Pico's memory or the kernel's.
func (on target) chill() {
	if on.node != nil {
		on.restart()
	}
	evictFiles(on, on.folder)
}

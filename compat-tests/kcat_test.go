package compat

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func TestKcatProducesAndConsumesInEachCodec(t *testing.T) {
	t.Parallel()
	harness.OnEachStore(t, func(t *testing.T, store harness.Store) {
		const count = 200
		node := harness.StartNode(t, store)
		var input, want strings.Builder
		for i := range count {
			fmt.Fprintf(&input, "key-%d:%s\n", i, compressible(i))
			fmt.Fprintf(&want, "%d key-%d origin=kcat %s\n", i, i, compressible(i))
		}
		for _, codec := range codecs {
			kcat(t, node, input.String(), "-P", "-t", codec, "-z", codec, "-K:", "-H", "origin=kcat")
			checktest.Equal(t, "stored codecs", storedCodecs(t, node, codec), slices.Repeat([]string{codec}, count))
			checktest.Equal(t, "read in "+codec, kcat(t, node, "", "-C", "-t", codec, "-e", "-f", "%o %k %h %s\n"), want.String())
			checktest.Equal(t, "from inside a batch", kcat(t, node, "", "-C", "-t", codec, "-o", "77", "-c", "2", "-f", "%o %k\n"), "77 key-77\n78 key-78\n")
			checktest.Equal(t, "the last two", kcat(t, node, "", "-C", "-t", codec, "-o", "-2", "-e", "-f", "%o\n"), "198\n199\n")
		}
	})
}

func TestKcatProducesWithEachGuarantee(t *testing.T) {
	t.Parallel()
	harness.OnEachStore(t, func(t *testing.T, store harness.Store) {
		node := harness.StartNode(t, store)
		for i, setting := range []string{"acks=0", "acks=1", "acks=all", "enable.idempotence=true"} {
			kcat(t, node, setting+"\n", "-P", "-t", "guarantees", "-X", setting)
			// This waits for the record, since with acks=0 the producer did not.
			checktest.Equal(t, "read", kcat(t, node, "", "-C", "-t", "guarantees", "-o", strconv.Itoa(i), "-c", "1"), setting+"\n")
		}
	})
}

func TestKcatListsMetadata(t *testing.T) {
	t.Parallel()
	harness.OnEachStore(t, func(t *testing.T, store harness.Store) {
		node := harness.StartNode(t, store, "--default-partitions", "2")
		createTopic(t, node, "created", 3)
		kcat(t, node, "hello\n", "-P", "-t", "automatic")

		type broker struct {
			ID   int
			Name string
		}
		var listing struct {
			Brokers []broker
			Topics  []struct {
				Topic, Error string
				Partitions   []struct{ Leader int }
			}
		}
		checktest.NoError(t, json.Unmarshal([]byte(kcat(t, node, "", "-L", "-J")), &listing))
		checktest.Equal(t, "brokers", listing.Brokers, []broker{{ID: 1, Name: node.Kafka}})
		leaders := map[string][]int{}
		for _, topic := range listing.Topics {
			checktest.Equal(t, "error of "+topic.Topic, topic.Error, "")
			for _, partition := range topic.Partitions {
				leaders[topic.Topic] = append(leaders[topic.Topic], partition.Leader)
			}
		}
		delete(leaders, "__consumer_offsets")
		checktest.Equal(t, "leaders", leaders, map[string][]int{"created": {1, 1, 1}, "automatic": {1, 1}})
	})
}

func TestKcatQueriesOffsetsByTime(t *testing.T) {
	t.Parallel()
	harness.OnEachStore(t, func(t *testing.T, store harness.Store) {
		node := harness.StartNode(t, store)
		createTopic(t, node, "times", 1)
		for _, times := range [][]int64{{2, 4, 6, 8}, {20, 10, 30}} {
			var batch []record
			for _, timestamp := range times {
				batch = append(batch, record{Timestamp: timestamp, Value: []byte(compressible(0))})
			}
			franzProduce(t, node, "times", "zstd", batch)
		}
		const latest, earliest, none = -1, -2, -1
		for _, when := range []string{"from the tail", "after a restart"} {
			for timestamp, offset := range map[int]int{earliest: 0, latest: 7, 1: 0, 5: 2, 8: 3, 10: 4, 21: 6, 31: none} {
				query := fmt.Sprintf("times:0:%d", timestamp)
				checktest.Equal(t, query+" "+when, kcat(t, node, "", "-Q", "-t", query), fmt.Sprintf("times [0] offset %d\n", offset))
			}
			node.Restart()
		}
	})
}

// compressible returns a line that shrinks even alone in its batch. librdkafka
// sends a batch uncompressed if it does not.
func compressible(number int) string { return strings.Repeat(fmt.Sprintf("record %d.", number), 50) }

func kcatCommand(t testing.TB, node *harness.Node, args ...string) *exec.Cmd {
	t.Helper()
	// -F keeps the user's own kcat.conf out.
	return exec.Command(harness.Program(t, "kcat"), append([]string{"-F", os.DevNull, "-b", node.Kafka}, args...)...)
}

func kcat(t testing.TB, node *harness.Node, input string, args ...string) string {
	t.Helper()
	cmd := kcatCommand(t, node, args...)
	cmd.Stdin = strings.NewReader(input)
	return harness.Run(t, cmd)
}

// kcatProduceAndStamp writes one record, and returns it with the time that kcat gave it.
func kcatProduceAndStamp(t testing.TB, node *harness.Node, topic, codec string, offset int64) record {
	t.Helper()
	value := compressible(int(offset))
	before := time.Now().UnixMilli()
	kcat(t, node, "kcat:"+value+"\n", "-P", "-t", topic, "-z", codec, "-K:", "-H", "origin=kcat")
	after := time.Now().UnixMilli()
	stamp, err := strconv.ParseInt(kcat(t, node, "", "-C", "-t", topic, "-o", "-1", "-c", "1", "-f", "%T"), 10, 64)
	checktest.NoError(t, err)
	if stamp < before || stamp > after {
		t.Fatalf("a record written between %d and %d is stamped %d", before, after, stamp)
	}
	return record{Offset: offset, Timestamp: stamp, Key: []byte("kcat"), Value: []byte(value), Headers: []header{{"origin", []byte("kcat")}}}
}

// kcatFormat leaves headers out, since kcat prints them only up to a zero byte.
const kcatFormat = "%o %T %K:%k %S:%s\n"

func asKcatPrints(records []record) string {
	length := func(data []byte) int {
		if data == nil {
			return -1
		}
		return len(data)
	}
	var text strings.Builder
	for _, r := range records {
		fmt.Fprintf(&text, "%d %d %d:%s %d:%s\n", r.Offset, r.Timestamp, length(r.Key), r.Key, length(r.Value), r.Value)
	}
	return text.String()
}

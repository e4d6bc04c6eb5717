package compat

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// record is a record as every client can show it. Its JSON is the Java program's.
type record struct {
	Offset    int64    `json:"offset"`
	Timestamp int64    `json:"timestamp"`
	Key       []byte   `json:"key"`
	Value     []byte   `json:"value"`
	Headers   []header `json:"headers"`
}

type header struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
}

// awkwardRecords returns records from the given offset on, with everything that
// a broker could confuse: null and empty, repeated headers, bytes that are not
// text, and timestamps that go backwards.
func awkwardRecords(firstOffset int64) []record {
	const noon = 1_700_049_600_000
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	records := []record{
		{Timestamp: noon, Key: []byte("plain"), Value: fmt.Appendf(nil, "from offset %d", firstOffset)},
		{Timestamp: noon + 5, Value: []byte("null key")},
		{Timestamp: noon - 86_400_000, Key: []byte("null value")},
		{Timestamp: noon, Key: []byte{}, Value: []byte{}},
		{Timestamp: noon + 1},
		{Timestamp: 1, Key: everyByte, Value: everyByte, Headers: []header{{"bytes", everyByte}}},
		{Timestamp: noon + 2, Value: []byte("headers\r\n"), Headers: []header{
			{"twice", []byte("1")}, {"null", nil}, {"empty", []byte{}}, {"", []byte("no name")}, {"ключ", []byte("值")}, {"twice", []byte("2")},
		}},
		// Longer than a block of snappy or lz4.
		{Timestamp: noon + 3, Key: []byte("long"), Value: []byte(strings.Repeat("compressible ", 10_000))},
	}
	for i := range records {
		records[i].Offset = firstOffset + int64(i)
	}
	return records
}

// TestEachClientReadsWhatTheOthersWrote puts every client's batches, in every
// codec, into one partition.
func TestEachClientReadsWhatTheOthersWrote(t *testing.T) {
	t.Parallel()
	harness.OnEachStore(t, func(t *testing.T, store harness.Store) {
		const topic = "mixed"
		node := harness.StartNode(t, store)
		createTopic(t, node, topic, 1)

		var want []record
		var wantCodecs []string
		for _, codec := range codecs {
			for _, produce := range []func(testing.TB, *harness.Node, string, string, []record) []record{franzProduce, javaProduce} {
				records := awkwardRecords(int64(len(want)))
				checktest.Equal(t, "acknowledged in "+codec, produce(t, node, topic, codec, records), records)
				want = append(want, records...)
			}
			want = append(want, kcatProduceAndStamp(t, node, topic, codec, int64(len(want))))
			wantCodecs = append(wantCodecs, slices.Repeat([]string{codec}, len(want)-len(wantCodecs))...)
		}

		for _, when := range []string{"from the tail", "after a restart"} {
			checktest.Equal(t, "codecs "+when, storedCodecs(t, node, topic), wantCodecs)
			checktest.Equal(t, "franz-go "+when, franzConsume(t, node, topic), want)
			checktest.Equal(t, "Java "+when, javaConsume(t, node, topic), want)
			checktest.Equal(t, "kcat "+when, kcat(t, node, "", "-C", "-t", topic, "-e", "-f", kcatFormat), asKcatPrints(want))
			checktest.Equal(t, "curl "+when, curlConsume(t, node, topic), withoutHeaders(want))
			node.Restart()
		}
	})
}

func withoutHeaders(records []record) []record {
	records = slices.Clone(records)
	for i := range records {
		records[i].Headers = nil
	}
	return records
}

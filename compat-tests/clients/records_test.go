package clients

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

type record struct {
	Offset    int64    `json:"offset"`
	Timestamp int64    `json:"timestamp"`
	Key       []byte   `json:"key"`
	Value     []byte   `json:"value"`
	Headers   []header `json:"headers,omitempty"`
}

type header struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
}

func (r record) hasNeitherKeyNorValue() bool { return r.Key == nil && r.Value == nil }

func (r record) hasNullHeader() bool {
	return slices.ContainsFunc(r.Headers, func(h header) bool { return h.Value == nil })
}

// TestRecords has every client write to a topic for each codec, and then read
// what they all wrote.
func TestRecords(t *testing.T) {
	t.Parallel()
	node := startNode(t)
	for _, codec := range codecs {
		newTopic(t, node, codec, 1)
	}
	written := map[string][]record{}
	for _, c := range clients {
		t.Run(c.name+" writes", func(t *testing.T) {
			writer := connect(t, c, node.Kafka)
			for _, codec := range c.codecs() {
				before := len(written[codec])
				sent := awkwardRecords(c, int64(before))
				writer.do(request{Call: produce, Topic: codec, Codec: codec, Records: sent})
				stored, storedCodecs := storedRecords(t, node, codec, int64(before), len(sent))
				written[codec] = append(written[codec], stored...)
				if c.stampsItself {
					for i := range sent {
						sent[i].Timestamp = stored[i].Timestamp
					}
				}
				checktest.Equal(t, "stored in "+codec, stored, sent)
				checktest.Equal(t, "stored codecs", storedCodecs, slices.Repeat([]string{codec}, len(sent)))
			}
		})
	}
	onEachClient(t, func(t *testing.T, c client) {
		reader := connect(t, c, node.Kafka)
		for _, codec := range c.codecs() {
			want := slices.Clone(written[codec])
			if c.shows != nil {
				for i := range want {
					want[i] = c.shows(want[i])
				}
			}
			checktest.Equal(t, "read in "+codec, reader.do(request{Call: consume, Topic: codec, Count: len(want)}).Records, want)
		}
	})
}

// awkwardRecords returns all that a client can write of what a broker could
// confuse: null and empty, repeated headers, bytes that are not text, and
// timestamps that go backwards.
func awkwardRecords(c client, firstOffset int64) []record {
	const noon = 1_700_049_600_000
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	// Several clients compress only a batch that shrinks, so each record does, even alone.
	padding := []byte(strings.Repeat(c.name+" ", 200))
	padded := []header{{"padding", padding}}
	records := []record{
		{Timestamp: noon, Key: []byte(c.name), Value: padding},
		{Timestamp: noon + 5, Value: padding},
		{Timestamp: noon - 86_400_000, Key: padding},
		{Timestamp: noon, Key: []byte{}, Value: []byte{}, Headers: padded},
		{Timestamp: noon + 1, Headers: padded},
		{Timestamp: 1, Key: everyByte, Value: everyByte, Headers: []header{{"bytes", everyByte[1:]}, padded[0]}},
		{Timestamp: noon + 2, Value: padding, Headers: []header{
			{"twice", []byte("1")}, {"twice", []byte("2")}, {"empty", []byte{}}, {"ключ", []byte("值")},
		}},
		{Timestamp: noon + 3, Value: padding, Headers: []header{{"null", nil}}},
		// Longer than a block of snappy or lz4.
		{Timestamp: noon + 4, Key: []byte("long"), Value: []byte(strings.Repeat("compressible ", 6_000))},
	}
	if c.refuses != nil {
		records = slices.DeleteFunc(records, c.refuses)
	}
	for i := range records {
		records[i].Offset = firstOffset + int64(i)
	}
	return records
}

// storedRecords waits for records of partition 0, and returns them with the
// codecs of the batches that hold them.
func storedRecords(t testing.TB, node *harness.Node, topic string, offset int64, count int) (records []record, storedCodecs []string) {
	t.Helper()
	fetched, err := franzFetch(t, node.Kafka, topic, kgo.NewOffset().At(offset), count)
	checktest.NoError(t, err)
	for _, r := range fetched {
		records, storedCodecs = append(records, fromFranz(r)), append(storedCodecs, codecs[r.Attrs.CompressionType()])
	}
	return records, storedCodecs
}

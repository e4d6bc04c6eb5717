package fetch

import (
	"testing"

	"pgregory.net/rapid"

	"bytes"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/internal/piece"
	"github.com/pico/pico/internal/propertytest"
	"github.com/pico/pico/kafka/internal/wire"
)

func TestSplicingEncodesAsKmsgDoesAndCopiesNoRecords(t *testing.T) {
	propertytest.Check(t, func(t *rapid.T) {
		var response splicedResponse
		response.ThrottleMillis, response.ErrorCode, response.SessionID = 1, 2, 3
		for i := range rapid.IntRange(0, 3).Draw(t, "topics") {
			topic := kmsg.FetchResponseTopic{Topic: rapid.StringN(0, 200, -1).Draw(t, "name"), TopicID: [16]byte{byte(i), 9}}
			for j := range rapid.IntRange(0, 3).Draw(t, "partitions") {
				p := kmsg.NewFetchResponseTopicPartition()
				p.Partition, p.ErrorCode, p.HighWatermark, p.LastStableOffset, p.LogStartOffset = int32(j), 4, 5, 6, 7
				aborted := []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 8, FirstOffset: 9}}
				p.AbortedTransactions = rapid.SampledFrom(append(slices.Collect(slices.Chunk(aborted, 1)), nil, aborted[:0])).Draw(t, "aborted")
				pieces := rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 1, 200), 0, 3).Draw(t, "pieces")
				p.RecordBatches = append([]byte{}, bytes.Join(pieces, nil)...)
				records := wire.Convert(pieces, func(data []byte) piece.Piece { return piece.Piece{Bytes: data} })
				topic.Partitions, response.records = append(topic.Partitions, p), append(response.records, records)
			}
			response.Topics = append(response.Topics, topic)
		}
		for version := int16(4); version <= 18; version++ {
			response.Version = version
			_, pieces := response.Splice([]byte("head"))
			got := make([]byte, pieces.Size())
			if _, err := pieces.Peek(got); err != nil {
				t.Fatal(err)
			}
			if want := response.AppendTo([]byte("head")); !bytes.Equal(got, want) {
				t.Fatalf("v%d:\n got %x\nwant %x", version, got, want)
			}
			for _, records := range slices.Concat(response.records...) {
				if !slices.ContainsFunc(pieces, func(p piece.Piece) bool { return &p.Bytes[0] == &records.Bytes[0] }) {
					t.Fatalf("v%d copied records", version)
				}
			}
		}
	})
}

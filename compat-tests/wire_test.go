package compat

import (
	"encoding/binary"
	"hash/crc32"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// codecs is in the order of their numbers in a batch's attributes.
var codecs = []string{"none", "gzip", "snappy", "lz4", "zstd"}

// Where a record batch's parts begin.
const (
	batchLengthEnd = 12
	batchCRCStart  = 17
	batchCRCEnd    = 21
)

// rawConnection sends requests as they are, and never retries. It keeps to
// versions that name a topic by its name.
func rawConnection(t testing.TB, node *harness.Node) *kgo.Broker {
	return newFranz(t, node, kgo.MaxVersions(kversion.V2_8_0())).SeedBrokers()[0]
}

// storedCodecs returns the codec of each record of partition 0, from the
// headers of the batches that Fetch returns.
func storedCodecs(t testing.TB, node *harness.Node, topic string) []string {
	t.Helper()
	connection := rawConnection(t, node)
	var stored []string
	for {
		batches := rawFetch(t, connection, topic, int64(len(stored)))
		if len(batches) == 0 {
			return stored
		}
		for len(batches) > 0 {
			var batch kmsg.RecordBatch
			checktest.NoError(t, batch.ReadFrom(batches))
			checktest.Equal(t, "a batch's base offset", batch.FirstOffset, int64(len(stored)))
			for range batch.NumRecords {
				stored = append(stored, codecs[batch.Attributes&7])
			}
			batches = batches[batchLengthEnd+batch.Length:]
		}
	}
}

func rawFetch(t testing.TB, connection *kgo.Broker, topic string, offset int64) []byte {
	t.Helper()
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.FetchOffset, partition.PartitionMaxBytes = offset, 16<<20
	request := kmsg.NewPtrFetchRequest()
	request.MaxWaitMillis = int32(harness.Timeout.Milliseconds()) // only for a slow store: MinBytes is 0
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	response, err := request.RequestWith(harness.Context(t), connection)
	checktest.NoError(t, err)
	checktest.NoError(t, kerr.ErrorForCode(response.ErrorCode))
	answer := response.Topics[0].Partitions[0]
	checktest.NoError(t, kerr.ErrorForCode(answer.ErrorCode))
	return answer.RecordBatches
}

// rawProduce sends one record to partition 0, with no producer id, and returns
// the node's own answer.
func rawProduce(t testing.TB, connection *kgo.Broker, topic, value string, timeout time.Duration) kmsg.ProduceResponseTopicPartition {
	t.Helper()
	request := kmsg.NewPtrProduceRequest()
	request.Acks, request.TimeoutMillis = -1, int32(timeout.Milliseconds())
	request.Topics = []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batchOf(value)}}}}
	response, err := request.RequestWith(harness.Context(t), connection)
	checktest.NoError(t, err)
	return response.Topics[0].Partitions[0]
}

func batchOf(value string) []byte {
	record := kmsg.Record{Value: []byte(value)}
	record.Length = int32(len(record.AppendTo(nil)) - 1) // less the byte of a length of 0
	return batchAround(0, record.AppendTo(nil))
}

// batchAround takes one record, in a codec.
func batchAround(codec int16, record []byte) []byte {
	now := time.Now().UnixMilli()
	batch := (&kmsg.RecordBatch{
		Magic: 2, Attributes: codec, FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		NumRecords: 1, Records: record,
	}).AppendTo(nil)
	binary.BigEndian.PutUint32(batch[batchLengthEnd-4:], uint32(len(batch)-batchLengthEnd))
	binary.BigEndian.PutUint32(batch[batchCRCStart:], crc32.Checksum(batch[batchCRCEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

package oracle

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/internal/checktest"
)

// Where a record batch's parts begin.
const (
	lengthAt, lengthEnd     = 8, 12
	checksumAt, checksumEnd = 17, 21
	codecBits               = 7
)

// epoch is where the scenarios' timestamps count from: well before any of the brokers' own.
var epoch = began.Add(-10 * time.Minute).UnixMilli()

var codecs = []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}

// A draft is a batch that a scenario can damage before it is encoded.
type draft struct {
	kmsg.RecordBatch
	records []kmsg.Record
}

// newBatch has a keyed record for each time after the epoch.
func newBatch(times ...int64) *draft {
	d := &draft{RecordBatch: kmsg.RecordBatch{
		Magic: 2, PartitionLeaderEpoch: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		NumRecords: int32(len(times)), LastOffsetDelta: int32(len(times)) - 1, FirstTimestamp: epoch, MaxTimestamp: -1,
	}}
	for i, at := range times {
		d.FirstTimestamp, d.MaxTimestamp = epoch+times[0], max(d.MaxTimestamp, epoch+at)
		d.records = append(d.records, kmsg.Record{
			OffsetDelta: int32(i), TimestampDelta64: at - times[0], Key: []byte{'a' + byte(i)}, Value: []byte("a value"),
		})
	}
	return d
}

func (d *draft) with(change func(*draft)) *draft {
	change(d)
	return d
}

func (d *draft) in(codec int) *draft { return d.with(func(d *draft) { d.Attributes |= int16(codec) }) }

func (d *draft) from(id int64, epoch int16, sequence int32) *draft {
	d.ProducerID, d.ProducerEpoch, d.FirstSequence = id, epoch, sequence
	return d
}

func (d *draft) encode() []byte {
	d.Records = nil
	for _, r := range d.records {
		r.Length = int32(len(r.AppendTo(nil)) - 1) // less the byte of a length of 0
		d.Records = r.AppendTo(d.Records)
	}
	if codec := int(d.Attributes & codecBits); codec > 0 && codec < len(codecs) {
		compressor, _ := kgo.DefaultCompressor(codecs[codec])
		d.Records, _ = compressor.Compress(new(bytes.Buffer), d.Records)
	}
	return sealed(d.AppendTo(nil))
}

// sealed puts a batch's length and checksum right.
func sealed(batch []byte) []byte {
	binary.BigEndian.PutUint32(batch[lengthAt:], uint32(len(batch)-lengthEnd))
	binary.BigEndian.PutUint32(batch[checksumAt:], checksum(batch))
	return batch
}

func checksum(batch []byte) uint32 {
	return crc32.Checksum(batch[checksumEnd:], crc32.MakeTable(crc32.Castagnoli))
}

// A storedBatch is what a consumer can tell of one. Two compressors may differ in their bytes.
type storedBatch struct {
	Offset, MaxTimestamp, ProducerID            int64
	LastOffsetDelta, FirstSequence, LeaderEpoch int32
	Attributes, ProducerEpoch                   int16
	Sound                                       bool
	Records                                     []storedRecord
}

type storedRecord struct {
	Offset, Timestamp int64
	RecordKey, Value  []byte
	Headers           []kmsg.Header
}

// decodeBatches drops a batch that is cut short, as clients do.
func decodeBatches(t testing.TB, data []byte) []storedBatch {
	batches := []storedBatch{}
	for len(data) >= lengthEnd {
		size := lengthEnd + int(binary.BigEndian.Uint32(data[lengthAt:]))
		if size > len(data) {
			break
		}
		var b kmsg.RecordBatch
		checktest.NoError(t, b.ReadFrom(data[:size]))
		batches = append(batches, storedBatch{
			b.FirstOffset, b.MaxTimestamp, b.ProducerID, b.LastOffsetDelta, b.FirstSequence, b.PartitionLeaderEpoch,
			b.Attributes, b.ProducerEpoch, uint32(b.CRC) == checksum(data[:size]), decodeRecords(t, b),
		})
		data = data[size:]
	}
	return batches
}

func decodeRecords(t testing.TB, b kmsg.RecordBatch) (records []storedRecord) {
	const logAppendTime = 8
	data, err := kgo.DefaultDecompressor().Decompress(b.Records, kgo.CompressionCodecType(b.Attributes&codecBits))
	checktest.NoError(t, err)
	for range b.NumRecords {
		length, prefix := binary.Varint(data)
		var r kmsg.Record
		checktest.NoError(t, r.ReadFrom(data[:prefix+int(length)]))
		data = data[prefix+int(length):]
		timestamp := b.FirstTimestamp + r.TimestampDelta64
		if b.Attributes&logAppendTime != 0 {
			timestamp = b.MaxTimestamp
		}
		records = append(records, storedRecord{b.FirstOffset + int64(r.OffsetDelta), timestamp, r.Key, r.Value, r.Headers})
	}
	return records
}

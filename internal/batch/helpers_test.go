package batch

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/internal/checktest"
)

const someTime = 1_700_000_000_000

func compressingCodecs() []Codec { return []Codec{Gzip, Snappy, LZ4, Zstd} }

func allCodecs() []Codec { return append([]Codec{None}, compressingCodecs()...) }

// jsonRecords returns events of about 230 bytes that compress as real ones do.
func jsonRecords(count int) []Record {
	random := rand.New(rand.NewPCG(1, 2))
	actions := []string{"view", "click", "add_to_cart", "purchase", "search"}
	records := make([]Record, count)
	for i := range records {
		user := random.IntN(100_000)
		records[i] = Record{
			Offset:    int64(i),
			Timestamp: someTime + int64(i),
			Key:       fmt.Appendf(nil, "user-%d", user),
			Value: fmt.Appendf(nil, `{"id":"%016x","user":%d,"action":%q,"page":"/products/%d","price":%.2f,`+
				`"agent":"Mozilla/5.0 (X11; Linux x86_64) Firefox/%d.0","address":"10.%d.%d.%d","returning":%t,"time":%d}`,
				random.Uint64(), user, actions[random.IntN(len(actions))], random.IntN(5000), random.Float64()*500,
				120+random.IntN(9), random.IntN(256), random.IntN(256), random.IntN(256), user%3 == 0, someTime+int64(i)),
		}
	}
	return records
}

// franzRecords encodes records, numbered from 0, with franz-go and not with Build.
func franzRecords(records []Record) []byte {
	var encoded []byte
	for i, r := range records {
		record := kmsg.Record{
			TimestampDelta64: r.Timestamp - records[0].Timestamp, OffsetDelta: int32(i), Key: r.Key, Value: r.Value,
		}
		for _, h := range r.Headers {
			record.Headers = append(record.Headers, kmsg.Header{Key: h.Key, Value: h.Value})
		}
		encoded = append(encoded, framed(record.AppendTo(nil)[1:])...)
	}
	return encoded
}

func franzCompress(codec Codec, data []byte) []byte {
	if codec == None {
		return data
	}
	choices := map[Codec]kgo.CompressionCodec{
		Gzip: kgo.GzipCompression(), Snappy: kgo.SnappyCompression(), LZ4: kgo.Lz4Compression(), Zstd: kgo.ZstdCompression(),
	}
	compressed, _ := checktest.Must(kgo.DefaultCompressor(choices[codec])).Compress(new(bytes.Buffer), data)
	return compressed
}

// wire is a batch whose fields a test can change before it is encoded.
type wire = kmsg.RecordBatch

// wireOf describes records, which payload holds in the given codec.
func wireOf(records []Record, codec Codec, payload []byte) wire {
	w := wire{
		PartitionLeaderEpoch: -1, Magic: 2, Attributes: int16(codec), LastOffsetDelta: int32(len(records) - 1),
		FirstTimestamp: records[0].Timestamp, MaxTimestamp: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		NumRecords: int32(len(records)), Records: payload,
	}
	for _, r := range records {
		w.MaxTimestamp = max(w.MaxTimestamp, r.Timestamp)
	}
	return w
}

func franzWire(records []Record, codec Codec) wire {
	return wireOf(records, codec, franzCompress(codec, franzRecords(records)))
}

func encode(w wire) []byte { return seal(w.AppendTo(nil)) }

// seal puts the length and the checksum right.
func seal(data []byte) []byte {
	binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

// franzDecode reads a batch with franz-go and not with Records.
func franzDecode(data []byte) (w wire, records []Record, err error) {
	if err := w.ReadFrom(data); err != nil {
		return w, nil, err
	}
	rest, err := kgo.DefaultDecompressor().Decompress(w.Records, kgo.CompressionCodecType(w.Attributes&7))
	if err != nil {
		return w, nil, err
	}
	for range w.NumRecords {
		length, width := binary.Varint(rest)
		var r kmsg.Record
		if err := r.ReadFrom(rest[:width+int(length)]); err != nil {
			return w, nil, err
		}
		rest = rest[width+int(length):]
		record := Record{
			Offset: w.FirstOffset + int64(r.OffsetDelta), Timestamp: w.FirstTimestamp + r.TimestampDelta64,
			Key: r.Key, Value: r.Value,
		}
		for _, h := range r.Headers {
			record.Headers = append(record.Headers, Header{Key: h.Key, Value: h.Value})
		}
		records = append(records, record)
	}
	return w, records, nil
}

func collect(t testing.TB, b Batch) []Record {
	t.Helper()
	var records []Record
	for record, err := range b.Records() {
		if err != nil {
			t.Fatalf("Records: %v", err)
		}
		records = append(records, record)
	}
	return records
}

func varints(values ...int64) []byte {
	var encoded []byte
	for _, value := range values {
		encoded = binary.AppendVarint(encoded, value)
	}
	return encoded
}

// framed puts its length before the body of a record.
func framed(parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(varints(int64(len(body))), body...)
}

// changed returns a copy of data with one byte set. A negative index counts from the end.
func changed(data []byte, index int, value byte) []byte {
	data = bytes.Clone(data)
	data[(index+len(data))%len(data)] = value
	return data
}

func flipped(data []byte, index int) []byte {
	return changed(data, index, ^data[(index+len(data))%len(data)])
}

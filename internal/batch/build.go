package batch

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Producer identifies an idempotent producer, and its number for a batch's first record.
type Producer struct {
	ID            int64
	Epoch         int16
	Sequence      int32
	Transactional bool
}

// Options says how to build a batch. The zero value gives an uncompressed batch with no producer.
type Options struct {
	Codec    Codec
	Producer *Producer // nil unless the batch is idempotent
	// KeepOffsets keeps the records' own offsets, which must rise and may have
	// gaps. Otherwise they are numbered 0, 1, 2...
	KeepOffsets bool
}

// Build encodes records as a new batch with leader epoch -1. A batch of no records
// covers no offsets. The caller bounds the size: compressed records of more than
// [MaxDecodedSize] cannot be read back.
//
// It panics on what the format cannot hold: an unknown codec, 2 GiB of records,
// or kept offsets that do not rise or that span more than an int32.
func Build(records []Record, o Options) Batch {
	l := newLayout(records, o.KeepOffsets)
	var b Batch
	if o.Codec == None {
		b = l.appendRecords(make([]byte, HeaderSize, HeaderSize+l.size))
	} else {
		b = compress(o.Codec, func(input []byte) []byte { return l.appendRecords(slices.Grow(input, l.size)) })
	}
	producer := Producer{ID: absent, Epoch: absent, Sequence: absent}
	if o.Producer != nil {
		producer = *o.Producer
	}
	b.SetBaseOffset(l.baseOffset)
	b.putInt32(lengthAt, int32(len(b)-lengthEnd))
	b.SetLeaderEpoch(absent)
	b[magicAt] = magic
	b.setAttributes(uint16(o.Codec))
	if producer.Transactional {
		b.setAttributes(b.attributes() | transactionalFlag)
	}
	b.putInt32(lastOffsetDeltaAt, int32(l.lastOffsetDelta))
	b.putInt64(baseTimestampAt, l.baseTimestamp)
	b.putInt64(maxTimestampAt, l.maxTimestamp)
	b.putInt64(producerIDAt, producer.ID)
	binary.BigEndian.PutUint16(b[producerEpochAt:], uint16(producer.Epoch))
	b.putInt32(baseSequenceAt, producer.Sequence)
	b.putInt32(countAt, int32(len(records)))
	b.updateChecksum()
	return b
}

// layout is the sizes and base values that must be computed before the first record can be written.
type layout struct {
	records                     []Record
	keepOffsets                 bool
	baseOffset, lastOffsetDelta int64
	baseTimestamp, maxTimestamp int64
	size                        int // of the encoded records
}

func newLayout(records []Record, keepOffsets bool) layout {
	l := layout{
		records: records, keepOffsets: keepOffsets,
		lastOffsetDelta: -1, baseTimestamp: absent, maxTimestamp: absent,
	}
	if len(records) > 0 {
		l.baseTimestamp = records[0].Timestamp
		if keepOffsets {
			l.baseOffset = records[0].Offset
		}
	}
	for i := range records {
		delta := l.offsetDelta(i)
		if delta <= l.lastOffsetDelta || delta > math.MaxInt32 {
			panic(fmt.Sprintf("batch: offset %d cannot follow %d in a batch that starts at %d",
				records[i].Offset, l.baseOffset+l.lastOffsetDelta, l.baseOffset))
		}
		l.lastOffsetDelta = delta
		l.maxTimestamp = max(l.maxTimestamp, records[i].Timestamp)
		l.size += fieldSize(l.recordLength(i))
	}
	if l.size > math.MaxInt32-HeaderSize {
		panic(fmt.Sprintf("batch: %d bytes of records do not fit in a batch", l.size))
	}
	return l
}

func (l *layout) offsetDelta(i int) int64 {
	if l.keepOffsets {
		return l.records[i].Offset - l.baseOffset
	}
	return int64(i)
}

func (l *layout) recordLength(i int) int {
	r := &l.records[i]
	length := 1 + varintSize(r.Timestamp-l.baseTimestamp) + varintSize(l.offsetDelta(i)) +
		fieldSize(len(r.Key)) + fieldSize(len(r.Value)) + varintSize(int64(len(r.Headers)))
	for _, h := range r.Headers {
		length += fieldSize(len(h.Key)) + fieldSize(len(h.Value))
	}
	return length
}

func (l *layout) appendRecords(output []byte) []byte {
	for i := range l.records {
		r := &l.records[i]
		output = binary.AppendVarint(output, int64(l.recordLength(i)))
		output = append(output, 0)
		output = binary.AppendVarint(output, r.Timestamp-l.baseTimestamp)
		output = binary.AppendVarint(output, l.offsetDelta(i))
		output = appendField(output, r.Key)
		output = appendField(output, r.Value)
		output = binary.AppendVarint(output, int64(len(r.Headers)))
		for _, h := range r.Headers {
			output = append(binary.AppendVarint(output, int64(len(h.Key))), h.Key...)
			output = appendField(output, h.Value)
		}
	}
	return output
}

func appendField(output, value []byte) []byte {
	if value == nil {
		return binary.AppendVarint(output, -1)
	}
	return append(binary.AppendVarint(output, int64(len(value))), value...)
}

// fieldSize is the encoded size of a length followed by that many bytes. Nil and empty both take one byte.
func fieldSize(length int) int { return varintSize(int64(length)) + length }

func varintSize(value int64) int {
	zigzag := uint64(value<<1 ^ value>>63)
	return (bits.Len64(zigzag|1) + 6) / 7
}

// encoder holds the buffers and codec state that are reused from one batch to the next.
type encoder struct {
	input, output []byte

	gzip *gzip.Writer
	lz4  *lz4.Compressor
	zstd *zstd.Encoder
}

var encoders = sync.Pool{New: func() any { return new(encoder) }}

// compress returns HeaderSize zero bytes, followed by the compressed records.
func compress(codec Codec, appendRecords func([]byte) []byte) []byte {
	e, _ := encoders.Get().(*encoder)
	e.input = appendRecords(e.input[:0])
	e.output = append(e.output[:0], make([]byte, HeaderSize)...)
	switch codec {
	case Gzip:
		e.output = e.appendGzip(e.output, e.input)
	case Snappy:
		e.output = appendSnappy(e.output, e.input)
	case LZ4:
		e.output = e.appendLZ4(e.output, e.input)
	case Zstd:
		e.output = e.appendZstd(e.output, e.input)
	default:
		panic("batch: cannot write " + codec.String())
	}
	compressed := bytes.Clone(e.output)
	if len(e.input) <= ordinarySize {
		encoders.Put(e)
	}
	return compressed
}

// Package batch reads, checks and writes Kafka's record batch, version 2, which is the form in which Pico stores every
// record. It does no I/O, reads no clock, and imports no other part of Pico.
//
// A batch is a fixed header and then its records, compressed together if the
// header names a codec. Bytes from a client go through [Rules.Admit] once. After
// that they are trusted: [First] splits stored batches apart, and the methods of
// [Batch] read the header without touching the records.
package batch

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"strconv"
)

// HeaderSize is the size of a batch that has no records.
const HeaderSize = 61

// AssignedSize is the length of a batch's start, which has the two fields that a broker sets: the base offset and the leader epoch.
const AssignedSize = leaderEpochAt + 4

// Where the header's fields begin. All are big-endian.
const (
	baseOffsetAt      = 0  // int64
	lengthAt          = 8  // int32: the size of the rest of the batch
	leaderEpochAt     = 12 // int32
	magicAt           = 16 // int8: the format version, at the same position in every version
	checksumAt        = 17 // uint32: CRC-32C of the rest of the batch
	attributesAt      = 21 // int16
	lastOffsetDeltaAt = 23 // int32
	baseTimestampAt   = 27 // int64
	maxTimestampAt    = 35 // int64
	producerIDAt      = 43 // int64
	producerEpochAt   = 51 // int16
	baseSequenceAt    = 53 // int32
	countAt           = 57 // int32
)

// The bits of the attributes field.
const (
	codecMask         = 0x07
	logAppendTimeFlag = 0x08
	transactionalFlag = 0x10
	controlFlag       = 0x20
	deleteHorizonFlag = 0x40
)

const (
	magic = 2
	// lengthEnd is how many leading bytes of a batch the length field does not count.
	lengthEnd = lengthAt + 4
	// absent stands for no timestamp, producer, epoch or sequence.
	absent = -1
)

// Batch is a view of exactly one batch. Its methods need a whole header, which
// [First], [Rules.Admit] and [Build] guarantee.
type Batch []byte

// Codec is a way to compress a batch's records, numbered as Kafka numbers them.
type Codec int8

// The codecs.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// String returns the name that Kafka's compression.type setting uses.
func (c Codec) String() string {
	if c < None || c > Zstd {
		return "codec " + strconv.Itoa(int(c))
	}
	return [...]string{None: "none", Gzip: "gzip", Snappy: "snappy", LZ4: "lz4", Zstd: "zstd"}[c]
}

// First splits the first batch from the rest of data, without copying. It checks
// the length and the format's version and nothing else, so it is for bytes that
// were validated before they were stored. Its errors wrap [ErrCorrupt].
func First(data []byte) (b Batch, rest []byte, err error) {
	if len(data) >= HeaderSize && data[magicAt] == magic {
		if size := declaredSize(data); size >= HeaderSize && size <= int64(len(data)) {
			return Batch(data[:size:size]), data[size:], nil
		}
	}
	return nil, nil, framingError(data)
}

func framingError(data []byte) error {
	switch {
	case len(data) < HeaderSize:
		return fmt.Errorf("%w: %d bytes are too few for a header", ErrCorrupt, len(data))
	case data[magicAt] != magic:
		return fmt.Errorf("%w: format version %d is not %d", ErrCorrupt, data[magicAt], magic)
	default:
		return fmt.Errorf("%w: it claims %d bytes and %d are there", ErrCorrupt, declaredSize(data), len(data))
	}
}

func declaredSize(data []byte) int64 { return lengthEnd + int64(Batch(data).int32At(lengthAt)) }

// BaseOffset is the first offset that the batch covers.
func (b Batch) BaseOffset() int64 { return b.int64At(baseOffsetAt) }

// NextOffset is the offset after the last that the batch covers, whether or not
// compaction has left a record there.
func (b Batch) NextOffset() int64 { return b.BaseOffset() + int64(b.int32At(lastOffsetDeltaAt)) + 1 }

// LeaderEpoch is the epoch of the partition's leader that appended the batch.
func (b Batch) LeaderEpoch() int32 { return b.int32At(leaderEpochAt) }

// MaxTimestamp is the largest timestamp of any record, in Unix milliseconds.
func (b Batch) MaxTimestamp() int64 { return b.int64At(maxTimestampAt) }

// Count is the number of records.
func (b Batch) Count() int32 { return b.int32At(countAt) }

// Codec is how the records are compressed.
func (b Batch) Codec() Codec { return Codec(b.attributes() & codecMask) }

// ProducerID is negative unless the producer is idempotent.
func (b Batch) ProducerID() int64 { return b.int64At(producerIDAt) }

// ProducerEpoch is -1 unless the producer is idempotent.
func (b Batch) ProducerEpoch() int16 { return int16(binary.BigEndian.Uint16(b[producerEpochAt:])) }

// BaseSequence is the producer's number for the first record, or -1.
func (b Batch) BaseSequence() int32 { return b.int32At(baseSequenceAt) }

// LastSequence is the producer's number for the last record, or -1. After
// [math.MaxInt32] a sequence starts again at 0.
func (b Batch) LastSequence() int32 {
	base := b.BaseSequence()
	if base == absent {
		return absent
	}
	return (base + b.int32At(lastOffsetDeltaAt)) & math.MaxInt32
}

// Transactional reports whether the batch belongs to a transaction.
func (b Batch) Transactional() bool { return b.attributes()&transactionalFlag != 0 }

// AppendTime is the timestamp that a broker gave to all the records, or -1.
func (b Batch) AppendTime() int64 {
	if b.attributes()&logAppendTimeFlag == 0 {
		return absent
	}
	return b.MaxTimestamp()
}

// Control reports whether the batch holds a transaction's marker and no data.
func (b Batch) Control() bool { return b.attributes()&controlFlag != 0 }

// SetBaseOffset moves the batch to offset. The checksum does not cover it.
func (b Batch) SetBaseOffset(offset int64) { b.putInt64(baseOffsetAt, offset) }

// SetLeaderEpoch records the leader's epoch. The checksum does not cover it.
func (b Batch) SetLeaderEpoch(epoch int32) { b.putInt32(leaderEpochAt, epoch) }

func (b Batch) attributes() uint16 { return binary.BigEndian.Uint16(b[attributesAt:]) }

func (b Batch) setAttributes(bits uint16) { binary.BigEndian.PutUint16(b[attributesAt:], bits) }

func (b Batch) storedChecksum() uint32 { return binary.BigEndian.Uint32(b[checksumAt:]) }

func (b Batch) checksum() uint32 {
	return crc32.Checksum(b[attributesAt:], crc32.MakeTable(crc32.Castagnoli))
}

func (b Batch) updateChecksum() { binary.BigEndian.PutUint32(b[checksumAt:], b.checksum()) }

func (b Batch) int32At(at int) int32 { return int32(binary.BigEndian.Uint32(b[at:])) }

func (b Batch) int64At(at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }

func (b Batch) putInt32(at int, value int32) { binary.BigEndian.PutUint32(b[at:], uint32(value)) }

func (b Batch) putInt64(at int, value int64) { binary.BigEndian.PutUint64(b[at:], uint64(value)) }

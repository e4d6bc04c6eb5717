//go:build linux

package benchmark

import (
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// appendBatch encodes an idempotent producer's record batch, for the workloads that build their own requests.
func appendBatch(to []byte, producer int64, sequence int, values ...[]byte) []byte {
	start, now := len(to), time.Now().UnixMilli()
	to = (&kmsg.RecordBatch{
		Magic: 2, FirstTimestamp: now, MaxTimestamp: now, ProducerID: producer, FirstSequence: int32(sequence),
		NumRecords: int32(len(values)), LastOffsetDelta: int32(len(values) - 1),
	}).AppendTo(to)
	for i, value := range values {
		record := kmsg.Record{OffsetDelta: int32(i), Value: value}
		// A record's length leaves out its own field, which is one byte while it is zero.
		record.Length = int32(len(record.AppendTo(to)) - len(to) - 1)
		to = record.AppendTo(to)
	}
	const lengthAt, lengthEnd, checksumAt, checksumEnd = 8, 12, 17, 21
	batch := to[start:]
	binary.BigEndian.PutUint32(batch[lengthAt:], uint32(len(batch)-lengthEnd))
	binary.BigEndian.PutUint32(batch[checksumAt:], crc32.Checksum(batch[checksumEnd:], castagnoli))
	return to
}

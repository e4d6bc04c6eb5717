package batch

import (
	"encoding/binary"
	"fmt"
)

// This file has the batches that only a broker writes, and the checks for batches copied from another broker's log.

// The types of control record that end a transaction.
const (
	abortType  = 0
	commitType = 1
)

// Marker builds the control batch that ends a producer's transaction. Its key is a version and
// a type. Its value is a version and the coordinator's epoch, which is always 0.
func Marker(producerID int64, epoch int16, commit bool, timestamp int64) Batch {
	key := []byte{0, 0, 0, abortType}
	if commit {
		key[3] = commitType
	}
	producer := &Producer{ID: producerID, Epoch: epoch, Sequence: absent}
	b := Build([]Record{{Timestamp: timestamp, Key: key, Value: make([]byte, 6)}}, Options{Producer: producer})
	b.setAttributes(transactionalFlag | controlFlag)
	b.updateChecksum()
	return b
}

// Aborts reports whether b is a marker that aborts its transaction.
func (b Batch) Aborts() bool {
	if b.Control() {
		for r, err := range b.Records() {
			return err == nil && len(r.Key) >= 4 && binary.BigEndian.Uint16(r.Key[2:]) == abortType
		}
	}
	return false
}

// Whole splits the records of a Fetch response into batches. It drops a last batch that Kafka has truncated.
func Whole(data []byte) (batches []Batch, err error) {
	for len(data) > magicAt {
		if data[magicAt] < magic {
			return batches, fmt.Errorf("%w, at offset %d", ErrOldFormat, Batch(data).BaseOffset())
		}
		if declaredSize(data) > int64(len(data)) {
			break
		}
		var b Batch
		if b, data, err = First(data); err != nil {
			return batches, err
		}
		batches = append(batches, b)
	}
	return batches, nil
}

// SkippedOffsets is how far a stream's end jumps ahead after the stream may have lost records. It is a round number so
// that it is easy to recognize, and small enough that an offset still fits a JSON number after thousands of jumps.
const SkippedOffsets = 1_000_000_000_000

// Gap builds a batch that stands for the missing offsets before next. It has no records and no producer. It ends every
// open transaction, because the transaction's marker may be among the missing records.
func Gap(next int64) Batch {
	b := Build(nil, Options{})
	b.SetBaseOffset(next - 1)
	b.putInt32(lastOffsetDeltaAt, 0)
	b.setAttributes(transactionalFlag | controlFlag)
	b.updateChecksum()
	return b
}

// IsGap reports whether [Gap] has built b.
func (b Batch) IsGap() bool { return b.ProducerID() < 0 && b.Control() && b.Count() == 0 }

// IsIntact reports whether data is exactly one batch that passes its checksum.
func IsIntact(data []byte) bool { return checkFraming(data) == nil && Batch(data).checkIntact() == nil }

// CheckStored validates a batch from another broker's log, without changing it. Unlike a batch for [Rules.Admit], it
// already has its offsets, may be a marker, and may have lost any of its records to compaction.
func (b Batch) CheckStored() error {
	if err := b.checkIntact(); err != nil {
		return err
	}
	switch {
	case b.Codec() > Zstd:
		return fmt.Errorf("%w: unknown %s", ErrCompression, b.Codec())
	case b.Count() < 0 || b.BaseOffset() < 0 || b.NextOffset() <= b.BaseOffset():
		return fmt.Errorf("%w: it claims %d records, from offset %d to %d", ErrInvalid, b.Count(), b.BaseOffset(), b.NextOffset())
	case b.ProducerID() < 0 && b.Transactional() && !b.IsGap():
		return fmt.Errorf("%w: it is transactional and has no producer id", ErrInvalid)
	}
	records := []byte(b[HeaderSize:])
	if b.Codec() != None && len(records) > 0 {
		d, err := decompress(b, MaxDecodedSize)
		defer d.release()
		if err != nil {
			return err
		}
		records = d.output
	}
	return b.checkStoredRecords(records)
}

func (b Batch) checkStoredRecords(data []byte) (err error) {
	var raw rawRecord
	at, least, count, offsets := 0, int64(0), b.Count(), b.NextOffset()-b.BaseOffset()
	for i := range count {
		if at, err = raw.parse(data, at); err != nil {
			return recordError(i, count, err)
		}
		if raw.offsetDelta < least || raw.offsetDelta >= offsets {
			return recordError(i, count, fmt.Errorf("%w: offset delta %d is not from %d to %d", ErrInvalid, raw.offsetDelta, least, offsets-1))
		}
		least = raw.offsetDelta + 1
	}
	if at != len(data) {
		return surplusError(len(data)-at, count)
	}
	return nil
}

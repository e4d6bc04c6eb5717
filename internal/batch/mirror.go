package batch

import (
	"fmt"
)

// Whole splits what a Fetch has returned. Kafka may cut the last batch short, and that is left out.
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

// SkippedOffsets is how far a stream skips after it may have lost records. It is round, so that it is
// easy to recognize, and thousands of skips still fit a JSON number.
const SkippedOffsets = 1_000_000_000_000

// Gap builds a batch that stands for all that a mirror has missed before an offset. It has no
// records and no producer, and ends every open transaction, since their markers may be among the missed.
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

// CheckStored is [Rules.Admit] for a batch from another broker's log, which it never changes. Such a one
// has its offsets, and may be a marker, or have lost any of its records to compaction.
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

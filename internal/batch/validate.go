package batch

import (
	"errors"
	"fmt"
)

// maxFaults bounds the records that a [RecordFaults] lists.
const maxFaults = 1000

var errNoKey = fmt.Errorf("%w: a compacted topic takes no record without a key", ErrInvalid)

// Rules is what a topic requires of its batches. The zero Rules requires only that a batch is well formed.
type Rules struct {
	// Keyed rejects a record that has no key.
	Keyed bool
	// Unless Latest is 0, a record's timestamp must be from Earliest to Latest, or absent.
	Earliest, Latest int64
	// AppendTime, unless it is 0, becomes the timestamp of every record.
	AppendTime int64
	// Codec, if set, is the codec that batches are stored in.
	Codec *Codec
}

// RecordFaults is the error for a well-formed batch in which some records break a rule.
type RecordFaults struct {
	// Indexes has the position of each bad record in the batch, and Errs has the matching errors.
	Indexes []int32
	Errs    []error
}

func (f *RecordFaults) Error() string { return fmt.Sprintf("record %d: %v", f.Indexes[0], f.Errs[0]) }

// Unwrap returns [ErrTimestamp] if any record has a bad timestamp, as Kafka does, and otherwise [ErrInvalid].
func (f *RecordFaults) Unwrap() error {
	if errors.Is(errors.Join(f.Errs...), ErrTimestamp) {
		return ErrTimestamp
	}
	return ErrInvalid
}

func (f *RecordFaults) add(index int32, err error) *RecordFaults {
	if f == nil {
		f = &RecordFaults{}
	}
	f.Indexes, f.Errs = append(f.Indexes, index), append(f.Errs, err)
	return f
}

func (r *Rules) allows(timestamp int64) bool {
	return r.Earliest <= timestamp && timestamp <= r.Latest || r.Latest == 0 || timestamp == absent
}

func (r *Rules) timestampError(timestamp int64) error {
	return fmt.Errorf("%w: %d is not from %d to %d", ErrTimestamp, timestamp, r.Earliest, r.Latest)
}

// conform gives a checked batch the codec and timestamp type that the rules require. It changes b in place, unless the
// codec differs. Then it builds a new batch from records, which are b's records decompressed.
func (r *Rules) conform(b Batch, records []byte, maxTimestamp int64) Batch {
	attributes := b.attributes() & (codecMask | transactionalFlag | deleteHorizonFlag)
	if r.AppendTime != 0 {
		attributes, maxTimestamp = attributes|logAppendTimeFlag, r.AppendTime
	}
	switch {
	case r.Codec != nil && *r.Codec != b.Codec():
		b, attributes = b.withRecords(records, *r.Codec), attributes&^codecMask|uint16(*r.Codec)
	case maxTimestamp == b.MaxTimestamp() && (attributes^b.attributes())&logAppendTimeFlag == 0:
		return b
	}
	b.putInt64(maxTimestampAt, maxTimestamp)
	b.setAttributes(attributes)
	b.updateChecksum()
	return b
}

// withRecords returns a new batch with b's header and other records. The caller sets its attributes and checksum.
func (b Batch) withRecords(records []byte, codec Codec) (out Batch) {
	if codec == None {
		out = append(make([]byte, HeaderSize, HeaderSize+len(records)), records...)
	} else {
		out = compress(codec, func(input []byte) []byte { return append(input, records...) })
	}
	copy(out, b[:HeaderSize])
	out.putInt32(lengthAt, int32(len(out)-lengthEnd))
	return out
}

// smallestLength is the length of an empty message in Kafka's oldest format.
// Kafka treats anything shorter as corrupt before it looks at the version.
const smallestLength = 14

// Admit validates the bytes that a client produced for one partition. They must be exactly one batch that every
// consumer can read, so Admit decodes every record.
//
// Like Kafka, it corrects the header's largest timestamp and timestamp type rather than reject them. It makes the
// correction, and updates the checksum, in data itself: b shares data's memory. Rejected data is left unchanged.
//
// A compressed batch may decode to min(limit, [MaxDecodedSize]) bytes. decodedBytes is how much of that was used, even
// if the batch is rejected, so that a caller can apply one limit to a whole request. An uncompressed batch uses none.
// The call may wait for other calls to release their buffers.
//
// It is stricter than Kafka where Kafka stores something ambiguous: bytes after
// the batch or its compressed stream, offsets other than 0, 1, 2..., lengths that
// disagree or are below -1, a transaction with no producer, and an lz4 frame whose
// own size or checksum is wrong.
//
// If the topic's rules change the codec, b is a new batch.
func (r Rules) Admit(data []byte, limit int) (b Batch, decodedBytes int, err error) {
	if err := checkFraming(data); err != nil {
		return nil, 0, err
	}
	b = Batch(data[:len(data):len(data)])
	if err := b.checkHeader(); err != nil {
		return nil, 0, err
	}
	records := []byte(b[HeaderSize:])
	if b.Codec() != None {
		limit = min(max(limit, 0), MaxDecodedSize)
		d, err := decompress(b, limit)
		defer d.release()
		if err != nil {
			return nil, d.spent, err
		}
		records, decodedBytes = d.output, d.spent
	}
	maxTimestamp, err := b.checkRecords(records, &r)
	if err != nil {
		return nil, decodedBytes, err
	}
	if r.Codec != nil && *r.Codec != None && len(records) > MaxDecodedSize {
		return nil, decodedBytes, fmt.Errorf("%w: compressed, its %d bytes could not be read back", ErrTooLarge, len(records))
	}
	return r.conform(b, records, maxTimestamp), decodedBytes, nil
}

// checkFraming checks that data is one whole batch. The cases are in Kafka's order, so that they give Kafka's error.
func checkFraming(data []byte) error {
	if len(data) < lengthEnd {
		return fmt.Errorf("%w: %d bytes hold no batch", ErrNotOneBatch, len(data))
	}
	switch size := declaredSize(data); {
	case size < lengthEnd+smallestLength:
		return fmt.Errorf("%w: it claims a size of %d bytes", ErrCorrupt, size)
	case len(data) > magicAt && data[magicAt] > magic:
		return fmt.Errorf("%w: unknown format version %d", ErrCorrupt, data[magicAt])
	case size > int64(len(data)):
		return fmt.Errorf("%w: it claims %d bytes and %d are there", ErrNotOneBatch, size, len(data))
	case data[magicAt] != magic:
		return fmt.Errorf("%w: format version %d is older than %d", ErrNotOneBatch, data[magicAt], magic)
	case size < HeaderSize:
		return fmt.Errorf("%w: %d bytes are too few for a header", ErrCorrupt, size)
	case size < int64(len(data)):
		return fmt.Errorf("%w: %d bytes follow it, and only one batch is allowed", ErrNotOneBatch, int64(len(data))-size)
	}
	return nil
}

func (b Batch) checkIntact() error {
	if computed := b.checksum(); computed != b.storedChecksum() {
		return fmt.Errorf("%w: checksum is %08x, and the bytes give %08x", ErrCorrupt, b.storedChecksum(), computed)
	}
	return nil
}

func (b Batch) checkHeader() error {
	if b.BaseOffset() != 0 {
		return fmt.Errorf("%w: base offset %d is not 0", ErrInvalid, b.BaseOffset())
	}
	if err := b.checkIntact(); err != nil {
		return err
	}
	switch {
	case b.Codec() > Zstd:
		return fmt.Errorf("%w: unknown %s", ErrCompression, b.Codec())
	case b.Count() < 1:
		return fmt.Errorf("%w: it claims %d records", ErrInvalid, b.Count())
	case b.NextOffset() != int64(b.Count()):
		return fmt.Errorf("%w: %d records cover %d offsets", ErrInvalid, b.Count(), b.NextOffset())
	case b.Control():
		return fmt.Errorf("%w: clients may not write control records", ErrInvalid)
	case b.ProducerID() >= 0 && b.BaseSequence() < 0:
		return fmt.Errorf("%w: producer %d sent sequence %d", ErrInvalid, b.ProducerID(), b.BaseSequence())
	case b.ProducerID() < 0 && b.Transactional():
		return fmt.Errorf("%w: it is transactional and has no producer id", ErrInvalid)
	case b.attributes()&logAppendTimeFlag != 0 && b.MaxTimestamp() == absent:
		return fmt.Errorf("%w: it is marked LogAppendTime and has no time", ErrTimestamp)
	}
	return nil
}

// checkRecords walks the decoded records and returns their largest timestamp.
func (b Batch) checkRecords(data []byte, r *Rules) (maxTimestamp int64, err error) {
	var faults *RecordFaults
	var raw rawRecord
	count, baseTimestamp := b.Count(), b.int64At(baseTimestampAt)
	maxTimestamp = absent
	at := 0
	for i := range count {
		if at, err = raw.parse(data, at); err != nil {
			return 0, recordError(i, count, err)
		}
		if raw.offsetDelta != int64(i) {
			return 0, recordError(i, count, fmt.Errorf("%w: offset delta %d is not %d", ErrInvalid, raw.offsetDelta, i))
		}
		timestamp := baseTimestamp + raw.timestampDelta
		maxTimestamp = max(maxTimestamp, timestamp)
		switch {
		case r.Keyed && !raw.hasKey(data):
			faults = faults.add(i, errNoKey)
		case !r.allows(timestamp):
			faults = faults.add(i, r.timestampError(timestamp))
		}
		if faults != nil && len(faults.Indexes) == maxFaults {
			return 0, faults
		}
	}
	if at != len(data) {
		return 0, surplusError(len(data)-at, count)
	}
	if faults != nil {
		return 0, faults
	}
	return maxTimestamp, nil
}

func (r *rawRecord) hasKey(data []byte) bool {
	key, _ := field(data, r.keyAt)
	return key != nil
}

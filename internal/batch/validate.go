package batch

import "fmt"

// smallestLength is the length of an empty message in Kafka's oldest format.
// Kafka takes anything shorter for damage before it looks at the version.
const smallestLength = 14

// Admit checks all that a client produced for one partition, which must be
// exactly one batch that every consumer can read. It decodes every record.
//
// Like Kafka, it corrects the header's largest timestamp and timestamp type
// rather than refuse them. It does so in data, of which b is a view, and with a
// new checksum. Refused data is left as it was.
//
// A compressed batch may decode to min(limit, [MaxDecodedSize]) bytes.
// decodedBytes is how much of that was spent, even on a batch that is refused,
// so that a caller can hold a whole request to one budget. An uncompressed batch
// spends none. The call may wait for others to finish with their buffers.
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

// checkFraming checks that data is one whole batch. The order of the cases is
// Kafka's, and decides between the two errors.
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
		switch maxTimestamp = max(maxTimestamp, timestamp); {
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

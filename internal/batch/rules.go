package batch

import (
	"errors"
	"fmt"
)

// maxFaults bounds the records that a [RecordFaults] lists.
const maxFaults = 1000

var errNoKey = fmt.Errorf("%w: a compacted topic takes no record without a key", ErrInvalid)

// Rules is what a topic asks of its batches. The zero Rules asks nothing.
type Rules struct {
	// Keyed refuses a record that has no key.
	Keyed bool
	// Unless Latest is 0, a record's timestamp must be from Earliest to Latest, or absent.
	Earliest, Latest int64
	// AppendTime, unless it is 0, becomes the timestamp of every record.
	AppendTime int64
	// Codec, if set, is the one that batches are stored in.
	Codec *Codec
}

// RecordFaults is the refusal of a sound batch, some of whose records break a rule.
type RecordFaults struct {
	// Indexes counts from the batch's first record. Errs has the fault of each.
	Indexes []int32
	Errs    []error
}

func (f *RecordFaults) Error() string { return fmt.Sprintf("record %d: %v", f.Indexes[0], f.Errs[0]) }

// Unwrap makes it an [ErrTimestamp] if any of the faults is, as Kafka does.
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

// conform gives a checked batch the rules' codec and kind of timestamp. It changes b in
// place, unless the records, which it is given decoded, must be encoded anew.
func (r *Rules) conform(b Batch, records []byte, maxTimestamp int64) Batch {
	attributes := b.attributes() & (codecMask | transactionalFlag | deleteHorizonFlag)
	if r.AppendTime != 0 {
		attributes, maxTimestamp = attributes|logAppendTimeFlag, r.AppendTime
	}
	switch {
	case r.Codec != nil && *r.Codec != b.Codec():
		b, attributes = b.around(records, *r.Codec), attributes&^codecMask|uint16(*r.Codec)
	case maxTimestamp == b.MaxTimestamp() && (attributes^b.attributes())&logAppendTimeFlag == 0:
		return b
	}
	b.putInt64(maxTimestampAt, maxTimestamp)
	b.setAttributes(attributes)
	b.updateChecksum()
	return b
}

// around returns b's header before other records. Its attributes and checksum are left to set.
func (b Batch) around(records []byte, codec Codec) (out Batch) {
	if codec == None {
		out = append(make([]byte, HeaderSize, HeaderSize+len(records)), records...)
	} else {
		out = compress(codec, func(input []byte) []byte { return append(input, records...) })
	}
	copy(out, b[:HeaderSize])
	out.putInt32(lengthAt, int32(len(out)-lengthEnd))
	return out
}

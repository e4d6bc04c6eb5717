package batch

// MaxHorizon is a delete horizon that never comes, yet is small enough to be the base of any real timestamp's delta.
const MaxHorizon = 1 << 60

// DeleteHorizon is when compaction may drop the batch's tombstones, or -1. As in
// Kafka it takes the place of the base timestamp.
func (b Batch) DeleteHorizon() int64 {
	if b.attributes()&deleteHorizonFlag == 0 {
		return absent
	}
	return b.int64At(baseTimestampAt)
}

// Filter returns a new batch with the records that keep accepts, and with the given delete horizon unless that is -1.
// The new batch has the same offset range, producer and codec. If no record is left, it is only a header.
func (b Batch) Filter(keep func(Record) bool, horizon int64) (Batch, error) {
	l := layout{keepOffsets: true, baseOffset: b.BaseOffset(), baseTimestamp: horizon, maxTimestamp: absent, records: make([]Record, 1)}
	var encoded []byte
	var count int32
	for r, err := range b.Records() {
		if err != nil {
			return nil, err
		}
		if !keep(r) {
			continue
		}
		count++
		if count == 1 && horizon == absent {
			l.baseTimestamp = r.Timestamp
		}
		l.records[0], l.maxTimestamp = r, max(l.maxTimestamp, r.Timestamp)
		encoded = l.appendRecords(encoded)
	}
	codec, attributes := b.Codec(), b.attributes()&^(codecMask|deleteHorizonFlag)
	// A horizon can make the timestamp deltas longer. Past MaxDecodedSize, compressed records could not be read back.
	if count == 0 || len(encoded) > MaxDecodedSize {
		codec = None
	}
	if count == 0 {
		l.baseTimestamp = absent
	} else if horizon != absent {
		attributes |= deleteHorizonFlag
	}
	out := b.withRecords(encoded, codec)
	out.setAttributes(attributes | uint16(codec))
	out.putInt64(baseTimestampAt, l.baseTimestamp)
	out.putInt64(maxTimestampAt, l.maxTimestamp)
	out.putInt32(countAt, count)
	out.updateChecksum()
	return out, nil
}

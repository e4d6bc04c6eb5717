package batch

import "encoding/binary"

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
	b := Build([]Record{{Timestamp: timestamp, Key: key, Value: make([]byte, 6)}}, Options{Producer: &Producer{ID: producerID, Epoch: epoch, Sequence: absent}})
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

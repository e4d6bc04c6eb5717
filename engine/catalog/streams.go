package catalog

import "sort"

// StreamID names a stream. Numbers start at 1 and are never reused.
type StreamID int64

// Stream is a stream as of its last checkpoint.
type Stream struct {
	ID StreamID
	// Start is the first offset that can be read, and End the next to be assigned.
	Start, End int64
	// State is the engine's own encoding of the stream's producers, and of whether it is closed.
	State []byte
	// Applied is the last entry that End and State include.
	Applied Position
	Policy  Policy
}

// IDsOf returns the streams' ids.
func IDsOf(streams []Stream) []StreamID {
	ids := make([]StreamID, len(streams))
	for i, s := range streams {
		ids[i] = s.ID
	}
	return ids
}

// Object is a data object.
type Object struct {
	Key  string
	Size int64
	// TrailerSize is the length of the index and the footer at the object's end.
	TrailerSize int64
	// FullSized is set if the object's extents are not worth merging.
	FullSized bool
}

// Extent says which object has the offsets from Start up to End of a stream. From the stream's
// start on, its extents cover every offset exactly once, however few records they hold.
type Extent struct {
	Start, End int64
	// Bytes is the size of the batches.
	Bytes int64
	// MaxTimestamp is the largest among the records, and AppendTime is when the
	// last record was appended. Both are Unix milliseconds.
	MaxTimestamp, AppendTime int64
	// In an extent that is passed to the catalog, Object needs only its key.
	Object Object
}

// Time is the time from which retention counts. As in Kafka, it is the records' own if they have timestamps.
func (x Extent) Time() int64 {
	if x.MaxTimestamp < 0 {
		return x.AppendTime
	}
	return min(x.MaxTimestamp, Never-1)
}

// ExtentQuery selects up to Limit extents of a stream: those that end after From,
// and whose MaxTimestamp is at least MinTimestamp.
type ExtentQuery struct {
	Stream       StreamID
	From         int64
	MinTimestamp int64
	Limit        int
}

// Aborted is an aborted transaction. A read_committed consumer must skip the records of ProducerID from the offset
// First up to the offset Marker. Every transaction that was still open after the marker began at Stable or later.
type Aborted struct {
	ProducerID, First, Marker, Stable int64
}

// IsAborted reports whether a producer's batch at an offset is in one of the transactions, which are in the order of their markers.
func IsAborted(aborted []Aborted, producerID, offset int64) bool {
	for _, a := range aborted[sort.Search(len(aborted), func(i int) bool { return aborted[i].Marker > offset }):] {
		if a.ProducerID == producerID || a.Stable > offset {
			return a.ProducerID == producerID && a.First <= offset
		}
	}
	return false
}

// AbortedQuery selects the transactions that begin before Until, and end at From or later.
type AbortedQuery struct {
	Stream      StreamID
	From, Until int64
}

// AbortedList has aborted transactions in the order of their markers. The catalog may have forgotten
// those that ended before the stream's Start, or before Clean, which is its [Cleaning] offset.
type AbortedList struct {
	Aborted      []Aborted
	Start, Clean int64
}

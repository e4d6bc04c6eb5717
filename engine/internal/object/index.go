package object

import (
	"iter"
	"sort"
)

// RunBytes is the size at which runs are cut, so that a read is one ranged GET.
// A batch is never split, so a run of one batch can be larger.
const RunBytes = 1 << 20

// LargeRunBytes is more than any run has, unless it is one very large batch.
const LargeRunBytes = 2 * RunBytes

// runSize is the size of an encoded [Run]: its fields in order, with Length as a u32.
const runSize = 56

// Run locates consecutive batches of one stream. They hold all its records from offset Start up to, but excluding, End.
type Run struct {
	Stream, Start, End       int64
	MaxTimestamp, AppendTime int64
	Position, Length         int64
	Checksum                 uint32
}

// Extend appends next to r. It must directly follow r, both in the stream and in the object.
func (r *Run) Extend(next Run) {
	r.End, r.AppendTime = next.End, next.AppendTime
	r.MaxTimestamp = max(r.MaxTimestamp, next.MaxTimestamp)
	r.Checksum = joinChecksums(r.Checksum, next.Checksum, next.Length)
	r.Length += next.Length
}

// Index lists an object's runs, sorted by stream and offset. It is searched in its encoded form, to save memory.
type Index []byte

func encodeIndex(runs []Run) Index {
	out := make([]byte, 0, len(runs)*runSize)
	for _, r := range runs {
		for _, field := range [...]int64{r.Stream, r.Start, r.End, r.MaxTimestamp, r.AppendTime, r.Position} {
			out = be.AppendUint64(out, uint64(field))
		}
		out = be.AppendUint32(out, uint32(r.Length))
		out = be.AppendUint32(out, r.Checksum)
	}
	return out
}

func (x Index) at(i int) Run {
	row := x[i*runSize:][:runSize]
	field := func(n int) int64 { return int64(be.Uint64(row[8*n:])) }
	return Run{
		Stream: field(0), Start: field(1), End: field(2), MaxTimestamp: field(3), AppendTime: field(4),
		Position: field(5), Length: int64(be.Uint32(row[48:])), Checksum: be.Uint32(row[52:]),
	}
}

// Runs yields, in order, a stream's runs that end after from.
func (x Index) Runs(stream, from int64) iter.Seq[Run] {
	return func(yield func(Run) bool) {
		count := len(x) / runSize
		first := sort.Search(count, func(i int) bool {
			r := x.at(i)
			return r.Stream > stream || r.Stream == stream && r.End > from
		})
		for i := first; i < count; i++ {
			if r := x.at(i); r.Stream != stream || !yield(r) {
				return
			}
		}
	}
}

// NextStream returns the lowest stream id, at or above from, that has a run.
func (x Index) NextStream(from int64) (stream int64, found bool) {
	count := len(x) / runSize
	streamAt := func(i int) int64 { return int64(be.Uint64(x[i*runSize:])) }
	if i := sort.Search(count, func(i int) bool { return streamAt(i) >= from }); i < count {
		return streamAt(i), true
	}
	return 0, false
}

// All yields every run, in order.
func (x Index) All() iter.Seq[Run] {
	return func(yield func(Run) bool) {
		for i := range len(x) / runSize {
			if !yield(x.at(i)) {
				return
			}
		}
	}
}

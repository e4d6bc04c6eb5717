package repair

import (
	"errors"
	"fmt"
	"iter"
	"path"
	"strings"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/internal/batch"
)

// StoredRun is consecutive batches of one stream, as a file has them.
type StoredRun struct {
	// Entry is the number of the log's entry that has the run, or 0 in a data object.
	Entry      int64
	Stream     catalog.StreamID
	Start, End int64
	// The times are Unix milliseconds.
	MaxTimestamp, AppendTime int64
	Position, Length         int64
	// Batches has buffers of whole batches, unless Err says that they are damaged.
	Batches [][]byte
	Err     error
	// Staged has the run's batches that are in staged objects, and so are not among the Batches.
	Staged []StagedPlace
}

// StagedPlace is where a batch is: in which of its log's staged objects, and where in that object.
type StagedPlace struct {
	Name             string
	Position, Length int64
}

// IsStaged reports whether a key or a path names a staged object.
func IsStaged(name string) bool { return strings.HasSuffix(name, wal.StagedSuffix) }

// DescribeStaged yields each batch of a staged object as a run that has no stream and no offsets. An error ends the sequence.
func DescribeStaged(file []byte) iter.Seq2[StoredRun, error] {
	return func(yield func(StoredRun, error) bool) {
		for rest := file; len(rest) > 0; {
			position := int64(len(file) - len(rest))
			b, next, err := batch.First(rest)
			if err == nil {
				err = b.CheckStored()
			}
			if err != nil {
				yield(StoredRun{}, fmt.Errorf("%w: the batch at byte %d: %w", object.ErrDamaged, position, err))
				return
			}
			if !yield(StoredRun{Position: position, Length: int64(len(b)), Batches: [][]byte{b}}, nil) {
				return
			}
			rest = next
		}
	}
}

// Describe yields the runs of a data object, or of a log's segment, entry or trailing copy, and
// needs no catalog. An error ends the sequence.
func Describe(file []byte) iter.Seq2[StoredRun, error] {
	return func(yield func(StoredRun, error) bool) {
		index, err := object.ReadIndex(file, int64(len(file)))
		switch {
		case err == nil:
			describeObject(file, index, yield)
		case !errors.Is(err, errors.ErrUnsupported) && wal.HasFrames(file):
			describeFrames(file, yield)
		default:
			yield(StoredRun{}, fmt.Errorf("it is no segment or entry of a log, and as a data object: %w", err))
		}
	}
}

func describeObject(file []byte, index object.Index, yield func(StoredRun, error) bool) {
	for run := range index.All() {
		stored := storedRun(run)
		if run.Position < 0 || run.Length > int64(len(file))-run.Position || object.Checksum(file[run.Position:][:run.Length]) != run.Checksum {
			stored.Err = fmt.Errorf("%w: the run fails its checksum", object.ErrDamaged)
		} else {
			stored.Batches = [][]byte{file[run.Position:][:run.Length]}
		}
		if !yield(stored, nil) {
			return
		}
	}
}

func describeFrames(file []byte, yield func(StoredRun, error) bool) {
	for entry, err := range wal.Frames(file) {
		if err != nil {
			yield(StoredRun{}, err)
			return
		}
		for _, run := range entry.Runs {
			stored := storedRun(run.Run)
			stored.Entry, stored.Batches = entry.Number, run.Batches
			for _, b := range run.Staged {
				stored.Staged = append(stored.Staged, StagedPlace{path.Base(wal.ID{}.StagedKey(b.Object)), b.Position, b.Length})
			}
			if !yield(stored, nil) {
				return
			}
		}
	}
}

func storedRun(r object.Run) StoredRun {
	return StoredRun{
		Stream: catalog.StreamID(r.Stream), Start: r.Start, End: r.End, MaxTimestamp: r.MaxTimestamp, AppendTime: r.AppendTime,
		Position: r.Position, Length: r.Length,
	}
}

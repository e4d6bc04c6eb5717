package wal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/internal/batch"
)

// A staged object is batches end to end, as they were before they had offsets. It has no index and no checksum of its
// own: an entry says where each of its batches is, and the run's checksum covers the batch once its offset is set.

const (
	stagedSuffix  = ".staged"
	referenceSize = 32
	// stagedReads is how many staged objects are read at once.
	stagedReads = 16
)

// StagedKey names a log's staged object.
func (id ID) StagedKey(number int64) string {
	return fmt.Sprintf("%s%020d%s", id.Prefix(), number, stagedSuffix)
}

// A StagedBatch is a batch of a run whose bytes are in a staged object.
type StagedBatch struct {
	// At is the batch's position in the run.
	At, Length int64
	// Object is the staged object's number, and Position is where the batch is in it.
	Object, Position int64
	BaseOffset       int64
	LeaderEpoch      int32
}

func (e *Entry) hasStaged() bool {
	return slices.ContainsFunc(e.Runs, func(r *Run) bool { return len(r.Staged) > 0 })
}

// StagedBytes is how much of the run is in staged objects.
func (r *Run) StagedBytes() (bytes int64) {
	for _, b := range r.Staged {
		bytes += b.Length
	}
	return bytes
}

func referencesSize(r *Run) int64 { return 4 + referenceSize*int64(len(r.Staged)) }

// appendReferences adds a run's staged batches to a frame's table, and its other batches to the frame's parts.
func appendReferences(table []byte, parts [][]byte, r *Run) ([]byte, [][]byte) {
	table = be.AppendUint32(table, uint32(len(r.Staged)))
	staged, at := r.Staged, int64(0)
	for _, data := range r.Batches {
		if len(staged) > 0 && staged[0].At == at {
			b := staged[0]
			table = be.AppendUint32(be.AppendUint32(table, uint32(b.At)), uint32(b.Length))
			table = be.AppendUint32(be.AppendUint64(table, uint64(b.Object)), uint32(b.Position))
			table = be.AppendUint32(be.AppendUint64(table, uint64(b.BaseOffset)), uint32(b.LeaderEpoch))
			staged = staged[1:]
		} else {
			parts = append(parts, data)
		}
		at += int64(len(data))
	}
	return table, parts
}

func decodeReferences(r *Run, table []byte) (tableLeft []byte, _ error) {
	if len(table) < 4 || int64(be.Uint32(table))*referenceSize > int64(len(table)-4) {
		return nil, errTableShort
	}
	count, table, end := be.Uint32(table), table[4:], int64(0)
	for range count {
		b := StagedBatch{
			At: int64(be.Uint32(table)), Length: int64(be.Uint32(table[4:])),
			Object: int64(be.Uint64(table[8:])), Position: int64(be.Uint32(table[16:])),
			BaseOffset: int64(be.Uint64(table[20:])), LeaderEpoch: int32(be.Uint32(table[28:])),
		}
		if b.At < end || b.Length < batch.HeaderSize || b.At+b.Length > r.Length {
			return nil, fmt.Errorf("%w: a staged batch of stream %d does not fit its run", object.ErrDamaged, r.Stream)
		}
		r.Staged, table, end = append(r.Staged, b), table[referenceSize:], b.At+b.Length
	}
	return table, nil
}

// A stagedRange is the part of a staged object that some runs need.
type stagedRange struct {
	from, until int64
	data        []byte
	// damage is set if the object is missing or too short.
	damage error
}

// LoadStaged completes the decoded runs that have staged batches, and checks them. The result has an error that
// matches [object.ErrDamaged] for each run that could not be completed.
func LoadStaged(ctx context.Context, id ID, store Store, runs []*Run) (damaged map[*Run]error, err error) {
	runs = slices.DeleteFunc(slices.Clone(runs), func(r *Run) bool { return len(r.Staged) == 0 })
	// The second attempt is for bytes that were damaged only in transit.
	for range 2 {
		ranges, err := readStaged(ctx, id, store, runs)
		if err != nil {
			return nil, err
		}
		damaged = map[*Run]error{}
		for _, r := range runs {
			if err := r.complete(id, ranges); err != nil {
				damaged[r] = err
			}
		}
		runs = slices.DeleteFunc(runs, func(r *Run) bool { return damaged[r] == nil })
	}
	return damaged, nil
}

func readStaged(ctx context.Context, id ID, store Store, runs []*Run) (map[int64]*stagedRange, error) {
	ranges := map[int64]*stagedRange{}
	for _, r := range runs {
		for _, b := range r.Staged {
			if ranges[b.Object] == nil {
				ranges[b.Object] = &stagedRange{from: b.Position}
			}
			needed := ranges[b.Object]
			needed.from, needed.until = min(needed.from, b.Position), max(needed.until, b.Position+b.Length)
		}
	}
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(stagedReads)
	for number, needed := range ranges {
		reads.Go(func() (err error) {
			key := id.StagedKey(number)
			needed.data, err = store.Get(ctx, key, needed.from, needed.until-needed.from)
			if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.ErrUnexpectedEOF) {
				needed.damage, err = fmt.Errorf("%w: %s is missing or cut short, and may hold acknowledged records", object.ErrDamaged, key), nil
			}
			return err
		})
	}
	return ranges, reads.Wait()
}

// complete puts the staged batches among the run's other batches, which decoding has left in one piece.
func (r *Run) complete(id ID, ranges map[int64]*stagedRange) error {
	var batches [][]byte
	inline, end := r.Batches[0], int64(0)
	for _, b := range r.Staged {
		from := ranges[b.Object]
		if from.damage != nil {
			return from.damage
		}
		if before := b.At - end; before > 0 {
			batches, inline = append(batches, inline[:before]), inline[before:]
		}
		data := batch.Batch(from.data[b.Position-from.from:][:b.Length])
		data.SetBaseOffset(b.BaseOffset)
		data.SetLeaderEpoch(b.LeaderEpoch)
		batches, end = append(batches, data), b.At+b.Length
	}
	if len(inline) > 0 {
		batches = append(batches, inline)
	}
	if object.Checksum(batches...) != r.Checksum {
		return fmt.Errorf("entry %d, which has batches in %s: %w", r.Entry, id.StagedKey(r.Staged[0].Object), errRunChecksum(r))
	}
	r.Batches = batches
	return nil
}

// loadEntries is [LoadStaged] for consecutive entries. It returns those before the first entry that is damaged.
func loadEntries(ctx context.Context, id ID, store Store, entries []*Entry) ([]*Entry, error) {
	var runs []*Run
	for _, e := range entries {
		runs = append(runs, e.Runs...)
	}
	damaged, err := LoadStaged(ctx, id, store, runs)
	if err != nil {
		return nil, err
	}
	for i, e := range entries {
		for _, r := range e.Runs {
			if damaged[r] != nil {
				return entries[:i], damaged[r]
			}
		}
	}
	return entries, nil
}

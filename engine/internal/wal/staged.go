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
	// StagedSuffix ends the key of a staged object.
	StagedSuffix  = ".staged"
	referenceSize = 32
	// stagedReads is how many staged objects are read at once.
	stagedReads = 16
)

// StagedKey names a log's staged object.
func (id ID) StagedKey(number int64) string {
	return fmt.Sprintf("%s%020d%s", id.Prefix(), number, StagedSuffix)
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

// A stagedRange is the part of a staged object that has some batches.
type stagedRange struct {
	batches     []StagedBatch
	from, until int64
	data        []byte
	// damage is set if the object is missing or too short.
	damage error
}

func (r *stagedRange) bytesOf(b StagedBatch) []byte { return r.data[b.Position-r.from:][:b.Length] }

// read reads the range a second time if it looks damaged, since that may have happened in transit. Waiting for the
// runs' checksums would not do: a run can have batches in many objects, and would not show which to read again.
func (r *stagedRange) read(ctx context.Context, store Store, key string) (err error) {
	isDamaged := func(b StagedBatch) bool { return !batch.IsIntact(r.bytesOf(b)) }
	for range 2 {
		r.data, err = store.Get(ctx, key, r.from, r.until-r.from)
		r.damage = nil
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, io.ErrUnexpectedEOF):
			r.damage = fmt.Errorf("%w: %s is missing or cut short, and may hold acknowledged records", object.ErrDamaged, key)
		case err != nil || !slices.ContainsFunc(r.batches, isDamaged):
			return err
		}
	}
	return nil
}

// LoadStaged completes the decoded runs that have staged batches, and checks them. The result has an error that
// matches [object.ErrDamaged] for each run that could not be completed.
func LoadStaged(ctx context.Context, id ID, store Store, runs []*Run) (damaged map[*Run]error, _ error) {
	ranges, err := readStaged(ctx, id, store, runs)
	if err != nil {
		return nil, err
	}
	damaged = map[*Run]error{}
	for _, r := range runs {
		if len(r.Staged) == 0 {
			continue
		}
		if err := r.complete(id, ranges); err != nil {
			damaged[r] = err
		}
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
			needed.batches = append(needed.batches, b)
			needed.from, needed.until = min(needed.from, b.Position), max(needed.until, b.Position+b.Length)
		}
	}
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(stagedReads)
	for number, needed := range ranges {
		reads.Go(func() error { return needed.read(ctx, store, id.StagedKey(number)) })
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
		data := batch.Batch(from.bytesOf(b))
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

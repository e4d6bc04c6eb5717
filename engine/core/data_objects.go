package core

import (
	"context"
	"crypto/rand"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/wal"
)

const (
	dataPrefix = "data/"
	logPrefix  = "logs/"
	// objectBytes is where repacked objects are cut, so that a checkpoint's PUTs
	// can run side by side.
	objectBytes = 16 << 20
	maxUploads  = 4
	// A segment is adopted if its runs average adoptRunBytes, so that reads are not
	// much slower for it, and its slack is at most one part in adoptSlack.
	adoptRunBytes = 12 << 10
	adoptSlack    = 6
)

// A draft is a data object being laid out.
type draft struct {
	catalog.Object
	parts [][]byte
	runs  []object.Run
}

func newDraft(settled bool) *draft {
	return &draft{Object: catalog.Object{Key: dataPrefix + rand.Text(), FullSized: settled}}
}

// add puts a run at the end. If it follows the last in its stream, the two may be joined.
// A skip stays apart, so that a restore can tell it from records.
func (d *draft) add(run object.Run, follows bool, data ...[]byte) {
	if last := len(d.runs) - 1; follows && !isSkip(run) && d.runs[last].Length+run.Length <= object.RunBytes {
		d.runs[last].Extend(run)
	} else {
		run.Position = d.Size
		d.runs = append(d.runs, run)
	}
	d.parts, d.Size = append(d.parts, data...), d.Size+run.Length
}

// extent covers consecutive runs of a stream. Of its object it has only the key.
func (d *draft) extent(runs []object.Run) catalog.Extent {
	return extentOf(catalog.Object{Key: d.Key}, runs)
}

func extentOf(o catalog.Object, runs []object.Run) catalog.Extent {
	x := catalog.Extent{Start: runs[0].Start, MaxTimestamp: runs[0].MaxTimestamp, Object: o}
	for _, run := range runs {
		x.End, x.Bytes, x.AppendTime = run.End, x.Bytes+run.Length, run.AppendTime
		x.MaxTimestamp = max(x.MaxTimestamp, run.MaxTimestamp)
	}
	return x
}

// finish returns the trailer, which now counts in the size.
func (d *draft) finish() []byte {
	trailer := object.Trailer(d.runs, d.Size)
	d.TrailerSize = int64(len(trailer))
	d.Size += d.TrailerSize
	return trailer
}

// storeShares puts the shares' runs in data objects, and gives the shares their
// extents. The runs are in segment, if that is set and may become an object.
// With mustAdopt it becomes one even if that wastes space, or slows reads.
func (t *tenure) storeShares(ctx context.Context, shares []*share, segment *wal.Segment, mustAdopt bool) ([]catalog.Object, error) {
	if d, extents := inPlace(shares, segment, mustAdopt); d != nil {
		trailer := d.finish()
		if err := t.awaitRoom(ctx, backgroundWork, int64(len(trailer))); err != nil {
			return nil, err
		}
		if err := t.reserve(ctx, backgroundWork, []*draft{d}); err != nil {
			return nil, err
		}
		err := segment.Adopt(trailer, d.Key)
		if err == nil {
			for s, x := range extents {
				s.Extents = []catalog.Extent{x}
			}
			return []catalog.Object{d.Object}, nil
		}
		t.Logger.Debug("Repacking a segment that could not be adopted", "error", err)
		// With no extent it is dead at once, in case the link was made.
		objects, err := t.storeDrafts(ctx, backgroundWork, repack(shares))
		return append(objects, d.Object), err
	}
	return t.storeDrafts(ctx, backgroundWork, repack(shares))
}

func (t *tenure) storeDrafts(ctx context.Context, kind workKind, drafts []*draft) (_ []catalog.Object, err error) {
	objects := make([]catalog.Object, len(drafts))
	var bytes int64
	for i, d := range drafts {
		d.parts = append(d.parts, d.finish())
		objects[i], bytes = d.Object, bytes+d.Size
	}
	if err := t.awaitRoom(ctx, kind, bytes); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			t.litter.giveUp(objects)
		}
	}()
	if err := t.reserve(ctx, kind, drafts); err != nil {
		return nil, err
	}
	uploads, ctx := errgroup.WithContext(ctx)
	uploads.SetLimit(maxUploads)
	for _, d := range drafts {
		uploads.Go(func() error {
			return t.persist(ctx, kind, "store a data object", func() error { return t.Store.Put(ctx, d.Key, d.parts) })
		})
	}
	return objects, uploads.Wait()
}

// awaitRoom comes before the first write, so that objects which cannot all be stored do not fill the disk.
func (t *tenure) awaitRoom(ctx context.Context, kind workKind, bytes int64) error {
	if bytes == 0 {
		return nil
	}
	return t.persist(ctx, kind, "store data objects", func() error { return t.disks.data.roomToWrite(bytes) })
}

func (t *tenure) reserve(ctx context.Context, kind workKind, drafts []*draft) error {
	if len(drafts) == 0 {
		return nil
	}
	keys := make([]string, len(drafts))
	for i, d := range drafts {
		keys[i] = d.Key
	}
	return t.persist(ctx, kind, "reserve data objects", func() error { return t.Catalog.Reserve(ctx, t.number, keys) })
}

// inPlace lays out a segment as a data object, if that is worth doing: its bytes
// are then written only once.
func inPlace(shares []*share, segment *wal.Segment, mustAdopt bool) (*draft, map[*share]catalog.Extent) {
	if segment == nil {
		return nil, nil
	}
	d, extents := newDraft(false), map[*share]catalog.Extent{}
	var used int64
	var large int
	for _, s := range shares {
		first := len(d.runs)
		for _, run := range s.runs {
			d.runs = append(d.runs, run.Run)
		}
		if len(s.runs) > 0 {
			extents[s], used = d.extent(d.runs[first:]), used+s.bytes
		}
		if s.bytes >= largeBytes {
			large++
		}
	}
	d.Size, d.FullSized = segment.Size(), 2*large >= len(extents)
	worthwhile := used >= adoptRunBytes*int64(len(d.runs)) && (d.Size-used)*adoptSlack <= d.Size
	if used == 0 || !worthwhile && !mustAdopt {
		return nil, nil
	}
	return d, extents
}

// repack lays out the runs stream by stream, joining small ones. The streams with
// little go apart from the others, so that they can be merged without them.
func repack(shares []*share) (drafts []*draft) {
	filling := map[bool]*draft{}
	for i, s := range shares {
		large := s.bytes >= largeBytes
		for runs := s.runs; len(runs) > 0; {
			d := filling[large]
			if d == nil || d.Size >= objectBytes {
				d = newDraft(large)
				d.runs, d.parts = make([]object.Run, 0, len(shares)-i), make([][]byte, 0, len(shares)-i)
				filling[large], drafts = d, append(drafts, d)
			}
			first := len(d.runs)
			for ; len(runs) > 0 && (d.Size < objectBytes || !large); runs = runs[1:] {
				d.add(runs[0].Run, len(d.runs) > first, runs[0].Batches...)
			}
			s.Extents = append(s.Extents, d.extent(d.runs[first:]))
		}
	}
	return drafts
}

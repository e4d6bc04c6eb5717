package engine

import (
	"context"
	"crypto/rand"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/wal"
)

const (
	dataPrefix = "data/"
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
	Object
	parts  [][]byte
	runs   []object.Run
	shares []*share // of each run
}

// storeShares puts the shares' runs in data objects, and gives the shares their
// extents. The runs are in segment, if that is set and may become an object.
func (t *tenure) storeShares(ctx context.Context, shares []*share, segment *wal.Segment) ([]Object, error) {
	name := dataPrefix + rand.Text()
	key := func(i int) string { return fmt.Sprintf("%s-%d", name, i) }
	if d := inPlace(shares, segment); d != nil {
		trailer := d.finish(key(0))
		if err := t.reserve(ctx, []*draft{d}); err != nil {
			return nil, err
		}
		err := segment.Adopt(trailer, d.Key)
		if err == nil {
			d.addExtents()
			return []Object{d.Object}, nil
		}
		t.Logger.Debug("Repacking a segment that could not be adopted", "error", err)
	}
	drafts := repack(shares)
	objects := make([]Object, len(drafts))
	for i, d := range drafts {
		d.parts = append(d.parts, d.finish(key(i)))
		d.addExtents()
		objects[i] = d.Object
	}
	if err := t.reserve(ctx, drafts); err != nil {
		return nil, err
	}
	uploads, ctx := errgroup.WithContext(ctx)
	uploads.SetLimit(maxUploads)
	for _, d := range drafts {
		uploads.Go(func() error {
			return t.persist(ctx, backgroundWork, "store a data object", func() error { return t.Store.Put(ctx, d.Key, d.parts) })
		})
	}
	return objects, uploads.Wait()
}

func (t *tenure) reserve(ctx context.Context, drafts []*draft) error {
	if len(drafts) == 0 {
		return nil
	}
	keys := make([]string, len(drafts))
	for i, d := range drafts {
		keys[i] = d.Key
	}
	return t.persist(ctx, backgroundWork, "reserve data objects", func() error { return t.Catalog.Reserve(ctx, t.number, keys) })
}

// inPlace lays out a segment as a data object, if that is worth doing: its bytes
// are then written only once.
func inPlace(shares []*share, segment *wal.Segment) *draft {
	if segment == nil {
		return nil
	}
	d := &draft{Object: Object{Size: segment.Size()}}
	var used int64
	for _, s := range shares {
		for _, run := range s.runs {
			d.runs, d.shares = append(d.runs, run.Run), append(d.shares, s)
			used += run.Length
		}
	}
	if used < adoptRunBytes*int64(len(d.runs)) || (d.Size-used)*adoptSlack > d.Size {
		return nil
	}
	return d
}

// repack lays out the runs stream by stream, joining small ones.
func repack(shares []*share) []*draft {
	var drafts []*draft
	var d *draft
	for _, s := range shares {
		var joined *object.Run
		for _, run := range s.runs {
			if joined == nil || joined.Length+run.Length > object.RunBytes {
				if d == nil || d.Size >= objectBytes {
					d = &draft{}
					drafts = append(drafts, d)
				}
				d.runs = append(d.runs, object.Run{Stream: run.Stream, Start: run.Start, MaxTimestamp: run.MaxTimestamp, Position: d.Size})
				d.shares = append(d.shares, s)
				joined = &d.runs[len(d.runs)-1]
			}
			joined.Extend(run.Run)
			d.parts = append(d.parts, run.Batches...)
			d.Size += run.Length
		}
	}
	return drafts
}

// finish names the object and returns its trailer.
func (d *draft) finish(key string) []byte {
	trailer := object.Trailer(d.runs, d.Size)
	d.Key, d.TrailerSize = key, int64(len(trailer))
	d.Size += d.TrailerSize
	return trailer
}

// addExtents gives each stream in the object one extent.
func (d *draft) addExtents() {
	for i, run := range d.runs {
		s := d.shares[i]
		if i == 0 || d.shares[i-1] != s {
			s.Extents = append(s.Extents, Extent{Start: run.Start, MaxTimestamp: run.MaxTimestamp, Object: d.Object})
		}
		x := &s.Extents[len(s.Extents)-1]
		x.End, x.Bytes, x.AppendTime = run.End, x.Bytes+run.Length, run.AppendTime
		x.MaxTimestamp = max(x.MaxTimestamp, run.MaxTimestamp)
	}
}

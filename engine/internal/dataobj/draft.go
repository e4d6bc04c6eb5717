// Package dataobj writes and reads data objects in a store: it lays out and stores new objects, and loads and verifies
// the runs of existing ones. Checkpoints, upkeep, repair and the read path all use it. It may call the store and the
// catalog, and knows nothing of streams in memory. The bytes of the format are in package object.
package dataobj

import (
	"context"
	"crypto/rand"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/disk"
	"github.com/pico/pico/engine/internal/local"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/internal/batch"
)

const (
	// TargetBytes is the size at which a new object is started, so that the PUTs of one checkpoint can run in parallel.
	TargetBytes = 16 << 20
	// LargeExtentBytes is the size from which an extent is worth its catalog row and its GETs, and is no longer merged.
	LargeExtentBytes = 512 << 10
	maxUploads       = 4
)

// A Draft is a data object that is being laid out.
type Draft struct {
	catalog.Object
	// Parts is the object's bytes so far, and Runs its index.
	Parts [][]byte
	Runs  []object.Run
}

// NewDraft returns an empty draft with a random key.
func NewDraft(fullSized bool) *Draft {
	return &Draft{Object: catalog.Object{Key: storage.DataPrefix + rand.Text(), FullSized: fullSized}}
}

// Add puts a run at the end. If the run follows the draft's last run in the same stream, the two may be joined.
// A skip ([IsSkip]) is never joined, so that it can be told from records.
func (d *Draft) Add(run object.Run, follows bool, data ...[]byte) {
	if last := len(d.Runs) - 1; follows && !IsSkip(run) && d.Runs[last].Length+run.Length <= object.RunBytes {
		d.Runs[last].Extend(run)
	} else {
		run.Position = d.Size
		d.Runs = append(d.Runs, run)
	}
	d.Parts, d.Size = append(d.Parts, data...), d.Size+run.Length
}

// RunOf describes a run that has one batch, and covers the offsets from start to the batch's end.
func RunOf(id catalog.StreamID, start int64, b batch.Batch, appendTime int64) object.Run {
	return object.Run{
		Stream: int64(id), Start: start, End: b.NextOffset(), MaxTimestamp: b.MaxTimestamp(), AppendTime: appendTime,
		Length: int64(len(b)), Checksum: object.Checksum(b),
	}
}

// IsSkip reports whether a run is only the empty batch with which a stream skips the offsets of lost records.
func IsSkip(run object.Run) bool {
	return run.End-run.Start >= batch.SkippedOffsets && run.Length == batch.HeaderSize
}

// ExtentFrom covers the draft's runs from an index on, which are consecutive runs of one stream.
func (d *Draft) ExtentFrom(first int) catalog.Extent {
	return ExtentOf(catalog.Object{Key: d.Key}, d.Runs[first:])
}

// ExtentOf covers consecutive runs of one stream in an object.
func ExtentOf(o catalog.Object, runs []object.Run) catalog.Extent {
	x := catalog.Extent{Start: runs[0].Start, MaxTimestamp: runs[0].MaxTimestamp, Object: o}
	for _, run := range runs {
		x.End, x.Bytes, x.AppendTime = run.End, x.Bytes+run.Length, run.AppendTime
		x.MaxTimestamp = max(x.MaxTimestamp, run.MaxTimestamp)
	}
	return x
}

// Finish adds the trailer, which has the index, to the draft's Parts and Size, and returns the trailer.
func (d *Draft) Finish() []byte {
	trailer := object.Trailer(d.Runs, d.Size)
	d.Parts, d.TrailerSize = append(d.Parts, trailer), int64(len(trailer))
	d.Size += d.TrailerSize
	return trailer
}

// teach gives layouts the runs of a draft that was filled by [Draft.Add].
func (d *Draft) teach(layouts *local.Layouts) {
	parts := d.Parts
	for _, run := range d.Runs {
		count := 0
		for left := run.Length; left > 0; count++ {
			left -= int64(len(parts[count]))
		}
		layouts.Learn(d.Key, run, parts[:count]...)
		parts = parts[count:]
	}
}

// A Writer stores drafts on behalf of one log. Each object gets a reserved row in the catalog before it is
// stored, so an object that is never committed can still be found and deleted.
type Writer struct {
	Log     int64
	Store   storage.Store
	Catalog catalog.Catalog
	Disk    *disk.Disk
	Retrier *work.Retrier
	// Layouts, unless nil, learns each run that is stored.
	Layouts *local.Layouts
	// Abandon is told of objects that may be reserved, and that will never be committed.
	Abandon func([]catalog.Object)
}

// Write finishes, reserves and stores drafts. The caller then commits the objects in the catalog.
func (w *Writer) Write(ctx context.Context, kind work.Kind, drafts []*Draft) (_ []catalog.Object, err error) {
	objects := make([]catalog.Object, len(drafts))
	if len(drafts) == 0 {
		return objects, nil
	}
	var bytes int64
	for i, d := range drafts {
		d.Finish()
		objects[i], bytes = d.Object, bytes+d.Size
	}
	if err := w.AwaitRoom(ctx, kind, bytes); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			w.Abandon(objects)
		}
	}()
	if err := w.Reserve(ctx, kind, objects...); err != nil {
		return nil, err
	}
	uploads, ctx := errgroup.WithContext(ctx)
	uploads.SetLimit(maxUploads)
	for _, d := range drafts {
		uploads.Go(func() error {
			d.teach(w.Layouts)
			return w.Retrier.Do(ctx, kind, "store a data object", func() error { return w.Store.Put(ctx, d.Key, d.Parts) })
		})
	}
	return objects, uploads.Wait()
}

// AwaitRoom waits for room for all the objects, so that a partial write does not fill the disk.
func (w *Writer) AwaitRoom(ctx context.Context, kind work.Kind, bytes int64) error {
	return w.Retrier.Do(ctx, kind, "store data objects", func() error { return w.Disk.RoomToWrite(bytes) })
}

// Reserve gives objects their rows in the catalog.
func (w *Writer) Reserve(ctx context.Context, kind work.Kind, objects ...catalog.Object) error {
	keys := make([]string, len(objects))
	for i, o := range objects {
		keys[i] = o.Key
	}
	return w.Retrier.Do(ctx, kind, "reserve data objects", func() error { return w.Catalog.Reserve(ctx, w.Log, keys) })
}

// Package repair works on an engine's data from outside the engine: it checks the store against the catalog, rebuilds
// a catalog from its store, copies a store, and lists what a stored file holds. It may call the stores and the catalog, and
// never touches a running engine. It is Pico's own; package engine has the part that is promised.
package repair

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/checkpoint"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/garbage"
	"github.com/pico/pico/engine/internal/journal"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/engine/storage"
)

// Fault is something that [Check] found wrong.
type Fault struct {
	// Object is the key of the faulty object, or empty if the fault is in the catalog.
	Object string
	// Stream, unless it is 0, cannot be read from offset Start up to End.
	Stream     catalog.StreamID
	Start, End int64
	Err        error
}

// CheckConfig is what [Check] needs.
type CheckConfig struct {
	Store   storage.Store
	Catalog catalog.Catalog
	// Found, if set, is told of each fault. Progress, if set, is told how many bytes have been read, and of how many.
	Found    func(Fault)
	Progress func(done, total int64)
}

// CheckSummary counts what [Check] went through.
type CheckSummary struct {
	Objects, Bytes, Streams, Extents, Faults int64
	// Orphans has the keys of objects that the catalog does not know.
	Orphans []string
}

type checker struct {
	CheckConfig
	ctx     context.Context
	finder  dataobj.Finder
	summary CheckSummary
	// unreadable has the error of each live object whose index cannot be read.
	unreadable map[string]error
}

const checkPageSize = 256

// Check reads every live object whole, and compares it with the catalog. It changes
// nothing, and an engine may be running meanwhile. It does not read the logs.
func Check(ctx context.Context, config CheckConfig) (CheckSummary, error) {
	if _, err := (backend.Backend{Store: config.Store, Catalog: config.Catalog}).Checked(); err != nil {
		return CheckSummary{}, err
	}
	stamps := backend.Stamps{Store: config.Store, Catalog: config.Catalog}
	if err := stamps.Check(ctx); err != nil {
		return CheckSummary{}, err
	}
	c := &checker{CheckConfig: config, ctx: ctx, unreadable: map[string]error{}}
	c.finder = dataobj.Finder{Catalog: c.Catalog, Retrier: &work.Retrier{}}
	var total int64
	err := c.eachObject(func(o catalog.LiveObject) error {
		total += o.Size
		return nil
	})
	if err == nil {
		err = c.eachObject(func(o catalog.LiveObject) error {
			c.summary.Objects, c.summary.Bytes = c.summary.Objects+1, c.summary.Bytes+o.Size
			if c.Progress != nil {
				defer c.Progress(c.summary.Bytes, max(total, c.summary.Bytes))
			}
			return c.checkObject(o)
		})
	}
	if err == nil {
		err = eachPage(ctx, c.Catalog, checkPageSize, func(rows []catalog.Stream) (err error) {
			for i := 0; i < len(rows) && err == nil; i++ {
				err = c.checkStream(rows[i])
			}
			return err
		})
	}
	if err == nil {
		err = c.checkJournal()
	}
	if err == nil {
		c.summary.Orphans, err = garbage.OrphanedObjects(ctx, c.Store, c.Catalog)
	}
	return c.summary, err
}

// checkJournal reads the whole journal. It reads it again after a fault, since a running engine deletes what a new snapshot has
// replaced. A store has no journal until an engine of this release has run on it for a while.
func (c *checker) checkJournal() error {
	state, err := c.Catalog.JournalState(c.ctx)
	if err != nil {
		return err
	}
	_, err = object.RereadIfDamaged(func() (*journal.Source, error) {
		source, err := journal.Find(c.ctx, c.Store, math.MaxInt64)
		if errors.Is(err, journal.ErrNone) && state.Snapshot.Bytes > 0 {
			err = fmt.Errorf("%w: its snapshot is missing", object.ErrDamaged)
		}
		if err != nil {
			return nil, err
		}
		return source, source.Verify(c.ctx, func(int64, int64) {})
	})
	if errors.Is(err, object.ErrDamaged) {
		c.report(Fault{Err: fmt.Errorf("the journal: %w", err)})
	} else if !errors.Is(err, journal.ErrNone) {
		return err
	}
	return nil
}

// eachPage calls visit with all the catalog's streams, in order, a page at a time.
func eachPage(ctx context.Context, db catalog.Catalog, size int, visit func([]catalog.Stream) error) error {
	for from := catalog.StreamID(0); ; {
		rows, err := db.StreamsFrom(ctx, from, size)
		if err != nil || len(rows) == 0 {
			return err
		}
		if err := visit(rows); err != nil {
			return err
		}
		from = rows[len(rows)-1].ID + 1
	}
}

func (c *checker) eachObject(visit func(catalog.LiveObject) error) error {
	for from := int64(0); ; {
		objects, err := c.Catalog.LiveObjects(c.ctx, from, checkPageSize)
		for i := 0; i < len(objects) && err == nil; i++ {
			from, err = objects[i].Number+1, visit(objects[i])
		}
		if err != nil || len(objects) == 0 {
			return err
		}
	}
}

// checkObject reports faults only if the object's row has not changed meanwhile, since upkeep may be working on it.
func (c *checker) checkObject(o catalog.LiveObject) error {
	for {
		var faults []Fault
		var err error
		index, indexErr := work.Read(c.ctx, func() (object.Index, error) { return dataobj.ReadIndex(c.ctx, c.Store, o.Object) })
		if indexErr == nil {
			faults, err = c.objectFaults(o, index)
		}
		if err := cmp.Or(err, c.ctx.Err()); err != nil || len(faults) == 0 && indexErr == nil {
			return err
		}
		now, err := c.Catalog.LiveObjects(c.ctx, o.Number, 1)
		if err != nil || len(now) == 0 || now[0].Number != o.Number {
			return err
		}
		if now[0] != o {
			o = now[0]
			continue
		}
		if indexErr != nil {
			c.unreadable[o.Key] = indexErr
		}
		c.report(faults...)
		return nil
	}
}

func (c *checker) objectFaults(o catalog.LiveObject, index object.Index) (faults []Fault, _ error) {
	if surplus, _ := c.Store.Get(c.ctx, o.Key, o.Size, -1); len(surplus) > 0 {
		faults = append(faults, Fault{Object: o.Key, Err: dataobj.ErrorIn(o.Object, fmt.Errorf("it has %d bytes too many", len(surplus)))})
	}
	var streams []catalog.Stream
	objects := map[catalog.StreamID]dataobj.Indexes{}
	for id, found := index.NextStream(0); found; id, found = index.NextStream(id + 1) {
		streams = append(streams, catalog.Stream{ID: catalog.StreamID(id)})
		objects[catalog.StreamID(id)] = dataobj.Indexes{o.Key: index}
	}
	pieces, err := c.finder.Pieces(c.ctx, streams, objects)
	if err != nil {
		return nil, err
	}
	var bytes int64
	for _, p := range pieces {
		bytes += p.Bytes
	}
	if count := int64(len(pieces)); count != o.Extents || bytes != o.LiveBytes {
		err := fmt.Errorf("the catalog counts %d extents of %d bytes in it, and its index leads to %d of %d", o.Extents, o.LiveBytes, count, bytes)
		faults = append(faults, Fault{Object: o.Key, Err: dataobj.ErrorIn(o.Object, err)})
	}
	for p := range dataobj.LoadEach(c.ctx, c.Store, pieces) {
		faults = append(faults, pieceFaults(p)...)
	}
	return faults, nil
}

// pieceFaults narrows a piece's error to the runs that could not be read.
func pieceFaults(p *dataobj.Piece) (faults []Fault) {
	whole := Fault{Object: p.Object.Key, Stream: p.Stream.ID, Start: p.Start, End: p.End, Err: p.Err}
	var bytes int64
	for i, run := range p.Runs {
		bytes += run.Length
		if p.Data[i] == nil {
			fault := whole
			fault.Start, fault.End = run.Start, run.End
			faults = append(faults, fault)
		}
	}
	if p.Err == nil && bytes != p.Bytes {
		whole.Err = dataobj.ErrorIn(p.Object, fmt.Errorf("it has %d bytes of the extent, and the catalog says %d", bytes, p.Bytes))
	}
	if len(faults) == 0 && whole.Err != nil {
		faults = append(faults, whole)
	}
	return faults
}

// checkStream checks that a stream's extents cover each of its offsets once, and reports those that are in unreadable objects.
func (c *checker) checkStream(row catalog.Stream) error {
	var faults []Fault
	add := func(key string, start, end int64, err error) {
		faults = append(faults, Fault{key, row.ID, start, end, err})
	}
	if err := c.checkState(row); errors.Is(err, object.ErrDamaged) {
		add("", row.Start, row.End, err)
	} else if err != nil {
		return err
	}
	next, first := row.Start, true
	for x, err := range c.finder.Extents(c.ctx, catalog.Range{Stream: row.ID, From: row.Start, Until: row.End}, 16) {
		if errors.Is(err, object.ErrDamaged) {
			add("", next, row.End, err)
			next = math.MaxInt64
			break
		} else if err != nil {
			return err
		}
		if x.Start > next {
			add("", next, x.Start, dataobj.HoleError(row.ID, next))
		} else if x.Start < next && !first && c.overlaps(row.ID, x) {
			add(x.Object.Key, x.Start, next, errors.New("two extents have these offsets"))
		}
		if err := c.unreadable[x.Object.Key]; err != nil {
			add(x.Object.Key, max(x.Start, row.Start), x.End, err)
		}
		next, first = x.End, false
		c.summary.Extents++
	}
	if next < row.End {
		add("", next, row.End, dataobj.HoleError(row.ID, next))
	}
	c.summary.Streams++
	if len(faults) == 0 {
		return nil
	}
	// Offsets that have been trimmed or deleted meanwhile are no fault.
	now, err := c.Catalog.Streams(c.ctx, []catalog.StreamID{row.ID})
	for _, fault := range faults {
		if len(now) > 0 && (fault.End > now[0].Start || fault.Start == fault.End) {
			c.report(fault)
		}
	}
	return err
}

// checkState decodes a stream's row and its archive. The two change together, so an archive is lost only if it is
// missing while the row stays the same.
func (c *checker) checkState(row catalog.Stream) error {
	s, err := checkpoint.WholeState(c.ctx, row, c.Catalog.Archives)
	if err != nil || !s.ArchiveWasMissing() {
		return err
	}
	now, err := c.Catalog.Streams(c.ctx, []catalog.StreamID{row.ID})
	if len(now) > 0 && bytes.Equal(now[0].State, row.State) {
		return fmt.Errorf("%w: the catalog has lost the archive of the stream's producers", object.ErrDamaged)
	}
	return err
}

// overlaps asks the catalog again, since x may have just been merged from the extents before it.
func (c *checker) overlaps(id catalog.StreamID, x catalog.Extent) bool {
	two, _ := c.Catalog.Extents(c.ctx, catalog.ExtentQuery{Stream: id, From: x.Start, MinTimestamp: math.MinInt64, Limit: 2})
	return len(two) == 2 && two[1].Start < two[0].End
}

func (c *checker) report(faults ...Fault) {
	for _, fault := range faults {
		c.summary.Faults++
		if c.Found != nil {
			c.Found(fault)
		}
	}
}

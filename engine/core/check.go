package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/storage"
)

// Fault is something that [Check] found wrong.
type Fault struct {
	// Object is the key at fault, or empty if it is the catalog.
	Object string
	// Stream, unless it is 0, cannot be read from offset Start up to End.
	Stream     StreamID
	Start, End int64
	Err        error
}

// CheckConfig is what [Check] needs.
type CheckConfig struct {
	Store   storage.Store
	Catalog catalog.Catalog
	// Found is told of each fault, and Progress of the bytes read and to be read.
	Found    func(Fault)
	Progress func(done, total int64)
}

// CheckSummary is what [Check] went through.
type CheckSummary struct {
	Objects, Bytes, Streams, Extents, Faults int64
	// Orphans are objects that the catalog does not know.
	Orphans []string
}

// A checker reads as upkeep does, in a tenure that has no log.
type checker struct {
	CheckConfig
	t       *tenure
	summary CheckSummary
	// lost is the live objects that have no index to go by.
	lost map[string]error
}

const checkPageSize = 256

// Check reads every live object whole, and compares it with the catalog. It changes
// nothing, and an engine may be running meanwhile. It does not read the logs.
func Check(ctx context.Context, config CheckConfig) (CheckSummary, error) {
	c := &checker{CheckConfig: config, lost: map[string]error{}}
	c.t = &tenure{settings: settings{Config: Config{Store: config.Store, Catalog: config.Catalog, Logger: slog.New(slog.DiscardHandler)}}, ctx: ctx}
	if err := c.t.check(); err != nil {
		return c.summary, err
	}
	if err := c.t.checkMarkers(ctx); err != nil {
		return c.summary, err
	}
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
			return c.object(o)
		})
	}
	if err == nil {
		err = c.streams()
	}
	if err == nil {
		c.summary.Orphans, err = orphanedObjects(ctx, c.Store, c.Catalog)
	}
	return c.summary, err
}

func (c *checker) eachObject(visit func(catalog.LiveObject) error) error {
	for from := int64(0); ; {
		objects, err := c.Catalog.LiveObjects(c.t.ctx, from, checkPageSize)
		for i := 0; i < len(objects) && err == nil; i++ {
			from, err = objects[i].Number+1, visit(objects[i])
		}
		if err != nil || len(objects) == 0 {
			return err
		}
	}
}

// object reports faults only if the object's row is as it was, since upkeep may be at work on it.
func (c *checker) object(o catalog.LiveObject) error {
	for {
		faults, lost, err := c.examine(o)
		if err = cmp.Or(err, c.t.ctx.Err()); err != nil || len(faults) == 0 && lost == nil {
			return err
		}
		now, err := c.Catalog.LiveObjects(c.t.ctx, o.Number, 1)
		if err != nil || len(now) == 0 || now[0].Number != o.Number {
			return err
		}
		if now[0] != o {
			o = now[0]
			continue
		}
		if lost != nil {
			c.lost[o.Key] = lost
		}
		c.report(faults...)
		return nil
	}
}

func (c *checker) examine(o catalog.LiveObject) (faults []Fault, lost, _ error) {
	ctx := c.t.ctx
	index, lost := insist(ctx, func() (object.Index, error) { return readIndex(ctx, c.Store, o.Object) })
	if lost != nil {
		return nil, lost, nil
	}
	if surplus, _ := c.Store.Get(ctx, o.Key, o.Size, -1); len(surplus) > 0 {
		faults = append(faults, Fault{Object: o.Key, Err: inObject(o.Object, fmt.Errorf("it has %d bytes too many", len(surplus)))})
	}
	var streams []catalog.Stream
	holders := map[StreamID]map[string]object.Index{}
	for id, found := index.NextStream(0); found; id, found = index.NextStream(id + 1) {
		streams, holders[StreamID(id)] = append(streams, catalog.Stream{ID: StreamID(id)}), map[string]object.Index{o.Key: index}
	}
	pieces, err := c.t.piecesIn(streams, holders)
	if err != nil {
		return nil, nil, err
	}
	var bytes int64
	for _, p := range pieces {
		bytes += p.Bytes
	}
	if count := int64(len(pieces)); count != o.Extents || bytes != o.LiveBytes {
		err := fmt.Errorf("the catalog counts %d extents of %d bytes in it, and its index leads to %d of %d", o.Extents, o.LiveBytes, count, bytes)
		faults = append(faults, Fault{Object: o.Key, Err: inObject(o.Object, err)})
	}
	for load := range inLoads(pieces) {
		c.t.loadPieces(c.t.ctx, load)
		for _, p := range load {
			faults = append(faults, p.faults()...)
		}
	}
	return faults, nil, nil
}

// faults narrows a piece's error to the runs that have no data.
func (p *piece) faults() (faults []Fault) {
	whole := Fault{Object: p.Object.Key, Stream: p.stream.ID, Start: p.Start, End: p.End, Err: p.err}
	var bytes int64
	for i, run := range p.runs {
		if bytes += run.Length; p.data[i] == nil {
			fault := whole
			fault.Start, fault.End = run.Start, run.End
			faults = append(faults, fault)
		}
	}
	if p.err == nil && bytes != p.Bytes {
		whole.Err = inObject(p.Object, fmt.Errorf("it has %d bytes of the extent, and the catalog says %d", bytes, p.Bytes))
	}
	if len(faults) == 0 && whole.Err != nil {
		faults = append(faults, whole)
	}
	return faults
}

func (c *checker) streams() error {
	for from := StreamID(0); ; {
		rows, err := c.Catalog.StreamsFrom(c.t.ctx, from, checkPageSize)
		for i := 0; i < len(rows) && err == nil; i++ {
			from, err = rows[i].ID+1, c.stream(rows[i])
		}
		if err != nil || len(rows) == 0 {
			return err
		}
	}
}

// stream checks that a stream's extents tile its offsets, and names those in lost objects.
func (c *checker) stream(row catalog.Stream) error {
	var faults []Fault
	if _, err := decodeState(row); err != nil {
		faults = append(faults, Fault{Stream: row.ID, Start: row.Start, End: row.End, Err: err})
	}
	next, first := row.Start, true
	for x, err := range c.t.extentsOf(row.ID, row.Start, row.End, 16) {
		if errors.Is(err, ErrDamaged) {
			faults, next = append(faults, Fault{Stream: row.ID, Start: next, End: row.End, Err: err}), math.MaxInt64
			break
		} else if err != nil {
			return err
		}
		if x.Start > next {
			faults = append(faults, Fault{Stream: row.ID, Start: next, End: x.Start, Err: errHole(row.ID, next)})
		} else if x.Start < next && !first && c.overlaps(row.ID, x) {
			faults = append(faults, Fault{Object: x.Object.Key, Stream: row.ID, Start: x.Start, End: next, Err: errors.New("two extents have these offsets")})
		}
		if lost := c.lost[x.Object.Key]; lost != nil {
			faults = append(faults, Fault{Object: x.Object.Key, Stream: row.ID, Start: max(x.Start, row.Start), End: x.End, Err: lost})
		}
		next, first = x.End, false
		c.summary.Extents++
	}
	if next < row.End {
		faults = append(faults, Fault{Stream: row.ID, Start: next, End: row.End, Err: errHole(row.ID, next)})
	}
	if c.summary.Streams++; len(faults) == 0 {
		return nil
	}
	// What has been trimmed or deleted meanwhile is not missed.
	now, err := c.Catalog.Streams(c.t.ctx, []StreamID{row.ID})
	for _, fault := range faults {
		if len(now) > 0 && (fault.End > now[0].Start || fault.Start == fault.End) {
			c.report(fault)
		}
	}
	return err
}

// overlaps looks again, since x may have been merged from the extents before it.
func (c *checker) overlaps(id StreamID, x catalog.Extent) bool {
	two, _ := c.Catalog.Extents(c.t.ctx, catalog.ExtentQuery{Stream: id, From: x.Start, MinTimestamp: math.MinInt64, Limit: 2})
	return len(two) == 2 && two[1].Start < two[0].End
}

func (c *checker) report(faults ...Fault) {
	for _, fault := range faults {
		if c.summary.Faults++; c.Found != nil {
			c.Found(fault)
		}
	}
}

package core

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/internal/batch"
)

const (
	// loadBytes is how much is read at a time, unless one extent is larger.
	loadBytes = 8 << 20
	// One GET takes runs up to rangeBytes in all, across gaps of up to gapBytes.
	rangeBytes = 4 << 20
	gapBytes   = 128 << 10
	// The GETs in flight are at most parallelLoads, of flightBytes together.
	parallelLoads = 32
	flightBytes   = 4 * rangeBytes
	// readAttempts is how often a GET may fail before its object is passed over.
	readAttempts = 5
)

// A piece is an extent that is being read whole.
type piece struct {
	catalog.Extent
	stream *catalog.Stream
	runs   []object.Run
	// Once it is loaded it has each run's data, or err.
	data [][]byte
	err  error
	// closer is the last batch, if a filter has emptied and dropped it.
	closer batch.Batch
}

// newPiece takes an extent's runs from its object's index.
func newPiece(stream *catalog.Stream, x catalog.Extent, index object.Index) *piece {
	p, next := &piece{Extent: x, stream: stream}, x.Start
	for run := range index.Runs(int64(stream.ID), x.Start) {
		if next >= x.End || run.Start != next {
			break
		}
		p.runs, next = append(p.runs, run), run.End
	}
	if next != x.End {
		p.runs, p.err = nil, inObject(x.Object, errHole(stream.ID, next))
	}
	return p
}

// extentsOf yields a stream's extents that overlap the offsets from one up to another.
// It asks for pageSize at first. An error ends the sequence.
func (t *tenure) extentsOf(id StreamID, from, until int64, pageSize int) iter.Seq2[catalog.Extent, error] {
	return func(yield func(catalog.Extent, error) bool) {
		for q := (catalog.ExtentQuery{Stream: id, From: from, MinTimestamp: math.MinInt64, Limit: pageSize}); q.From < until; q.Limit = min(4*q.Limit, 256) {
			extents, err := ask(t, "list extents", func(ctx context.Context) ([]catalog.Extent, error) { return t.Catalog.Extents(ctx, q) })
			if err != nil {
				yield(catalog.Extent{}, err)
				return
			}
			for _, x := range extents {
				if q.From = x.End; x.Start >= until || !yield(x, nil) {
					return
				}
			}
			if len(extents) < q.Limit {
				return
			}
		}
	}
}

// piecesIn finds which of the streams' extents are in some objects, whose indexes are by stream and key.
func (t *tenure) piecesIn(streams []catalog.Stream, holders map[StreamID]map[string]object.Index) (pieces []*piece, _ error) {
	var ranges []catalog.Range
	for _, stream := range streams {
		ranges = append(ranges, rangesIn(stream, holders[stream.ID])...)
	}
	extents, err := ask(t, "list extents", func(ctx context.Context) (map[StreamID][]catalog.Extent, error) {
		return t.Catalog.ExtentsIn(ctx, ranges)
	})
	for i, stream := range streams {
		for _, x := range extents[stream.ID] {
			if index, ours := holders[stream.ID][x.Object.Key]; ours {
				pieces = append(pieces, newPiece(&streams[i], x, index))
			}
		}
	}
	return pieces, err
}

// rangesIn is what objects have of a stream. Between two it may have any number of extents elsewhere.
func rangesIn(stream catalog.Stream, indexes map[string]object.Index) (ranges []catalog.Range) {
	var runs []object.Run
	for _, index := range indexes {
		runs = slices.AppendSeq(runs, index.Runs(int64(stream.ID), stream.Start))
	}
	slices.SortFunc(runs, func(a, b object.Run) int { return cmp.Compare(a.Start, b.Start) })
	for _, run := range runs {
		if last := len(ranges) - 1; last >= 0 && run.Start <= ranges[last].Until {
			ranges[last].Until = max(ranges[last].Until, run.End)
		} else {
			ranges = append(ranges, catalog.Range{Stream: stream.ID, From: max(run.Start, stream.Start), Until: run.End})
		}
	}
	return ranges
}

// inLoads cuts pieces into as many as are read at a time.
func inLoads(pieces []*piece) iter.Seq[[]*piece] {
	return func(yield func([]*piece) bool) {
		for len(pieces) > 0 {
			count, bytes := 1, pieces[0].Bytes
			for ; count < len(pieces) && bytes+pieces[count].Bytes <= loadBytes; count++ {
				bytes += pieces[count].Bytes
			}
			if !yield(pieces[:count]) {
				return
			}
			clear(pieces[:count]) // so that their data can go
			pieces = pieces[count:]
		}
	}
}

// wantedRun is the run of a piece with that index.
type wantedRun struct {
	of    *piece
	index int
	err   error
}

func (w wantedRun) run() object.Run { return w.of.runs[w.index] }

// loadPieces reads past the cache, with a GET for each range of an object, however
// many streams are in it.
func (t *tenure) loadPieces(ctx context.Context, pieces []*piece) {
	var all []wantedRun
	for _, p := range pieces {
		p.data = make([][]byte, len(p.runs))
		for i := range p.runs {
			all = append(all, wantedRun{of: p, index: i})
		}
	}
	slices.SortFunc(all, func(a, b wantedRun) int {
		return cmp.Or(cmp.Compare(a.of.Object.Key, b.of.Object.Key), cmp.Compare(a.run().Position, b.run().Position))
	})
	var loads errgroup.Group
	loads.SetLimit(parallelLoads)
	flight := semaphore.NewWeighted(flightBytes)
	for rest := all; len(rest) > 0; {
		in, from := rest[0].of.Object, rest[0].run().Position
		end, count := from+rest[0].run().Length, 1
		for ; count < len(rest) && rest[count].of.Object.Key == in.Key; count++ {
			next := rest[count].run()
			if next.Position-end > gapBytes || next.Position+next.Length-from > rangeBytes {
				break
			}
			end = next.Position + next.Length
		}
		wanted := rest[:count]
		rest = rest[count:]
		weight := min(end-from, rangeBytes)
		_ = flight.Acquire(context.Background(), weight) // those before it end with the tenure
		loads.Go(func() error {
			defer flight.Release(weight)
			read, err := insist(ctx, func() ([]byte, error) { return readRange(ctx, t.Store, in, from, end-from) })
			for i := range wanted {
				if w := &wanted[i]; err == nil {
					w.of.data[w.index], w.err = cutRun(ctx, t.Store, in, w.run(), read, from)
				} else {
					w.err = err
				}
			}
			return nil
		})
	}
	_ = loads.Wait() // the errors are with the runs
	for _, w := range all {
		w.of.err = cmp.Or(w.of.err, w.err)
	}
}

// insist repeats a read only a few times: one object that always fails must not
// stop the upkeep of all the others.
func insist[T any](ctx context.Context, read func() (T, error)) (T, error) {
	for attempt, delay := 1, newBackoff(); ; attempt++ {
		value, err := read()
		if err == nil || isFinal(err) || attempt == readAttempts || !delay.sleep(ctx) {
			return value, err
		}
	}
}

// unlessCollected makes a conflict of the error of a read that was slower than the
// grace period, and lost its object to the collector.
func (t *tenure) unlessCollected(key string, cause error) error {
	live, err := ask(t, "look up an object", func(ctx context.Context) (bool, error) { return t.Catalog.IsLive(ctx, key) })
	if err == nil && !live {
		return fmt.Errorf("%w: object %s is no longer in use", catalog.ErrConflict, key)
	}
	return cause
}

func (t *tenure) indexOf(o catalog.Object) (object.Index, error) {
	return insist(t.ctx, func() ([]byte, error) { return t.cache.Get(t.indexSource(o)).Wait(t.ctx) })
}

// filter replaces each batch by what change makes of it, and drops those left with no
// record. It reports whether anything is different.
// An empty batch that ends at stable stays, so that a reader of committed records gets that far.
func (p *piece) filter(stable int64, change func(batch.Batch) (batch.Batch, error)) (changed bool, _ error) {
	for i := range p.runs {
		run, kept := &p.runs[i], make([]byte, 0, len(p.data[i]))
		run.MaxTimestamp = math.MinInt64
		for b, err := range batchesIn(p.data[i : i+1]) {
			var after batch.Batch
			if err == nil {
				after, err = change(b)
			}
			if err != nil {
				return false, inObject(p.Object, fmt.Errorf("%w: stream %d, after offset %d: %w", ErrDamaged, run.Stream, run.Start, err))
			}
			switch changed = changed || &after[0] != &b[0]; {
			case after.Count() > 0 || after.NextOffset() == stable:
				kept, run.End = append(kept, after...), after.NextOffset()
				run.MaxTimestamp = max(run.MaxTimestamp, after.MaxTimestamp())
			case after.NextOffset() == p.End:
				p.closer = slices.Clone(after)
			default:
				changed = true
			}
		}
		p.data[i], run.Length, run.Checksum = slices.Clone(kept), int64(len(kept)), object.Checksum(kept)
	}
	return changed, nil
}

// dropTrimmed removes the records before the stream's start.
func (p *piece) dropTrimmed() error {
	start := p.stream.Start
	if p.Start >= start {
		return nil
	}
	stable, _ := stableEnd(*p.stream) // whoever uses a damaged row is told
	_, err := p.filter(stable, func(b batch.Batch) (batch.Batch, error) {
		if b.BaseOffset() >= start {
			return b, nil
		}
		return b.Filter(func(r batch.Record) bool { return r.Offset >= start }, b.DeleteHorizon())
	})
	return err
}

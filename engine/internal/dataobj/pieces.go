package dataobj

import (
	"cmp"
	"context"
	"iter"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/engine/storage"
)

const (
	// LoadBytes is how much is loaded at a time, unless one extent is larger.
	LoadBytes = 8 << 20
	// At most parallelGets are in flight, of at most inFlightBytes together.
	parallelGets  = 32
	inFlightBytes = 4 * rangeBytes
)

// A Piece is an extent that is being read whole, to be rewritten or checked.
type Piece struct {
	catalog.Extent
	Stream *catalog.Stream
	Runs   []object.Run
	// After [Load], Data has the bytes of each run that could be read, and Err says why any other could not.
	Data [][]byte
	Err  error
}

// NewPiece finds an extent's runs in its object's index.
func NewPiece(stream *catalog.Stream, x catalog.Extent, index object.Index) *Piece {
	p, next := &Piece{Extent: x, Stream: stream}, x.Start
	for run := range index.Runs(int64(stream.ID), x.Start) {
		if next >= x.End || run.Start != next {
			break
		}
		p.Runs, next = append(p.Runs, run), run.End
	}
	if next != x.End {
		p.Runs, p.Err = nil, ErrorIn(x.Object, HoleError(stream.ID, next))
	}
	return p
}

// A Finder looks extents up in the catalog, and retries as upkeep does.
type Finder struct {
	Catalog catalog.Catalog
	Retrier *work.Retrier
}

// Extents yields a stream's extents that overlap a range. Its first query asks for pageSize. An error ends the sequence.
func (f Finder) Extents(ctx context.Context, r catalog.Range, pageSize int) iter.Seq2[catalog.Extent, error] {
	return func(yield func(catalog.Extent, error) bool) {
		q := catalog.ExtentQuery{Stream: r.Stream, From: r.From, MinTimestamp: math.MinInt64, Limit: pageSize}
		for ; q.From < r.Until; q.Limit = min(4*q.Limit, 256) {
			extents, err := work.Ask(ctx, f.Retrier, work.Upkeep, "list extents", func() ([]catalog.Extent, error) {
				return f.Catalog.Extents(ctx, q)
			})
			if err != nil {
				yield(catalog.Extent{}, err)
				return
			}
			for _, x := range extents {
				if x.Start >= r.Until || !yield(x, nil) {
					return
				}
				q.From = x.End
			}
			if len(extents) < q.Limit {
				return
			}
		}
	}
}

// Indexes has the indexes of some objects, by the objects' keys.
type Indexes map[string]object.Index

// Pieces returns each stream's extents that lie in the objects listed for it.
func (f Finder) Pieces(ctx context.Context, streams []catalog.Stream, objects map[catalog.StreamID]Indexes) (pieces []*Piece, _ error) {
	var ranges []catalog.Range
	for _, stream := range streams {
		ranges = append(ranges, rangesIn(stream, objects[stream.ID])...)
	}
	extents, err := work.Ask(ctx, f.Retrier, work.Upkeep, "list extents", func() (map[catalog.StreamID][]catalog.Extent, error) {
		return f.Catalog.ExtentsIn(ctx, ranges)
	})
	for i, stream := range streams {
		for _, x := range extents[stream.ID] {
			if index, listed := objects[stream.ID][x.Object.Key]; listed {
				pieces = append(pieces, NewPiece(&streams[i], x, index))
			}
		}
	}
	return pieces, err
}

// rangesIn returns the offsets that the objects have of a stream. They stay separate ranges, because
// between two of them the stream may have any number of extents in other objects.
func rangesIn(stream catalog.Stream, indexes Indexes) (ranges []catalog.Range) {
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

// LoadEach yields the pieces in order, each loaded. It has about [LoadBytes] in memory at a time, and
// clears the slice as it goes, so that the data of the pieces that it has yielded can be freed.
func LoadEach(ctx context.Context, store storage.Store, pieces []*Piece) iter.Seq[*Piece] {
	return func(yield func(*Piece) bool) {
		for len(pieces) > 0 {
			count, bytes := 1, pieces[0].Bytes
			for ; count < len(pieces) && bytes+pieces[count].Bytes <= LoadBytes; count++ {
				bytes += pieces[count].Bytes
			}
			Load(ctx, store, pieces[:count])
			for _, p := range pieces[:count] {
				if !yield(p) {
					return
				}
			}
			clear(pieces[:count])
			pieces = pieces[count:]
		}
	}
}

// wantedRun is one run of a piece.
type wantedRun struct {
	Placed
	piece *Piece
	index int
	err   error
}

// Load reads the pieces without the cache. Runs that lie close together in an object share a GET, whatever their streams.
func Load(ctx context.Context, store storage.Store, pieces []*Piece) {
	var all []wantedRun
	for _, p := range pieces {
		p.Data = make([][]byte, len(p.Runs))
		for i, run := range p.Runs {
			all = append(all, wantedRun{Placed: Placed{p.Object, run}, piece: p, index: i})
		}
	}
	var gets errgroup.Group
	gets.SetLimit(parallelGets)
	inFlight := semaphore.NewWeighted(inFlightBytes)
	for wanted := range ranges(all, anySpread) {
		o, from, last := wanted[0].Object, wanted[0].Position, wanted[len(wanted)-1]
		end := last.Position + last.Length
		weight := min(end-from, rangeBytes)
		_ = inFlight.Acquire(context.Background(), weight) // the earlier GETs end when ctx does
		gets.Go(func() error {
			defer inFlight.Release(weight)
			read, err := work.Read(ctx, func() ([]byte, error) { return ReadRange(ctx, store, o, from, end-from) })
			for i := range wanted {
				if w := &wanted[i]; err == nil {
					w.piece.Data[w.index], w.err = cutRun(ctx, store, o, w.Run, read, from)
				} else {
					w.err = err
				}
			}
			return nil
		})
	}
	_ = gets.Wait() // each run has its own error
	for _, w := range all {
		w.piece.Err = cmp.Or(w.piece.Err, w.err)
	}
}

package journal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/bundle"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/engine/storage"
)

// readWidth is how many objects are read at once.
const readWidth = 16

// ErrNone means that a store has no snapshot.
var ErrNone = errors.New("no journal")

// A Source is the newest journal in a store, as one listing found it.
type Source struct {
	Incarnation int64
	Cluster     string
	// Sealed is set if the last node has stopped cleanly, and none has started since.
	Sealed bool
	// Last is the last delta that is in the journal's objects, or among its riders.
	Last int64
	// These are set once Pages has ended. Time is the moment, in Unix milliseconds, as of which the pages give the catalog.
	// Decisions has commits that may be later than that.
	Time      int64
	Decisions []json.RawMessage

	store          storage.Store
	keys           listing
	snapshot, seal key
	riders         map[int64][]catalog.Delta
}

// Find returns the newest journal whose incarnation is below a limit.
func Find(ctx context.Context, store storage.Store, limit int64) (*Source, error) {
	all, err := list(ctx, store)
	if err != nil {
		return nil, err
	}
	snapshot, found := all.where(func(k key) bool { return k.incarnation < limit }).newest(snapshotKind)
	if !found {
		return nil, ErrNone
	}
	s := &Source{Incarnation: snapshot.incarnation, store: store, keys: all.of(snapshot.incarnation), snapshot: snapshot}
	s.Last, s.riders = s.keys.lastDelta(), map[int64][]catalog.Delta{}
	s.seal, s.Sealed = s.keys.newest(sealKind)
	s.Sealed = s.Sealed && s.seal.first == s.Last
	b, err := s.read(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	s.Cluster = b.Dump.Cluster
	return s, nil
}

// End ends the incarnation. Its nodes then delete nothing more, and acknowledge nothing once their leases have run out.
func (s *Source) End(ctx context.Context) error {
	return s.store.Put(ctx, endedKey(s.Incarnation), nil)
}

// AddRiders takes the bundle of a trailing copy.
func (s *Source) AddRiders(b bundle.Bundle) {
	if b.Incarnation != s.Incarnation || s.Sealed {
		return
	}
	s.Decisions = append(s.Decisions, b.Decisions...)
	for _, d := range b.Deltas {
		s.riders[d.Number], s.Last = append(s.riders[d.Number], d), max(s.Last, d.Number)
	}
}

// Pages yields the snapshot, the deltas up to the last complete one, and then the seal if it holds. It calls progress with
// the number of objects that it has read. An error ends the sequence.
func (s *Source) Pages(ctx context.Context, progress func(done, total int64)) iter.Seq2[catalog.Page, error] {
	return func(yield func(catalog.Page, error) bool) {
		r := &reader{Source: s, ctx: ctx, progress: progress, yield: func(p catalog.Page) error {
			if !yield(p, nil) {
				return errStopped
			}
			return nil
		}}
		if err := r.readAll(); err != nil && !errors.Is(err, errStopped) {
			yield(nil, err)
		}
	}
}

// Verify reads all the pages, and returns the first error.
func (s *Source) Verify(ctx context.Context, progress func(done, total int64)) error {
	return (&reader{Source: s, ctx: ctx, progress: progress, yield: func(catalog.Page) error { return nil }}).readAll()
}

var errStopped = errors.New("no more pages are wanted")

// A reader is one pass over a source.
type reader struct {
	*Source
	ctx      context.Context
	yield    func(catalog.Page) error
	progress func(done, total int64)
	done     int64

	// at is the last delta that has been taken, and complete the last that has been yielded. waiting has the pages between them.
	at       catalog.Link
	complete int64
	waiting  []catalog.Page
}

func (r *reader) readAll() error {
	snapshot, err := r.readDump(r.snapshot)
	if err != nil {
		return err
	}
	r.at, r.complete, r.Time = snapshot.After, snapshot.After.Number, snapshot.Time
	if through := r.keys.unbrokenThrough(r.at.Number); through < r.keys.lastDelta() {
		return fmt.Errorf("%w: the journal in %s lacks the object that has delta %d", object.ErrDamaged, r.store.Info().URL, through+1)
	}
	// An object that ends before the snapshot can be from a node that had not cut for long, and have later decisions.
	err = r.readEach(r.keys.where(func(k key) bool { return k.kind == deltasKind }), func(b bundle.Bundle) error {
		r.Decisions = append(r.Decisions, b.Decisions...)
		return r.follow(b.Deltas)
	})
	for before := int64(-1); err == nil && r.at.Number > before; {
		before = r.at.Number
		err = r.follow(r.riders[before+1])
	}
	switch {
	case err != nil:
	case r.complete < snapshot.Through || r.Sealed && r.complete != r.seal.first:
		err = fmt.Errorf("%w: the deltas of the journal in %s do not follow each other", object.ErrDamaged, r.store.Info().URL)
	case r.Sealed:
		_, err = r.readDump(r.seal)
	}
	return err
}

// follow takes those of the deltas that come next. Any other is a repeat, or was cut from a copy of the catalog.
func (r *reader) follow(deltas []catalog.Delta) error {
	for _, d := range deltas {
		if d.Number != r.at.Number+1 || d.PreviousToken != r.at.Token {
			continue
		}
		r.at, r.waiting = d.Link, append(r.waiting, d.Rows)
		if !d.Complete {
			continue
		}
		for _, page := range r.waiting {
			if err := r.yield(page); err != nil {
				return err
			}
		}
		r.complete, r.Time, r.waiting = d.Number, d.Time, nil
	}
	return nil
}

func (r *reader) readDump(k key) (*bundle.Dump, error) {
	last, err := r.read(r.ctx, k)
	if err != nil {
		return nil, err
	}
	var parts listing
	for number := range last.Dump.Parts {
		parts = append(parts, k.part(number))
	}
	if err := r.readEach(parts, func(b bundle.Bundle) error { return r.yield(b.Page) }); err != nil {
		return nil, err
	}
	return last.Dump, r.yield(last.Page)
}

// readEach visits the objects in order.
func (r *reader) readEach(keys listing, visit func(bundle.Bundle) error) error {
	for some := range slices.Chunk(keys, readWidth) {
		var reads errgroup.Group
		bundles := make([]bundle.Bundle, len(some))
		for i, k := range some {
			reads.Go(func() (err error) {
				bundles[i], err = r.read(r.ctx, k)
				return err
			})
		}
		err := reads.Wait()
		for i := 0; i < len(bundles) && err == nil; i++ {
			err = visit(bundles[i])
		}
		if err != nil {
			return err
		}
		r.done += int64(len(some))
		r.progress(r.done, int64(len(r.keys)))
	}
	return nil
}

func (s *Source) read(ctx context.Context, k key) (bundle.Bundle, error) {
	b, err := ReadBundle(ctx, s.store, k.String())
	if err == nil && (k.kind == snapshotKind || k.kind == sealKind) && b.Dump == nil {
		err = fmt.Errorf("%w: %s is no %s", object.ErrDamaged, k, k.kind)
	}
	return b, err
}

// ReadBundle reads the bundle with which an object begins. A missing object counts as damaged.
func ReadBundle(ctx context.Context, store storage.Store, key string) (bundle.Bundle, error) {
	return object.RereadIfDamaged(func() (bundle.Bundle, error) {
		file, err := work.Read(ctx, func() ([]byte, error) {
			file, err := store.Get(ctx, key, 0, -1)
			if errors.Is(err, fs.ErrNotExist) {
				err = fmt.Errorf("%w: it is missing", object.ErrDamaged)
			}
			return file, err
		})
		var b bundle.Bundle
		if err == nil {
			b, _, err = bundle.Decode(file)
		}
		if err != nil {
			return b, fmt.Errorf("%s: %w", key, err)
		}
		return b, nil
	})
}

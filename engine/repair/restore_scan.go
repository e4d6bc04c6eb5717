package repair

import (
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/storage"
)

const parallelScans = 16

// A foundObject is a data object in the store. Its LiveObject counts the extents that streams have taken from it.
type foundObject struct {
	catalog.LiveObject
	runBytes int64
	// hasStrays is set if the object has records that no stream has taken.
	hasStrays bool
}

// A stretch is all the consecutive runs of a stream in an object, or a single run that only skips offsets.
type stretch struct {
	catalog.Extent
	in   *foundObject
	skip bool
}

func (r *restorer) scanObjects() error {
	scans, ctx := errgroup.WithContext(r.ctx)
	scans.SetLimit(parallelScans)
	var adding sync.Mutex
	for listed, err := range r.Store.List(ctx, storage.DataPrefix) {
		if err != nil {
			return errors.Join(scans.Wait(), err)
		}
		if !backend.DataKey.MatchString(listed.Key) {
			continue
		}
		o := &foundObject{LiveObject: catalog.LiveObject{Object: catalog.Object{Key: listed.Key, Size: listed.Size}}}
		r.objects = append(r.objects, o)
		scans.Go(func() error {
			index, err := object.RereadIfDamaged(func() (object.Index, error) { return r.findIndex(&o.Object) })
			if errors.Is(err, object.ErrDamaged) {
				return nil // the object is set aside, and its streams report what they lack
			}
			adding.Lock()
			defer adding.Unlock()
			r.addStretches(o, index)
			return err
		})
	}
	return scans.Wait()
}

// findIndex learns the size of the trailer from the object itself.
func (r *restorer) findIndex(o *catalog.Object) (object.Index, error) {
	const usualTrailerBytes = 64 << 10
	length := min(o.Size, usualTrailerBytes)
	tail, err := dataobj.ReadRange(r.ctx, r.Store, *o, o.Size-length, length)
	if err != nil {
		return nil, err
	}
	o.TrailerSize = min(object.TrailerSize(tail), o.Size)
	if o.TrailerSize > length {
		return dataobj.ReadIndex(r.ctx, r.Store, *o)
	}
	index, err := object.ReadIndex(tail, o.Size)
	return index, dataobj.ErrorIn(*o, err)
}

// addStretches splits an object's runs into stretches, and adds each to its stream.
func (r *restorer) addStretches(o *foundObject, index object.Index) {
	for runs := slices.Collect(index.All()); len(runs) > 0; {
		id, skip, count := catalog.StreamID(runs[0].Stream), dataobj.IsSkip(runs[0]), 1
		for !skip && count < len(runs) && continues(runs[count-1], runs[count]) {
			count++
		}
		x := dataobj.ExtentOf(o.Object, runs[:count])
		r.stored[id], r.LastStream = append(r.stored[id], stretch{x, o, skip}), max(r.LastStream, id)
		o.runBytes, o.Generation = o.runBytes+x.Bytes, max(o.Generation, x.AppendTime)
		o.hasStrays = o.hasStrays || id > r.cluster.LastStream
		runs = runs[count:]
	}
}

func continues(last, next object.Run) bool {
	return next.Stream == last.Stream && next.Start == last.End && !dataobj.IsSkip(next)
}

func endOf(stretches []stretch) (end int64) {
	for _, s := range stretches {
		end = max(end, s.End)
	}
	return end
}

// recordsEnd is [endOf] without the skips.
func recordsEnd(stretches []stretch) int64 {
	return endOf(slices.DeleteFunc(slices.Clone(stretches), func(s stretch) bool { return s.skip }))
}

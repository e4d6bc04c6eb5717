package engine

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/internal/batch"
)

const parallelScans = 16

// A foundObject counts the extents that are chosen in it.
type foundObject struct {
	LiveObject
	runBytes   int64
	hasUnknown bool
}

// A stretch is all the consecutive runs of a stream in an object.
type stretch struct {
	Extent
	in *foundObject
}

// A loggedRun has the epoch of the owner that wrote it.
type loggedRun struct {
	*wal.Run
	epoch int32
}

func (r *restorer) scanObjects() error {
	scans, ctx := errgroup.WithContext(r.t.ctx)
	scans.SetLimit(parallelScans)
	var noting sync.Mutex
	for listed, err := range r.t.Store.List(ctx, dataPrefix) {
		if err != nil {
			return errors.Join(scans.Wait(), err)
		}
		if !dataKey.MatchString(listed.Key) {
			continue
		}
		o := &foundObject{LiveObject: LiveObject{Object: Object{Key: listed.Key, Size: listed.Size}}}
		r.objects = append(r.objects, o)
		scans.Go(func() error {
			index, err := r.findIndex(&o.Object)
			if errors.Is(err, ErrDamaged) {
				return nil // it is set aside, and its streams show what they lack
			}
			noting.Lock()
			defer noting.Unlock()
			r.note(o, index)
			return err
		})
	}
	return scans.Wait()
}

// findIndex learns the size of the trailer from the object itself.
func (r *restorer) findIndex(o *Object) (object.Index, error) {
	const usualTrailerBytes = 64 << 10
	length := min(o.Size, usualTrailerBytes)
	tail, err := readRange(r.t.ctx, r.t.Store, *o, o.Size-length, length)
	if err != nil {
		return nil, err
	}
	if o.TrailerSize = min(object.TrailerSize(tail), o.Size); o.TrailerSize > length {
		return readIndex(r.t.ctx, r.t.Store, *o)
	}
	index, err := object.ReadIndex(tail, o.Size)
	return index, inObject(*o, err)
}

func (r *restorer) note(o *foundObject, index object.Index) {
	for runs := slices.Collect(index.All()); len(runs) > 0; {
		id, count := StreamID(runs[0].Stream), 1
		for count < len(runs) && runs[count].Stream == int64(id) && runs[count].Start == runs[count-1].End {
			count++
		}
		x := extentOf(o.Object, runs[:count])
		r.stored[id], r.LastStream = append(r.stored[id], stretch{x, o}), max(r.LastStream, id)
		o.runBytes, o.hasUnknown, o.Generation = o.runBytes+x.Bytes, o.hasUnknown || id > r.cluster.LastStream, max(o.Generation, x.AppendTime)
		runs = runs[count:]
	}
}

// scanLogs reads the cluster's logs, but for those that the catalog knows to have been recovered.
func (r *restorer) scanLogs() error {
	ctx, store := r.t.ctx, r.t.LogStore
	logs, err := r.t.Catalog.Logs(ctx)
	if err != nil {
		return fmt.Errorf("read the catalog: %w", err)
	}
	for _, l := range logs {
		if l.State != LogRecovered && l.OwnedShards > 0 && l.Location != r.t.logLocation() && r.t.logLocation() == "" {
			return fmt.Errorf("log %d was kept in %s, which must be named as the log's store", l.Number, l.Location)
		}
	}
	keys, err := listKeys(ctx, store, "logs/")
	if err != nil {
		return fmt.Errorf("list %s: %w", store.Info().URL, err)
	}
	slices.Sort(keys)
	byLog := map[string][]string{}
	for _, key := range keys {
		byLog[path.Base(path.Dir(key))] = append(byLog[path.Base(path.Dir(key))], key)
	}
	for id, keys := range byLog {
		head := keys[len(keys)-1] // it sorts after digits
		if path.Base(head) != "head" {
			continue
		}
		text, err := store.Get(ctx, head, 0, -1)
		if err != nil {
			return err
		}
		if !bytes.HasSuffix(text, []byte(" of cluster "+r.cluster.ID+"\n")) {
			continue
		}
		r.logKeys = append(r.logKeys, keys...)
		if !slices.ContainsFunc(logs, func(l Log) bool { return l.ID == id && l.State == LogRecovered }) {
			if err := r.scanLog(keys[:len(keys)-1]); err != nil {
				return err
			}
		}
	}
	return nil
}

// scanLog keeps the runs that no object has. A frame that cannot be read ends its file.
func (r *restorer) scanLog(keys []string) error {
	epochs, ends := map[StreamID]int32{}, map[StreamID]int64{}
	for _, key := range keys {
		file, err := r.t.LogStore.Get(r.t.ctx, key, 0, -1)
		if err != nil {
			return err
		}
		if !wal.IsFrame(file) {
			continue
		}
		for entry, err := range wal.Frames(file) {
			if err != nil {
				break
			}
			for _, run := range entry.Runs {
				id := StreamID(run.Stream)
				if _, seen := ends[id]; !seen {
					epochs[id], ends[id] = math.MaxInt32, endOf(r.stored[id])
				}
				if run.Length > 0 {
					epochs[id] = batch.Batch(run.Batches[0]).LeaderEpoch()
				}
				if r.LastStream = max(r.LastStream, id); run.Start >= ends[id] {
					r.logged[id] = append(r.logged[id], loggedRun{run, epochs[id]})
				}
			}
		}
	}
	return nil
}

func endOf(stretches []stretch) (end int64) {
	for _, s := range stretches {
		end = max(end, s.End)
	}
	return end
}

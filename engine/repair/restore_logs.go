package repair

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/retry"
)

// A foundLog has the keys of its entries, or its segments, in order.
type foundLog struct {
	id      wal.ID
	store   storage.Store
	entries []string
}

// A loggedRun is a run from a log, with the epoch of the owner that wrote it. A run that comes
// after a missing entry was never acknowledged.
type loggedRun struct {
	*wal.Run
	epoch     int32
	afterHole bool
}

// findLogs lists the logs twice, because engines may still be running on the catalog of which this one is a copy.
func (r *restorer) findLogs() error {
	before, _, err := r.listLogs()
	if err != nil {
		return err
	}
	if err := retry.Sleep(r.ctx, cmp.Or(r.config.Quiet, 5*time.Second)); err != nil {
		return err
	}
	var missing []string
	if r.logs, missing, err = r.listLogs(); err != nil {
		return err
	}
	if !slices.EqualFunc(before, r.logs, func(a, b foundLog) bool { return slices.Equal(a.entries, b.entries) }) {
		return fmt.Errorf("a node is writing to %s; stop every node first", r.Store.Info().URL)
	}
	for _, location := range missing {
		if !r.config.AbandonLogs {
			return &backend.LostLogError{Err: fmt.Errorf("a log that may hold acknowledged records is missing from %s; put it back", location)}
		}
		r.lose(Loss{Kind: LossLog, Location: location})
	}
	return nil
}

// listLogs starts from the data store, which has either each log or a pointer to the log's own store.
func (r *restorer) listLogs() (logs []foundLog, missing []string, _ error) {
	ctx := r.ctx
	keys, err := backend.ListLogKeys(ctx, r.Store, storage.LogPrefix)
	if err != nil {
		return nil, nil, fmt.Errorf("list %s: %w", r.Store.Info().URL, err)
	}
	byLog := map[string][]string{}
	for _, key := range keys {
		byLog[path.Base(path.Dir(key))] = append(byLog[path.Base(path.Dir(key))], key)
	}
	for _, name := range slices.Sorted(maps.Keys(byLog)) {
		id, err := wal.ParseID(name)
		if err != nil {
			continue
		}
		l := foundLog{id, r.Store, byLog[name]}
		if slices.Contains(l.entries, id.PointerKey()) {
			location, err := r.Store.Get(ctx, id.PointerKey(), 0, -1)
			if err != nil {
				return nil, nil, err
			}
			if l, err = r.listElsewhere(id, string(location)); err != nil && !r.config.AbandonLogs {
				return nil, nil, &backend.LostLogError{Err: fmt.Errorf("a log is in %s, which cannot be read: %w", location, err)}
			}
			if !slices.Contains(l.entries, id.HeadKey()) {
				missing = append(missing, string(location))
			}
		}
		l.entries = slices.DeleteFunc(l.entries, func(key string) bool { return key == id.HeadKey() })
		slices.Sort(l.entries)
		logs = append(logs, l)
	}
	return logs, missing, nil
}

func (r *restorer) listElsewhere(id wal.ID, location string) (l foundLog, err error) {
	if l.store, _, err = r.StoreAt(r.ctx, location); err == nil {
		l.entries, err = backend.ListLogKeys(r.ctx, l.store, id.Prefix())
	}
	l.id = id
	return l, err
}

// scanLogs leaves out the logs that the catalog knows to have been recovered.
func (r *restorer) scanLogs() error {
	rows, err := r.Catalog.Logs(r.ctx)
	for _, l := range r.logs {
		recovered := func(row catalog.Log) bool { return row.ID == l.id.String() && row.State == catalog.LogRecovered }
		if err == nil && !slices.ContainsFunc(rows, recovered) {
			err = r.scanLog(l)
		}
	}
	return err
}

// scanLog keeps the runs that no object has. A frame that cannot be read ends its file.
func (r *restorer) scanLog(l foundLog) error {
	epochs, ends, last, afterHole := map[catalog.StreamID]int32{}, map[catalog.StreamID]int64{}, int64(0), false
	for _, key := range l.entries {
		entries, err := object.RereadIfDamaged(func() ([]*wal.Entry, error) { return r.readFrames(l.store, key) })
		if err != nil && !errors.Is(err, object.ErrDamaged) {
			return err
		}
		for _, entry := range entries {
			afterHole, last = afterHole || last > 0 && entry.Number != last+1, entry.Number
			for _, run := range entry.Runs {
				id := catalog.StreamID(run.Stream)
				if _, seen := ends[id]; !seen {
					epochs[id], ends[id] = math.MaxInt32, recordsEnd(r.stored[id])
				}
				if run.Length > 0 {
					epochs[id] = batch.Batch(run.Batches[0]).LeaderEpoch()
				}
				r.LastStream = max(r.LastStream, id)
				if run.Start >= ends[id] {
					r.logged[id] = append(r.logged[id], loggedRun{run, epochs[id], afterHole})
				}
			}
		}
	}
	return nil
}

// readFrames returns the entries before any damage.
func (r *restorer) readFrames(store storage.Store, key string) (entries []*wal.Entry, _ error) {
	file, err := store.Get(r.ctx, key, 0, -1)
	if err != nil {
		return nil, err
	}
	if !wal.IsFrame(file) {
		return nil, object.ErrDamaged
	}
	for entry, err := range wal.Frames(file) {
		if err != nil {
			return entries, err
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

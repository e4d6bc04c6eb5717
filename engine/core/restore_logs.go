package core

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
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/internal/batch"
)

// A foundLog has the keys of its entries, or its segments, in order.
type foundLog struct {
	id      wal.ID
	store   storage.Store
	entries []string
}

// A loggedRun has the epoch of the owner that wrote it. One after a missing entry was never acknowledged.
type loggedRun struct {
	*wal.Run
	epoch     int32
	afterHole bool
}

// findLogs looks twice. The catalog may be a copy, of one on which engines are at work.
func (r *restorer) findLogs() error {
	before, _, err := r.listLogs()
	if err != nil || !sleep(r.t.ctx, cmp.Or(r.config.Quiet, 5*time.Second)) {
		return errors.Join(err, r.t.ctx.Err())
	}
	var missing []string
	if r.logs, missing, err = r.listLogs(); err != nil {
		return err
	}
	if !slices.EqualFunc(before, r.logs, func(a, b foundLog) bool { return slices.Equal(a.entries, b.entries) }) {
		return fmt.Errorf("a node is writing to %s; stop every node first", r.t.Store.Info().URL)
	}
	for _, location := range missing {
		r.lose(Loss{Kind: LossLog, Location: location})
	}
	return nil
}

// listLogs goes by the data's store, which has each log or says where it is.
func (r *restorer) listLogs() (logs []foundLog, missing []string, _ error) {
	ctx := r.t.ctx
	keys, err := listLogKeys(ctx, r.t.Store, logPrefix)
	if err != nil {
		return nil, nil, fmt.Errorf("list %s: %w", r.t.Store.Info().URL, err)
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
		l := foundLog{id, r.t.Store, byLog[name]}
		if slices.Contains(l.entries, id.PointerKey()) {
			location, err := r.t.Store.Get(ctx, id.PointerKey(), 0, -1)
			if err != nil {
				return nil, nil, err
			}
			if l, err = r.listElsewhere(id, string(location)); err != nil && !r.config.AbandonLogs {
				return nil, nil, &LostLogError{Err: fmt.Errorf("a log is in %s, which cannot be read: %w", location, err)}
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
	if l.store, _, err = r.t.storeAt(r.t.ctx, location); err == nil {
		l.entries, err = listLogKeys(r.t.ctx, l.store, id.Prefix())
	}
	l.id = id
	return l, err
}

// scanLogs leaves out those that the catalog knows to have been recovered.
func (r *restorer) scanLogs() error {
	rows, err := r.t.Catalog.Logs(r.t.ctx)
	for _, l := range r.logs {
		if err == nil && !slices.ContainsFunc(rows, func(row catalog.Log) bool { return row.ID == l.id.String() && row.State == catalog.LogRecovered }) {
			err = r.scanLog(l)
		}
	}
	return err
}

// scanLog keeps the runs that no object has. A frame that cannot be read ends its file.
func (r *restorer) scanLog(l foundLog) error {
	epochs, ends, last, afterHole := map[StreamID]int32{}, map[StreamID]int64{}, int64(0), false
	for _, key := range l.entries {
		entries, err := object.SecondLook(func() ([]*wal.Entry, error) { return r.readFrames(l.store, key) })
		if err != nil && !errors.Is(err, ErrDamaged) {
			return err
		}
		for _, entry := range entries {
			afterHole, last = afterHole || last > 0 && entry.Number != last+1, entry.Number
			for _, run := range entry.Runs {
				id := StreamID(run.Stream)
				if _, seen := ends[id]; !seen {
					epochs[id], ends[id] = math.MaxInt32, recordsEnd(r.stored[id])
				}
				if run.Length > 0 {
					epochs[id] = batch.Batch(run.Batches[0]).LeaderEpoch()
				}
				if r.LastStream = max(r.LastStream, id); run.Start >= ends[id] {
					r.logged[id] = append(r.logged[id], loggedRun{run, epochs[id], afterHole})
				}
			}
		}
	}
	return nil
}

// readFrames returns the entries before any damage.
func (r *restorer) readFrames(store storage.Store, key string) (entries []*wal.Entry, _ error) {
	file, err := store.Get(r.t.ctx, key, 0, -1)
	if err != nil {
		return nil, err
	}
	if !wal.IsFrame(file) {
		return nil, ErrDamaged
	}
	for entry, err := range wal.Frames(file) {
		if err != nil {
			return entries, err
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

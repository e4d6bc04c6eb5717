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
	// companions has the keys of its trailing copies and its staged objects, which are in the data store.
	companions []string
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
	if !slices.EqualFunc(before, r.logs, sameKeys) {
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

func sameKeys(a, b foundLog) bool {
	return slices.Equal(a.entries, b.entries) && slices.Equal(a.companions, b.companions)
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
		l, companions := foundLog{id: id, store: r.Store}, []string(nil)
		for _, key := range byLog[name] {
			if wal.IsCompanion(key) {
				companions = append(companions, key)
			} else {
				l.entries = append(l.entries, key)
			}
		}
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
		l.companions = slices.Sorted(slices.Values(companions))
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
		var row catalog.Log
		if i := slices.IndexFunc(rows, func(row catalog.Log) bool { return row.ID == l.id.String() }); i >= 0 {
			row = rows[i]
		}
		if err == nil && row.State != catalog.LogRecovered {
			err = r.scanLog(l, row)
		}
	}
	return err
}

// scanLog keeps the runs that no object has. It leaves out a run whose staged object is missing, since that is deleted
// before a backup's rows are, once the run is checkpointed.
func (r *restorer) scanLog(l foundLog, row catalog.Log) error {
	entries, acknowledged, err := r.readLog(l, row)
	if err != nil {
		return err
	}
	var runs []*wal.Run
	for _, entry := range entries {
		runs = append(runs, entry.Runs...)
	}
	damaged, err := wal.LoadStaged(r.ctx, l.id, r.Store, runs)
	if err != nil {
		return err
	}
	epochs, ends, last, afterHole := map[catalog.StreamID]int32{}, map[catalog.StreamID]int64{}, int64(0), false
	for _, entry := range entries {
		afterHole = entry.Number > acknowledged && (afterHole || last > 0 && entry.Number != last+1)
		last = entry.Number
		for _, run := range entry.Runs {
			id := catalog.StreamID(run.Stream)
			r.LastStream = max(r.LastStream, id)
			if damaged[run] != nil {
				r.unreadableEnds[id] = max(r.unreadableEnds[id], run.End)
				continue
			}
			if _, seen := ends[id]; !seen {
				epochs[id], ends[id] = math.MaxInt32, recordsEnd(r.stored[id])
			}
			if run.Length > 0 {
				epochs[id] = batch.Batch(run.Batches[0]).LeaderEpoch()
			}
			if run.Start >= ends[id] {
				r.logged[id] = append(r.logged[id], loggedRun{run, epochs[id], afterHole})
			}
		}
	}
	return nil
}

// readLog returns the entries that can be read in the log's store, in its trailing copy and in the catalog, in order
// and each once. A frame that cannot be read ends its file. The copy shows that entries up to acknowledged were.
func (r *restorer) readLog(l foundLog, row catalog.Log) (entries []*wal.Entry, acknowledged int64, _ error) {
	keep := func(found []*wal.Entry, err error) error {
		entries = append(entries, found...)
		if errors.Is(err, object.ErrDamaged) {
			return nil
		}
		return err
	}
	readFile := func(store storage.Store, key string) error {
		return keep(object.RereadIfDamaged(func() ([]*wal.Entry, error) { return wal.ReadFrames(r.ctx, store, key) }))
	}
	for _, key := range l.entries {
		if err := readFile(l.store, key); err != nil {
			return nil, 0, err
		}
	}
	for _, c := range wal.CopiesAmong(l.companions) {
		if err := readFile(r.Store, c.Key(l.id)); err != nil {
			return nil, 0, err
		}
		acknowledged = c.Last
	}
	if row.Form == catalog.LogRows {
		for found, err := range wal.ReadRows(r.ctx, l.id, r.Catalog, row) {
			if err := keep(found, err); err != nil {
				return nil, 0, err
			}
		}
	}
	slices.SortStableFunc(entries, func(a, b *wal.Entry) int { return cmp.Compare(a.Number, b.Number) })
	return slices.CompactFunc(entries, func(a, b *wal.Entry) bool { return a.Number == b.Number }), acknowledged, nil
}

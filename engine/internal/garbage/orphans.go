package garbage

import (
	"context"
	"errors"
	"io/fs"
	"regexp"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/engine/storage"
)

// An orphan is a key that the catalog does not account for. Every key has a row before it is stored,
// so an orphan can only come from a PUT that landed after the collector had deleted its key and its row.

var entryKey = regexp.MustCompile(`^(logs/[0-9a-f]{32}/)(\d{20}|\d{20}\.staged|` + wal.CopyName + `)$`)

// An OrphanSearch lists the stores for orphans once in each period, and queues them for a collector.
// Periods are aligned to the clock, so that restarts do not keep postponing the search.
type OrphanSearch struct {
	Collector *Collector
	Period    time.Duration
	// LastCall is when RunIfDue was last called, or when the engine started.
	LastCall time.Time

	// stamp is the newest stamp seen so far, and owed is how many searches must still follow it.
	stamp int64
	owed  int
}

// RunIfDue searches if a new period has begun, and a new stamp shows that some node has deleted something lately.
// So an idle cluster soon stops sending the store requests.
func (s *OrphanSearch) RunIfDue(ctx context.Context, now time.Time) error {
	c, samePeriod := s.Collector, now.Truncate(s.Period).Equal(s.LastCall.Truncate(s.Period))
	s.LastCall = now
	if samePeriod || !c.IsController() {
		return nil
	}
	cluster, err := work.Ask(ctx, c.Retrier, work.Upkeep, "read the stamps", func() (catalog.Cluster, error) { return c.Catalog.Cluster(ctx) })
	if err != nil {
		return err
	}
	if newest := cluster.Stamps[len(cluster.Stamps)-1].Number; newest != s.stamp {
		s.stamp, s.owed = newest, 2 // a PUT may land after the first search
	}
	if s.owed == 0 {
		return nil
	}
	s.owed--
	var objects, entries, copies []string
	err = c.Retrier.Do(ctx, work.Upkeep, "look for orphans", func() (err error) {
		if objects, err = OrphanedObjects(ctx, c.Store, c.Catalog); err == nil {
			entries, err = orphanedEntries(ctx, c.LogStore, c.Catalog)
		}
		if err == nil && c.LogLocation() != "" {
			copies, err = orphanedEntries(ctx, c.Store, c.Catalog)
		}
		return err
	})
	if err == nil && len(objects)+len(entries)+len(copies) > 0 {
		c.Logger.Info("Deleting orphans", "objects", len(objects), "entries", len(entries)+len(copies))
		c.Queue.AddCopies(copies)
		c.Queue.Add(entries, objects...)
	}
	return err
}

// OrphanedObjects returns the keys of the data objects that have no row. It asks the catalog about a key
// only after listing the key, so that an object which is being written is never taken for an orphan.
func OrphanedObjects(ctx context.Context, store storage.Store, db catalog.Catalog) (orphans []string, _ error) {
	const keysPerQuery = 1000
	var keys []string
	lookUp := func() error {
		unknown, err := db.Unknown(ctx, keys)
		orphans, keys = append(orphans, unknown...), keys[:0]
		return err
	}
	for found, err := range store.List(ctx, storage.DataPrefix) {
		if err == nil && backend.DataKey.MatchString(found.Key) {
			keys = append(keys, found.Key)
		}
		if err == nil && len(keys) == keysPerQuery {
			err = lookUp()
		}
		if err != nil {
			return nil, err
		}
	}
	err := lookUp()
	return orphans, err
}

// orphanedEntries returns the entries, staged objects and copies of logs that have neither a row nor a head. Having no row is not enough, because
// another cluster may keep its logs in the same store. A log's head is stored before any of its entries.
func orphanedEntries(ctx context.Context, store storage.Store, db catalog.Catalog) (orphans []string, _ error) {
	keys, err := backend.ListLogKeys(ctx, store, storage.LogPrefix)
	if err != nil {
		return nil, err
	}
	logs, err := db.Logs(ctx)
	if err != nil {
		return nil, err
	}
	orphaned := map[string]bool{} // by the log's prefix
	for _, l := range logs {
		orphaned[storage.LogPrefix+l.ID+"/"] = false
	}
	for _, key := range keys {
		match := entryKey.FindStringSubmatch(key)
		if match == nil {
			continue
		}
		prefix := match[1]
		if _, known := orphaned[prefix]; !known {
			_, err := store.Get(ctx, prefix+"head", 0, -1)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
			orphaned[prefix] = err != nil
		}
		if orphaned[prefix] {
			orphans = append(orphans, key)
		}
	}
	return orphans, nil
}

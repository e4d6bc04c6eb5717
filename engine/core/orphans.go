package core

import (
	"context"
	"errors"
	"io/fs"
	"regexp"
	"slices"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/storage"
)

// An orphan is a key that nothing accounts for. Every key has a row before it is
// stored, so it can only be a PUT that landed after its key had been collected.

var (
	dataKey  = regexp.MustCompile(`^` + dataPrefix + `[A-Z2-7]{26}$`)
	entryKey = regexp.MustCompile(`^(logs/[0-9a-f]{32}/)\d{20}$`)
	logKey   = regexp.MustCompile(`^logs/[0-9a-f]{32}/(head|elsewhere|\d{20}|\d{20}\.seg)$`)
)

// listLogKeys leaves out the keys that are not Pico's.
func listLogKeys(ctx context.Context, store storage.Store, prefix string) ([]string, error) {
	keys, err := listKeys(ctx, store, prefix)
	return slices.DeleteFunc(keys, func(key string) bool { return !logKey.MatchString(key) }), err
}

// orphanSchedule goes by the clock, so that a restart does not put a search off.
type orphanSchedule struct {
	last time.Time
	// marker is the newest that it has seen, and owed how many searches must still follow that.
	marker int64
	owed   int
}

// searchIfDue searches once in each period of PurgeAfter, if any node has lately deleted anything, as
// the markers show. So an idle cluster soon asks the store nothing.
func (s *orphanSchedule) searchIfDue(t *tenure) error {
	now, last := t.Now(), s.last
	if s.last = now; now.Truncate(t.PurgeAfter).Equal(last.Truncate(t.PurgeAfter)) || !t.isSteward() {
		return nil
	}
	cluster, err := ask(t, "read the markers", t.Catalog.Cluster)
	if err != nil {
		return err
	}
	if newest := cluster.Stamps[len(cluster.Stamps)-1].Number; newest != s.marker {
		s.marker, s.owed = newest, 2 // for a PUT that lands after the first
	}
	if s.owed == 0 {
		return nil
	}
	s.owed--
	return t.findOrphans()
}

func (t *tenure) findOrphans() error {
	var objects, entries []string
	err := t.step("look for orphans", func(ctx context.Context) (err error) {
		if objects, err = orphanedObjects(ctx, t.Store, t.Catalog); err == nil {
			entries, err = orphanedEntries(ctx, t.LogStore, t.Catalog)
		}
		return err
	})
	if err == nil && len(objects)+len(entries) > 0 {
		t.Logger.Info("Deleting orphans", "objects", len(objects), "entries", len(entries))
		t.litter.add(entries, objects...)
	}
	return err
}

// orphanedObjects asks the catalog only after it has listed a key.
func orphanedObjects(ctx context.Context, store storage.Store, db catalog.Catalog) (orphans []string, _ error) {
	const keysPerQuery = 1000
	var keys []string
	lookUp := func() error {
		unknown, err := db.Unknown(ctx, keys)
		orphans, keys = append(orphans, unknown...), keys[:0]
		return err
	}
	for found, err := range store.List(ctx, dataPrefix) {
		if err == nil && dataKey.MatchString(found.Key) {
			if keys = append(keys, found.Key); len(keys) == keysPerQuery {
				err = lookUp()
			}
		}
		if err != nil {
			return nil, err
		}
	}
	err := lookUp()
	return orphans, err
}

// orphanedEntries takes only those of a log that has no head either, since only the
// data's store is known to be this catalog's alone. A head is stored before any entry.
func orphanedEntries(ctx context.Context, store storage.Store, db catalog.Catalog) (orphans []string, _ error) {
	keys, err := listKeys(ctx, store, logPrefix)
	if err != nil {
		return nil, err
	}
	logs, err := db.Logs(ctx)
	headless := map[string]bool{}
	for _, l := range logs {
		headless["logs/"+l.ID+"/"] = false
	}
	for _, key := range keys {
		match := entryKey.FindStringSubmatch(key)
		if match == nil {
			continue
		}
		if _, asked := headless[match[1]]; !asked {
			_, err := store.Get(ctx, match[1]+"head", 0, -1)
			if headless[match[1]] = errors.Is(err, fs.ErrNotExist); err != nil && !headless[match[1]] {
				return nil, err
			}
		}
		if headless[match[1]] {
			orphans = append(orphans, key)
		}
	}
	return orphans, err
}

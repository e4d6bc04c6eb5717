package repair

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/journal"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/internal/retry"
)

// ErrInUse means that an engine keeps writing to a store. See [RestoreConfig.StopEngines].
var ErrInUse = errors.New("a node is still writing to it, so its database is not lost; stop every node first")

// checkCatalog refuses to replace what another cluster has written, or the same cluster with another copy of the store.
func (r *restorer) checkCatalog() error {
	cluster, err := r.Catalog.Cluster(r.ctx)
	if err != nil {
		return fmt.Errorf("read the catalog: %w", err)
	}
	if used := cluster.LastLog > 0 || cluster.LastStream > 0; used && cluster.ID != r.source.Cluster {
		return fmt.Errorf("%w: %s holds cluster %q, and the database is in use by cluster %q; check both URLs",
			catalog.ErrForeign, r.Store.Info().URL, r.source.Cluster, cluster.ID)
	}
	state, err := r.Catalog.JournalState(r.ctx)
	if err != nil {
		return fmt.Errorf("read the catalog: %w", err)
	}
	usage, err := backend.ReadUsage(r.ctx, r.Store)
	if state.Incarnation > r.source.Incarnation && state.Incarnation < usage.UnfinishedRestore ||
		state.Incarnation == r.source.Incarnation && state.Stored > r.source.Last {
		err = fmt.Errorf("%w: the database is newer than the journal in %s, so that store is an old copy; use the cluster's own store, "+
			"or restore into an empty database", catalog.ErrForeign, r.Store.Info().URL)
	}
	return err
}

// checkQuiet keeps a mistaken restore from stopping a healthy cluster. A node that has just lost its database still sends
// its last copy, so the store may change in one period of two.
func (r *restorer) checkQuiet() error {
	if r.source.Sealed || r.config.StopEngines || r.Store.Info().Files != nil {
		return nil
	}
	r.begin(StepWatch)
	before, err := r.listWrites()
	for period := 0; period < 2 && err == nil; period++ {
		if err := retry.Sleep(r.ctx, cmp.Or(r.config.Quiet, 5*time.Second)); err != nil {
			return err
		}
		var after []string
		after, err = r.listWrites()
		isNew := func(key string) bool {
			_, found := slices.BinarySearch(before, key)
			return !found
		}
		if !slices.ContainsFunc(after, isNew) {
			return err
		}
		before = after
	}
	return cmp.Or(err, fmt.Errorf("%s: %w", r.Store.Info().URL, ErrInUse))
}

// listWrites lists the keys that show a write to have been acknowledged.
func (r *restorer) listWrites() ([]string, error) {
	keys, err := backend.ListLogKeys(r.ctx, r.Store, storage.LogPrefix)
	if err != nil {
		return nil, err
	}
	keys = slices.DeleteFunc(keys, func(key string) bool { return strings.HasSuffix(key, wal.StagedSuffix) })
	journalKeys, err := journal.ListKeys(r.ctx, r.Store)
	keys = append(keys, journalKeys...)
	slices.Sort(keys)
	return keys, err
}

// salvage is for a catalog that is not behind the journal, such as the current one or a standby that has lost very little. Such
// a catalog can have changes and entries that the store lacks, so they go to the store before the catalog is replaced.
func (r *restorer) salvage() error {
	if r.source.Sealed {
		return nil
	}
	stamps := backend.Stamps{Store: r.Store, Catalog: r.Catalog}
	if err := stamps.Check(r.ctx); errors.Is(err, catalog.ErrForeign) {
		return nil
	} else if err != nil {
		return err
	}
	state, err := r.Catalog.JournalState(r.ctx)
	if err != nil || state.Incarnation != r.source.Incarnation || state.Last.Number < r.source.Last {
		return err
	}
	own, err := journal.New(r.ctx, r.Store, r.Catalog)
	if err == nil {
		err = own.Flush(r.ctx)
	}
	if err != nil {
		return err
	}
	logs, err := r.Catalog.Logs(r.ctx)
	for i := 0; i < len(logs) && err == nil; i++ {
		if logs[i].Form == catalog.LogRows && logs[i].State != catalog.LogRecovered {
			err = wal.CopyRows(r.ctx, r.Catalog, logs[i], r.Store)
		}
	}
	return err
}

// checkJournal comes before the restore locks the store. A damaged journal can be mended only by an engine on the old catalog.
func (r *restorer) checkJournal() error {
	source, err := findJournal(r.ctx, r.Store)
	if err != nil {
		return err
	}
	return source.Verify(r.ctx, r.begin(StepCheckJournal))
}

package core

import (
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/storage"
)

const (
	markerPrefix = "markers/"
	// keptMarkers is enough that a listing cannot miss them all while other nodes
	// replace them.
	keptMarkers = 4
	// restoringToken is that of the marker which a restore leaves until it has finished.
	restoringToken = "restoring"
)

// markerName matches the keys that Pico writes. Any other key in the folder, such as Thumbs.db, is ignored.
var markerName = regexp.MustCompile(`^` + markerPrefix + `([^/]+)/(\d{20})-([A-Z2-7]{26}|` + restoringToken + `)$`)

func markerKey(cluster string, m catalog.Stamp) string {
	return fmt.Sprintf("%s%s/%020d-%s", markerPrefix, cluster, m.Number, m.Token)
}

// The markers prove that the catalog is the store's own and is not behind it.
// Before a log opens, and before each round of deletes, a node checks those that
// are there and leaves one that no older copy of the catalog will know.
type markers struct {
	cluster string
	// found is what the last check listed, oldest first.
	found []string
	// issued is the node's latest, which a step that is repeated stores again.
	issued catalog.Stamp
	stored bool
}

func (t *tenure) mark(ctx context.Context) error {
	if err := t.checkMarkers(ctx); err != nil {
		return err
	}
	return t.leaveMarker(ctx)
}

// leaveMarker follows a check.
func (t *tenure) leaveMarker(ctx context.Context) error {
	m := &t.markers
	if m.stored || m.issued == (catalog.Stamp{}) {
		var newest catalog.Stamp
		if len(m.found) > 0 {
			_, newest = parseMarker(m.found[len(m.found)-1])
		}
		issued, err := t.Catalog.IssueStamp(ctx, rand.Text(), newest.Number)
		if err != nil {
			return fmt.Errorf("issue a marker: %w", err)
		}
		m.issued, m.stored = issued, false
	}
	if err := t.Store.Put(ctx, markerKey(m.cluster, m.issued), nil); err != nil {
		return fmt.Errorf("write to %s: %w", t.Store.Info().URL, err)
	}
	m.stored = true
	return nil
}

// pruneMarkers follows leaveMarker. What it leaves goes next time.
func (t *tenure) pruneMarkers(ctx context.Context) {
	if surplus := len(t.markers.found) + 1 - keptMarkers; surplus > 0 {
		_ = t.Store.Delete(ctx, t.markers.found[:surplus])
	}
}

// withdrawMarker is for a start that has failed. It may have failed for being on
// a backup that only the log could expose, and then its marker would lock the
// true catalog out.
func (t *tenure) withdrawMarker(ctx context.Context) {
	if m := t.markers; m.stored && len(m.found) > 0 {
		_ = t.Store.Delete(ctx, []string{markerKey(m.cluster, m.issued)}) // the start's own error matters more
	}
}

// checkMarkers lists the store between two reads of the catalog: a marker is
// issued before it is stored, and is stored before its log opens.
func (t *tenure) checkMarkers(ctx context.Context) error {
	before, err := t.Catalog.Cluster(ctx)
	if err != nil {
		return fmt.Errorf("read the catalog: %w", err)
	}
	url := t.Store.Info().URL
	keys, err := listMarkers(ctx, t.Store)
	if err != nil {
		return fmt.Errorf("list %s: %w", url, err)
	}
	cluster, err := t.Catalog.Cluster(ctx)
	if err != nil {
		return fmt.Errorf("read the catalog: %w", err)
	}
	switch {
	case len(keys) == 0 && before.LastLog > 0:
		err = fmt.Errorf("%w: it is of cluster %s, whose data is not in %s; use the storage that it was made with, or a new database",
			ErrForeignCatalog, cluster.ID, url)
	case len(keys) == 0 && cluster.LastLog == 0:
		err = t.checkUnused(ctx)
	}
	slices.Sort(keys)
	cluster.Stamps = append(before.Stamps, cluster.Stamps...) // other nodes may have left very many meanwhile
	for i := 0; i < len(keys) && err == nil; i++ {
		err = checkMarker(cluster, keys[i], i == len(keys)-1, url)
	}
	t.markers.cluster, t.markers.found = cluster.ID, keys
	return err
}

func listMarkers(ctx context.Context, store storage.Store) ([]string, error) {
	keys, err := listKeys(ctx, store, markerPrefix)
	return slices.DeleteFunc(keys, func(key string) bool { return !markerName.MatchString(key) }), err
}

// parseMarker takes a key from listMarkers.
func parseMarker(key string) (cluster string, m catalog.Stamp) {
	parts := markerName.FindStringSubmatch(key)
	number, _ := strconv.ParseInt(parts[2], 10, 64)
	return parts[1], catalog.Stamp{Number: number, Token: parts[3]}
}

func checkMarker(cluster catalog.Cluster, key string, newest bool, url string) error {
	owner, m := parseMarker(key)
	if owner != cluster.ID {
		return errOtherCluster(url, owner, cluster.ID)
	}
	// A PUT that was given up on can land after the catalog has forgotten its marker.
	forgotten := !newest && len(cluster.Stamps) > 0 && m.Number < cluster.Stamps[0].Number
	if !forgotten && !slices.Contains(cluster.Stamps, m) {
		return fmt.Errorf("%w: it did not issue %q in %s, so it is an older backup, or a copy of it is in use elsewhere; use the current database",
			ErrOldCatalog, key, url)
	}
	return nil
}

func errOtherCluster(url, owner, cluster string) error {
	return fmt.Errorf("%w: %s holds cluster %q, and the database is of cluster %q; use that storage's own database, or an empty storage",
		ErrForeignCatalog, url, owner, cluster)
}

// checkUnused refuses a store that has no marker, yet has data objects.
func (t *tenure) checkUnused(ctx context.Context) error {
	url := t.Store.Info().URL
	for found, err := range t.Store.List(ctx, dataPrefix) {
		if err != nil {
			return fmt.Errorf("list %s: %w", url, err)
		}
		if dataKey.MatchString(found.Key) {
			return fmt.Errorf("%w: it is new, and %s already holds %q; use that storage's own database, or an empty storage",
				ErrForeignCatalog, url, found.Key)
		}
	}
	return nil
}

func listKeys(ctx context.Context, store storage.Store, prefix string) ([]string, error) {
	var keys []string
	for found, err := range store.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		keys = append(keys, found.Key)
	}
	return keys, nil
}

package engine

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	markerPrefix = "markers/"
	// keptMarkers is enough that a listing cannot miss them all while other nodes
	// replace them.
	keptMarkers = 4
)

func markerKey(cluster string, m Marker) string {
	return fmt.Sprintf("%s%s/%020d-%s", markerPrefix, cluster, m.Number, m.Token)
}

// mark proves that the catalog is the store's own and is not behind it, and
// leaves a marker that no older copy of the catalog will know. It comes before a
// log opens, and before each round of deletes.
func (t *tenure) mark(ctx context.Context) error {
	cluster, found, err := t.checkMarkers(ctx)
	if err != nil {
		return err
	}
	marker, err := t.Catalog.IssueMarker(ctx, rand.Text())
	if err != nil {
		return fmt.Errorf("issue a marker: %w", err)
	}
	if err := t.Store.Put(ctx, markerKey(cluster.ID, marker), nil); err != nil {
		return fmt.Errorf("write to %s: %w", t.Store.Info().URL, err)
	}
	if surplus := len(found) + 1 - keptMarkers; surplus > 0 {
		slices.Sort(found)
		_ = t.Store.Delete(ctx, found[:surplus]) // what is left goes next time
	}
	return nil
}

// checkMarkers lists the store between two reads of the catalog: a marker is
// issued before it is stored, and is stored before its log opens.
func (t *tenure) checkMarkers(ctx context.Context) (cluster Cluster, keys []string, err error) {
	before, err := t.Catalog.Cluster(ctx)
	if err != nil {
		return Cluster{}, nil, fmt.Errorf("read the catalog: %w", err)
	}
	url := t.Store.Info().URL
	if keys, err = listKeys(ctx, t.Store, markerPrefix); err != nil {
		return Cluster{}, nil, fmt.Errorf("list %s: %w", url, err)
	}
	if cluster, err = t.Catalog.Cluster(ctx); err != nil {
		return Cluster{}, nil, fmt.Errorf("read the catalog: %w", err)
	}
	switch {
	case len(keys) == 0 && before.LastLog > 0:
		err = fmt.Errorf("%w: it is of cluster %s, whose data is not in %s; use the storage that it was made with, or a new database",
			ErrForeignCatalog, cluster.ID, url)
	case len(keys) == 0 && cluster.LastLog == 0:
		err = t.checkUnused(ctx)
	}
	for i := 0; i < len(keys) && err == nil; i++ {
		err = checkMarker(cluster, keys[i], url)
	}
	return cluster, keys, err
}

func checkMarker(cluster Cluster, key, url string) error {
	owner, name, _ := strings.Cut(strings.TrimPrefix(key, markerPrefix), "/")
	if owner != cluster.ID {
		return fmt.Errorf("%w: %s holds cluster %q, and the database is of cluster %q; use that storage's own database, or an empty storage",
			ErrForeignCatalog, url, owner, cluster.ID)
	}
	digits, token, _ := strings.Cut(name, "-")
	number, err := strconv.ParseInt(digits, 10, 64)
	// A PUT that was given up on can land after the catalog has forgotten its marker.
	forgotten := err == nil && len(cluster.Markers) > 0 && number < cluster.Markers[0].Number
	if !forgotten && !slices.Contains(cluster.Markers, Marker{number, token}) {
		return fmt.Errorf("%w: it did not issue %q in %s, so it is an older backup, or a copy of it is in use elsewhere; use the current database",
			ErrForeignCatalog, key, url)
	}
	return nil
}

// checkUnused refuses a store that has no marker, yet has keys where Pico keeps
// its own.
func (t *tenure) checkUnused(ctx context.Context) error {
	url := t.Store.Info().URL
	for found, err := range t.Store.List(ctx, dataPrefix) {
		if err != nil {
			return fmt.Errorf("list %s: %w", url, err)
		}
		return fmt.Errorf("%w: it is new, and %s already holds %q; use that storage's own database, or an empty storage",
			ErrForeignCatalog, url, found.Key)
	}
	return nil
}

func listKeys(ctx context.Context, store Store, prefix string) ([]string, error) {
	var keys []string
	for found, err := range store.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		keys = append(keys, found.Key)
	}
	return keys, nil
}

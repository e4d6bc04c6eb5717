package backend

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
	// keptStamps is enough that a listing cannot miss them all while other nodes replace them.
	keptStamps = 4
	// restoringToken is the token of the stamp that a restore leaves in the store until it has finished.
	restoringToken = "restoring"

	useOwnDatabase = "use that storage's own database, or restore it from a backup if it is lost; to start afresh, use an empty storage"
)

// stampPattern matches the keys that Pico writes. Any other key in the folder, such as Thumbs.db, is ignored.
var stampPattern = regexp.MustCompile(`^` + storage.StampPrefix + `([^/]+)/(\d{20})-([A-Z2-7]{26}|` + restoringToken + `)$`)

func stampKey(cluster string, s catalog.Stamp) string {
	return fmt.Sprintf("%s%s/%020d-%s", storage.StampPrefix, cluster, s.Number, s.Token)
}

// parseStamp takes a key that matches stampPattern.
func parseStamp(key string) (cluster string, s catalog.Stamp) {
	parts := stampPattern.FindStringSubmatch(key)
	number, _ := strconv.ParseInt(parts[2], 10, 64)
	return parts[1], catalog.Stamp{Number: number, Token: parts[3]}
}

// Stamps proves that a catalog is the store's own, and is not an older copy. With the wrong
// catalog, an engine would take live objects for garbage and delete them.
//
// A stamp is an empty object whose key has the cluster's id, a number and a random token. The invariant
// is that the catalog has issued every stamp in the store. Before a log opens, and before each round
// of deletes, a node checks that, and then adds a new stamp, which no older copy of the catalog knows.
//
// Only one goroutine at a time may use it.
type Stamps struct {
	Store   storage.Store
	Catalog catalog.Catalog

	cluster string
	// found has the keys that the last check listed, oldest first.
	found []string
	// issued is this node's latest stamp. Until it is stored, Add retries the same one.
	issued catalog.Stamp
	stored bool
}

// Check returns an error that matches [catalog.ErrForeign] if the catalog does not belong with the store.
//
// It lists the store between two reads of the catalog, because another node may be starting meanwhile.
// That node's stamp is issued before it is stored, and stored before its log opens.
func (s *Stamps) Check(ctx context.Context) error {
	before, err := s.Catalog.Cluster(ctx)
	if err != nil {
		return fmt.Errorf("read the catalog: %w", err)
	}
	url := s.Store.Info().URL
	keys, err := listKeys(ctx, s.Store, storage.StampPrefix, stampPattern)
	if err != nil {
		return fmt.Errorf("list %s: %w", url, err)
	}
	cluster, err := s.Catalog.Cluster(ctx)
	if err != nil {
		return fmt.Errorf("read the catalog: %w", err)
	}
	switch {
	case len(keys) == 0 && before.LastLog > 0:
		err = fmt.Errorf("%w: the database is of cluster %s, whose data is not in %s; use that cluster's storage, or a new database",
			catalog.ErrForeign, cluster.ID, url)
	case len(keys) == 0 && cluster.LastLog == 0:
		err = s.checkUnused(ctx)
	}
	slices.Sort(keys)
	// The catalog forgets old stamps, and other nodes may have added very many between the two reads.
	cluster.Stamps = append(before.Stamps, cluster.Stamps...)
	for i := 0; i < len(keys) && err == nil; i++ {
		err = checkStamp(cluster, keys[i], i == len(keys)-1, url)
	}
	s.cluster, s.found = cluster.ID, keys
	return err
}

func checkStamp(cluster catalog.Cluster, key string, newest bool, url string) error {
	owner, stamp := parseStamp(key)
	if owner != cluster.ID {
		return errOtherCluster(url, owner, cluster.ID)
	}
	// A PUT that timed out can land after the catalog has forgotten its stamp.
	forgotten := !newest && len(cluster.Stamps) > 0 && stamp.Number < cluster.Stamps[0].Number
	if !forgotten && !slices.Contains(cluster.Stamps, stamp) {
		return fmt.Errorf("%w: the database did not issue %q in %s, so it is an older backup, or a copy of it is in use elsewhere; "+
			"use the current database",
			catalog.ErrOld, key, url)
	}
	return nil
}

func errOtherCluster(url, owner, cluster string) error {
	return fmt.Errorf("%w: %s holds cluster %q, and the database is of cluster %q; %s", catalog.ErrForeign, url, owner, cluster, useOwnDatabase)
}

// checkUnused refuses a store that has data objects although it has no stamp.
func (s *Stamps) checkUnused(ctx context.Context) error {
	url := s.Store.Info().URL
	for found, err := range s.Store.List(ctx, storage.DataPrefix) {
		if err != nil {
			return fmt.Errorf("list %s: %w", url, err)
		}
		if DataKey.MatchString(found.Key) {
			return fmt.Errorf("%w: the database is new, and %s already holds %q; %s", catalog.ErrForeign, url, found.Key, useOwnDatabase)
		}
	}
	return nil
}

// Add issues a stamp and stores it. Call it only after Check has passed.
func (s *Stamps) Add(ctx context.Context) error {
	if s.stored || s.issued == (catalog.Stamp{}) {
		var newest catalog.Stamp
		if len(s.found) > 0 {
			_, newest = parseStamp(s.found[len(s.found)-1])
		}
		issued, err := s.Catalog.IssueStamp(ctx, rand.Text(), newest.Number)
		if err != nil {
			return fmt.Errorf("issue a stamp: %w", err)
		}
		s.issued, s.stored = issued, false
	}
	if err := s.Store.Put(ctx, stampKey(s.cluster, s.issued), nil); err != nil {
		return fmt.Errorf("write to %s: %w", s.Store.Info().URL, err)
	}
	s.stored = true
	return nil
}

// Renew is Check followed by Add.
func (s *Stamps) Renew(ctx context.Context) error {
	if err := s.Check(ctx); err != nil {
		return err
	}
	return s.Add(ctx)
}

// Prune deletes the oldest stamps, after Add. If that fails, the next call deletes them.
func (s *Stamps) Prune(ctx context.Context) {
	if surplus := len(s.found) + 1 - keptStamps; surplus > 0 {
		_ = s.Store.Delete(ctx, s.found[:surplus])
	}
}

// Withdraw deletes the stamp of a start that has failed. The start may have been on a backup that is newer
// than the last stamp, which only the log can show. Its stamp would then lock the current catalog out.
func (s *Stamps) Withdraw(ctx context.Context) {
	if s.stored && len(s.found) > 0 {
		_ = s.Store.Delete(ctx, []string{stampKey(s.cluster, s.issued)}) // the start's own error matters more
	}
}

// A RestoreLock keeps engines from starting on a catalog that is half rebuilt. It is a stamp that no catalog has issued.
type RestoreLock struct {
	stamps Stamps
	keys   []string
	// Number is above that of every stamp in the store.
	Number int64
}

// NewRestoreLock checks that the store is the cluster's, however far the catalog is behind it. It writes nothing.
func NewRestoreLock(ctx context.Context, b Backend, cluster string) (*RestoreLock, error) {
	url := b.Store.Info().URL
	keys, err := listKeys(ctx, b.Store, storage.StampPrefix, stampPattern)
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", url, err)
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("%w: %s holds no cluster's data", catalog.ErrForeign, url)
	}
	l := &RestoreLock{stamps: Stamps{Store: b.Store, Catalog: b.Catalog, cluster: cluster}, keys: keys}
	for _, key := range keys {
		owner, stamp := parseStamp(key)
		if owner != cluster {
			return nil, errOtherCluster(url, owner, cluster)
		}
		l.Number = max(l.Number, stamp.Number+1)
	}
	return l, nil
}

// Lock must be the restore's first write.
func (l *RestoreLock) Lock(ctx context.Context) error {
	key := stampKey(l.stamps.cluster, catalog.Stamp{Number: l.Number, Token: restoringToken})
	l.keys = append(l.keys, key)
	return l.stamps.Store.Put(ctx, key, nil)
}

// Unlock replaces all the stamps in the store with one from the rebuilt catalog.
func (l *RestoreLock) Unlock(ctx context.Context) error {
	if err := l.stamps.Add(ctx); err != nil {
		return err
	}
	return l.stamps.Store.Delete(ctx, l.keys)
}

package backend

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/storage"
)

const (
	// keptStamps is enough that a listing cannot miss them all while other nodes replace them.
	keptStamps = 4
	// restoringToken is the token of the stamp that a restore leaves in the store until it has finished.
	restoringToken = "restoring"
	// copyingToken is the token of the stamp that a copy of a store has until it is complete.
	copyingToken = "copying"
	// journalingPrefix begins the random token of an engine that keeps the journal. Format 1 has no such engines.
	journalingPrefix = "JOURNAL"

	useOwnDatabase = "use that storage's own database, or if that is lost, rebuild it with pico restore; to start afresh, use an empty storage"
)

// stampPattern matches the keys that Pico writes. Any other key in the folder, such as Thumbs.db, is ignored.
var stampPattern = regexp.MustCompile(`^` + storage.StampPrefix + `([^/]+)/(\d{20})-([A-Z2-7]{26}|` + restoringToken + `|` + copyingToken + `)$`)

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
	keys, err := ListStamps(ctx, s.Store)
	if err = cmp.Or(err, checkCopied(keys, url)); err != nil {
		return err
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
	for i := len(keys) - 1; i >= 0 && err == nil; i-- {
		err = checkStamp(cluster, keys[i], i == len(keys)-1, url)
	}
	s.cluster, s.found = cluster.ID, keys
	return err
}

func checkStamp(cluster catalog.Cluster, key string, newest bool, url string) error {
	owner, stamp := parseStamp(key)
	switch {
	case stamp.Token == restoringToken && newest:
		return fmt.Errorf("%w: a restore of %s has begun and not finished; wait for it, or run pico restore again", catalog.ErrForeign, url)
	case owner != cluster.ID && cluster.LastLog == 0:
		return fmt.Errorf("%w: the database is new, and %s already holds cluster %q; %s", catalog.ErrForeign, url, owner, useOwnDatabase)
	case owner != cluster.ID:
		return fmt.Errorf("%w: %s holds cluster %q, and the database is of cluster %q; %s", catalog.ErrForeign, url, owner, cluster.ID, useOwnDatabase)
	}
	// A PUT that timed out can land after the catalog has forgotten its stamp.
	forgotten := !newest && len(cluster.Stamps) > 0 && stamp.Number < cluster.Stamps[0].Number
	if !forgotten && !slices.Contains(cluster.Stamps, stamp) {
		return fmt.Errorf("%w: the database did not issue %q in %s, so it is an older backup, or a copy of it is in use elsewhere, "+
			"or the storage has been restored into another database; use the current database",
			catalog.ErrOld, key, url)
	}
	return nil
}

// CopyingKey names the object that marks a store as an unfinished copy of a cluster's store.
func CopyingKey(cluster string) string { return stampKey(cluster, catalog.Stamp{Token: copyingToken}) }

func checkCopied(stamps []string, url string) error {
	if slices.ContainsFunc(stamps, func(key string) bool { return strings.HasSuffix(key, copyingToken) }) {
		return fmt.Errorf("%w: %s is an unfinished copy; run pico copy-storage again", catalog.ErrForeign, url)
	}
	return nil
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
		issued, err := s.Catalog.IssueStamp(ctx, journalingPrefix+rand.Text()[len(journalingPrefix):], newest.Number)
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

// A RestoreLock keeps engines from starting or deleting while a catalog is rebuilt. It is a stamp that no catalog has issued.
type RestoreLock struct {
	backend Backend
	cluster string
	// Number is above that of every stamp that was in the store.
	Number int64
}

// LockForRestore must come before a restore ends the incarnation, or changes the catalog. It refuses a store that has no stamp, or another cluster's.
func LockForRestore(ctx context.Context, b Backend, cluster string) (*RestoreLock, error) {
	url := b.Store.Info().URL
	keys, err := ListStamps(ctx, b.Store)
	if err != nil {
		return nil, err
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("%s has a journal and nothing under %s, so it is not a whole copy of a store", url, storage.StampPrefix)
	}
	l := &RestoreLock{backend: b, cluster: cluster}
	for _, key := range keys {
		owner, stamp := parseStamp(key)
		if owner != cluster {
			return nil, fmt.Errorf("%s has the journal of cluster %q, and the stamps of cluster %q", url, cluster, owner)
		}
		l.Number = max(l.Number, stamp.Number+1)
	}
	return l, b.Store.Put(ctx, stampKey(cluster, catalog.Stamp{Number: l.Number, Token: restoringToken}), nil)
}

// Unlock replaces all the stamps in the store with one from the rebuilt catalog, whose numbers are far above theirs.
func (l *RestoreLock) Unlock(ctx context.Context) error {
	keys, err := ListStamps(ctx, l.backend.Store)
	if err != nil {
		return err
	}
	stamps := Stamps{Store: l.backend.Store, Catalog: l.backend.Catalog, cluster: l.cluster}
	if err := stamps.Add(ctx); err != nil {
		return err
	}
	_ = DeleteKeys(ctx, l.backend.Store, keys) // an engine prunes what this leaves
	return nil
}

// A Usage is what a store's stamps say of the engines that have used it lately. Going back to format 1 takes a restore, which replaces them all.
type Usage struct {
	// Used is set if there has been such an engine, and Journaled if any kept the journal.
	Used, Journaled bool
	// UnfinishedRestore is the number of the first restore that has begun since, or [math.MaxInt64].
	UnfinishedRestore int64
}

// ReadUsage lists a store's stamps.
func ReadUsage(ctx context.Context, store storage.Store) (Usage, error) {
	keys, err := ListStamps(ctx, store)
	usage := Usage{UnfinishedRestore: math.MaxInt64}
	for _, key := range slices.Backward(slices.Sorted(slices.Values(keys))) {
		if _, stamp := parseStamp(key); stamp.Token != restoringToken {
			usage.Used, usage.Journaled = true, usage.Journaled || strings.HasPrefix(stamp.Token, journalingPrefix)
		} else if !usage.Used {
			usage.UnfinishedRestore = stamp.Number
		}
	}
	return usage, cmp.Or(err, checkCopied(keys, store.Info().URL))
}

// ListStamps lists the keys of a store's stamps.
func ListStamps(ctx context.Context, store storage.Store) ([]string, error) {
	keys, err := listKeys(ctx, store, storage.StampPrefix, stampPattern)
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", store.Info().URL, err)
	}
	return keys, nil
}

package core

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/vfs"
)

var errNoLogStore = errors.New("cannot open the log's store")

// takeOverEarlierLogs is the one path of recovery, after a crash as in a
// failover. It trusts no clock: once a log is fenced in the catalog its writer
// can acknowledge nothing more, so what it has stored by then is all that counts.
func (t *tenure) takeOverEarlierLogs(ctx context.Context) error {
	logs, err := t.Catalog.Logs(ctx)
	if err != nil {
		return fmt.Errorf("list the logs: %w", err)
	}
	// Newest first, so that the logs of failed starts do not pile up behind the
	// one that made them fail.
	for _, l := range slices.Backward(logs) {
		if l.Number < t.number && l.State != catalog.LogRecovered && t.succeeds(l) {
			err := t.checkUnlocked(ctx, l)
			if err == nil {
				err = t.takeOver(ctx, l.Number)
			}
			if err != nil {
				return fmt.Errorf("recover log %d: %w", l.Number, err)
			}
		}
	}
	return nil
}

// succeeds reports whether an earlier log is the tenure's to take over as it opens. Only a node's
// first log takes all of the node's, or two processes with one id would fence each other for ever.
func (t *tenure) succeeds(l catalog.Log) bool {
	return !t.Shared || l.Number == t.predecessor || t.predecessor == 0 && l.Node == t.NodeID
}

// checkUnlocked keeps a start that could not read a log, as its writer still has
// the directory, from fencing it and so leaving nobody to serve.
func (t *tenure) checkUnlocked(ctx context.Context, l catalog.Log) error {
	if l.Form != catalog.LogSegments {
		return nil
	}
	_, release, err := t.findLog(ctx, l)
	if err == nil {
		release()
	} else if errors.Is(err, vfs.ErrLocked) {
		return err
	}
	return nil // the takeover meets any other error, if it needs the log at all
}

// takeOver allows for rivals at the same work. One that is ahead makes a commit
// conflict, or has entries deleted, and the log's row then shows it.
func (t *tenure) takeOver(ctx context.Context, number int64) error {
	const maxConflicts = 10
	var previous catalog.Log
	var failure error
	for attempt := 0; ; attempt++ {
		var old catalog.Log
		err := t.persist(ctx, backgroundWork, "fence it", func() (err error) {
			old, err = t.Catalog.Fence(ctx, number)
			return err
		})
		if err != nil || old.State == catalog.LogRecovered {
			return err
		}
		conflict := errors.Is(failure, catalog.ErrConflict) && attempt < maxConflicts
		if failure != nil && !conflict && old.Checkpoint == previous.Checkpoint {
			return failure
		}
		if previous, failure = old, t.recoverLog(ctx, old); failure == nil {
			return nil
		}
	}
}

// recoverLog checkpoints a fenced log's entries, a budget at a time.
func (t *tenure) recoverLog(ctx context.Context, old catalog.Log) error {
	var lastStream StreamID
	var segment *wal.Segment
	s := &span{log: old.Number, from: old.Checkpoint}
	for entry, err := range t.replay(ctx, old) {
		lost := errors.Is(err, ErrDamaged) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNoLogStore)
		if lost && old.Number == t.AbandonLog && ctx.Err() == nil {
			t.Logger.Error("Giving up the rest of a log, as told to", "log", old.Number, "after_entry", s.through(), "error", err)
			return t.abandon(ctx, s)
		}
		if lost {
			return &LostLogError{Log: old.Number, Err: err}
		}
		if err != nil {
			return err
		}
		if lastStream, err = t.checkCreated(ctx, entry, lastStream); err != nil {
			return err
		}
		if entry.FoundIn != segment {
			segment = entry.FoundIn
			// A segment that there is no room to copy gets a span to itself, and becomes its data object.
			inPlace := old.Location == "" && t.disks.data.roomToSpare(s.runBytes+segment.Size()) != nil
			if inPlace || s.inPlace {
				if err := t.checkpoint(ctx, s); err != nil {
					return err
				}
				s = s.next()
			}
			if inPlace {
				s.segment, s.inPlace = segment, true
			}
		}
		if s.add(entry, 0); s.bytes >= t.spanBytes() && !s.inPlace {
			if err := t.checkpoint(ctx, s); err != nil {
				return err
			}
			s = s.next()
		}
	}
	s.final = true
	return t.checkpoint(ctx, s)
}

// abandon ends the recovery of a log of which nothing can be read past the span.
func (t *tenure) abandon(ctx context.Context, s *span) error {
	if err := t.checkpoint(ctx, s); err != nil {
		return err
	}
	if err := t.skipLostOffsets(ctx, s.log, s.through()); err != nil {
		return err
	}
	last := s.next()
	last.final, last.abandoned = true, true
	return t.checkpoint(ctx, last)
}

// checkCreated refuses an entry with a stream that is newer than the catalog. It asks again only
// if one is past the last that it knew of, which it returns.
func (t *tenure) checkCreated(ctx context.Context, entry *wal.Entry, last StreamID) (StreamID, error) {
	isNewer := func(r *wal.Run) bool { return StreamID(r.Stream) > last }
	if !slices.ContainsFunc(entry.Runs, isNewer) {
		return last, nil
	}
	cluster, err := t.Catalog.Cluster(ctx)
	if last = cluster.LastStream; err == nil && slices.ContainsFunc(entry.Runs, isNewer) {
		err = fmt.Errorf("%w: the log has a stream that it never created, so it is an older backup; use the current database", ErrOldCatalog)
	}
	return last, err
}

// replay reads a log where its row says that it is.
func (t *tenure) replay(ctx context.Context, old catalog.Log) iter.Seq2[*wal.Entry, error] {
	return func(yield func(*wal.Entry, error) bool) {
		if old.OwnedShards == 0 { // all that it admitted is checkpointed, and it may have died before its head was written
			if t.hasEntries(ctx, old) {
				yield(nil, fmt.Errorf("%w: the log has records of shards that it never gave out, so it is an older backup; use the current database", ErrOldCatalog))
			}
			return
		}
		entries, release, err := t.findLog(ctx, old)
		if err != nil {
			yield(nil, err)
			return
		}
		defer release()
		entries(yield)
	}
}

// hasEntries reports whether any records can be read past a log's checkpoint.
func (t *tenure) hasEntries(ctx context.Context, old catalog.Log) bool {
	entries, release, err := t.findLog(ctx, old)
	if err != nil {
		return false
	}
	defer release()
	for entry, err := range entries {
		if err != nil || len(entry.Runs) > 0 {
			return err == nil
		}
	}
	return false
}

func (t *tenure) findLog(ctx context.Context, old catalog.Log) (entries iter.Seq2[*wal.Entry, error], release func(), err error) {
	id, err := wal.ParseID(old.ID)
	if err != nil {
		return nil, nil, err
	}
	store, ours, err := t.storeAt(ctx, old.Location)
	if err != nil {
		return nil, nil, err
	}
	info := store.Info()
	if _, err := store.Get(ctx, id.HeadKey(), 0, -1); errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("%w: %s is missing from %s, and that log may hold acknowledged records; put it back",
			ErrDamaged, id.HeadKey(), info.URL)
	} else if err != nil {
		return nil, nil, err
	}
	switch {
	case old.Form == catalog.LogObjects:
		return wal.ReplayObjects(ctx, id, store, old.Checkpoint, old.Confirmed), func() {}, nil
	case old.Form != catalog.LogSegments || info.Files == nil:
		return nil, nil, fmt.Errorf("%w: a log of %s cannot be read from %s; recover it where it was written",
			errors.ErrUnsupported, old.Form, info.URL)
	case ours:
		return wal.ReplaySegments(id, info.Files, old.Checkpoint, old.Confirmed), func() {}, nil
	}
	lock, err := lockDirectory(store)
	if err != nil {
		return nil, nil, err
	}
	return wal.ReplaySegments(id, info.Files, old.Checkpoint, old.Confirmed), func() { _ = lock.Close() }, nil
}

// storeAt finds the store at a log's location, and says whether it is one of
// this engine's own, which are already locked.
func (t *tenure) storeAt(ctx context.Context, location string) (store storage.Store, ours bool, err error) {
	if store = t.ownStoreAt(location); store != nil {
		return store, true, nil
	}
	if t.OpenStore == nil {
		return nil, false, fmt.Errorf("the log is in %s, and there is no OpenStore to reach it", location)
	}
	if store, err = t.OpenStore(ctx, location); err != nil {
		return nil, false, fmt.Errorf("%w, %s: %w", errNoLogStore, location, err)
	}
	return store, false, nil
}

func (t *tenure) ownStoreAt(location string) storage.Store {
	switch location {
	case "", t.Store.Info().URL:
		return t.Store
	case t.logLocation():
		return t.LogStore
	}
	return nil
}

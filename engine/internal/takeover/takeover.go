// Package takeover recovers another log: a node's own earlier log at start-up, or a failed node's log in a cluster.
// It may call the stores and the catalog, and knows nothing of streams in memory.
//
// The invariant is that a writer acknowledges an entry only while its log is live. For a log in a directory the
// directory's lock enforces that, and for any other log the catalog does. So no clock is trusted, and the
// same code is safe whether the old writer has crashed, is frozen, or still runs:
//
//  1. Fence the log in the catalog. Its writer can then confirm and checkpoint nothing more.
//  2. Read its entries from its last checkpoint to its end. If one that was acknowledged is missing, stop. The
//     log's trailing copy, if it has one, must not go further than the log.
//  3. Checkpoint the entries. The last checkpoint marks the log as recovered, and frees its shards.
//
// Several nodes may take the same log over at once. Their commits are conditional, so each entry is applied once.
package takeover

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/checkpoint"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/engine/vfs"
)

// A Recoverer takes logs over on behalf of a live log.
type Recoverer struct {
	// FlushJournal returns once the store has all that the catalog has committed. Only giving up a log needs it.
	FlushJournal func(context.Context) error
	backend.Backend
	// Checkpointer is the live log's. A takeover also uses its retrier, its disk and its logger.
	Checkpointer *checkpoint.Checkpointer
	// Spans says how much of a log is held in memory at a time.
	Spans checkpoint.SpanSizes
	// AbandonLog is the number of a log of which the operator has given up whatever cannot be read.
	AbandonLog int64
	Now        func() time.Time
}

// TakeOverAll takes over each log that is not yet recovered and that wanted accepts.
func (r *Recoverer) TakeOverAll(ctx context.Context, wanted func(catalog.Log) bool) error {
	logs, err := r.Catalog.Logs(ctx)
	if err != nil {
		return fmt.Errorf("list the logs: %w", err)
	}
	// Newest first, so that the logs of failed starts do not pile up behind the log that made them fail.
	for _, l := range slices.Backward(logs) {
		if l.State != catalog.LogRecovered && wanted(l) {
			err := r.checkUnlocked(ctx, l)
			if err == nil {
				err = r.TakeOver(ctx, l.Number)
			}
			if err != nil {
				return fmt.Errorf("recover log %d: %w", l.Number, err)
			}
		}
	}
	return nil
}

// checkUnlocked fails if a log's writer still holds its directory. Fencing that log would stop
// the writer, and since the log could not then be read, nobody would serve.
func (r *Recoverer) checkUnlocked(ctx context.Context, l catalog.Log) error {
	if l.Form != catalog.LogSegments {
		return nil
	}
	_, release, err := r.openLog(ctx, l)
	if err == nil {
		release()
	} else if errors.Is(err, vfs.ErrLocked) {
		return err
	}
	return nil // the takeover meets any other error, if it needs to read the log at all
}

// TakeOver fences and recovers one log. Another node that is ahead at the same work can make a commit conflict, or
// delete entries that it has checkpointed. So after a failure TakeOver reads the log's row again, and goes on from there.
func (r *Recoverer) TakeOver(ctx context.Context, number int64) error {
	const maxConflicts = 10
	var previous catalog.Log
	var failure error
	for attempt := 0; ; attempt++ {
		old, err := work.Ask(ctx, r.Checkpointer.Retrier, work.Background, "fence it", func() (catalog.Log, error) {
			return r.Catalog.Fence(ctx, number)
		})
		if err != nil || old.State == catalog.LogRecovered {
			return err
		}
		conflict := errors.Is(failure, catalog.ErrConflict) && attempt < maxConflicts
		if failure != nil && !conflict && old.Checkpoint == previous.Checkpoint {
			return failure
		}
		previous, failure = old, r.recoverLog(ctx, old)
		if failure == nil {
			return nil
		}
	}
}

// recoverLog checkpoints a fenced log's entries, a span at a time.
func (r *Recoverer) recoverLog(ctx context.Context, old catalog.Log) error {
	var lastStream catalog.StreamID
	var segment *wal.Segment
	s := &checkpoint.Span{Log: old.Number, From: old.Checkpoint}
	for entry, err := range r.Replay(ctx, old) {
		switch lost := IsLost(err); {
		case lost && old.Number == r.AbandonLog && ctx.Err() == nil:
			return r.abandon(ctx, old, s, err)
		case lost:
			return &backend.LostLogError{Log: old.Number, Err: err}
		case err != nil:
			return err
		}
		if lastStream, err = r.checkCreated(ctx, entry, lastStream); err != nil {
			return err
		}
		if entry.FoundIn != segment {
			segment = entry.FoundIn
			// A segment that there is no room to copy gets a span to itself, and becomes that span's data object.
			mustAdopt := old.Location == "" && r.Checkpointer.Disk.RoomToSpare(s.RunBytes+segment.Size()) != nil
			if mustAdopt || s.MustAdopt {
				if err := r.Checkpointer.Checkpoint(ctx, s); err != nil {
					return err
				}
				s = s.Next()
			}
			if mustAdopt {
				s.Segment, s.MustAdopt = segment, true
			}
		}
		s.Add(entry, 0)
		if !s.MustAdopt && s.Full(r.Spans) {
			if err := r.Checkpointer.Checkpoint(ctx, s); err != nil {
				return err
			}
			s = s.Next()
		}
	}
	s.Final = true
	return r.Checkpointer.Checkpoint(ctx, s)
}

// abandon recovers what the trailing copy has after the span, and gives up the rest of the log.
func (r *Recoverer) abandon(ctx context.Context, old catalog.Log, s *checkpoint.Span, cause error) error {
	id, err := wal.ParseID(old.ID)
	if err != nil {
		return err
	}
	copies, err := r.Copies(ctx, old)
	if err != nil {
		return err
	}
	fromLog := s.Through()
	for entry, err := range wal.WithStaged(ctx, id, r.Store, wal.ReadCopies(ctx, id, r.Store, copies, fromLog)) {
		if errors.Is(err, object.ErrDamaged) {
			break
		} else if err != nil {
			return err
		}
		s.Add(entry, 0)
	}
	details := []any{"log", old.Number, "after_entry", s.Through(), "entries_from_copy", s.Through() - fromLog}
	if len(s.Entries) > 0 {
		details = append(details, "last_kept_write", time.UnixMilli(s.Entries[len(s.Entries)-1].Time).UTC())
	}
	r.Checkpointer.Logger.Error("Giving up the rest of a log, as told to", append(details, "error", cause)...)
	if err := r.Checkpointer.FinishLostLog(ctx, s, r.Now); err != nil {
		return err
	}
	if err := r.FlushJournal(ctx); err != nil {
		return err
	}
	// The collector would keep any copy that goes past the log's end.
	return backend.DeleteKeys(ctx, r.Store, wal.KeysOf(id, copies))
}

// checkCreated refuses an entry that has a stream which the catalog never created. last is the highest stream
// known to exist. It asks the catalog only if the entry has a higher one, and returns the new highest.
func (r *Recoverer) checkCreated(ctx context.Context, entry *wal.Entry, last catalog.StreamID) (catalog.StreamID, error) {
	isNewer := func(run *wal.Run) bool { return catalog.StreamID(run.Stream) > last }
	if !slices.ContainsFunc(entry.Runs, isNewer) {
		return last, nil
	}
	cluster, err := r.Catalog.Cluster(ctx)
	last = cluster.LastStream
	if err == nil && slices.ContainsFunc(entry.Runs, isNewer) {
		err = errOldCatalog("a partition that the database does not know")
	}
	return last, err
}

func errOldCatalog(found string) error {
	return fmt.Errorf("%w: the write-ahead log has %s, so the database is an older backup; use the current database", catalog.ErrOld, found)
}

type entries = iter.Seq2[*wal.Entry, error]

// IsLost reports whether an error of a replay means that part of the log is missing or damaged.
func IsLost(err error) bool {
	return errors.Is(err, object.ErrDamaged) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, backend.ErrNoLogStore)
}

// Replay yields a log's entries after its checkpoint, from the log's own place. An error ends the sequence.
func (r *Recoverer) Replay(ctx context.Context, old catalog.Log) entries {
	return func(yield func(*wal.Entry, error) bool) {
		all, release, err := r.openLog(ctx, old)
		if err == nil {
			defer release()
		}
		switch {
		case old.OwnedShards == 0:
			// Such a log has checkpointed all that it admitted, and may have died before its head was written.
			if err == nil && hasRecords(r.checkedAgainstCopy(ctx, old, all)) {
				yield(nil, errOldCatalog("records of shards that the database never gave it"))
			}
		case err != nil:
			yield(nil, err)
		default:
			r.checkedAgainstCopy(ctx, old, all)(yield)
		}
	}
}

// checkedAgainstCopy yields a log's entries, and then an error if the trailing copy has more. Only confirmed entries are
// copied, so the log has then lost some. It may also have lost later ones, whose offsets must not be given out again.
func (r *Recoverer) checkedAgainstCopy(ctx context.Context, old catalog.Log, all entries) entries {
	return func(yield func(*wal.Entry, error) bool) {
		last := old.Checkpoint
		for entry, err := range all {
			if !yield(entry, err) || err != nil {
				return
			}
			last = entry.Number
		}
		switch copies, err := r.Copies(ctx, old); {
		case err != nil:
			yield(nil, err)
		case len(copies) == 0 || copies[len(copies)-1].Last <= last:
		case old.Form == catalog.LogRows:
			yield(nil, fmt.Errorf("%w: the storage has entries of the write-ahead log that the database lacks, so the database "+
				"is an older backup or a standby that was behind; use the current database", catalog.ErrOld))
		default:
			yield(nil, fmt.Errorf("%w: the log in %s ends at entry %d, and its copy in %s shows that later entries were acknowledged",
				object.ErrDamaged, old.Location, last, r.Store.Info().URL))
		}
	}
}

func hasRecords(all entries) bool {
	for entry, err := range all {
		if err != nil || len(entry.Runs) > 0 {
			return err == nil || errors.Is(err, catalog.ErrOld)
		}
	}
	return false
}

// openLog finds a log where its row says that it is, whatever the engine's settings say now.
func (r *Recoverer) openLog(ctx context.Context, old catalog.Log) (_ entries, release func(), _ error) {
	id, err := wal.ParseID(old.ID)
	if err != nil {
		return nil, nil, err
	}
	store, locked, err := r.StoreAt(ctx, old.Location)
	if err != nil {
		return nil, nil, err
	}
	info := store.Info()
	if _, err := store.Get(ctx, id.HeadKey(), 0, -1); errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("%w: %s is missing from %s, and that log may hold acknowledged records; put it back",
			object.ErrDamaged, id.HeadKey(), info.URL)
	} else if err != nil {
		return nil, nil, err
	}
	release = func() {}
	switch {
	case old.Form == catalog.LogObjects:
		return wal.ReplayObjects(ctx, id, store, old.Checkpoint, old.Confirmed), release, nil
	case old.Form == catalog.LogRows:
		return wal.WithStaged(ctx, id, store, wal.ReadRows(ctx, id, r.Catalog, old)), release, nil
	case old.Form != catalog.LogSegments || info.Files == nil:
		return nil, nil, fmt.Errorf("%w: a log of %s cannot be read from %s; recover it where it was written",
			errors.ErrUnsupported, old.Form, info.URL)
	case !locked:
		if release, err = backend.LockDirectory(store); err != nil {
			return nil, nil, err
		}
	}
	return wal.ReplaySegments(id, info.Files, old.Checkpoint, old.Confirmed), release, nil
}

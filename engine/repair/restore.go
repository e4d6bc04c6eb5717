package repair

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/journal"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/internal/retry"
)

// leaseWait outlasts every lease, by a margin for clocks that run at different rates.
const leaseWait = journal.LeaseLife + 2*time.Second

// RestoreConfig is what [Restore] works on. LogStore and OpenStore are as in an engine's Config.
type RestoreConfig struct {
	Store, LogStore storage.Store
	OpenStore       func(ctx context.Context, url string) (storage.Store, error)
	// Catalog is new, or is any copy of the store's own catalog. Its content is replaced.
	Catalog catalog.Catalog
	// Quiet is how long the store must stay unchanged, to show that no engine is at work on another catalog. The default is 5 seconds.
	Quiet time.Duration
	// StopEngines goes on even if the store keeps changing. The engines that change it then stop.
	StopEngines bool
	// AbandonLogs gives up what cannot be read of a log. Without it, such a log makes the restore fail.
	AbandonLogs bool
	// DryRun writes nothing to the stores, and stops no engine. It still fills Catalog, which no engine can then use.
	DryRun bool
	// Lost, if set, is told of each loss. Progress, if set, is told how far each step has come. Its total is 0 if that is not known.
	Lost     func(Loss)
	Progress func(step RestoreStep, done, total int64)
}

// RestoreStep is a part of a restore that can take long.
type RestoreStep string

// The steps, in order. A store whose engines have all stopped cleanly needs only four of them.
const (
	StepWatch        RestoreStep = "Looking for nodes that are still at work"
	StepCheckJournal RestoreStep = "Checking the journal"
	StepLeases       RestoreStep = "Waiting 32 s, until no old node can acknowledge a write"
	StepReadJournal  RestoreStep = "Reading the journal"
	StepLoad         RestoreStep = "Filling the database"
	StepLogs         RestoreStep = "Recovering the write-ahead logs"
	StepEndStreams   RestoreStep = "Ending open transactions"
	StepSnapshot     RestoreStep = "Starting a new journal"
)

// LossKind says what may be missing.
type LossKind string

// The kinds of loss.
const (
	// LossLog is a log whose last entries may be gone. Each of its streams is then reported as a LossGone.
	LossLog LossKind = "log"
	// LossGone is a stream that may have had records from Start on. Its next record gets an offset of at least End.
	LossGone LossKind = "gone"
	// LossAborted is a transaction that was open in a stream, and is not known to have committed.
	LossAborted LossKind = "aborted"
	// LossPartial is a committed transaction that may lack records in a stream. Its groups' offsets are as they were before it.
	LossPartial LossKind = "partial"
)

// Loss is one thing that a restore may not have brought back. Its Kind says which fields are set.
type Loss struct {
	Kind       LossKind
	Stream     catalog.StreamID
	Start, End int64
	// TransactionalID is set for a LossPartial.
	TransactionalID string
	// These are set for a LossLog. Location is empty if the log was in the catalog or the data store. After is the time of the
	// log's last write that is back, and is zero if that write had been checkpointed.
	Node     int32
	Location string
	After    time.Time
}

// RestoreSummary is what [Restore] has done.
type RestoreSummary struct {
	Topics, Streams, Groups int64
	// Exact is set if all engines had stopped cleanly, so that nothing is missing. Otherwise the catalog is as of Time, with the
	// records and commits that the logs have since.
	Exact bool
	Time  time.Time
	// Repeated is set if no engine has run since an earlier restore. The result is Exact, but lacks what that restore reported as lost.
	Repeated bool
	// Offsets counts what came back from the logs.
	Offsets int64
	Losses  int64
}

// Restore rebuilds a catalog from the journal in its store, and from the logs. It reads no data object, and deletes no record.
// If Restore is interrupted, no engine will start until it has been run again.
//
// An engine that still runs on another catalog stops, and acknowledges nothing that the result lacks. A stream whose log may
// have lost records skips a million million offsets, so that none is given out twice.
//
// If a log cannot be read to its end, Restore returns a LostLogError, unless AbandonLogs is set.
func Restore(ctx context.Context, c RestoreConfig) (RestoreSummary, error) {
	b, err := backend.Backend{Store: c.Store, LogStore: c.LogStore, OpenStore: c.OpenStore, Catalog: c.Catalog}.Checked()
	if err != nil {
		return RestoreSummary{}, err
	}
	unlock, err := b.Lock()
	if err != nil {
		return RestoreSummary{}, err
	}
	defer unlock()
	r := &restorer{Backend: b, ctx: ctx, config: c}
	steps := []func() error{
		r.findJournal, r.checkCatalog, r.checkQuiet, // these only read
		r.salvage, r.checkJournal, r.endIncarnation, r.load, r.recoverLogs, r.beginIncarnation,
	}
	if c.DryRun {
		r.Store, steps = unwritten{b.Store}, []func() error{r.findJournal, r.checkCatalog, r.load, r.recoverLogs}
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return r.summary, err
		}
	}
	return r.summary, nil
}

// ClusterOf returns the id of the cluster whose journal a store has, or the error with which [Restore] would refuse the store.
func ClusterOf(ctx context.Context, store storage.Store) (string, error) {
	source, err := findJournal(ctx, store)
	if err != nil {
		return "", err
	}
	return source.Cluster, nil
}

// A restorer is one run of [Restore]. It leaves the old journal and the logs in place until the new journal is complete, so
// every run can start from the beginning. The steps are:
//
//  1. Refuse a catalog of another cluster, a store on which engines are at work, and a damaged journal (restore_checks.go).
//  2. Lock the store, end the old incarnation, and wait until its engines' leases have run out.
//  3. Load the journal. That gives the catalog as of one moment, at which the store had every object and log that the catalog names.
//  4. Unless the journal is sealed, recover the logs (restore_logs.go) and end the open transactions (restore_transactions.go).
//  5. Store the first snapshot of a new incarnation, unlock the store, and delete the old journal.
type restorer struct {
	backend.Backend
	ctx     context.Context
	config  RestoreConfig
	summary RestoreSummary
	source  *journal.Source
	lock    *backend.RestoreLock
	// lastStream is the highest number of a stream that the journal knows.
	lastStream catalog.StreamID
}

// unwritten is a store that discards writes.
type unwritten struct{ storage.Store }

func (unwritten) Put(context.Context, string, [][]byte) error { return nil }
func (unwritten) Delete(context.Context, []string) error      { return nil }

func (r *restorer) lose(l Loss) {
	r.summary.Losses++
	if r.config.Lost != nil {
		r.config.Lost(l)
	}
}

// begin announces a step, and returns the function that reports its progress.
func (r *restorer) begin(step RestoreStep) (progress func(done, total int64)) {
	if r.config.Progress == nil {
		return func(int64, int64) {}
	}
	r.config.Progress(step, 0, 0)
	return func(done, total int64) { r.config.Progress(step, done, total) }
}

// findJournal lists the journal, and adds the deltas that ride in the logs' trailing copies.
func (r *restorer) findJournal() (err error) {
	if r.source, err = findJournal(r.ctx, r.Store); err != nil || r.source.Sealed {
		return err
	}
	copies, err := listCopies(r.ctx, r.Store)
	for i := 0; i < len(copies) && err == nil; i++ {
		err = r.addRiders(copies[i])
	}
	return err
}

// findJournal passes over a journal that an unfinished restore has begun, so that the next restore reports the same losses.
func findJournal(ctx context.Context, store storage.Store) (*journal.Source, error) {
	usage, err := backend.ReadUsage(ctx, store)
	if err != nil {
		return nil, err
	}
	url := store.Info().URL
	if usage.Used && !usage.Journaled { // any journal is from before a downgrade
		return nil, fmt.Errorf("%s has no journal, because an earlier release of Pico wrote it last; if its database is lost, restore a backup "+
			"with that release's pico restore, and otherwise start this release on it once", url)
	}
	source, err := journal.Find(ctx, store, usage.UnfinishedRestore)
	switch {
	case !errors.Is(err, journal.ErrNone):
		return source, err
	case usage.Used:
		return nil, fmt.Errorf("the journal in %s has no snapshot, because its upgrade has not finished or the snapshot has been deleted; "+
			"a node that starts on the database writes a new one", url)
	default:
		return nil, fmt.Errorf("%s holds no cluster's data", url)
	}
}

// endIncarnation looks for the journal again after each step that could have let an engine add to it.
func (r *restorer) endIncarnation() (err error) {
	if r.lock, err = backend.LockForRestore(r.ctx, r.Backend, r.source.Cluster); err != nil {
		return err
	}
	if err := r.source.End(r.ctx); err != nil {
		return err
	}
	source, err := findJournal(r.ctx, r.Store)
	if err != nil {
		return err
	}
	if !source.Sealed && r.Store.Info().Files == nil {
		progress := r.begin(StepLeases)
		for waited := time.Duration(0); waited < leaseWait; waited += time.Second {
			progress(int64(waited), int64(leaseWait))
			if err := retry.Sleep(r.ctx, time.Second); err != nil {
				return err
			}
		}
	}
	return r.findJournal()
}

func (r *restorer) load() error {
	var loading func(done, total int64)
	found, err := r.Catalog.Load(r.ctx, r.source.Pages(r.ctx, r.begin(StepReadJournal)), func(done, total int64) {
		if loading == nil {
			loading = r.begin(StepLoad)
		}
		loading(done, total)
	})
	r.lastStream, r.summary = found.LastStream, RestoreSummary{
		Topics: found.Topics, Streams: found.Streams, Groups: found.Groups,
		Exact: r.source.Sealed, Time: time.UnixMilli(r.source.Time), Repeated: r.source.Sealed && r.source.Last == 0,
	}
	return err
}

// beginIncarnation takes the lock's number for the incarnation, since no earlier attempt can have had that number.
func (r *restorer) beginIncarnation() error {
	r.begin(StepSnapshot)
	if err := r.Catalog.BeginIncarnation(r.ctx, r.lock.Number); err != nil {
		return err
	}
	next, err := journal.New(r.ctx, r.Store, r.Catalog)
	if err != nil {
		return err
	}
	return next.Begin(r.ctx, r.lock.Unlock)
}

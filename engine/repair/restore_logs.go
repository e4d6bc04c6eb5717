package repair

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/backend"
	"github.com/pico/pico/engine/internal/checkpoint"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/journal"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/engine/internal/takeover"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/internal/work"
	"github.com/pico/pico/engine/storage"
)

func listCopies(ctx context.Context, store storage.Store) ([]string, error) {
	keys, err := backend.ListLogKeys(ctx, store, storage.LogPrefix)
	return slices.DeleteFunc(keys, func(key string) bool { return len(wal.CopiesAmong([]string{key})) == 0 }), err
}

// addRiders passes over a copy that is damaged, or that a node has just deleted. The recovery of its log says if it was needed.
func (r *restorer) addRiders(key string) error {
	b, err := journal.ReadBundle(r.ctx, r.Store, key)
	if errors.Is(err, object.ErrDamaged) {
		return nil
	}
	r.source.AddRiders(b)
	return err
}

// A recovery brings a catalog from the moment that its journal gives to the end of its logs. It does that as a takeover does,
// with a log of its own that has no entries.
type recovery struct {
	*restorer
	checkpointer *checkpoint.Checkpointer
	// cutShort has the logs whose last entries may be gone.
	cutShort map[int64]bool
	// decisions has the commits that were found outside the catalog, still encoded.
	decisions [][]byte
}

func (r *restorer) recoverLogs() error {
	if r.source.Sealed {
		return nil
	}
	ctx, progress := r.ctx, r.begin(StepLogs)
	if err := r.Catalog.AllowForLoss(ctx); err != nil {
		return err
	}
	logs, err := r.Catalog.Logs(ctx)
	if err != nil {
		return err
	}
	logs = slices.DeleteFunc(logs, func(l catalog.Log) bool { return l.State == catalog.LogRecovered })
	v, err := r.newRecovery()
	if err != nil {
		return err
	}
	var lastSpans []*checkpoint.Span
	for i, l := range logs {
		last, err := v.recoverLog(l)
		if err != nil {
			return fmt.Errorf("recover log %d of node %d: %w", l.Number, l.Node, err)
		}
		lastSpans = append(lastSpans, last)
		progress(int64(i+1), int64(len(logs)))
	}
	own := &checkpoint.Span{Log: v.checkpointer.Log}
	if err := v.endStreams(own); err != nil {
		return err
	}
	// The logs end last, because that frees the shards by which each stream's log is known.
	for _, s := range append(lastSpans, own) {
		s.Final, s.Abandoned = true, v.cutShort[s.Log]
		if err := v.checkpointer.Checkpoint(ctx, s); err != nil {
			return err
		}
	}
	return r.Catalog.FinishRecovery(ctx)
}

func (r *restorer) newRecovery() (*recovery, error) {
	var id wal.ID
	_, _ = rand.Read(id[:]) // it cannot fail
	own, err := r.Catalog.OpenLog(r.ctx, catalog.Log{ID: id.String(), Form: catalog.LogObjects})
	v := &recovery{restorer: r, cutShort: map[int64]bool{}, checkpointer: &checkpoint.Checkpointer{
		Logger: slog.New(slog.DiscardHandler),
		Writer: &dataobj.Writer{Log: own.Number, Store: r.Store, Catalog: r.Catalog, Retrier: &work.Retrier{}, Abandon: func([]catalog.Object) {}},
	}}
	for _, d := range r.source.Decisions {
		v.decisions = append(v.decisions, d)
	}
	return v, err
}

// recoverLog checkpoints what is left of a log, and returns the empty span that follows.
func (v *recovery) recoverLog(l catalog.Log) (*checkpoint.Span, error) {
	l, err := v.Catalog.Fence(v.ctx, l.Number)
	p := &replay{recovery: v, log: l, span: &checkpoint.Span{Log: l.Number, From: l.Checkpoint}}
	// The journal has a claim before the log takes any record for it, so a log with no shards has nothing to recover.
	if err != nil || l.OwnedShards == 0 {
		return p.span, err
	}
	whole, err := p.readAll()
	if err != nil {
		return nil, err
	}
	if !whole {
		v.cutShort[l.Number] = true
		v.lose(Loss{Kind: LossLog, Node: l.Node, Location: l.Location, After: p.lastWrite})
	}
	return p.span.Next(), v.checkpointer.Checkpoint(v.ctx, p.span)
}

// A replay is the recovery of one log.
type replay struct {
	*recovery
	log       catalog.Log
	span      *checkpoint.Span
	lastWrite time.Time
}

// readAll reads the log in its own place, unless that was the catalog, and then its trailing copy if it must. It reports
// whether it has surely read every entry that was acknowledged.
func (p *replay) readAll() (whole bool, _ error) {
	id, err := wal.ParseID(p.log.ID)
	if err != nil {
		return false, err
	}
	var damage error
	if p.log.Form != catalog.LogRows {
		whole, damage = p.readOwnPlace(id)
		if whole || damage != nil && !takeover.IsLost(damage) {
			return whole, damage
		}
	}
	copies, err := p.Copies(p.ctx, p.log)
	if err != nil {
		return false, err
	}
	err = p.read(wal.WithStaged(p.ctx, id, p.Store, wal.ReadCopies(p.ctx, id, p.Store, copies, p.span.Through())))
	switch through := p.span.Through(); {
	case err != nil && !takeover.IsLost(err):
		return false, err
	case slices.ContainsFunc(copies, func(c wal.Copy) bool { return c.Closing && c.Last <= through }):
		return true, nil
	case err != nil:
		damage = err
	case len(copies) > 0 && copies[len(copies)-1].Last > through:
		damage = fmt.Errorf("%w: its trailing copy lacks entry %d", object.ErrDamaged, through+1)
	}
	if damage != nil && !p.config.AbandonLogs && !p.hasMovedOn() {
		return false, &backend.LostLogError{Log: p.log.Number, Err: damage}
	}
	return false, nil
}

// readOwnPlace does without the catalog's record of how far the log was confirmed, which is not journaled.
func (p *replay) readOwnPlace(id wal.ID) (whole bool, _ error) {
	// A crash can leave a few entries behind one that never arrived. None of them was acknowledged.
	const mostInFlight = 16
	if err := p.read((&takeover.Recoverer{Backend: p.Backend}).Replay(p.ctx, p.log)); err != nil {
		return false, err
	}
	store, _, err := p.StoreAt(p.ctx, p.log.Location)
	if err != nil {
		return false, err
	}
	keys, err := backend.ListLogKeys(p.ctx, store, id.Prefix())
	later := slices.DeleteFunc(keys, func(key string) bool {
		entry, err := strconv.ParseInt(path.Base(key), 10, 64)
		return err != nil || entry <= p.span.Through()
	})
	if len(later) > mostInFlight {
		err = fmt.Errorf("%w: it lacks entry %d, and has %d later entries", object.ErrDamaged, p.span.Through()+1, len(later))
	}
	// A log in Postgres may have been put back from a backup or a standby.
	return err == nil && len(later) == 0 && !strings.HasPrefix(p.log.Location, "postgres"), err
}

// hasMovedOn reports whether engines have run on during a dry run. They then delete parts of their logs that it would read.
func (r *restorer) hasMovedOn() bool {
	if !r.config.DryRun {
		return false
	}
	now, err := findJournal(r.ctx, r.Store)
	return err == nil && now.Last > r.source.Last
}

// read adds entries to the span, and checkpoints the span whenever it is full.
func (p *replay) read(entries iter.Seq2[*wal.Entry, error]) error {
	for entry, err := range entries {
		if err != nil {
			return err
		}
		for _, run := range entry.Runs {
			p.decisions, p.summary.Offsets = append(p.decisions, state.Decisions(run.Changes)...), p.summary.Offsets+run.End-run.Start
			p.lastWrite = time.UnixMilli(entry.Time)
		}
		if p.span.Add(entry, 0); p.span.Bytes < checkpoint.UsualSpanBytes {
			continue
		}
		if err := p.checkpointer.Checkpoint(p.ctx, p.span); err != nil {
			// It is not wrapped, since it must not be taken for damage to the log.
			return errors.New(err.Error())
		}
		p.span = p.span.Next()
	}
	return nil
}

package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/engine/internal/work"
)

// An Update is what a checkpoint does to one stream, with the runs that must be stored for it.
type Update struct {
	catalog.StreamUpdate
	runs  []*wal.Run
	bytes int64
}

// keep adds a run to those that must be stored, unless it has no batches.
func (u *Update) keep(run *wal.Run) {
	if run.Length > 0 {
		u.runs, u.bytes = append(u.runs, run), u.bytes+run.Length
	}
}

// updatesOf returns the updates in stream order. A deleted stream has no row, and so gets no update. Nor
// does a stream that already got these runs from a checkpoint that was interrupted.
func (c *Checkpointer) updatesOf(ctx context.Context, rows []catalog.Stream, log int64, runs runsByStream) ([]*Update, error) {
	slices.SortFunc(rows, func(a, b catalog.Stream) int { return cmp.Compare(a.ID, b.ID) })
	rows = slices.DeleteFunc(rows, func(row catalog.Stream) bool {
		runs := runs[row.ID]
		return len(runs) == 0 || isApplied(row, log, runs[len(runs)-1])
	})
	mayArchive := c.MayArchive != nil && c.MayArchive()
	states, incomplete := make([]state.State, len(rows)), map[catalog.StreamID]*state.State{}
	for i, row := range rows {
		var err error
		if states[i], err = state.OfRow(row); err != nil {
			return nil, err
		}
		if s := &states[i]; s.LacksArchive() && (mayArchive && s.ArchiveIsDue(len(row.State)) || needsArchive(s, runs[row.ID])) {
			incomplete[row.ID] = s
		}
	}
	if err := attachArchives(ctx, incomplete, c.readArchives); err != nil {
		return nil, err
	}
	updates := make([]*Update, len(rows))
	for i, row := range rows {
		fresh := runs[row.ID][slices.IndexFunc(runs[row.ID], func(r *wal.Run) bool { return !isApplied(row, log, r) }):]
		var err error
		if updates[i], err = NewUpdate(row, &states[i], log, fresh, mayArchive); err != nil {
			return nil, err
		}
	}
	return updates, nil
}

func isApplied(row catalog.Stream, log int64, r *wal.Run) bool {
	return row.Applied.Log == log && row.Applied.Entry >= r.Entry
}

func needsArchive(s *state.State, runs []*wal.Run) bool {
	return slices.ContainsFunc(runs, func(r *wal.Run) bool { return slices.ContainsFunc(r.Batches, s.NeedsArchiveFor) })
}

func (c *Checkpointer) readArchives(ctx context.Context, ids []catalog.StreamID) (map[catalog.StreamID][]byte, error) {
	return work.Ask(ctx, c.Retrier, work.Background, "read archives for a checkpoint", func() (map[catalog.StreamID][]byte, error) {
		return c.Catalog.Archives(ctx, ids)
	})
}

// NewUpdate applies one or more runs of a log to a stream's row, whose state is current.
func NewUpdate(row catalog.Stream, current *state.State, log int64, runs []*wal.Run, mayArchive bool) (*Update, error) {
	archiveIsDue := mayArchive && current.ArchiveIsDue(len(row.State))
	u := &Update{StreamUpdate: catalog.StreamUpdate{ID: row.ID, Expected: row.Applied, ExpectedEnd: row.End}}
	for _, run := range runs {
		if run.Start != current.End {
			return nil, fmt.Errorf("%w: stream %d ends at %d, and entry %d of log %d goes on from %d",
				object.ErrDamaged, row.ID, current.End, run.Entry, log, run.Start)
		}
		if err := applyRun(current, run); err != nil {
			return nil, err
		}
		if run.End > row.Start {
			u.keep(run)
		}
	}
	last := runs[len(runs)-1]
	current.Expire(last.AppendTime)
	if archiveIsDue {
		current.Archive(runs[0].AppendTime, last.AppendTime)
	}
	u.Archive, u.ReplacesArchive = current.ChangedArchive()
	u.Applied, u.End, u.State = catalog.Position{Log: log, Entry: last.Entry}, current.End, current.Encode()
	u.Aborted = slices.DeleteFunc(current.TakeAborted(), func(a catalog.Aborted) bool { return a.Marker < row.Start })
	return u, nil
}

// applyRun moves a stream's state past a run.
func applyRun(s *state.State, run *wal.Run) error {
	for _, batches := range run.Batches {
		if err := s.Apply(batches, nil, run.AppendTime); err != nil {
			return err
		}
	}
	return s.Apply(nil, run.Changes, run.AppendTime)
}

package checkpoint

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/engine/internal/wal"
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
func updatesOf(rows []catalog.Stream, log int64, runs runsByStream) ([]*Update, error) {
	slices.SortFunc(rows, func(a, b catalog.Stream) int { return cmp.Compare(a.ID, b.ID) })
	updates := make([]*Update, 0, len(rows))
	for _, row := range rows {
		fresh := slices.DeleteFunc(runs[row.ID], func(r *wal.Run) bool { return row.Applied.Log == log && row.Applied.Entry >= r.Entry })
		if len(fresh) > 0 {
			u, err := NewUpdate(row, log, fresh)
			if err != nil {
				return nil, err
			}
			updates = append(updates, u)
		}
	}
	return updates, nil
}

// NewUpdate applies one or more runs of a log to a stream's row.
func NewUpdate(row catalog.Stream, log int64, runs []*wal.Run) (*Update, error) {
	current, err := state.OfRow(row)
	if err != nil {
		return nil, err
	}
	u := &Update{StreamUpdate: catalog.StreamUpdate{ID: row.ID, Expected: row.Applied, ExpectedEnd: row.End}}
	for _, run := range runs {
		if run.Start != current.End {
			return nil, fmt.Errorf("%w: stream %d ends at %d, and entry %d of log %d goes on from %d",
				object.ErrDamaged, row.ID, current.End, run.Entry, log, run.Start)
		}
		if err := applyRun(&current, run); err != nil {
			return nil, err
		}
		if run.End > row.Start {
			u.keep(run)
		}
	}
	last := runs[len(runs)-1]
	current.Expire(last.AppendTime)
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

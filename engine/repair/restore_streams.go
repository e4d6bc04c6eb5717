package repair

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/checkpoint"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/engine/internal/wal"
	"github.com/pico/pico/internal/batch"
)

// A rebuilt stream is one of the catalog's, with what the stores have of it.
type rebuilt struct {
	row     catalog.Stream
	extents []stretch
	state   state.State
	// epoch is the highest among the batches that are newer than the row.
	epoch int32
	// regainedEnd is where the records that were found end. Offsets up to used may have been given out.
	regainedEnd, used int64
	// tail has the runs that are in no object yet.
	tail checkpoint.Update
}

func (r *restorer) rebuild() error {
	if err := eachPage(r.ctx, r.Catalog, 1024, r.rebuildPage); err != nil {
		return err
	}
	// What is left belongs to streams that were deleted before the backup, or created after it.
	ids := slices.AppendSeq(slices.Collect(maps.Keys(r.stored)), maps.Keys(r.logged))
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		if id > r.cluster.LastStream {
			r.report(LossUnknown, id, 0, max(endOf(r.stored[id]), r.detach(id, r.logged[id])))
		}
	}
	return nil
}

// detach marks runs to be set aside, and returns where they end.
func (r *restorer) detach(id catalog.StreamID, runs []loggedRun) (end int64) {
	slices.SortStableFunc(runs, func(a, b loggedRun) int { return cmp.Compare(a.Start, b.Start) })
	for _, run := range runs {
		if run.Length > 0 {
			u := &checkpoint.Update{StreamUpdate: catalog.StreamUpdate{ID: id}}
			u.Keep(run.Run)
			r.detached, end = append(r.detached, u), max(end, run.End)
		}
	}
	return end
}

func (r *restorer) rebuildPage(rows []catalog.Stream) (err error) {
	streams := make([]*rebuilt, len(rows))
	for i, row := range rows {
		used := max(row.Start, r.undoLastSkips(&row))
		s := &rebuilt{row: row, used: used, tail: checkpoint.Update{StreamUpdate: catalog.StreamUpdate{ID: row.ID}}}
		if s.state, err = state.OfRow(row); err != nil {
			return err
		}
		if s.extents, err = r.chooseExtents(row, r.stored[row.ID]); err != nil {
			return err
		}
		streams[i] = s
	}
	if err := r.replay(streams); err != nil {
		return err
	}
	skipping, err := r.Catalog.MustSkip(r.ctx, catalog.AnyLog, catalog.IDsOf(rows))
	if err != nil {
		return err
	}
	var tails []*checkpoint.Update
	for _, s := range streams {
		_, skips := slices.BinarySearch(skipping, s.row.ID)
		if err := r.extend(s, skips); err != nil {
			return err
		}
		tails = append(tails, &s.tail)
		delete(r.logged, s.row.ID)
	}
	added := map[string]*foundObject{}
	for _, d := range checkpoint.Repack(tails) {
		d.Finish()
		if err := r.Store.Put(r.ctx, d.Key, d.Parts); err != nil {
			return err
		}
		added[d.Key] = &foundObject{LiveObject: catalog.LiveObject{Object: d.Object, Generation: time.Now().UnixMilli()}}
		r.objects = append(r.objects, added[d.Key])
	}
	for _, s := range streams {
		for _, x := range s.tail.Extents {
			s.extents = append(s.extents, stretch{Extent: x, in: added[x.Object.Key]})
		}
		r.record(s)
	}
	return nil
}

// undoLastSkips forgets the skips of earlier restores that no record follows, and returns where they
// ended. Otherwise the skips would hide records that those restores could not see, such as those of a log that has been found since.
func (r *restorer) undoLastSkips(row *catalog.Stream) (used int64) {
	all := r.stored[row.ID]
	followed := max(recordsEnd(all), row.Start)
	for _, run := range r.logged[row.ID] {
		followed = max(followed, run.Start)
	}
	if row.End > endOf(all) {
		return 0 // the stream has had records after its skips, and those records are gone
	}
	r.stored[row.ID] = slices.DeleteFunc(all, func(s stretch) bool {
		undone := s.skip && s.End > followed && s.Start >= row.Start
		if undone {
			used, row.End = max(used, s.End), min(row.End, s.Start)
		}
		return undone
	})
	return used
}

// chooseExtents works from the stream's end backwards. Stretches overlap where an object was rewritten and not
// yet deleted, so at each offset it takes the stretch from which an unbroken chain leads furthest back.
func (r *restorer) chooseExtents(row catalog.Stream, all []stretch) (chosen []stretch, _ error) {
	slices.SortFunc(all, func(a, b stretch) int {
		return cmp.Or(cmp.Compare(a.End, b.End), cmp.Compare(a.Start, b.Start), cmp.Compare(a.Bytes, b.Bytes))
	})
	best, reach := map[int64]stretch{}, map[int64]int64{} // by end
	for _, s := range all {
		first, linked := reach[s.Start]
		if !linked {
			first = s.Start
		}
		if known, seen := reach[s.End]; !seen || first < known {
			best[s.End], reach[s.End] = s, first
		}
	}
	if endOf(all) < row.End {
		return nil, nil // these are only remnants, in objects that other streams keep
	}
	for end := endOf(all); end > row.Start; end = chosen[len(chosen)-1].Start {
		s, found := best[end]
		if !found {
			var err error
			if s, found, err = r.cut(row.ID, all, end); err != nil {
				return nil, err
			}
		}
		if !found {
			break
		}
		chosen = append(chosen, s)
	}
	slices.Reverse(chosen)
	return chosen, nil
}

// cut finds a stretch that has a run ending at an offset, and returns the part before that offset.
// Such a stretch was two extents, of which the second has moved to another object.
func (r *restorer) cut(id catalog.StreamID, all []stretch, end int64) (_ stretch, found bool, _ error) {
	for _, s := range all {
		if s.Start >= end || s.End <= end {
			continue
		}
		index, err := dataobj.ReadIndex(r.ctx, r.Store, s.in.Object)
		if err != nil {
			return s, false, err
		}
		if p := dataobj.NewPiece(&catalog.Stream{ID: id}, catalog.Extent{Start: s.Start, End: end}, index); p.Err == nil {
			return stretch{Extent: dataobj.ExtentOf(s.in.Object, p.Runs), in: s.in}, true, nil
		}
	}
	return stretch{}, false, nil
}

// replay updates the streams' producers and transactions from the stored batches that are newer than their rows.
func (r *restorer) replay(streams []*rebuilt) error {
	var pieces []*dataobj.Piece
	byID, indexes := map[catalog.StreamID]*rebuilt{}, map[string]object.Index{}
	for _, s := range streams {
		byID[s.row.ID] = s
		for _, x := range s.extents {
			if x.End <= s.row.End {
				continue
			}
			if indexes[x.Object.Key] == nil {
				index, err := dataobj.ReadIndex(r.ctx, r.Store, x.Object)
				if err != nil {
					return err
				}
				indexes[x.Object.Key] = index
			}
			pieces = append(pieces, dataobj.NewPiece(&s.row, x.Extent, indexes[x.Object.Key]))
		}
	}
	for p := range dataobj.LoadEach(r.ctx, r.Store, pieces) {
		if p.Err != nil && !errors.Is(p.Err, object.ErrDamaged) { // Check reports damage
			return p.Err
		}
		byID[p.Stream.ID].apply(p)
	}
	return r.ctx.Err()
}

func (s *rebuilt) apply(p *dataobj.Piece) {
	for i, data := range p.Data {
		for b, rest, err := batch.First(data); err == nil; b, rest, err = batch.First(rest) {
			if b.BaseOffset() >= s.row.End {
				s.epoch = max(s.epoch, b.LeaderEpoch())
				_ = s.state.Apply(b, nil, p.Runs[i].AppendTime) // it fails only for a batch that cannot be parsed
			}
		}
	}
	s.state.End = p.End
}

// extend adds the runs that the logs have. It then aborts the transactions that are still open, and skips offsets.
// Even with every log it cannot know the stream's true end, since the last records may have been trimmed and deleted.
func (r *restorer) extend(s *rebuilt, skips bool) error {
	taken, detached := s.follow(r.logged[s.row.ID])
	if end := r.detach(s.row.ID, detached); end > 0 {
		r.report(LossDetached, s.row.ID, detached[0].Start, end)
	}
	r.LastEpoch = max(r.LastEpoch, s.epoch)
	for _, run := range taken {
		if run.Length > 0 {
			r.LastEpoch = max(r.LastEpoch, run.epoch)
		}
		if err := s.add(run.Run); err != nil {
			return err
		}
	}
	s.state.End = max(s.state.End, s.row.Start)
	s.regainedEnd = s.state.End
	if end := r.unreadableEnds[s.row.ID]; end > s.regainedEnd {
		r.report(LossGone, s.row.ID, s.regainedEnd, end)
	}
	for _, p := range s.state.Producers() {
		if p.OpenFrom >= 0 {
			r.report(LossAborted, s.row.ID, p.OpenFrom, s.state.End)
		}
	}
	for _, run := range checkpoint.RunsAfterLoss(s.row.ID, &s.state, s.used, time.Now().UnixMilli(), skips) {
		if err := s.add(run); err != nil {
			return err
		}
	}
	return nil
}

// follow picks the runs that continue from the stream's end. Where two owners disagree, the later one is
// right, because what a log stored after it was fenced was never acknowledged.
func (s *rebuilt) follow(runs []loggedRun) (taken, detached []loggedRun) {
	s.order(runs)
	for _, run := range runs {
		if run.Start < s.state.End || run.epoch < s.epoch {
			continue
		}
		// An owner goes on from the end of a run. Only a mirror, which copies the same batches again, begins inside one.
		if run.Length > 0 && !slices.ContainsFunc(taken, func(t loggedRun) bool { return t.Start < run.Start && run.Start < t.End }) {
			taken = slices.DeleteFunc(taken, func(t loggedRun) bool { return t.epoch < run.epoch && t.End > run.Start })
		}
		end := s.state.End
		if len(taken) > 0 {
			end = taken[len(taken)-1].End
		}
		if run.Start < end && end < run.End {
			run.Run = runFrom(run.Run, end)
		}
		switch {
		case run.Start == end:
			taken = append(taken, run)
		case len(taken) == 0 && !run.afterHole: // what lay between was trimmed
			taken, s.extents = append(taken, run), nil
		case run.Start > end:
			detached = append(detached, run)
		}
	}
	return taken, detached
}

// order sorts runs by epoch, and then by offset. A mirrored batch has its source's epoch, whichever log it
// is in. A batch that stands for a gap has no epoch, so it gets the epoch of the run before it.
func (s *rebuilt) order(runs []loggedRun) {
	slices.SortStableFunc(runs, func(a, b loggedRun) int { return cmp.Compare(a.Start, b.Start) })
	last := s.epoch
	for i := range runs {
		if runs[i].epoch < 0 {
			runs[i].epoch = last
		} else if runs[i].Length > 0 {
			last = runs[i].epoch
		}
	}
	slices.SortStableFunc(runs, func(a, b loggedRun) int { return cmp.Compare(a.epoch, b.epoch) })
}

// runFrom leaves out the batches that begin before an offset.
func runFrom(run *wal.Run, start int64) *wal.Run {
	data := bytes.Join(run.Batches, nil)
	for b, rest, err := batch.First(data); err == nil && b.BaseOffset() < start; b, rest, err = batch.First(rest) {
		data = rest
	}
	if len(data) == 0 {
		return run
	}
	cut := *run
	cut.Start, cut.Batches, cut.Length, cut.Checksum = start, [][]byte{data}, int64(len(data)), object.Checksum(data)
	return &cut
}

func (s *rebuilt) add(run *wal.Run) error {
	s.tail.Keep(run)
	return checkpoint.ApplyRun(&s.state, run)
}

// reportBefore reports the offsets before a stream's new start. Any of them that objects still have were either
// trimmed, or lie before an object that is lost. Only an operator can tell which.
func (r *restorer) reportBefore(row catalog.Stream, start int64) {
	first, end := start, row.Start
	for _, s := range r.stored[row.ID] {
		if s.End > row.Start && s.Start < start {
			s.in.hasStrays, first, end = true, min(first, max(s.Start, row.Start)), max(end, min(s.End, start))
		}
	}
	end = max(first, end)
	report := func(kind LossKind, from, until int64) {
		if from < until {
			r.report(kind, row.ID, from, until)
		}
	}
	report(LossGone, row.Start, first)
	report(LossDetached, first, end)
	report(LossGone, end, start)
}

func (r *restorer) record(s *rebuilt) {
	restored := catalog.RestoredStream{ID: s.row.ID, Start: s.state.End, End: s.state.End}
	if len(s.extents) > 0 {
		restored.Start = max(s.row.Start, s.extents[0].Start)
	}
	for _, x := range s.extents {
		x.in.Count(s.row.ID, x.Extent)
		restored.Extents = append(restored.Extents, x.Extent)
	}
	r.reportBefore(s.row, restored.Start)
	delete(r.stored, s.row.ID)
	// The remainder leaves out the offsets that were skipped since the backup.
	if regained := (s.regainedEnd - max(s.row.End, restored.Start)) % batch.SkippedOffsets; regained > 0 {
		r.summary.Streams, r.summary.Offsets = r.summary.Streams+1, r.summary.Offsets+regained
	}
	restored.Aborted, restored.State = s.state.TakeAborted(), s.state.Encode()
	r.Streams = append(r.Streams, restored)
}

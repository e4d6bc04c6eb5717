package core

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/pico/pico/engine/catalog"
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
	// tail has what is in no object yet.
	tail share
}

func (r *restorer) rebuild() error {
	for from := StreamID(0); ; {
		rows, err := r.t.Catalog.StreamsFrom(r.t.ctx, from, swapsPerStep)
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			break
		}
		if err := r.rebuildPage(rows); err != nil {
			return err
		}
		from = rows[len(rows)-1].ID + 1
	}
	// What is left is of streams that were deleted before the backup, or created after it.
	ids := slices.AppendSeq(slices.Collect(maps.Keys(r.stored)), maps.Keys(r.logged))
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		if id > r.cluster.LastStream {
			r.report(LossUnknown, id, 0, max(endOf(r.stored[id]), r.detach(id, r.logged[id])))
		}
	}
	return nil
}

// detach returns where the runs end.
func (r *restorer) detach(id StreamID, runs []loggedRun) (end int64) {
	slices.SortStableFunc(runs, func(a, b loggedRun) int { return cmp.Compare(a.Start, b.Start) })
	for _, run := range runs {
		if run.Length > 0 {
			r.detached, end = append(r.detached, &share{StreamUpdate: catalog.StreamUpdate{ID: id}, runs: []*wal.Run{run.Run}}), max(end, run.End)
		}
	}
	return end
}

func (r *restorer) rebuildPage(rows []catalog.Stream) (err error) {
	streams := make([]*rebuilt, len(rows))
	for i, row := range rows {
		used := max(row.Start, r.undoLastSkips(&row))
		s := &rebuilt{row: row, used: used, tail: share{StreamUpdate: catalog.StreamUpdate{ID: row.ID}}}
		if s.state, err = decodeState(row); err != nil {
			return err
		}
		if s.extents, err = r.tile(row, r.stored[row.ID]); err != nil {
			return err
		}
		streams[i] = s
	}
	if err := r.replay(streams); err != nil {
		return err
	}
	skipping, err := r.t.Catalog.MustSkip(r.t.ctx, catalog.AnyLog, idsOf(rows))
	if err != nil {
		return err
	}
	var tails []*share
	for _, s := range streams {
		_, skips := slices.BinarySearch(skipping, s.row.ID)
		if err := r.extend(s, skips); err != nil {
			return err
		}
		tails = append(tails, &s.tail)
		delete(r.logged, s.row.ID)
	}
	added := map[string]*foundObject{}
	for _, d := range repack(tails) {
		if err := r.t.Store.Put(r.t.ctx, d.Key, append(d.parts, d.finish())); err != nil {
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
// ended. Otherwise they would hide records that those restores could not see, such as a log's that has been found since.
func (r *restorer) undoLastSkips(row *catalog.Stream) (used int64) {
	all := r.stored[row.ID]
	followed := max(recordsEnd(all), row.Start)
	for _, run := range r.logged[row.ID] {
		followed = max(followed, run.Start)
	}
	if row.End > endOf(all) {
		return 0 // the stream has gone on past them, and those records are gone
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

// tile chooses extents from the stream's end backwards. Stretches overlap where an object was
// rewritten and not yet deleted, so at each offset it takes the one that leads furthest back.
func (r *restorer) tile(row catalog.Stream, all []stretch) (chosen []stretch, _ error) {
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

// cut finds a stretch that has a run ending at an offset. It was two extents, of which the second has moved.
func (r *restorer) cut(id StreamID, all []stretch, end int64) (_ stretch, found bool, _ error) {
	for _, s := range all {
		if s.Start >= end || s.End <= end {
			continue
		}
		index, err := readIndex(r.t.ctx, r.t.Store, s.in.Object)
		if err != nil {
			return s, false, err
		}
		if p := newPiece(&catalog.Stream{ID: id}, catalog.Extent{Start: s.Start, End: end}, index); p.err == nil {
			return stretch{Extent: extentOf(s.in.Object, p.runs), in: s.in}, true, nil
		}
	}
	return stretch{}, false, nil
}

// replay has the streams' producers and transactions take in the batches that are newer than their rows.
func (r *restorer) replay(streams []*rebuilt) error {
	var pieces []*piece
	byID, indexes := map[StreamID]*rebuilt{}, map[string]object.Index{}
	for _, s := range streams {
		byID[s.row.ID] = s
		for _, x := range s.extents {
			if x.End <= s.row.End {
				continue
			}
			if indexes[x.Object.Key] == nil {
				index, err := readIndex(r.t.ctx, r.t.Store, x.Object)
				if err != nil {
					return err
				}
				indexes[x.Object.Key] = index
			}
			pieces = append(pieces, newPiece(&s.row, x.Extent, indexes[x.Object.Key]))
		}
	}
	for load := range inLoads(pieces) {
		r.t.loadPieces(r.t.ctx, load)
		for _, p := range load {
			if p.err != nil && !errors.Is(p.err, ErrDamaged) { // damage is for pico fsck to name
				return p.err
			}
			byID[p.stream.ID].takeIn(p)
		}
	}
	return r.t.ctx.Err()
}

func (s *rebuilt) takeIn(p *piece) {
	for i, data := range p.data {
		for b, rest, err := batch.First(data); err == nil; b, rest, err = batch.First(rest) {
			if b.BaseOffset() >= s.row.End {
				s.epoch, _ = max(s.epoch, b.LeaderEpoch()), s.state.Apply(b, nil, p.runs[i].AppendTime) // it has just been read
			}
		}
	}
	s.state.End = p.End
}

// extend adds what the logs have. It then aborts the transactions that are still open, and skips offsets.
// Even with every log in hand it cannot know the stream's true end: its last records may have been trimmed and deleted.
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
	for _, p := range s.state.Producers() {
		if p.OpenFrom >= 0 {
			r.report(LossAborted, s.row.ID, p.OpenFrom, s.state.End)
		}
	}
	for _, run := range runsAfterLoss(s.row.ID, &s.state, s.used, time.Now().UnixMilli(), skips) {
		if err := s.add(run); err != nil {
			return err
		}
	}
	return nil
}

// follow picks the runs that go on from the stream's end. Where owners disagree the later is
// right: what a log stored after it was fenced was never acknowledged.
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

// order sorts runs by epoch, and then by offset. A mirrored batch has its source's epoch, whichever
// log it is in, and one that stands for a gap has none, so it takes that of what is before it.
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
	if run.Length > 0 {
		s.tail.runs, s.tail.bytes = append(s.tail.runs, run), s.tail.bytes+run.Length
	}
	return applyRun(&s.state, run)
}

// reportBefore accounts for the offsets before a stream's new start. What objects still have of
// them was trimmed, or lies before one that is lost, and only an operator can tell which.
func (r *restorer) reportBefore(row catalog.Stream, start int64) {
	first, end := start, row.Start
	for _, s := range r.stored[row.ID] {
		if s.End > row.Start && s.Start < start {
			s.in.hasStrays, first, end = true, min(first, max(s.Start, row.Start)), max(end, min(s.End, start))
		}
	}
	end = max(first, end)
	for _, l := range []Loss{{Kind: LossGone, Start: row.Start, End: first}, {Kind: LossDetached, Start: first, End: end}, {Kind: LossGone, Start: end, End: start}} {
		if l.Start < l.End {
			r.report(l.Kind, row.ID, l.Start, l.End)
		}
	}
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
	restored.Aborted, restored.State = takeAborted(&s.state), s.state.Encode()
	r.Streams = append(r.Streams, restored)
}

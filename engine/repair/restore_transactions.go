package repair

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/checkpoint"
	"github.com/pico/pico/engine/internal/object"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/internal/batch"
)

// The logs end at different moments, so a transaction can have its commit marker in one stream and be open in another. It then
// commits in all of them. If it may have lost records, its groups go back to where they were before it: processing
// some input twice is better than skipping it.

// A commit is a decision, with what the restore has found out about it.
type commit struct {
	catalog.Decision
	// journaled is set if the catalog has the commit, and so its offsets. partial is set if it may have lost records.
	journaled, partial bool
}

// endStreams ends every open transaction, and makes the streams of the logs that were cut short skip.
func (v *recovery) endStreams(own *checkpoint.Span) error {
	progress := v.begin(StepEndStreams)
	commits, err := v.findCommits()
	if err == nil && len(v.cutShort) > 0 {
		err = v.findPartial(commits)
	}
	if err == nil {
		err = v.restoreOffsets(commits)
	}
	if err != nil {
		return err
	}
	var done int64
	return v.checkpointer.EndStreams(v.ctx, own, time.Now, func(row catalog.Stream, owner int64) *checkpoint.Ending {
		done++
		progress(done, v.summary.Streams)
		return &checkpoint.Ending{
			Skip: v.cutShort[owner],
			Skipped: func() {
				end := max(row.Start, row.End)
				v.lose(Loss{Kind: LossGone, Stream: row.ID, Start: end, End: end + batch.SkippedOffsets})
			},
			Commits: func(p state.Producer, open catalog.TransactionID) bool {
				if commits[open] == nil {
					v.lose(Loss{Kind: LossAborted, Stream: row.ID, Start: p.OpenFrom, End: row.End})
				}
				return commits[open] != nil
			},
		}
	})
}

func (v *recovery) findCommits() (map[catalog.TransactionID]*commit, error) {
	journaled, err := v.Catalog.Decisions(v.ctx)
	if err != nil {
		return nil, err
	}
	commits, lastJournaled := map[catalog.TransactionID]*commit{}, map[int64]int64{}
	for _, d := range journaled {
		commits[d.TransactionID] = &commit{Decision: d, journaled: true}
		lastJournaled[d.ProducerID] = max(lastJournaled[d.ProducerID], d.Number)
	}
	for _, encoded := range v.decisions {
		d, err := catalog.DecodeDecision(encoded)
		if err != nil {
			return nil, fmt.Errorf("%w: a transaction's decision: %w", object.ErrDamaged, err)
		}
		if d.Number > lastJournaled[d.ProducerID] { // the catalog has had any other, and its groups may have moved since
			commits[d.TransactionID] = &commit{Decision: d}
		}
	}
	return commits, nil
}

// findPartial marks the commits that lack their marker in a stream whose log was cut short. A marker follows all its
// transaction's records, so a stream that has the marker has them too.
func (v *recovery) findPartial(commits map[catalog.TransactionID]*commit) error {
	const streamsPerStep = 1024
	byStream := map[catalog.StreamID][]*commit{}
	for _, c := range commits {
		for _, id := range c.Streams {
			byStream[id] = append(byStream[id], c)
		}
	}
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(byStream)), streamsPerStep) {
		hasLost, err := v.lossTests(ids)
		if err != nil {
			return err
		}
		for _, id := range ids {
			for _, c := range byStream[id] {
				if hasLost[id] != nil && hasLost[id](c.TransactionID) {
					c.partial = true
					v.lose(Loss{Kind: LossPartial, Stream: id, TransactionalID: string(c.TransactionalID)})
				}
			}
		}
	}
	return nil
}

// lossTests returns, for each of the streams that may have lost records, whether it may have lost a transaction's.
func (v *recovery) lossTests(ids []catalog.StreamID) (map[catalog.StreamID]func(catalog.TransactionID) bool, error) {
	tests := map[catalog.StreamID]func(catalog.TransactionID) bool{}
	for _, id := range ids {
		if id > v.lastStream { // the stream itself is lost, where any other that is missing was deleted
			tests[id] = func(catalog.TransactionID) bool { return true }
		}
	}
	owners, err := v.Catalog.Owners(v.ctx, ids)
	if err != nil {
		return nil, err
	}
	rows, err := v.Catalog.Streams(v.ctx, slices.DeleteFunc(slices.Clone(ids), func(id catalog.StreamID) bool { return !v.cutShort[owners[id]] }))
	for i := 0; i < len(rows) && err == nil; i++ {
		var s state.State
		s, err = checkpoint.WholeState(v.ctx, rows[i], v.Catalog.Archives)
		tests[rows[i].ID] = func(t catalog.TransactionID) bool { return s.LastEndedTransaction(t.ProducerID) < t.Number }
	}
	return tests, err
}

// An offsetCommit is one offset of a commit.
type offsetCommit struct {
	catalog.DecidedOffset
	of *commit
}

func (v *recovery) restoreOffsets(commits map[catalog.TransactionID]*commit) error {
	type position struct {
		group  string
		stream catalog.StreamID
	}
	all := map[position][]offsetCommit{}
	for _, c := range commits {
		if c.journaled && !c.partial {
			continue
		}
		for _, o := range c.Offsets {
			all[position{o.Group, o.Stream}] = append(all[position{o.Group, o.Stream}], offsetCommit{o, c})
		}
	}
	for at, offsets := range all {
		slices.SortFunc(offsets, func(a, b offsetCommit) int {
			return cmp.Or(cmp.Compare(a.Time, b.Time), cmp.Compare(a.of.Number, b.of.Number))
		})
		err := v.Catalog.RestoreOffset(v.ctx, at.group, at.stream, func(current catalog.GroupOffset) catalog.GroupOffset {
			return beforePartial(advance(current, offsets, len(v.cutShort) > 0), offsets)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// advance applies the commits that the catalog lacks, each to the offset that it replaced. Where no commit goes on from the offset,
// the group has also committed outside transactions, or with mayLack a commit is lost, and perhaps its records too.
func advance(current catalog.GroupOffset, offsets []offsetCommit, mayLack bool) catalog.GroupOffset {
	left := slices.DeleteFunc(slices.Clone(offsets), func(o offsetCommit) bool { return o.of.journaled })
	for {
		next := slices.IndexFunc(left, func(o offsetCommit) bool { return o.Previous == current.Offset })
		if next < 0 && !mayLack {
			next = slices.IndexFunc(left, func(o offsetCommit) bool { return o.Time >= current.Time })
		}
		if next < 0 {
			return current
		}
		current = left[next].GroupOffset
		left = slices.Delete(left, next, next+1)
	}
}

// beforePartial moves an offset back to where it was before any commit that may have lost records.
func beforePartial(current catalog.GroupOffset, offsets []offsetCommit) catalog.GroupOffset {
	for _, o := range offsets {
		if o.of.partial && o.Previous < current.Offset {
			current = catalog.GroupOffset{Offset: o.Previous, LeaderEpoch: -1, Time: current.Time}
		}
	}
	return current
}

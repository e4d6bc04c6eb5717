package core

import (
	"cmp"
	"errors"
	"maps"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/pace"
)

// maxGatherBytes is enough dirty records to be worth a pass, whatever a policy says.
const maxGatherBytes = 16 << 20

// compactStreams tends the compacted streams that are due.
func (t *tenure) compactStreams(now int64) error {
	pacer := pace.New()
	maps.DeleteFunc(t.heldStreams, func(_ StreamID, until int64) bool { return until <= now })
	return t.eachChore(true, now, func(chores []catalog.DueStream) error {
		var idle []catalog.UpkeepResult
		for _, c := range chores {
			done := t.retain(c, now)
			due, err := t.planPass(&done, now)
			switch held := t.heldStreams[c.ID]; {
			case held > now:
				done.Due = min(done.Due, held)
				idle = append(idle, done)
			case err != nil:
				idle = append(idle, t.putOff(done, now, err))
			case due > now && (c.Cleaning.TombstonesDue == 0 || c.Cleaning.TombstonesDue > now):
				done.Due = min(done.Due, due, cmp.Or(c.Cleaning.TombstonesDue, catalog.Never))
				idle = append(idle, done)
			default:
				if err := t.compact(done, due <= now, now, pacer); err != nil {
					return err
				}
			}
		}
		defer pacer.Rest(t.ctx)
		return t.tend(idle)
	})
}

// planPass says when the dirty records will be worth a pass, if no more come.
func (t *tenure) planPass(done *catalog.UpkeepResult, now int64) (due int64, _ error) {
	c, rule, cleaning := done.Of, done.Of.Policy.Compaction, &done.Cleaning
	cleaning.Offset = max(cleaning.Offset, c.Start)
	stable, err := stableEnd(c.Stream)
	if err != nil {
		return 0, err
	}
	var dirty, young int64
	ripens := int64(catalog.Never)
	for x, err := range t.extentsOf(c.ID, cleaning.Offset, stable, 64) {
		if err != nil {
			return 0, err
		}
		if x.Start < cleaning.Offset { // a merge has joined clean records with dirty ones
			x.Bytes = 1 + int64(float64(x.Bytes)*float64(x.End-cleaning.Offset)/float64(x.End-x.Start))
		}
		// It is kept, since merging hides the age of an extent's first record.
		cleaning.DirtySince = cmp.Or(cleaning.DirtySince, max(min(x.Time(), now), 1))
		if ripe := later(x.Time(), rule.MinLagMs); dirty > 0 && rule.MinLagMs > 0 && (young > 0 || ripe > now) {
			young, ripens = young+x.Bytes, min(ripens, max(ripe, now+1))
		} else {
			dirty += x.Bytes
		}
	}
	if dirty == 0 {
		cleaning.DirtySince = 0
		return catalog.Never, nil
	}
	wait := cmp.Or(rule.MaxLagMs, catalog.Never)
	switch {
	case float64(dirty) < rule.DirtyRatio*float64(c.Bytes-young):
	case dirty >= min(rule.GatherBytes, maxGatherBytes):
		wait = 0
	default:
		wait = min(wait, rule.GatherMs, t.patienceMs())
	}
	return min(later(cleaning.DirtySince, max(wait, rule.MinLagMs)), ripens), nil
}

// compact makes passes until all the dirty records are seen, and records each. If it
// is not to take those in, its one pass only drops tombstones. The next round plans anew.
func (t *tenure) compact(done catalog.UpkeepResult, takeDirty bool, now int64, pacer *pace.Pacer) error {
	stream := done.Of.Stream
	for more := true; more; {
		p := pass{t: t, stream: &stream, rule: *stream.Policy.Compaction, now: now, Cleaning: done.Cleaning, pacer: pacer}
		err := p.run(takeDirty)
		next := done
		switch next.Due, more = now+1, err == nil && p.keysFull; {
		case err == nil:
			done.Cleaning, next.Cleaning = p.Cleaning, p.Cleaning
			t.bypassTail(stream.ID, p.Offset)
		case errors.Is(err, ErrFenced) || t.ctx.Err() != nil:
			return err
		case !errors.Is(err, catalog.ErrConflict):
			next, t.heldStreams[stream.ID] = t.putOff(done, now, err), now+t.patienceMs()
		}
		if err := t.tend([]catalog.UpkeepResult{next}); err != nil {
			return err
		}
	}
	return nil
}

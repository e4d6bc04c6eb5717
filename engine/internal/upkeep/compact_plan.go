package upkeep

import (
	"cmp"
	"errors"
	"maps"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/pace"
	"github.com/pico/pico/engine/internal/state"
)

// maxGatherBytes is enough dirty records to be worth a pass, whatever a policy says.
const maxGatherBytes = 16 << 20

// A compactor decides when each compacted stream gets a [pass]. Dirty records are those that no pass has seen yet.
type compactor struct {
	// postponed has, for each stream whose last pass failed, the time until which it gets no other pass.
	postponed map[catalog.StreamID]int64
}

// compactDue applies retention to the compacted streams that are due, and compacts those that are worth it.
func (c compactor) compactDue(r *round) error {
	pacer := pace.New()
	maps.DeleteFunc(c.postponed, func(_ catalog.StreamID, until int64) bool { return until <= r.now })
	return eachDue(r, true, func(streams []catalog.DueStream) error {
		var waiting []catalog.UpkeepResult
		for _, stream := range streams {
			result := retain(r, stream)
			passDue, err := planPass(r, &result)
			tombstonesDue := cmp.Or(stream.Cleaning.TombstonesDue, catalog.Never)
			switch until := c.postponed[stream.ID]; {
			case until > r.now:
				result.Due = min(result.Due, until)
				waiting = append(waiting, result)
			case err != nil:
				waiting = append(waiting, postpone(r, result, err))
			case passDue > r.now && tombstonesDue > r.now:
				result.Due = min(result.Due, passDue, tombstonesDue)
				waiting = append(waiting, result)
			default:
				if err := c.compact(r, result, passDue <= r.now, pacer); err != nil {
					return err
				}
			}
		}
		defer pacer.Rest(r.ctx)
		return record(r, waiting)
	})
}

// planPass returns when the stream's dirty records will be worth a pass, if no more are appended.
func planPass(r *round, result *catalog.UpkeepResult) (due int64, _ error) {
	stream, rule, cleaning := result.Of, result.Of.Policy.Compaction, &result.Cleaning
	cleaning.Offset = max(cleaning.Offset, stream.Start)
	stable, err := state.StableEnd(stream.Stream)
	if err != nil {
		return 0, err
	}
	// Young bytes are dirty, but within the policy's MinLagMs until youngUntil.
	var dirty, young int64
	youngUntil := int64(catalog.Never)
	for x, err := range r.extents(stream.ID, cleaning.Offset, stable, 64) {
		if err != nil {
			return 0, err
		}
		if x.Start < cleaning.Offset { // a merge has joined clean records with dirty ones
			x.Bytes = 1 + int64(float64(x.Bytes)*float64(x.End-cleaning.Offset)/float64(x.End-x.Start))
		}
		// This time is stored, because a merge would hide the age of the extent's first record.
		cleaning.DirtySince = cmp.Or(cleaning.DirtySince, max(min(x.Time(), r.now), 1))
		if oldEnough := later(x.Time(), rule.MinLagMs); dirty > 0 && rule.MinLagMs > 0 && (young > 0 || oldEnough > r.now) {
			young, youngUntil = young+x.Bytes, min(youngUntil, max(oldEnough, r.now+1))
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
	case float64(dirty) < rule.DirtyRatio*float64(stream.Bytes-young):
	case dirty >= min(rule.GatherBytes, maxGatherBytes):
		wait = 0
	default:
		wait = min(wait, rule.GatherMs, r.postponeMs())
	}
	return min(later(cleaning.DirtySince, max(wait, rule.MinLagMs)), youngUntil), nil
}

// compact makes passes until all the dirty records have been seen, and records each pass. Without takeDirty
// it makes one pass, which only drops tombstones. The stream is due again in the next round, which plans afresh.
func (c compactor) compact(r *round, result catalog.UpkeepResult, takeDirty bool, pacer *pace.Pacer) error {
	stream := result.Of.Stream
	for more := true; more; {
		p := pass{round: r, stream: &stream, rule: *stream.Policy.Compaction, Cleaning: result.Cleaning, pacer: pacer}
		err := p.run(takeDirty)
		next := result
		next.Due, more = r.now+1, err == nil && p.keysFull
		switch {
		case err == nil:
			result.Cleaning, next.Cleaning = p.Cleaning, p.Cleaning
			r.Streams.MarkCompacted(stream.ID, p.Offset)
		case errors.Is(err, catalog.ErrFenced) || r.ctx.Err() != nil:
			return err
		case !errors.Is(err, catalog.ErrConflict):
			next, c.postponed[stream.ID] = postpone(r, result, err), r.now+r.postponeMs()
		}
		if err := record(r, []catalog.UpkeepResult{next}); err != nil {
			return err
		}
	}
	return nil
}

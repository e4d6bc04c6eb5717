package upkeep

import (
	"math"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/pace"
	"github.com/pico/pico/engine/internal/state"
	"github.com/pico/pico/engine/internal/work"
)

// eachDue calls visit with pages of the streams that are due: either the compacted streams, or the others.
func eachDue(r *round, compacted bool, visit func([]catalog.DueStream) error) error {
	q := catalog.DueQuery{Log: r.Log, Compacted: compacted, By: r.now, AfterDue: math.MinInt64, Limit: streamsPerStep}
	for {
		due, err := ask(r, "find streams that are due", func() ([]catalog.DueStream, error) { return r.Catalog.DueStreams(r.ctx, q) })
		if err != nil || len(due) == 0 {
			return err
		}
		if err := visit(due); err != nil {
			return err
		}
		last := due[len(due)-1]
		q.AfterDue, q.AfterID = last.Due, last.ID
	}
}

// applyRetention handles the streams that are not compacted.
func applyRetention(r *round) error {
	pacer := pace.New()
	return eachDue(r, false, func(due []catalog.DueStream) error {
		defer pacer.Rest(r.ctx)
		results := make([]catalog.UpkeepResult, len(due))
		for i, stream := range due {
			results[i] = retain(r, stream)
		}
		return record(r, results)
	})
}

// retain decides where a stream now starts, and which of its producers it forgets. As in
// Kafka, it stops at the first extent that must stay, however old the next ones are.
func retain(r *round, stream catalog.DueStream) catalog.UpkeepResult {
	result := catalog.UpkeepResult{Of: stream, Start: stream.Start, State: stream.State, Cleaning: stream.Cleaning, Due: catalog.Never}
	if s, err := state.OfRow(stream.Stream); err == nil { // a damaged row is reported to whoever uses the stream
		s.Expire(r.now)
		result.State, result.Due = s.Encode(), s.Expiry()
		_, result.DropsArchive = s.ChangedArchive()
	}
	policy, surplus := stream.Policy, int64(0)
	if policy.RetentionBytes != nil {
		surplus = stream.Bytes - *policy.RetentionBytes
	} else if policy.RetentionMs == nil {
		return result
	}
	for x, err := range r.extents(stream.ID, stream.Start, stream.End, 8) {
		if err != nil {
			return postpone(r, result, err)
		}
		expiry := int64(catalog.Never)
		if policy.RetentionMs != nil {
			expiry = later(x.Time()+1, *policy.RetentionMs)
		}
		if expiry > r.now && surplus < x.Bytes {
			result.Due = min(result.Due, expiry)
			break
		}
		result.Start, surplus = x.End, surplus-x.Bytes
	}
	return result
}

// postpone keeps one stream's failure from holding up the others.
func postpone(r *round, result catalog.UpkeepResult, cause error) catalog.UpkeepResult {
	if r.ctx.Err() == nil {
		r.Logger.Error("Upkeep has put off a stream", "stream", result.Of.ID, "error", cause)
	}
	result.Due = min(result.Due, r.now+r.postponeMs())
	return result
}

// record writes results to the catalog, and tells the loaded streams where they now start.
func record(r *round, results []catalog.UpkeepResult) error {
	err := r.Retrier.Do(r.ctx, work.Upkeep, "record upkeep", func() error { return r.Catalog.RecordUpkeep(r.ctx, r.Log, results) })
	if err != nil {
		return err
	}
	var trimmed []catalog.StreamID
	for _, result := range results {
		if result.Start > result.Of.Start && r.Streams.IsLoaded(result.Of.ID) {
			trimmed = append(trimmed, result.Of.ID)
		}
	}
	rows, err := r.readStreams(trimmed) // the catalog may have skipped some results
	for _, row := range rows {
		r.Streams.RaiseStart(row.ID, row.Start)
	}
	return err
}

// pruneExtents drops the extents of what was trimmed or deleted.
func pruneExtents(r *round) (err error) {
	for from, pacer := catalog.StreamID(1), pace.New(); from != 0 && err == nil; pacer.Rest(r.ctx) {
		from, err = ask(r, "drop unused extents", func() (catalog.StreamID, error) { return r.Catalog.PruneExtents(r.ctx, r.Log, from) })
		r.ObjectsDied()
	}
	return err
}

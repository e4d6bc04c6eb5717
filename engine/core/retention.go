package core

import (
	"context"
	"math"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/pace"
)

// eachChore calls visit with pages of the streams that are due by now.
func (t *tenure) eachChore(compacted bool, now int64, visit func([]catalog.DueStream) error) error {
	q := catalog.DueQuery{Log: t.number, Compacted: compacted, By: now, AfterDue: math.MinInt64, Limit: choresPerStep}
	for {
		chores, err := ask(t, "find streams that are due", func(ctx context.Context) ([]catalog.DueStream, error) { return t.Catalog.DueStreams(ctx, q) })
		if err != nil || len(chores) == 0 {
			return err
		}
		if err := visit(chores); err != nil {
			return err
		}
		last := chores[len(chores)-1]
		q.AfterDue, q.AfterID = last.Due, last.ID
	}
}

// tendStreams applies retention to the streams that are not compacted.
func (t *tenure) tendStreams(now int64) error {
	pacer := pace.New()
	return t.eachChore(false, now, func(chores []catalog.DueStream) error {
		defer pacer.Rest(t.ctx)
		done := make([]catalog.UpkeepResult, len(chores))
		for i, c := range chores {
			done[i] = t.retain(c, now)
		}
		return t.tend(done)
	})
}

// retain decides where a stream starts, and which of its producers it forgets. As in
// Kafka, it stops at the first extent that must stay, however old the next ones are.
func (t *tenure) retain(c catalog.DueStream, now int64) catalog.UpkeepResult {
	done := catalog.UpkeepResult{Of: c, Start: c.Start, State: c.State, Cleaning: c.Cleaning, Due: catalog.Never}
	if s, err := decodeState(c.Stream); err == nil { // else whoever uses the stream is told
		s.Expire(now)
		done.State, done.Due = s.Encode(), s.Expiry()
	}
	p, surplus := c.Policy, int64(0)
	if p.RetentionBytes != nil {
		surplus = c.Bytes - *p.RetentionBytes
	} else if p.RetentionMs == nil {
		return done
	}
	for x, err := range t.extentsOf(c.ID, c.Start, c.End, 8) {
		if err != nil {
			return t.putOff(done, now, err)
		}
		expiry := int64(catalog.Never)
		if p.RetentionMs != nil {
			expiry = later(x.Time()+1, *p.RetentionMs)
		}
		if expiry > now && surplus < x.Bytes {
			done.Due = min(done.Due, expiry)
			break
		}
		done.Start, surplus = x.End, surplus-x.Bytes
	}
	return done
}

// putOff keeps one stream's trouble from holding up the others.
func (t *tenure) putOff(done catalog.UpkeepResult, now int64, cause error) catalog.UpkeepResult {
	if t.ctx.Err() == nil {
		t.Logger.Error("Upkeep has put off a stream", "stream", done.Of.ID, "error", cause)
	}
	done.Due = min(done.Due, now+t.patienceMs())
	return done
}

// tend records chores, and tells the loaded streams where they now start.
func (t *tenure) tend(done []catalog.UpkeepResult) error {
	if err := t.step("record upkeep", func(ctx context.Context) error { return t.Catalog.RecordUpkeep(ctx, t.number, done) }); err != nil {
		return err
	}
	var trimmed []StreamID
	for _, d := range done {
		if d.Start > d.Of.Start && t.streams.get(d.Of.ID) != nil {
			trimmed = append(trimmed, d.Of.ID)
		}
	}
	rows, err := t.readStreams(trimmed)
	for _, row := range rows {
		t.raiseStart(row.ID, row.Start)
	}
	return err
}

func (t *tenure) readStreams(ids []StreamID) ([]catalog.Stream, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	return ask(t, "read streams", func(ctx context.Context) ([]catalog.Stream, error) { return t.Catalog.Streams(ctx, ids) })
}

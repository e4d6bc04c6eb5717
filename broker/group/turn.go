package group

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"
)

// turn collects what a batch of calls changes in one group, and the answers that wait for the write.
type turn struct {
	*groupState
	now    time.Time
	change Change
	staged []stagedCommit

	// answers wait for the write. saveErr is the same as writeErr, but nil if the group could stay loaded, as it can
	// when only a commit failed.
	answers    []func(saveErr, writeErr error)
	rejections []func() // do not depend on the write
}

// runCalls starts a turn, and runs the calls on a loaded group.
func runCalls(g *groupState, calls []call) *turn {
	now := time.Now()
	t := &turn{groupState: g, now: now, change: Change{GroupID: g.id, Time: now}}
	// A group that has just been loaded may have members whose sessions ended long ago.
	if t.deadline.IsZero() {
		t.members.expire(t)
	}
	for _, c := range calls {
		c.run(t)
	}
	// Expiry comes after the calls, so that no member is evicted whose heartbeat was queued behind a slow write.
	if !t.deadline.IsZero() && !now.Before(t.deadline) {
		t.members.expire(t)
	}
	return t
}

// write makes the turn's one write, if anything has changed.
func (t *turn) write() error {
	logged := t.members.flush(t)
	t.setCharge(t.members.Bytes())
	t.change.Offsets = lastInEachStream(t.change.Offsets)
	t.change.Overwrites = t.streak.overwrites(&t.change)
	offsets := len(t.change.Offsets) + len(t.change.DropOffsets)
	if !t.change.changesMembership() && offsets == 0 && t.change.ExpireBefore.IsZero() {
		return nil
	}
	ctx, cancel := writeContext(offsets)
	defer cancel()
	err := t.store.Write(ctx, t.lease, t.change)
	t.streak.extend(&t.change, err)
	if err != nil {
		return err
	}
	t.stored = t.stored || t.change.Keeps()
	if logged != nil {
		t.logger.LogAttrs(ctx, slog.LevelInfo, "group changed", slices.Insert(logged, 0, slog.String("group", t.id))...)
	}
	return nil
}

func lastInEachStream(offsets []Offset) []Offset {
	slices.SortStableFunc(offsets, func(a, b Offset) int { return cmp.Compare(a.Stream, b.Stream) })
	last := offsets[:0]
	for i, o := range offsets {
		if i+1 == len(offsets) || offsets[i+1].Stream != o.Stream {
			last = append(last, o)
		}
	}
	return last
}

// writeContext allows more time for every thousand offsets, so that a very large commit can succeed.
func writeContext(offsets int) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), storeTimeout+time.Duration(offsets/1000)*250*time.Millisecond)
}

// finish stages the transactions' offsets and sends the answers, given the error from [turn.write].
func (t *turn) finish(cause error) {
	t.writeStaged()
	var saveErr error
	writeErr := publicError(cause)
	switch {
	case writeErr != nil && t.change.changesMembership(), errors.Is(writeErr, ErrNotCoordinator):
		saveErr = writeErr
		parked := t.unload(saveErr)
		if parked+len(t.answers) == 0 { // no caller will report the error
			t.logger.Warn("cannot save a group", "group", t.id, "error", cause)
		}
	case t.members.Vacant():
		t.summary.Store(nil)
	default:
		t.summary.Store(new(t.members.summarize(t.id)))
	}
	for _, answer := range t.rejections {
		answer()
	}
	for _, answer := range t.answers {
		answer(saveErr, writeErr)
	}
}

// whenSaved calls answer once the membership that the answer depends on is durable, or calls fail.
func (t *turn) whenSaved(answer func(), fail func(error)) {
	t.answers = append(t.answers, func(saveErr, _ error) {
		if saveErr != nil {
			fail(saveErr)
		} else {
			answer()
		}
	})
}

func (p *Pending[T]) resolveWhenSaved(t *turn, result T, err error) {
	t.whenSaved(func() { p.resolve(result, err) }, p.fail)
}

func (p *Pending[T]) resolveWhenWritten(t *turn, result T) {
	t.answers = append(t.answers, func(_, writeErr error) { p.resolve(result, writeErr) })
}

// reject fails a call at the end of the turn.
func (t *turn) reject(fail func(error), err error) {
	t.rejections = append(t.rejections, func() { fail(err) })
}

// exists reports whether the group has ever had a member or a commit.
func (t *turn) exists() bool {
	return t.stored || t.change.Convert || t.change.Keeps() || !t.members.Vacant()
}

package core

import (
	"context"
	"errors"
	"time"

	"github.com/pico/pico/engine/internal/pace"
)

// Upkeep is two loops that wake each interval, and ask the catalog what is due.
//
// The light one only moves rows: it applies retention, and drops the extents of
// what was trimmed or deleted. The heavy one moves bytes: it purges, merges and
// compacts. It may take long, and retention must not wait for it.
//
// Each step is one conditional transaction, so either loop can be killed anywhere,
// and can lose a race with the other. Neither deletes anything: they leave objects
// dead, for the collector.

const (
	// patienceIntervals is how long what is seldom worth doing waits: compacting a
	// few records, or another try at an object that could not be read.
	patienceIntervals = 60
	choresPerStep     = 256
)

func (t *tenure) lightUpkeep() error {
	return t.eachInterval(func(now int64) error { return errors.Join(t.tendStreams(now), t.tidy()) })
}

func (t *tenure) heavyUpkeep() error {
	t.heldStreams = map[StreamID]int64{}
	orphans := orphanSchedule{last: t.Now()}
	return t.eachInterval(func(now int64) error {
		if disk := t.disks.data; disk.isCrowded() {
			if err := t.purgeForSpace(now); err != nil || disk.roomToSpare(0) != nil {
				return err
			}
		}
		return errors.Join(t.purge(now), t.mergeGenerations(now), t.compactStreams(now), orphans.searchIfDue(t))
	})
}

// eachInterval ends the tenure only if that has no right to go on. After any other
// failure the next round starts afresh.
func (t *tenure) eachInterval(round func(now int64) error) error {
	var diskTick <-chan time.Time
	if t.disks.data != nil {
		diskTick = time.Tick(diskInterval)
	}
	for tick := time.Tick(t.UpkeepInterval); ; {
		select {
		case <-tick:
		case <-diskTick:
			if !t.disks.data.isCrowded() {
				continue
			}
		case <-t.ctx.Done():
			return nil
		}
		switch err := round(t.Now().UnixMilli()); {
		case errors.Is(err, ErrFenced):
			return err
		case isNoSpace(err) && t.disks.data.isCrowded(): // that has been logged
		case err != nil && t.ctx.Err() == nil:
			t.Logger.Error("A round of upkeep failed", "error", err)
		}
	}
}

// step repeats a call of upkeep's, which is no reason to call the node unready.
func (t *tenure) step(what string, call func(context.Context) error) error {
	return t.persist(t.ctx, upkeepWork, what, func() error { return call(t.ctx) })
}

// ask is step for a call with an answer.
func ask[T any](t *tenure, what string, call func(context.Context) (T, error)) (answer T, err error) {
	err = t.step(what, func(ctx context.Context) (err error) {
		answer, err = call(ctx)
		return err
	})
	return answer, err
}

func (t *tenure) patienceMs() int64 { return patienceIntervals * t.UpkeepInterval.Milliseconds() }

func (t *tenure) tidy() (err error) {
	for from, pacer := StreamID(1), pace.New(); from != 0 && err == nil; pacer.Rest(t.ctx) {
		from, err = ask(t, "drop unused extents", func(ctx context.Context) (StreamID, error) { return t.Catalog.PruneExtents(ctx, t.number, from) })
		notify(t.litter.signal)
	}
	return err
}

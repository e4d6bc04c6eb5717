// Package upkeep applies retention, compacts streams, merges small extents, and rewrites objects that hold deleted
// records. It may call the data store and the catalog. It reaches streams in memory only through [Streams],
// so it cannot affect an append.
//
// Its invariants:
//
//   - It finds its work through the catalog's indexes, never by visiting every stream.
//   - Each step is one conditional transaction. So a step can be killed anywhere, and can lose a race with another.
//   - It deletes nothing from the store. It leaves objects dead in the catalog, for package garbage.
//   - It rests for as long as it has worked (package pace), so that clients keep half of the machine.
//
// Two loops wake each interval. [RunLight] only changes rows: it applies retention, and drops the extents of what was
// trimmed or deleted. [RunHeavy] moves bytes: it purges, merges and compacts. That can take long, and retention must not wait for it.
package upkeep

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/dataobj"
	"github.com/pico/pico/engine/internal/disk"
	"github.com/pico/pico/engine/internal/work"
)

const (
	// postponeIntervals is how many intervals to wait with work that is seldom worth doing: compacting
	// a few records, or another try at an object that could not be read.
	postponeIntervals = 60
	streamsPerStep    = 256
)

// Streams is what upkeep asks of the streams in memory, and tells them.
type Streams interface {
	// Owns reports whether the log owns the stream's shard.
	Owns(id catalog.StreamID) bool
	IsLoaded(id catalog.StreamID) bool
	// RaiseStart says that the catalog now has this start for the stream.
	RaiseStart(id catalog.StreamID, start int64)
	// MarkCompacted says that the store has fewer records before the offset than memory may have.
	MarkCompacted(id catalog.StreamID, offset int64)
}

// Config is what the upkeep of one log works with. Upkeep never changes it.
type Config struct {
	// Writer has the log's number, the data store and its disk, and the catalog.
	*dataobj.Writer
	Objects dataobj.Reader
	Streams Streams
	// ObjectsDied is called after a step that may have left objects dead.
	ObjectsDied func()

	Interval, PurgeAfter time.Duration
	KeyMapBytes          int64
	Now                  func() time.Time
	Logger               *slog.Logger
}

// A round is one wake-up of a loop. It holds no state that changes.
type round struct {
	Config
	ctx context.Context
	// now is when the round began, in Unix milliseconds.
	now int64
}

// RunLight runs the loop that only changes rows. It returns an error only if the log has been fenced.
func RunLight(ctx context.Context, c Config) error {
	return eachRound(ctx, c, func(r *round) error { return errors.Join(applyRetention(r), pruneExtents(r)) })
}

// RunHeavy runs the loop that moves bytes, and calls afterRound at the end of each round that had room to work.
// It returns an error only if the log has been fenced.
func RunHeavy(ctx context.Context, c Config, afterRound func() error) error {
	compactor := compactor{postponed: map[catalog.StreamID]int64{}}
	return eachRound(ctx, c, func(r *round) error {
		if c.Disk.NearlyFull() {
			if err := purgeForSpace(r); err != nil || c.Disk.RoomToSpare(0) != nil {
				return err
			}
		}
		return errors.Join(purge(r), mergeGenerations(r), compactor.compactDue(r), afterRound())
	})
}

// eachRound logs a round that fails, and starts the next one afresh.
func eachRound(ctx context.Context, c Config, run func(*round) error) error {
	var diskTick <-chan time.Time
	if c.Disk != nil {
		diskTick = time.Tick(disk.Interval)
	}
	for tick := time.Tick(c.Interval); ; {
		select {
		case <-tick:
		case <-diskTick:
			if !c.Disk.NearlyFull() {
				continue
			}
		case <-ctx.Done():
			return nil
		}
		switch err := run(&round{c, ctx, c.Now().UnixMilli()}); {
		case errors.Is(err, catalog.ErrFenced):
			return err
		case disk.IsFull(err) && c.Disk.NearlyFull(): // the disk's watcher logs that
		case err != nil && ctx.Err() == nil:
			c.Logger.Error("A round of upkeep failed", "error", err)
		}
	}
}

// ask retries a call to the catalog. Its failures do not make the node unready.
func ask[T any](r *round, what string, call func() (T, error)) (T, error) {
	return work.Ask(r.ctx, r.Retrier, work.Upkeep, what, call)
}

func (r *round) finder() dataobj.Finder {
	return dataobj.Finder{Catalog: r.Catalog, Retrier: r.Retrier}
}

func (r *round) extents(id catalog.StreamID, from, until int64, pageSize int) iter.Seq2[catalog.Extent, error] {
	return r.finder().Extents(r.ctx, catalog.Range{Stream: id, From: from, Until: until}, pageSize)
}

func (r *round) readStreams(ids []catalog.StreamID) ([]catalog.Stream, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	return ask(r, "read streams", func() ([]catalog.Stream, error) { return r.Catalog.Streams(r.ctx, ids) })
}

// unlessCollected turns the error of a read into a conflict if the object is no longer live.
// The read was then slower than the grace period, and the collector has deleted the object.
func (r *round) unlessCollected(key string, cause error) error {
	live, err := ask(r, "look up an object", func() (bool, error) { return r.Catalog.IsLive(r.ctx, key) })
	if err == nil && !live {
		return fmt.Errorf("%w: object %s is no longer in use", catalog.ErrConflict, key)
	}
	return cause
}

func (r *round) postponeMs() int64 { return postponeIntervals * r.Interval.Milliseconds() }

// later adds milliseconds to a time, and stops at [catalog.Never].
func later(time, ms int64) int64 { return time + min(ms, catalog.Never-max(time, 0)) }

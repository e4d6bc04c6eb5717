package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

const (
	// roundLength is how often new topics, trims and groups' offsets are looked for.
	roundLength = 5 * time.Second
	// heldBytes bounds what has been fetched and not yet acknowledged.
	heldBytes       = 48 << 20
	mostFetchBytes  = 8 << 20
	leastFetchBytes = 1 << 20
	// MemoryBytes is enough for a copy.
	MemoryBytes = 200 << 20
)

type progress struct{ bytes, copied, lag atomic.Int64 }

// Progress is how many bytes and offsets have been copied, and how many offsets are left. Any goroutine may ask.
func (m *Migration) Progress() (bytes, copied, lag int64) {
	return m.progress.bytes.Load(), m.progress.copied.Load(), max(m.progress.lag.Load(), 0)
}

// Copy returns when it has caught up. With follow it returns when ctx ends. It comes after [Migration.Plan].
func (m *Migration) Copy(ctx context.Context, follow bool) error {
	if err := m.persist(ctx, patience, func() error { return m.copyACLs(ctx) }); err != nil {
		return err
	}
	topics, err := m.catchUp(ctx, follow)
	if err != nil && (!follow || ctx.Err() == nil) {
		return err
	}
	m.config.Say("Copied %s, of %s.", humanize.IBytes(uint64(m.progress.bytes.Load())), count(len(that(mirroring, topics)), "topic"))
	return faults(topics)
}

// catchUp returns the last survey. That is from after the last write, unless there is an error.
func (m *Migration) catchUp(ctx context.Context, follow bool) (topics []*topic, _ error) {
	within, limiter := patience, rate.NewLimiter(rate.Inf, 0)
	if follow {
		within = math.MaxInt64
	}
	if limit := m.config.BytesPerSecond; limit > 0 {
		limiter = rate.NewLimiter(rate.Limit(limit), int(min(limit/4+1, mostFetchBytes)))
	}
	for done, caughtUp := false, false; !done; {
		err := m.persist(ctx, within, func() error {
			began := time.Now()
			found, err := m.prepare(ctx)
			if err != nil {
				return err
			}
			if topics, done = found, caughtUp && !follow; done {
				return nil
			}
			// A survey of very many partitions must not take most of the time.
			was, length := caughtUp, max(roundLength, 2*time.Since(began))
			if caughtUp, err = m.transfer(ctx, partitionsOf(that(mirroring, topics)), length, follow, limiter); follow && caughtUp && !was {
				m.sayOnce("Caught up, and following.")
			}
			return cmp.Or(ctx.Err(), err)
		})
		if err != nil {
			return topics, err
		}
	}
	return topics, nil
}

// prepare does all that a round does, but for the records.
func (m *Migration) prepare(ctx context.Context) (topics []*topic, err error) {
	for changed := true; changed; {
		if topics, err = m.survey(ctx); err == nil {
			changed, err = m.shape(ctx, topics, false)
		}
		if err != nil {
			return nil, err
		}
		if changed {
			time.Sleep(metadataAge)
		}
	}
	copying := that(mirroring, topics)
	if err := cmp.Or(m.publishSurveyed(ctx, partitionsOf(copying)), m.trim(ctx, partitionsOf(copying))); err != nil {
		return nil, err
	}
	// A copy that was running during a cutover may have put them back.
	if done := that(moved, topics); slices.ContainsFunc(partitionsOf(done), func(p *partition) bool { return p.position != nil }) {
		m.forgetPositions(ctx, done)
	}
	// Groups that cannot be had for now must not hold the records up. The cutover insists on them.
	if _, err := m.copyOffsets(ctx, copying); err != nil && ctx.Err() == nil {
		m.sayOnce("Not all groups' offsets were copied: %v", err)
	}
	return topics, nil
}

// A round is the lanes that copy for a while, one from each of the source's brokers.
type round struct {
	*Migration
	follow     bool
	ends       time.Time
	fetchBytes int64
	held       *semaphore.Weighted
	limiter    *rate.Limiter
	writes     sync.WaitGroup
}

// transfer reports whether every partition has reached the end that it had in the survey. It fails
// if none of those that have not has moved, unless the source's quota is why.
func (m *Migration) transfer(ctx context.Context, partitions []*partition, length time.Duration, follow bool, limiter *rate.Limiter) (caughtUp bool, _ error) {
	var flows []*flow
	var lag int64
	lanes := map[int32][]*flow{}
	for _, p := range partitions {
		f, leader := m.newFlow(p), p.source.Partitions[p.index].Leader
		if flows = append(flows, f); p.unknown == nil {
			lanes[leader], lag = append(lanes[leader], f), lag+p.lag()
		}
	}
	m.progress.lag.Store(lag)
	r := &round{Migration: m, follow: follow, ends: time.Now().Add(length), held: semaphore.NewWeighted(heldBytes), limiter: limiter}
	r.fetchBytes = min(max(heldBytes/int64(2*len(lanes)+1), leastFetchBytes), mostFetchBytes)
	if limiter.Limit() != rate.Inf {
		r.fetchBytes = min(r.fetchBytes, int64(limiter.Burst()))
	}
	var running, publishing sync.WaitGroup
	for leader, lane := range lanes {
		running.Go(func() { r.run(ctx, leader, lane) })
	}
	written := make(chan struct{})
	publishing.Go(func() { m.publishUntil(ctx, written, flows) })
	running.Wait()
	r.writes.Wait()
	close(written)
	if publishing.Wait(); follow {
		_ = sleep(ctx, min(time.Until(r.ends), retryPause)) // if it had nothing to do
	}
	return outcome(flows)
}

func outcome(flows []*flow) (caughtUp bool, stuck error) {
	caughtUp, advanced := true, false
	for _, f := range flows {
		if failure := f.failure(); errors.Is(failure, errGivenUp) || f.unknown == nil && f.written.Load() >= f.from.end {
			continue
		} else if caughtUp = false; f.written.Load() > f.to.end || f.throttled && failure == nil {
			advanced = true
		} else {
			stuck = cmp.Or(stuck, failure, fmt.Errorf("the source gives nothing for %v at offset %d, and ends at %d", f.partition, f.next, f.from.end))
		}
	}
	if advanced {
		return false, nil
	}
	return caughtUp, stuck
}

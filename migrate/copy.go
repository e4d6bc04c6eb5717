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

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/dustin/go-humanize"

	"github.com/pico/pico/internal/retry"
)

const (
	// roundLength is how often the copy looks for new topics, trims and committed offsets.
	roundLength = 5 * time.Second
	// heldBytes bounds what has been fetched and not yet acknowledged.
	heldBytes       = 48 << 20
	mostFetchBytes  = 8 << 20
	leastFetchBytes = 1 << 20
	// MemoryBytes is how much memory a copy needs.
	MemoryBytes = 200 << 20
)

type progress struct{ bytes, copied, lag atomic.Int64 }

// A recordCopier copies batches byte for byte, at the same offsets.
//
// Each write names the end offset that it expects on Pico, which rejects it otherwise. So a write that is repeated or
// out of order can never store a record twice or leave a hole.
//
// The copy runs in rounds. A round starts with a survey, syncs topics and groups, and then runs one lane for each
// source broker. A lane fetches while its earlier fetches are still being written. After a failure a partition sits out
// the rest of the round, and the next survey finds where it ends on Pico.
type recordCopier struct {
	clusters
	bytesPerSecond int64
	progress       *progress
	surveyor       *surveyor
	topics         *topicCopier
	groups         *groupCopier
	positions      *positionStore
}

func (c *recordCopier) run(ctx context.Context, follow bool) error {
	topics, err := c.catchUp(ctx, follow)
	if err != nil && (!follow || ctx.Err() == nil) {
		return err
	}
	c.say("Copied %s, of %s.", humanize.IBytes(uint64(c.progress.bytes.Load())), count(len(inStage(mirroring, topics)), "topic"))
	return faults(topics)
}

// catchUp runs rounds until it has caught up, and returns the last survey. Unless there is an error, that survey was
// made after the last write.
func (c *recordCopier) catchUp(ctx context.Context, follow bool) (topics []*topic, _ error) {
	within, limiter := retryTimeout, rate.NewLimiter(rate.Inf, 0)
	if follow {
		within = math.MaxInt64
	}
	if limit := c.bytesPerSecond; limit > 0 {
		limiter = rate.NewLimiter(rate.Limit(limit), int(min(limit/4+1, mostFetchBytes)))
	}
	for done, caughtUp := false, false; !done; {
		err := c.retry(ctx, within, func() error {
			began := time.Now()
			found, err := c.prepare(ctx)
			if err != nil {
				return err
			}
			topics, done = found, caughtUp && !follow
			if done {
				return nil
			}
			// A survey of very many partitions must not take most of the time.
			was, length := caughtUp, max(roundLength, 2*time.Since(began))
			caughtUp, err = c.transfer(ctx, partitionsOf(inStage(mirroring, topics)), length, follow, limiter)
			if follow && caughtUp && !was {
				c.sayOnce("Caught up, and following.")
			}
			return cmp.Or(ctx.Err(), err)
		})
		if err != nil {
			return topics, err
		}
	}
	return topics, nil
}

// prepare does all of a round's work except copying records.
func (c *recordCopier) prepare(ctx context.Context) (topics []*topic, err error) {
	for changed := true; changed; {
		if topics, err = c.surveyor.survey(ctx); err == nil {
			changed, err = c.topics.sync(ctx, topics, false)
		}
		if err != nil {
			return nil, err
		}
		if changed {
			time.Sleep(metadataAge)
		}
	}
	copying := inStage(mirroring, topics)
	partitions := partitionsOf(copying)
	ends := func(i int) (int64, int64) { return partitions[i].to.end, partitions[i].from.end }
	if err := cmp.Or(c.positions.publish(ctx, partitions, ends), c.topics.trim(ctx, partitions)); err != nil {
		return nil, err
	}
	// A copy that was running during a cutover may have committed these positions again.
	if done := inStage(moved, topics); slices.ContainsFunc(partitionsOf(done), func(p *partition) bool { return p.position != nil }) {
		c.positions.forget(ctx, done)
	}
	// A group that is unavailable must not hold up the records. The cutover requires every group.
	if _, err := c.groups.copy(ctx, copying); err != nil && ctx.Err() == nil {
		c.sayOnce("Not all groups' offsets were copied: %v", err)
	}
	return topics, nil
}

// A round copies records for a limited time, with one lane for each source broker.
type round struct {
	clusters
	progress   *progress
	giveUp     func(*topic, error) error
	follow     bool
	ends       time.Time
	fetchBytes int64
	held       *semaphore.Weighted
	limiter    *rate.Limiter
	writes     sync.WaitGroup
}

// transfer runs a round, and reports whether every partition has reached the end that the survey found. It returns an
// error if none of the remaining partitions made progress, unless the source's quota is the reason.
func (c *recordCopier) transfer(ctx context.Context, partitions []*partition, length time.Duration, follow bool,
	limiter *rate.Limiter) (caughtUp bool, _ error) {
	var flows []*flow
	var lag int64
	lanes := map[int32][]*flow{}
	for _, p := range partitions {
		f, leader := c.newFlow(p), p.source.Partitions[p.index].Leader
		flows = append(flows, f)
		if p.unknown == nil {
			lanes[leader], lag = append(lanes[leader], f), lag+p.lag()
		}
	}
	c.progress.lag.Store(lag)
	r := &round{
		clusters: c.clusters, progress: c.progress, giveUp: c.surveyor.giveUp,
		follow: follow, ends: time.Now().Add(length), held: semaphore.NewWeighted(heldBytes), limiter: limiter,
	}
	r.fetchBytes = min(max(heldBytes/int64(2*len(lanes)+1), leastFetchBytes), mostFetchBytes)
	if limiter.Limit() != rate.Inf {
		r.fetchBytes = min(r.fetchBytes, int64(limiter.Burst()))
	}
	var running, publishing sync.WaitGroup
	for leader, lane := range lanes {
		running.Go(func() { r.run(ctx, leader, lane) })
	}
	written := make(chan struct{})
	ends := func(i int) (int64, int64) { return flows[i].written.Load(), flows[i].known.Load() }
	publishing.Go(func() { c.positions.publishUntil(ctx, written, partitions, ends) })
	running.Wait()
	r.writes.Wait()
	close(written)
	publishing.Wait()
	if follow {
		_ = retry.Sleep(ctx, min(time.Until(r.ends), retryPause)) // avoids a busy loop when there is nothing to copy
	}
	return outcome(flows)
}

func outcome(flows []*flow) (caughtUp bool, stuck error) {
	for _, f := range flows {
		failure := f.failure()
		if errors.Is(failure, errGivenUp) || f.unknown == nil && f.written.Load() >= f.from.end {
			continue
		}
		if f.written.Load() > f.to.end || f.throttled && failure == nil {
			return false, nil // it is behind, but not stuck
		}
		stuck = cmp.Or(stuck, failure, fmt.Errorf("the source returns no records for %v at offset %d, though it ends at %d",
			f.partition, f.next, f.from.end))
	}
	return stuck == nil, stuck
}

package migrate

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/retry"
)

const comparedAtOnce = 4

// A verifier compares the records on the two sides.
type verifier struct {
	clusters
	progress *progress
	surveyor *surveyor
	auditor  *auditor
	rescuer  *rescuer
}

func (vf *verifier) run(ctx context.Context, wait time.Duration) error {
	topics, a, err := vf.auditor.surveyChosen(ctx)
	if err == nil {
		err = vf.awaitCopy(ctx, partitionsOf(inStage(mirroring, topics)), wait)
	}
	if err != nil {
		return err
	}
	if missing := inStage(absent, topics); len(missing) > 0 {
		return fmt.Errorf("pico migrate copy has not started copying %s", listFew(namesOf(missing)))
	}
	policies, sourceErr := vf.surveyor.describe(ctx, vf.source, movable(topics), config.CleanupPolicy)
	onPico, targetErr := vf.surveyor.targetConfigs(ctx, inStage(moved, topics))
	if err := cmp.Or(sourceErr, targetErr); err != nil {
		return err
	}
	partitions := partitionsOf(movable(topics))
	verdicts := make([]verdict, len(partitions))
	var comparisons errgroup.Group
	comparisons.SetLimit(comparedAtOnce)
	for i, p := range partitions {
		vf.progress.lag.Add(p.from.stable - p.from.start)
		compacted := slices.ContainsFunc(policies[p.name], func(c setting) bool { return strings.Contains(*c.Value, "compact") })
		comparisons.Go(func() error {
			verdicts[i] = vf.verifyPartition(ctx, p, compacted, onPico[p.name])
			return ctx.Err()
		})
	}
	if err := comparisons.Wait(); err != nil {
		return err
	}
	same, err := vf.report(verdicts)
	if err = cmp.Or(err, faults(topics)); err != nil {
		return err
	}
	compared := fmt.Sprintf("the same %s, in %s of %s", count(same, "record"), count(len(partitions), "partition"), count(len(topics), "topic"))
	if err := a.unaccepted(); err != nil {
		return fmt.Errorf("both sides have %s, but %w", compared, err)
	}
	vf.say("Both sides have %s.", compared)
	return nil
}

// A verdict is the result of comparing a partition. late is nil unless the source was written to after the cutover.
type verdict struct {
	*partition
	same       int64
	late       *lateRecords
	difference error
}

// verifyPartition compares by offset only up to the cutover. After it, the two sides give the same offsets to
// different records.
func (vf *verifier) verifyPartition(ctx context.Context, p *partition, compacted bool, onPico config.View) verdict {
	v, copiedEnd := verdict{partition: p}, p.from.end
	if p.stage == moved {
		var found boundary
		found, v.difference = vf.rescuer.findBoundary(ctx, p, onPico)
		if v.difference != nil {
			return v
		}
		copiedEnd = found.since
	}
	v.same, v.difference = vf.comparePartition(ctx, p, compacted, min(copiedEnd, p.from.end))
	if v.difference != nil || copiedEnd >= p.from.end {
		return v
	}
	v.late, v.difference = vf.rescuer.findLate(ctx, p, copiedEnd, onPico, func(batch.Record) error { return nil })
	if v.difference == nil {
		v.difference = vf.rescuer.sayWhatCannotBeRescued(v.late)
	}
	return v
}

// report prints what was not compared, and every difference but the first, which it returns.
func (vf *verifier) report(verdicts []verdict) (same int64, first error) {
	var missing, rescued, undecided, dropped int64
	for _, v := range verdicts {
		same += v.same
		if v.difference != nil && first == nil {
			first = fmt.Errorf("%v: %w", v.partition, v.difference)
		} else if v.difference != nil {
			vf.say("In %v, %v.", v.partition, v.difference)
		}
		undecided += v.from.end - v.from.stable
		dropped += max(min(v.to.start, v.from.end)-v.from.start, 0)
		if s := v.late; s != nil {
			missing, rescued = missing+s.missing, rescued+s.rescued
			if s.missing > 0 {
				vf.say("In %v, the source received %s after the cutover, at offsets %d to %d.", v.partition, count(s.missing, "record"), s.first, s.last)
			}
		}
	}
	if undecided > 0 {
		vf.say("Not compared: %s from where a transaction is open on the source.", count(undecided, "offset"))
	}
	if dropped > 0 {
		vf.say("Not compared: %s that the source still has, and that Pico's retention or a trim has deleted.", count(dropped, "offset"))
	}
	if rescued > 0 {
		vf.say("Pico has, at other offsets, %s written to the source after the cutover.", count(rescued, "record"))
	}
	if missing == 0 {
		return same, first
	}
	if first != nil {
		vf.say("In %v.", first)
	}
	return same, fmt.Errorf("a producer has written %s to the source after the cutover, which Pico does not have; %s",
		count(missing, "record"), howToRescue)
}

// awaitCopy waits for Pico to reach the source's surveyed ends. It refreshes only Pico's offsets.
func (vf *verifier) awaitCopy(ctx context.Context, copying []*partition, wait time.Duration) (err error) {
	// Partitions that the copy has yet to add have no offsets to ask for.
	onPico := filter(copying, (*partition).isOnPico)
	for least, since := int64(math.MaxInt64), time.Now(); err == nil; {
		var lag int64
		for _, p := range copying {
			lag += max(p.from.end-p.to.end, 0)
		}
		if lag < least {
			least, since = lag, time.Now()
		}
		if lag == 0 || time.Since(since) >= wait {
			break
		}
		if err = retry.Sleep(ctx, fetchWait); err == nil {
			err = vf.target.remeasure(ctx, onPico, targetSpan)
		}
	}
	return err
}

// comparePartition compares the offsets before end. It starts again if retention deletes the records that it is
// reading.
func (vf *verifier) comparePartition(ctx context.Context, p *partition, compacted bool, end int64) (int64, error) {
	if p.stage == mirroring && p.to.start > p.from.start {
		if err := vf.remeasureStarts(ctx, p); err != nil || p.to.start > p.from.start {
			return 0, cmp.Or(err, fmt.Errorf("it starts at %d on the source, and at %d on Pico", p.from.start, p.to.start))
		}
	}
	until := min(p.from.stable, end)
	if p.to.end < end {
		until = min(until, p.to.stable)
	}
	for attempt := 1; ; attempt++ {
		start := max(p.from.start, p.to.start)
		c := &comparison{
			partition: p, progress: vf.progress, compacted: compacted, until: until, position: start,
			unexplained: map[digest]missingRecord{}, dst: vf.targetCursor(p, start), src: vf.sourceCursor(p, start),
		}
		err := c.run(ctx)
		if err == nil && p.to.end < end {
			err = fmt.Errorf("it ends at %d on the source, and at %d on Pico", p.from.end, p.to.end)
		}
		if !errors.Is(err, kerr.OffsetOutOfRange) || attempt == 10 {
			return c.same, err
		}
		if err := vf.remeasureStarts(ctx, p); err != nil {
			return 0, err
		}
	}
}

func (vf *verifier) remeasureStarts(ctx context.Context, p *partition) (failure error) {
	remeasure := func(s side, offsets *span) {
		s.listOffsets(ctx, []*partition{p}, earliest, readUncommitted, func(_ *partition, start int64, err error) {
			offsets.start, failure = max(offsets.start, start), cmp.Or(failure, err)
		})
	}
	remeasure(vf.target, &p.to)
	remeasure(vf.source, &p.from)
	return failure
}

// A comparison walks both sides of a partition in the order of offsets.
type comparison struct {
	*partition
	progress        *progress
	dst, src        *cursor
	compacted       bool
	position, until int64
	same            int64
	// unexplained has, by key, the last record that one side lacks and that no later record has yet superseded.
	unexplained map[digest]missingRecord
}

type missingRecord struct {
	offset    int64
	missingOn string
}

func (l missingRecord) Error() string {
	return fmt.Sprintf("%s lacks the record at offset %d", l.missingOn, l.offset)
}

// run reads past the end while a later record could still explain why compaction removed an earlier one.
func (c *comparison) run(ctx context.Context) error {
	for c.position < c.until || len(c.unexplained) > 0 {
		was := c.position
		if skipped, err := c.skipEqualBatch(ctx); err != nil {
			return err
		} else if !skipped {
			if err := c.compareRecord(ctx); err != nil {
				return err
			}
		}
		done := max(min(c.position, c.until)-was, 0)
		c.progress.copied.Add(done)
		c.progress.lag.Add(-done)
		if c.position == math.MaxInt64 && len(c.unexplained) > 0 {
			return slices.MinFunc(slices.Collect(maps.Values(c.unexplained)), func(a, b missingRecord) int { return cmp.Compare(a.offset, b.offset) })
		}
	}
	return nil
}

func (c *comparison) skipEqualBatch(ctx context.Context) (bool, error) {
	dst, dstErr := c.dst.peekBatch(ctx)
	src, srcErr := c.src.peekBatch(ctx)
	if dst == nil || src == nil || len(c.unexplained) > 0 || dst.BaseOffset() < c.position ||
		dst.aborted != src.aborted || !bytes.Equal(dst.Batch, src.Batch) {
		return false, cmp.Or(dstErr, srcErr)
	}
	c.progress.bytes.Add(int64(len(dst.Batch)))
	c.position, c.same = dst.NextOffset(), c.same+int64(dst.Count())
	c.dst.batches, c.src.batches = c.dst.batches[1:], c.src.batches[1:]
	return true, nil
}

func (c *comparison) compareRecord(ctx context.Context) error {
	dst, dstErr := c.dst.peek(ctx)
	src, srcErr := c.src.peek(ctx)
	if err := cmp.Or(dstErr, srcErr); err != nil || dst == nil && src == nil {
		c.position = math.MaxInt64
		return err
	}
	r, missingOn := src, c.dst.side.name
	if src == nil || dst != nil && dst.Offset < src.Offset {
		r, missingOn = dst, c.src.side.name
	}
	both := dst != nil && src != nil && dst.Offset == src.Offset
	c.position = r.Offset + 1
	if both || r == dst {
		c.dst.records = c.dst.records[1:]
	}
	if r == src {
		c.src.records = c.src.records[1:]
	}
	// After a cutover the two sides can have different keys at one offset.
	for _, later := range []*record{dst, src} {
		if later != nil && later.Offset == r.Offset && !later.marker && !later.aborted && later.Key != nil && len(c.unexplained) > 0 {
			delete(c.unexplained, sha256.Sum256(later.Key))
		}
	}
	switch missing := (missingRecord{r.Offset, missingOn}); {
	case r.Offset >= c.until:
	case both:
		c.same++
		return differ(dst, src)
	case !c.compacted || r == src && c.stage == mirroring: // Pico compacts only after the cutover
		return missing
	case !r.marker && !r.aborted && r.Key != nil && r.Value != nil:
		c.unexplained[sha256.Sum256(r.Key)] = missing
	}
	return nil
}

func differ(dst, src *record) error {
	for _, part := range []struct {
		name string
		same bool
	}{
		{"key", reflect.DeepEqual(dst.Key, src.Key)}, {"value", reflect.DeepEqual(dst.Value, src.Value)}, // null is not empty
		{"timestamp", dst.Timestamp == src.Timestamp}, {"list of headers", reflect.DeepEqual(dst.Headers, src.Headers)},
		{"producer", dst.producer == src.producer}, {"kind", dst.marker == src.marker}, {"outcome", dst.aborted == src.aborted},
	} {
		if !part.same {
			return fmt.Errorf("the record at offset %d has a different %s on Pico than on the source", dst.Offset, part.name)
		}
	}
	return nil
}

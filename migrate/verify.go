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
)

const comparedAtOnce = 4

// Verify compares all that the source has as it begins, but for open transactions. While a copy
// that is running still makes headway, it waits for that.
func (m *Migration) Verify(ctx context.Context, wait time.Duration) error {
	topics, a, err := m.surveyChosen(ctx)
	if err == nil {
		err = m.awaitCopy(ctx, partitionsOf(that(mirroring, topics)), wait)
	}
	if err != nil {
		return err
	}
	if missing := that(absent, topics); len(missing) > 0 {
		return fmt.Errorf("pico migrate copy has not begun on %s", some(namesOf(missing)))
	}
	policies, sourceErr := m.describe(ctx, m.source, sound(topics), config.CleanupPolicy)
	onPico, targetErr := m.targetConfigs(ctx, that(moved, topics))
	if err := cmp.Or(sourceErr, targetErr); err != nil {
		return err
	}
	partitions := partitionsOf(sound(topics))
	verdicts := make([]verdict, len(partitions))
	var comparisons errgroup.Group
	comparisons.SetLimit(comparedAtOnce)
	for i, p := range partitions {
		m.progress.lag.Add(p.from.stable - p.from.start)
		compacted := slices.ContainsFunc(policies[p.name], func(c setting) bool { return strings.Contains(*c.Value, "compact") })
		comparisons.Go(func() error {
			verdicts[i] = m.judge(ctx, p, compacted, onPico[p.name])
			return ctx.Err()
		})
	}
	if err := comparisons.Wait(); err != nil {
		return err
	}
	same, err := m.report(verdicts)
	if err = cmp.Or(err, faults(topics)); err != nil {
		return err
	}
	compared := fmt.Sprintf("the same %s, in %s of %s", count(same, "record"), count(len(partitions), "partition"), count(len(topics), "topic"))
	if err := a.unaccepted(m.config.LeaveBehind); err != nil {
		return fmt.Errorf("both sides have %s, but %w", compared, err)
	}
	m.config.Say("Both sides have %s.", compared)
	return nil
}

// A verdict is how a partition's two sides compare. strays is nil unless the source has gone on after its cutover.
type verdict struct {
	*partition
	same       int64
	strays     *strays
	difference error
}

// judge compares offset by offset only what was copied. After a cutover each side gives out the same offsets to other records.
func (m *Migration) judge(ctx context.Context, p *partition, compacted bool, onPico config.View) verdict {
	v, copiedEnd := verdict{partition: p}, p.from.end
	if p.standing == moved {
		var cutover boundary
		if cutover, v.difference = m.findBoundary(ctx, p, onPico); v.difference != nil {
			return v
		}
		copiedEnd = cutover.since
	}
	if v.same, v.difference = m.comparePartition(ctx, p, compacted, min(copiedEnd, p.from.end)); v.difference == nil && copiedEnd < p.from.end {
		if v.strays, v.difference = m.findStrays(ctx, p, copiedEnd, onPico, func(batch.Record) error { return nil }); v.difference == nil {
			v.difference = m.sayWhatCannotBeRescued(v.strays)
		}
	}
	return v
}

// report says all but the first difference, which it returns, and what was not compared.
func (m *Migration) report(verdicts []verdict) (same int64, first error) {
	var missing, rescued, undecided, dropped int64
	for _, v := range verdicts {
		if same += v.same; v.difference != nil && first == nil {
			first = fmt.Errorf("%v: %w", v.partition, v.difference)
		} else if v.difference != nil {
			m.config.Say("In %v, %v.", v.partition, v.difference)
		}
		undecided += v.from.end - v.from.stable
		dropped += max(min(v.to.start, v.from.end)-v.from.start, 0)
		if s := v.strays; s != nil {
			if missing, rescued = missing+s.missing, rescued+s.rescued; s.missing > 0 {
				m.config.Say("In %v, the source took %s after the cutover, at offsets %d to %d.", v.partition, count(s.missing, "record"), s.first, s.last)
			}
		}
	}
	if undecided > 0 {
		m.config.Say("Not compared: %s from where a transaction is open on the source.", count(undecided, "offset"))
	}
	if dropped > 0 {
		m.config.Say("Not compared: %s that the source still has, and that Pico's retention or a trim has deleted.", count(dropped, "offset"))
	}
	if rescued > 0 {
		m.config.Say("Pico has, at other offsets, %s that the source took after the cutover.", count(rescued, "record"))
	}
	if missing == 0 {
		return same, first
	}
	if first != nil {
		m.config.Say("In %v.", first)
	}
	return same, fmt.Errorf("a producer has written %s to the source after the cutover, which Pico does not have; %s", count(missing, "record"), howToRescue)
}

// awaitCopy leaves the source's offsets as they first were, beside Pico's as they last were.
func (m *Migration) awaitCopy(ctx context.Context, copying []*partition, wait time.Duration) (err error) {
	// Partitions that the copy has yet to add have no offsets to ask for.
	onPico := slices.DeleteFunc(slices.Clone(copying), func(p *partition) bool { return int(p.index) >= len(p.target.Partitions) })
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
		if err = sleep(ctx, fetchWait); err == nil {
			err = m.remeasure(ctx, m.target, onPico, targetSpan)
		}
	}
	return err
}

// comparePartition compares the offsets before end, which Pico should have. It begins again if retention overtakes it.
func (m *Migration) comparePartition(ctx context.Context, p *partition, compacted bool, end int64) (int64, error) {
	if p.standing == mirroring && p.to.start > p.from.start {
		if err := m.remeasureStarts(ctx, p); err != nil || p.to.start > p.from.start {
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
			partition: p, compacted: compacted, until: until, position: start, unexplained: map[[sha256.Size]byte]loner{},
			here: m.targetCursor(p, start), there: m.sourceCursor(p, start),
		}
		err := c.run(ctx)
		if err == nil && p.to.end < end {
			err = fmt.Errorf("it ends at %d on the source, and at %d on Pico", p.from.end, p.to.end)
		}
		if !errors.Is(err, kerr.OffsetOutOfRange) || attempt == 10 {
			return c.same, err
		}
		if err := m.remeasureStarts(ctx, p); err != nil {
			return 0, err
		}
	}
}

func (m *Migration) remeasureStarts(ctx context.Context, p *partition) (failure error) {
	for _, each := range []struct {
		side
		*span
	}{{m.target, &p.to}, {m.source, &p.from}} {
		each.listOffsets(ctx, []*partition{p}, earliest, readUncommitted, func(_ *partition, start int64, err error) {
			each.start, failure = max(each.start, start), cmp.Or(failure, err)
		})
	}
	return failure
}

// A comparison walks both sides of a partition in the order of offsets.
type comparison struct {
	*partition
	here, there     *cursor
	compacted       bool
	position, until int64
	same            int64
	// unexplained has, by key, the last record that one side lacks and no later one has replaced so far.
	unexplained map[[sha256.Size]byte]loner
}

type loner struct {
	offset int64
	lacker string
}

func (l loner) Error() string {
	return fmt.Sprintf("%s lacks the record at offset %d", l.lacker, l.offset)
}

// run reads on past the end if a later record may be why compaction has taken an earlier one.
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
		c.here.progress.copied.Add(done)
		if c.here.progress.lag.Add(-done); c.position == math.MaxInt64 && len(c.unexplained) > 0 {
			return slices.MinFunc(slices.Collect(maps.Values(c.unexplained)), func(a, b loner) int { return cmp.Compare(a.offset, b.offset) })
		}
	}
	return nil
}

func (c *comparison) skipEqualBatch(ctx context.Context) (bool, error) {
	here, hereErr := c.here.peekBatch(ctx)
	there, thereErr := c.there.peekBatch(ctx)
	if here == nil || there == nil || len(c.unexplained) > 0 || here.BaseOffset() < c.position ||
		here.aborted != there.aborted || !bytes.Equal(here.Batch, there.Batch) {
		return false, cmp.Or(hereErr, thereErr)
	}
	c.here.progress.bytes.Add(int64(len(here.Batch)))
	c.position, c.same = here.NextOffset(), c.same+int64(here.Count())
	c.here.batches, c.there.batches = c.here.batches[1:], c.there.batches[1:]
	return true, nil
}

func (c *comparison) compareRecord(ctx context.Context) error {
	here, hereErr := c.here.peek(ctx)
	there, thereErr := c.there.peek(ctx)
	if err := cmp.Or(hereErr, thereErr); err != nil || here == nil && there == nil {
		c.position = math.MaxInt64
		return err
	}
	r, lacker := there, c.here.side.name
	if there == nil || here != nil && here.Offset < there.Offset {
		r, lacker = here, c.there.side.name
	}
	both := here != nil && there != nil && here.Offset == there.Offset
	if c.position = r.Offset + 1; both || r == here {
		c.here.records = c.here.records[1:]
	}
	if r == there {
		c.there.records = c.there.records[1:]
	}
	// After a cutover the two sides can have different keys at one offset.
	for _, later := range []*record{here, there} {
		if later != nil && later.Offset == r.Offset && !later.marker && !later.aborted && later.Key != nil && len(c.unexplained) > 0 {
			delete(c.unexplained, sha256.Sum256(later.Key))
		}
	}
	switch lone := (loner{r.Offset, lacker}); {
	case r.Offset >= c.until:
	case both:
		c.same++
		return differ(here, there)
	case !c.compacted || r == there && c.standing == mirroring: // Pico compacts only after the cutover
		return lone
	case !r.marker && !r.aborted && r.Key != nil && r.Value != nil:
		c.unexplained[sha256.Sum256(r.Key)] = lone
	}
	return nil
}

func differ(here, there *record) error {
	for _, part := range []struct {
		name string
		same bool
	}{
		{"key", reflect.DeepEqual(here.Key, there.Key)}, {"value", reflect.DeepEqual(here.Value, there.Value)}, // null is not empty
		{"timestamp", here.Timestamp == there.Timestamp}, {"list of headers", reflect.DeepEqual(here.Headers, there.Headers)},
		{"producer", here.producer == there.producer}, {"kind", here.marker == there.marker}, {"outcome", here.aborted == there.aborted},
	} {
		if !part.same {
			return fmt.Errorf("the record at offset %d has another %s on Pico than on the source", here.Offset, part.name)
		}
	}
	return nil
}

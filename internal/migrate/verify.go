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

	"github.com/pico/pico/internal/config"
)

const comparedAtOnce = 4

// Verify compares all that the source has as it begins, but for open transactions. While a copy
// that is running still makes headway, it waits for that.
func (m *Migration) Verify(ctx context.Context, wait time.Duration) error {
	topics, err := m.awaitCopy(ctx, wait)
	if err != nil {
		return err
	}
	if missing := that(absent, topics); len(missing) > 0 {
		return fmt.Errorf("pico migrate copy has not begun on %s", some(namesOf(missing)))
	}
	policies, err := m.describe(ctx, m.source, sound(topics), config.CleanupPolicy)
	if err != nil {
		return err
	}
	partitions := partitionsOf(sound(topics))
	differences, records := make([]error, len(partitions)), make([]int64, len(partitions))
	var comparisons errgroup.Group
	comparisons.SetLimit(comparedAtOnce)
	for i, p := range partitions {
		m.progress.lag.Add(p.from.stable - p.from.start)
		compacted := len(policies[p.name]) > 0 && strings.Contains(*policies[p.name][0].Value, "compact")
		comparisons.Go(func() error {
			records[i], differences[i] = m.comparePartition(ctx, p, compacted)
			return ctx.Err()
		})
	}
	if err := comparisons.Wait(); err != nil {
		return err
	}
	var total int64
	var first error
	for i, difference := range differences {
		if total += records[i]; difference != nil && first == nil {
			first = fmt.Errorf("%v: %w", partitions[i], difference)
		} else if difference != nil {
			m.config.Say("In %v, %v.", partitions[i], difference)
		}
	}
	if first = cmp.Or(first, faults(topics)); first == nil {
		m.config.Say("Both sides have the same %s, in %s of %s.", count(total, "record"), count(len(partitions), "partition"), count(len(topics), "topic"))
	}
	return first
}

// awaitCopy returns the source as it first was, beside Pico as it last was.
func (m *Migration) awaitCopy(ctx context.Context, wait time.Duration) ([]*topic, error) {
	topics, err := m.surveyWhole(ctx)
	copying := that(mirroring, topics)
	for least, since := int64(math.MaxInt64), time.Now(); err == nil; {
		var lag int64
		for _, p := range partitionsOf(copying) {
			lag += max(p.from.end-p.to.end, 0)
		}
		if lag < least {
			least, since = lag, time.Now()
		}
		if lag == 0 || time.Since(since) >= wait {
			break
		}
		if err = sleep(ctx, fetchWait); err == nil {
			err = m.target.measure(ctx, copying, func(p *partition) *span { return &p.to })
		}
	}
	return topics, err
}

// comparePartition begins again if retention overtakes it.
func (m *Migration) comparePartition(ctx context.Context, p *partition, compacted bool) (int64, error) {
	if p.standing == mirroring && p.to.start > p.from.start {
		if err := m.remeasureStarts(ctx, p); err != nil || p.to.start > p.from.start {
			return 0, cmp.Or(err, fmt.Errorf("it starts at %d on the source, and at %d on Pico", p.from.start, p.to.start))
		}
	}
	until := p.from.stable
	if p.to.end < p.from.end {
		until = min(until, p.to.stable)
	}
	for attempt := 1; ; attempt++ {
		start := max(p.from.start, p.to.start)
		c := &comparison{
			partition: p, compacted: compacted, until: until, position: start, unexplained: map[[sha256.Size]byte]loner{},
			here:  cursor{Migration: m, side: m.target, detail: p.target, index: p.index, start: start, next: start},
			there: cursor{Migration: m, side: m.source, detail: p.source, index: p.index, start: start, next: start},
		}
		err := c.run(ctx)
		if err == nil && p.to.end < p.from.end {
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

func (m *Migration) remeasureStarts(ctx context.Context, p *partition) error {
	for _, each := range []struct {
		side
		*span
	}{{m.target, &p.to}, {m.source, &p.from}} {
		starts, err := each.ListStartOffsets(ctx, p.name)
		if err != nil {
			return each.failed("list the offsets", err)
		}
		each.start = max(each.start, starts[p.name][p.index].Offset)
	}
	return nil
}

// A comparison walks both sides of a partition in the order of offsets.
type comparison struct {
	*partition
	here, there     cursor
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
	key := sha256.Sum256(r.Key)
	if !r.marker && !r.aborted && r.Key != nil {
		delete(c.unexplained, key)
	}
	switch lone := (loner{r.Offset, lacker}); {
	case r.Offset >= c.until:
	case both:
		c.same++
		return differ(here, there)
	case !c.compacted || r == there && c.standing == mirroring: // Pico compacts only after the cutover
		return lone
	case !r.marker && !r.aborted && r.Key != nil && r.Value != nil:
		c.unexplained[key] = lone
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

package core

import (
	"context"
	"fmt"
	"math"

	"github.com/pico/pico/engine/catalog"
)

// Policy is what upkeep may remove from a stream: records past RetentionMs or RetentionBytes, and with a
// Compaction all but the last with each key. Each of the three may be nil, and the zero Policy keeps everything.
type Policy = catalog.Policy

// Compaction has Kafka's settings: TombstoneMs, MinLagMs, MaxLagMs and DirtyRatio, and in place of a
// segment's size and age, GatherBytes and GatherMs. A record with no key is removed, and one with a nil
// value is a tombstone.
type Compaction = catalog.Compaction

// SetPolicy replaces a stream's policy.
func (e *Engine) SetPolicy(ctx context.Context, id StreamID, p Policy) error {
	if p.RetentionMs != nil && *p.RetentionMs < 0 || p.RetentionBytes != nil && *p.RetentionBytes < 0 {
		return fmt.Errorf("%w: a retention cannot be negative", ErrInvalid)
	}
	if c := p.Compaction; c != nil && (min(c.TombstoneMs, c.MinLagMs, c.MaxLagMs, c.GatherBytes, c.GatherMs) < 0 || !(c.DirtyRatio >= 0 && c.DirtyRatio <= 1)) {
		return fmt.Errorf("%w: a compaction's settings cannot be negative, and its ratio is from 0 to 1", ErrInvalid)
	}
	return unavailableUnlessGone(e.config.Catalog.SetPolicy(ctx, id, p))
}

// periodOf numbers the quarters of the retention time. Extents are joined only within
// one, since joining keeps the older for as long as the newer.
func periodOf(p Policy, x catalog.Extent) int64 {
	if p.RetentionMs == nil {
		return 0
	}
	return x.Time() / max(*p.RetentionMs/4, 1)
}

// classOf is the same for streams whose records go at about the same age, so that an
// object of theirs dies whole.
func classOf(p Policy) int {
	const compacted, bySize, forever = -3, -2, -1
	switch {
	case p.Compaction != nil:
		return compacted
	case p.RetentionBytes != nil:
		return bySize
	case p.RetentionMs == nil:
		return forever
	}
	return int(math.Log2(float64(*p.RetentionMs)+1) / 2)
}

// later adds a length to a time, and stops at [catalog.Never].
func later(time, ms int64) int64 { return time + min(ms, catalog.Never-max(time, 0)) }

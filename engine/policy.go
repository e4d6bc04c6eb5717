package engine

import (
	"context"
	"errors"

	"github.com/pico/pico/internal/catalog"
)

// Policy is what upkeep may remove from a stream: records past RetentionMs or RetentionBytes, and with a
// Compaction all but the last with each key. Each of the three may be nil, and the zero Policy keeps everything.
type Policy = catalog.Policy

// Compaction has Kafka's settings: TombstoneMs, MinLagMs, MaxLagMs and DirtyRatio, and in place of a
// segment's size and age, GatherBytes and GatherMs.
type Compaction = catalog.Compaction

// SetPolicy replaces a stream's policy.
func (e *Engine) SetPolicy(ctx context.Context, id StreamID, p Policy) error {
	if p.RetentionMs != nil && *p.RetentionMs < 0 || p.RetentionBytes != nil && *p.RetentionBytes < 0 {
		return errors.New("a retention cannot be negative")
	}
	return unavailableUnlessGone(e.config.Catalog.SetPolicy(ctx, id, p))
}

// later adds a length to a time, and stops at [catalog.Never].
func later(time, ms int64) int64 { return time + min(ms, catalog.Never-max(time, 0)) }

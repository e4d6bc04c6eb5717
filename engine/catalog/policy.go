package catalog

import "math"

// Never is a time, in Unix milliseconds, that does not come.
const Never = math.MaxInt64

// Policy is what upkeep may remove from a stream. The zero Policy keeps everything.
// Retention removes whole extents, oldest first, so it keeps a little more than it must.
type Policy struct {
	// RetentionMs, if set, is how long a record is kept, by its own timestamp.
	RetentionMs *int64 `json:"retention_ms,omitempty"`
	// RetentionBytes, if set, is how much of the stream's end is kept.
	RetentionBytes *int64 `json:"retention_bytes,omitempty"`
	// Compaction, if set, keeps only the last record with each key.
	Compaction *Compaction `json:"compaction,omitempty"`
}

// Compaction says when a stream's dirty records, which are those that no pass has seen, are worth a pass.
// As on Kafka, a pass drops any record that has no key, and a record with a nil value is a tombstone.
type Compaction struct {
	// TombstoneMs is how long a tombstone is kept after its first pass.
	TombstoneMs int64 `json:"tombstone_ms"`
	// A record is left alone for MinLagMs. After MaxLagMs, unless that is 0, it gets
	// a pass whatever the settings below say.
	MinLagMs int64 `json:"min_lag_ms"`
	MaxLagMs int64 `json:"max_lag_ms"`
	// DirtyRatio is the least share of the stream's bytes that must be dirty.
	DirtyRatio float64 `json:"dirty_ratio"`
	// The dirty records must also come to GatherBytes, or the first of them must be GatherMs old. These stand in for
	// Kafka's segment size and age. The engine caps them at 16 MiB, and at 60 upkeep intervals.
	GatherBytes int64 `json:"gather_bytes"`
	GatherMs    int64 `json:"gather_ms"`
}

// UpkeepDelay is the least time, in milliseconds, before an append can need upkeep, or [Never].
func UpkeepDelay(p Policy) int64 {
	switch {
	case p.RetentionBytes != nil || p.Compaction != nil:
		return 0
	case p.RetentionMs != nil:
		return *p.RetentionMs
	}
	return Never
}

package adminapi

import "github.com/pico/pico/internal/batch"

// NoCommit is the offset of a group in a partition that it is assigned, and has not committed in.
const NoCommit = -1

// migrationGroup is the group of pico migrate. Its offsets lie as far before a partition's end as the copy is
// behind its source, which may be before the start, and below zero.
const migrationGroup = "pico-migrate"

// Lag is the offsets that a group has yet to commit in a partition. It counts from the partition's
// start if that is past the commit, or if there is [NoCommit]. It leaves out the offsets that were skipped after a loss.
func Lag(group string, committed, start, end int64) int64 {
	if group != migrationGroup {
		committed = max(committed, start)
	}
	// A running member may commit one of the lost offsets again, a little past where the skip began.
	skips := (end - committed + batch.SkippedOffsets/2) / batch.SkippedOffsets
	return max(end-committed-max(skips, 0)*batch.SkippedOffsets, 0)
}

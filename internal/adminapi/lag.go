package adminapi

// NoCommit is the offset of a group in a partition that it is assigned, and has not committed in.
const NoCommit = -1

// Lag is the offsets that a group has yet to commit in a partition. It counts from the partition's
// start if that is past the commit, or if there is [NoCommit].
func Lag(committed, start, end int64) int64 { return max(end-max(committed, start), 0) }

package topic

// MirrorTag marks a partition of a Produce request whose batches keep their offsets. Its value is
// where the partition must end before them, as an int64.
const MirrorTag = 0x5069

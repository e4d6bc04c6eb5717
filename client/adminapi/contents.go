package adminapi

import "github.com/pico/pico/internal/batch"

// Contents is the response of /admin/contents/{name}: a topic's settings, and a page of its partitions.
type Contents struct {
	// ID changes when the topic is deleted and recreated.
	ID             string  `json:"id"`
	Name           string  `json:"name"`
	KafkaTopic     *string `json:"kafkaTopic"`
	PartitionCount int     `json:"partitionCount"`
	// Configs lists the configs that have an effect, and any others that the topic sets. It is empty if the caller may
	// not describe configs.
	Configs    []Config `json:"configs"`
	Partitions []Extent `json:"partitions"`
}

// Config is a topic config. Own is true if the topic sets it, and false if it is a default.
type Config struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	Own   bool   `json:"own"`
}

// Extent is what a partition holds. A field is null if it is unavailable, or if the caller may not see it.
type Extent struct {
	Partition int32  `json:"partition"`
	NodeID    *int32 `json:"nodeId"`
	StartSeq  *int64 `json:"startSeq"`
	NextSeq   *int64 `json:"nextSeq"`
	Bytes     *int64 `json:"bytes"`
	// BytesMayLag is set if another node owns the partition. Bytes then omits what that node has not checkpointed.
	BytesMayLag bool `json:"bytesMayLag"`
	Closed      bool `json:"closed"`
}

// Groups is the response of /admin/groups.
type Groups struct {
	Groups  []GroupSummary `json:"groups"`
	HasMore bool           `json:"hasMore"`
}

// GroupSummary is a group as it was last stored. Type is its protocol: classic or consumer.
type GroupSummary struct {
	ID    string `json:"id"`
	Type  string `json:"type"`
	State string `json:"state"`
}

// Group is the response of /admin/group.
type Group struct {
	GroupSummary
	Members []Member `json:"members"`
	Offsets []Offset `json:"offsets"`
	// Lag is the sum over the group's partitions. It is null if any partition's lag is unknown, or with HiddenTopics.
	Lag *int64 `json:"lag"`
	// KnownLag is the sum over the partitions whose lag is known.
	KnownLag int64 `json:"knownLag"`
	// HiddenTopics is set if Offsets leaves out topics that the caller may not describe.
	HiddenTopics bool `json:"hiddenTopics"`
}

// Member is a member of a consumer group.
type Member struct {
	ID         string `json:"id"`
	InstanceID string `json:"instanceId,omitempty"`
	ClientID   string `json:"clientId"`
	Host       string `json:"host"`
}

// Offset is a group's position in a partition that it is assigned or has committed in. Committed is null before the
// first commit. NextSeq and Lag are null while the partition's owner cannot be reached.
type Offset struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Committed *int64 `json:"committed"`
	NextSeq   *int64 `json:"nextSeq"`
	Lag       *int64 `json:"lag"`
}

// NoCommit is a group's offset in an assigned partition before its first commit there.
const NoCommit = -1

// migrationGroup is the group of pico migrate. It commits a partition's end minus how far the copy is behind its
// source, so its offsets can be before the partition's start, and even negative.
const migrationGroup = "pico-migrate"

// Lag returns how many offsets a group has yet to commit in a partition. It counts from the partition's start if the
// commit is older than that, or is [NoCommit]. It leaves out offsets that were skipped after a data loss.
func Lag(group string, committed, start, end int64) int64 {
	if group != migrationGroup {
		committed = max(committed, start)
	}
	// A running member may commit one of the lost offsets again, a little past where the skip began.
	skips := (end - committed + batch.SkippedOffsets/2) / batch.SkippedOffsets
	return max(end-committed-max(skips, 0)*batch.SkippedOffsets, 0)
}

package adminapi

// Contents is the answer of /admin/contents/{name}: a topic's settings, and a page of its partitions.
type Contents struct {
	// ID changes when the topic is deleted and made again.
	ID             string  `json:"id"`
	Name           string  `json:"name"`
	KafkaTopic     *string `json:"kafkaTopic"`
	PartitionCount int     `json:"partitionCount"`
	// Configs has those that act, and any others that are set. It is empty for one who may not describe them.
	Configs    []Config `json:"configs"`
	Partitions []Extent `json:"partitions"`
}

// Config is one of a topic's. Own is set if the topic does not take it from the defaults.
type Config struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	Own   bool   `json:"own"`
}

// Extent is what a partition holds. Whatever cannot be had for now, or may not be known, is null.
type Extent struct {
	Partition int32  `json:"partition"`
	NodeID    *int32 `json:"nodeId"`
	StartSeq  *int64 `json:"startSeq"`
	NextSeq   *int64 `json:"nextSeq"`
	Bytes     *int64 `json:"bytes"`
	// BytesMayLag is set if another node has the partition. Bytes then lacks what that node has yet to checkpoint.
	BytesMayLag bool `json:"bytesMayLag"`
	Closed      bool `json:"closed"`
}

// Groups is the answer of /admin/groups.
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

// Group is the answer of /admin/group.
type Group struct {
	GroupSummary
	Members []Member `json:"members"`
	Offsets []Offset `json:"offsets"`
	// Lag is the sum over the group's partitions. It is null if the lag of one is unknown, or if there are HiddenTopics.
	Lag *int64 `json:"lag"`
	// KnownLag is the sum over the partitions whose lag is known.
	KnownLag int64 `json:"knownLag"`
	// HiddenTopics is set if Offsets leaves out topics that the caller may not describe.
	HiddenTopics bool `json:"hiddenTopics"`
}

// Member is one of a group's.
type Member struct {
	ID         string `json:"id"`
	InstanceID string `json:"instanceId,omitempty"`
	ClientID   string `json:"clientId"`
	Host       string `json:"host"`
}

// Offset is a group's position in a partition that it has committed in, or is assigned. Committed is null
// before its first commit there. NextSeq and Lag are null while the partition cannot be reached.
type Offset struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Committed *int64 `json:"committed"`
	NextSeq   *int64 `json:"nextSeq"`
	Lag       *int64 `json:"lag"`
}

package adminapi

// Activities is the answer of /admin/activity.
type Activities struct {
	// LatencyBounds has the upper bound in seconds of each of an activity's Writes but the last.
	LatencyBounds []float64 `json:"latencyBounds"`
	// Nodes has each by its id, as of its last heartbeat.
	Nodes map[int32]Activity `json:"nodes"`
}

// Activity is a node's totals since it started.
type Activity struct {
	StartedMs int64 `json:"startedMs"`
	UptimeMs  int64 `json:"uptimeMs"`
	// Trouble is why it is not ready.
	Trouble      string `json:"trouble,omitempty"`
	WrittenBytes int64  `json:"writtenBytes"`
	ReadBytes    int64  `json:"readBytes"`
	// LatencyCounts counts the writes to the log, by how long they took to be acknowledged.
	LatencyCounts []int64 `json:"latencyCounts"`
	// Requests counts those to its stores, and Chargeable those of them that went to a bucket.
	Requests   Requests `json:"requests"`
	Chargeable Requests `json:"chargeable"`
}

// Requests has a store's, by how S3 prices them.
type Requests struct {
	Writes  int64 `json:"writes"`
	Reads   int64 `json:"reads"`
	Deletes int64 `json:"deletes"`
}

package topic

// MirrorTag is the tagged field by which a migration extends Kafka's protocol.
//
// In Produce it marks a partition whose batches keep their offsets. Its value is where the
// partition must end before them, as an int64. In DescribeCluster it asks for the [Inventory] after
// the name that is its value, and in DescribeProducers for each partition's [HTTPState]. Those two
// come back under the same tag, as JSON. In DescribeACLs it leaves out the ACLs of tokens, and asks for the tokens' ids.
const MirrorTag = 0x5069

// Inventory is a page of all a cluster's topics, in name order, whether or not Kafka can spell them.
type Inventory struct {
	Topics []InventoryEntry `json:"topics"`
	More   bool             `json:"more"`
}

// InventoryEntry has the settings of a topic that Kafka's protocol has no place for.
type InventoryEntry struct {
	Name string `json:"name"`
	// Hidden is set, and nothing below it, if the caller may describe the cluster and not the topic.
	Hidden      bool       `json:"hidden,omitempty"`
	Path        string     `json:"path,omitempty"`
	ContentType string     `json:"contentType,omitempty"`
	Expiry      ExpiryKind `json:"expiry,omitempty"`
}

// HTTPState is what requests over HTTP have left in a partition, besides records.
type HTTPState struct {
	Closed bool `json:"closed,omitempty"`
	// Sequences is set while the partition remembers an HTTP producer's sequence, or a Stream-Seq.
	Sequences bool `json:"sequences,omitempty"`
}

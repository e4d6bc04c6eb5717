package topic

// MirrorTag is the tagged field with which a migration extends Kafka's protocol.
//
// In Produce, it marks a partition whose batches keep their offsets. Its value is the offset, as an int64, at which the
// partition must end before those batches. In DescribeCluster, it asks for the [Inventory] after the name that is its
// value. In DescribeProducers, it asks for each partition's [HTTPState]. Those two answers come back as JSON under the
// same tag. In DescribeACLs, it leaves out the ACLs of tokens, and asks for the tokens' ids.
const MirrorTag = 0x5069

// Inventory is a page of all of a cluster's topics in name order, including names that are not valid in Kafka.
type Inventory struct {
	Topics []InventoryEntry `json:"topics"`
	More   bool             `json:"more"`
}

// InventoryEntry has the settings of a topic that Kafka's protocol has no place for.
type InventoryEntry struct {
	Name string `json:"name"`
	// Hidden is set, and the fields below are empty, if the caller may describe the cluster but not the topic.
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

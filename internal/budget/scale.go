package budget

// ReferenceBytes is the memory of a node on which each budget has the size that its constant gives.
const ReferenceBytes = 2 << 30

// A Scale is a node's memory in bytes, to which its budgets are proportional. The zero value is [ReferenceBytes].
type Scale int64

// Of returns the size of a budget that has so many bytes on the reference node.
func (s Scale) Of(bytes int) int {
	if s == 0 {
		return bytes
	}
	return int(float64(bytes) * (float64(s) / ReferenceBytes))
}

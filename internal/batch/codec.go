package batch

import "strconv"

// Codec is a way to compress a batch's records, numbered as Kafka numbers them.
type Codec int8

// The codecs.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// String gives the name that Kafka's compression.type setting uses.
func (c Codec) String() string {
	switch c {
	case None:
		return "none"
	case Gzip:
		return "gzip"
	case Snappy:
		return "snappy"
	case LZ4:
		return "lz4"
	case Zstd:
		return "zstd"
	default:
		return "codec " + strconv.Itoa(int(c))
	}
}

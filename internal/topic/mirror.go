package topic

import "encoding/base64"

// MirrorTag marks a partition of a Produce request whose batches keep their offsets. Its value is
// where the partition must end before them, as an int64.
const MirrorTag = 0x5069

// Text is the id as Kafka prints it.
func (id ID) Text() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// ParseID returns the zero ID for text that is not one.
func ParseID(text string) ID {
	if decoded, err := base64.RawURLEncoding.DecodeString(text); err == nil && len(decoded) == len(ID{}) {
		return ID(decoded)
	}
	return ID{}
}

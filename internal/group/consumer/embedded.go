// Package consumer reads what consumers tell each other.
package consumer

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/internal/group/classic"
)

// ProtocolType is that of a classic group whose members are consumers.
const ProtocolType = "consumer"

// SubscribedIn returns a test of whether some member of a classic group of
// consumers reads a topic. One whose metadata cannot be read may read any.
func SubscribedIn(group classic.Snapshot) func(topic string) bool {
	names := map[string]bool{}
	for _, m := range group.Members {
		// Every version begins as the first does.
		metadata, first := m.Metadata(group.Protocol), kmsg.ConsumerMemberMetadata{}
		if len(metadata) < 2 || first.ReadFrom(append([]byte{0, 0}, metadata[2:]...)) != nil {
			return func(string) bool { return true }
		}
		for _, name := range first.Topics {
			names[name] = true
		}
	}
	return func(topic string) bool { return names[topic] }
}

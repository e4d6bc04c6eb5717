package group

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/broker/topic"
)

// Assigned returns the sorted indexes of the partitions that the members hold or are about to get, by
// topic name. A classic leader may assign anything, so the topics and the partitions need not exist.
func (s Snapshot) Assigned() map[string][]int32 {
	assigned := map[string][]int32{}
	for _, m := range s.Consumer.Members {
		for _, p := range slices.Concat(m.Target, m.Holdings()) {
			assigned[p.Topic] = append(assigned[p.Topic], p.Index)
		}
	}
	for _, m := range s.Classic.Members {
		var decoded kmsg.ConsumerMemberAssignment
		if s.Classic.ProtocolType != consumer.ProtocolType || decoded.ReadFrom(m.Assignment) != nil {
			continue
		}
		for _, t := range decoded.Topics {
			if topic.CheckKafkaName(t.Topic) == nil {
				assigned[t.Topic] = append(assigned[t.Topic], t.Partitions...)
			}
		}
	}
	for name, indexes := range assigned {
		slices.Sort(indexes)
		assigned[name] = slices.Compact(indexes)
	}
	return assigned
}

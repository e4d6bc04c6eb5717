package streams

import (
	"fmt"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/config"
)

// checkRetention refuses a new limit that would have no effect, which Kafka's protocol accepts.
func (s *Service) checkRetention(before, after config.Values) error {
	configs := s.config.Broker.Configs().OfTopic(after)
	for _, name := range []string{config.RetentionMs, config.RetentionBytes} {
		if limit, set := after[name]; set && limit != before[name] && configs.Int(name) >= 0 && !configs.Deletes() {
			return fmt.Errorf("%w, so %s would do nothing; first set cleanup.policy=compact,delete with a Kafka client such as kafka-configs.sh",
				broker.ErrCompacted, name)
		}
	}
	return nil
}

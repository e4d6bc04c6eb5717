package server

import (
	"maps"
	"strconv"
	"time"

	"github.com/pico/pico/internal/config"
)

// asKafkaConfigs is what Kafka's tools are shown of the flags that are not at their defaults.
func (c Config) asKafkaConfigs() config.Values {
	values := config.Values{
		config.AutoCreateTopics:        strconv.FormatBool(c.AutoCreateTopics),
		config.NumPartitions:           strconv.Itoa(c.DefaultPartitions),
		config.OffsetsRetentionMinutes: strconv.FormatInt(int64(c.OffsetsRetention/time.Minute), 10),
		config.InitialRebalanceDelayMs: strconv.FormatInt(c.InitialRebalanceDelay.Milliseconds(), 10),
		config.TransactionMaxTimeoutMs: strconv.FormatInt(c.TransactionMaxTimeout.Milliseconds(), 10),
	}
	maps.DeleteFunc(values, func(name, value string) bool { return value == config.Brokers[name].Default })
	id := strconv.Itoa(int(c.NodeID))
	values[config.NodeID], values[config.BrokerID] = id, id
	return values
}

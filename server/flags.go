package server

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pico/pico/broker/config"
)

// asKafkaConfigs returns the flags that are not at their defaults, as the broker configs that Kafka's tools are shown.
func (c Config) asKafkaConfigs() config.Values {
	values := config.Values{
		config.AutoCreateTopics:            strconv.FormatBool(c.AutoCreateTopics),
		config.NumPartitions:               strconv.Itoa(c.DefaultPartitions),
		config.OffsetsRetentionMinutes:     strconv.FormatInt(int64(c.OffsetsRetention/time.Minute), 10),
		config.InitialRebalanceDelayMs:     millis(c.InitialRebalanceDelay),
		config.TransactionMaxTimeoutMs:     millis(c.TransactionMaxTimeout),
		config.TransactionalIDExpirationMs: millis(min(c.TransactionalIDRetention, math.MaxInt32*time.Millisecond)),
		config.MaxReauthMs:                 millis(c.Security.MaxSession),
		config.MaxConnections:              strconv.Itoa(c.MaxConnections),
		config.HeartbeatMs:                 millis(c.HeartbeatInterval),
		config.NodeTimeoutMs:               millis(c.NodeTimeout),
		config.RetentionCheckMs:            millis(c.UpkeepInterval),
		config.DeleteDelayMs:               millis(c.DeleteGrace),
		config.KeyMapBytes:                 strconv.FormatInt(c.Memory.KeyMap, 10),
	}
	if c.DefaultRetention > 0 {
		values[config.DefaultRetentionMs] = millis(c.DefaultRetention)
	}
	if c.Security.Required {
		values[config.SASLMechanisms] = "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"
	}
	if c.Security.ClientCA != "" {
		values[config.ClientAuth] = "requested"
	}
	maps.Copy(values, c.listenersAsKafkaConfigs())
	maps.DeleteFunc(values, func(name, value string) bool { return value == config.Brokers[name].Default })
	id := strconv.Itoa(int(c.NodeID))
	values[config.NodeID], values[config.BrokerID] = id, id
	return values
}

func (c Config) listenersAsKafkaConfigs() config.Values {
	var bound, advertised, protocols []string
	for _, l := range []struct{ name, flagName, listen, advertise string }{
		{"PUBLIC", kafkaListener, c.KafkaListen, c.KafkaAdvertise},
		{"INTERNAL", internalKafkaListener, c.InternalKafkaListen, c.InternalKafkaAdvertise},
	} {
		if l.listen == "" {
			continue
		}
		protocol := "PLAINTEXT"
		if c.Security.Certificate != "" && !slices.Contains(c.Security.Plain, l.flagName) {
			protocol = "SSL"
		}
		if c.Security.Required {
			protocol = "SASL_" + protocol
		}
		bound, protocols = append(bound, l.name+"://"+l.listen), append(protocols, l.name+":"+protocol)
		advertised = append(advertised, l.name+"://"+cmp.Or(l.advertise, l.listen))
	}
	return config.Values{
		config.Listeners: strings.Join(bound, ","), config.AdvertisedListeners: strings.Join(advertised, ","),
		config.ListenerProtocols: strings.Join(protocols, ","),
	}
}

func millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

package config

import (
	"fmt"
	"maps"
	"math"
	"strconv"
)

// The broker configs that flags set.
const (
	AdvertisedListeners         = "advertised.listeners"
	AutoCreateTopics            = "auto.create.topics.enable"
	BrokerID                    = "broker.id"
	ClientAuth                  = "ssl.client.auth"
	DefaultRetentionMs          = "log.retention.ms"
	DeleteDelayMs               = "log.segment.delete.delay.ms"
	HeartbeatMs                 = "broker.heartbeat.interval.ms"
	InitialRebalanceDelayMs     = "group.initial.rebalance.delay.ms"
	KeyMapBytes                 = "log.cleaner.dedupe.buffer.size"
	ListenerProtocols           = "listener.security.protocol.map"
	Listeners                   = "listeners"
	MaxConnections              = "max.connections"
	MaxReauthMs                 = "connections.max.reauth.ms"
	NodeID                      = "node.id"
	NodeTimeoutMs               = "broker.session.timeout.ms"
	NumPartitions               = "num.partitions"
	OffsetsRetentionMinutes     = "offsets.retention.minutes"
	RetentionCheckMs            = "log.retention.check.interval.ms"
	SASLMechanisms              = "sasl.enabled.mechanisms"
	TransactionalIDExpirationMs = "transactional.id.expiration.ms"
	TransactionMaxTimeoutMs     = "transaction.max.timeout.ms"
)

const (
	// LogDir names the one place where Kafka's tools are told that the data is.
	LogDir = "/pico"
	// OffsetsTopicReplicas is the replication factor that __consumer_offsets shows, which is Kafka's default.
	OffsetsTopicReplicas = 3
)

// Brokers has those of Kafka's broker configs that say something true of Pico, and those
// that operators' tools change. Each is its own synonym, so that a [View] finds its layers.
var Brokers = func() Table {
	fixed := func(value string, kind Kind) Setting { return Setting{Default: value, Kind: kind, ReadOnly: true} }
	kept := func(value string, kind Kind) Setting { return Setting{Default: value, Kind: kind} }
	table := Table{
		AutoCreateTopics:            fixed("true", boolean),
		BrokerID:                    fixed("1", intFrom(0)),
		InitialRebalanceDelayMs:     fixed("0", intFrom(0)),
		NodeID:                      fixed("1", intFrom(0)),
		NumPartitions:               fixed("1", intFrom(1)),
		OffsetsRetentionMinutes:     fixed("10080", intFrom(0)),
		TransactionMaxTimeoutMs:     fixed("3600000", intFrom(1)),
		AdvertisedListeners:         fixed("", anyList),
		ClientAuth:                  fixed("none", text),
		HeartbeatMs:                 fixed("1000", intFrom(0)),
		KeyMapBytes:                 fixed("33554432", longFrom(0)),
		ListenerProtocols:           fixed("", text),
		Listeners:                   fixed("", anyList),
		MaxConnections:              fixed("50000", intFrom(0)),
		MaxReauthMs:                 fixed("0", longFrom(0)),
		NodeTimeoutMs:               fixed("5000", intFrom(0)),
		RetentionCheckMs:            fixed("60000", longFrom(0)),
		SASLMechanisms:              fixed("", anyList),
		TransactionalIDExpirationMs: fixed("604800000", intFrom(0)),

		"log.dirs":                         fixed(LogDir, anyList),
		"offsets.topic.num.partitions":     fixed("1", intFrom(1)),
		"offsets.topic.replication.factor": fixed(strconv.Itoa(OffsetsTopicReplicas), whole(shortType, 1, math.MaxInt16)),
		"connections.max.idle.ms":          fixed("600000", longFrom(0)),
		"default.replication.factor":       fixed("1", intFrom(1)),
		"delete.topic.enable":              fixed("true", boolean),
		"group." + HeartbeatIntervalMs:     fixed(Groups[HeartbeatIntervalMs].Default, heartbeatInterval),
		"group." + SessionTimeoutMs:        fixed(Groups[SessionTimeoutMs].Default, sessionTimeout),
		"group.consumer.assignors":         fixed("uniform,range", anyList),
		"group.max.session.timeout.ms":     fixed("1800000", intFrom(0)),
		"group.min.session.timeout.ms":     fixed("6000", intFrom(0)),
		"log.cleaner.enable":               fixed("true", boolean),
		"offset.metadata.max.bytes":        fixed("4096", intFrom(0)),
		"socket.request.max.bytes":         fixed("104857600", intFrom(0)),

		"background.threads":                  kept("10", intFrom(1)),
		"log.cleaner.backoff.ms":              kept("15000", longFrom(0)),
		"log.cleaner.io.buffer.load.factor":   kept("0.9", ratio),
		"log.cleaner.io.buffer.size":          kept("524288", intFrom(0)),
		"log.cleaner.io.max.bytes.per.second": kept("1.7976931348623157E308", number(0, math.MaxFloat64)),
		"log.cleaner.threads":                 kept("1", intFrom(0)),
		"num.io.threads":                      kept("8", intFrom(1)),
		"num.network.threads":                 kept("3", intFrom(1)),
		"num.recovery.threads.per.data.dir":   kept("2", intFrom(1)),
		"num.replica.fetchers":                kept("1", intFrom(1)),

		"follower.replication.throttled.rate":            kept(forever, longFrom(0)),
		"leader.replication.throttled.rate":              kept(forever, longFrom(0)),
		"replica.alter.log.dirs.io.max.bytes.per.second": kept(forever, longFrom(0)),
	}
	maps.Copy(table, topicDefaults)
	for name, setting := range table {
		setting.Broker = name
		table[name] = setting
	}
	return table
}()

// topicDefaults is the broker configs from which topics take their defaults.
var topicDefaults = func() Table {
	table := Table{}
	for _, setting := range Topics {
		if setting.Broker != "" {
			table[setting.Broker] = Setting{Default: setting.Default, Kind: setting.Kind}
		}
	}
	return table
}()

// unsetByDefault has those that Kafka leaves null, and so does not list as a synonym.
var unsetByDefault = map[string]bool{
	"log.flush.interval.ms": true, DefaultRetentionMs: true, "log.roll.jitter.ms": true, "log.roll.ms": true, NodeID: true,
}

// CheckNode is [Table.Check] for the configs of a single broker.
func CheckNode(values Values) error {
	for name := range values {
		if _, shared := topicDefaults[name]; shared {
			return fmt.Errorf("%w: partitions move between nodes, so %s is set for all brokers (--entity-default)", ErrInvalid, name)
		}
	}
	return Brokers.Check(values)
}

// OfLoggers is the view of a broker's loggers. Pico has one, whose level a flag sets.
func OfLoggers(level string) View {
	return View{Table: Table{"root": {Kind: text, ReadOnly: true}}, Own: Layer{FromLogger, Values{"root": level}}}
}

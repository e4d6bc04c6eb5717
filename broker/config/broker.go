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
	// LogDir is the one log directory that Kafka's tools are shown. No such directory exists.
	LogDir = "/pico"
	// OffsetsTopicReplicas is the replication factor that __consumer_offsets shows, which is Kafka's default.
	OffsetsTopicReplicas = 3
)

// Brokers has the Kafka broker configs that describe something real in Pico, and those that operators' tools alter,
// which are accepted but ignored. Each setting names itself as its Broker, so that a [View] finds it in every layer.
var Brokers = func() Table {
	readOnly := func(value string, kind Kind) Setting { return Setting{Default: value, Kind: kind, ReadOnly: true} }
	ignored := func(value string, kind Kind) Setting { return Setting{Default: value, Kind: kind} }
	table := Table{
		AutoCreateTopics:            readOnly("true", boolean),
		BrokerID:                    readOnly("1", intFrom(0)),
		InitialRebalanceDelayMs:     readOnly("0", intFrom(0)),
		NodeID:                      readOnly("1", intFrom(0)),
		NumPartitions:               readOnly("1", intFrom(1)),
		OffsetsRetentionMinutes:     readOnly("10080", intFrom(0)),
		TransactionMaxTimeoutMs:     readOnly("3600000", intFrom(1)),
		AdvertisedListeners:         readOnly("", anyList),
		ClientAuth:                  readOnly("none", text),
		HeartbeatMs:                 readOnly("1000", intFrom(0)),
		KeyMapBytes:                 readOnly("33554432", longFrom(0)),
		ListenerProtocols:           readOnly("", text),
		Listeners:                   readOnly("", anyList),
		MaxConnections:              readOnly("50000", intFrom(0)),
		MaxReauthMs:                 readOnly("0", longFrom(0)),
		NodeTimeoutMs:               readOnly("5000", intFrom(0)),
		RetentionCheckMs:            readOnly("60000", longFrom(0)),
		SASLMechanisms:              readOnly("", anyList),
		TransactionalIDExpirationMs: readOnly("604800000", intFrom(0)),

		"log.dirs":                         readOnly(LogDir, anyList),
		"offsets.topic.num.partitions":     readOnly("1", intFrom(1)),
		"offsets.topic.replication.factor": readOnly(strconv.Itoa(OffsetsTopicReplicas), whole(shortType, 1, math.MaxInt16)),
		"connections.max.idle.ms":          readOnly("600000", longFrom(0)),
		"default.replication.factor":       readOnly("1", intFrom(1)),
		"delete.topic.enable":              readOnly("true", boolean),
		"group." + HeartbeatIntervalMs:     readOnly(Groups[HeartbeatIntervalMs].Default, heartbeatInterval),
		"group." + SessionTimeoutMs:        readOnly(Groups[SessionTimeoutMs].Default, sessionTimeout),
		"group.consumer.assignors":         readOnly("uniform,range", anyList),
		"group.max.session.timeout.ms":     readOnly("1800000", intFrom(0)),
		"group.min.session.timeout.ms":     readOnly("6000", intFrom(0)),
		"log.cleaner.enable":               readOnly("true", boolean),
		"offset.metadata.max.bytes":        readOnly("4096", intFrom(0)),
		"socket.request.max.bytes":         readOnly("104857600", intFrom(0)),

		"background.threads":                  ignored("10", intFrom(1)),
		"log.cleaner.backoff.ms":              ignored("15000", longFrom(0)),
		"log.cleaner.io.buffer.load.factor":   ignored("0.9", ratio),
		"log.cleaner.io.buffer.size":          ignored("524288", intFrom(0)),
		"log.cleaner.io.max.bytes.per.second": ignored("1.7976931348623157E308", number(0, math.MaxFloat64)),
		"log.cleaner.threads":                 ignored("1", intFrom(0)),
		"num.io.threads":                      ignored("8", intFrom(1)),
		"num.network.threads":                 ignored("3", intFrom(1)),
		"num.recovery.threads.per.data.dir":   ignored("2", intFrom(1)),
		"num.replica.fetchers":                ignored("1", intFrom(1)),

		"follower.replication.throttled.rate":            ignored(forever, longFrom(0)),
		"leader.replication.throttled.rate":              ignored(forever, longFrom(0)),
		"replica.alter.log.dirs.io.max.bytes.per.second": ignored(forever, longFrom(0)),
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

// unsetByDefault has the settings that Kafka leaves null, and whose default it therefore does not list as a synonym.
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

// OfLoggers returns the view of a broker's loggers. Pico has a single logger, and a flag sets its level.
func OfLoggers(level string) View {
	return View{Table: Table{"root": {Kind: text, ReadOnly: true}}, Own: Layer{FromLogger, Values{"root": level}}}
}

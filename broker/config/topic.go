package config

import (
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"
)

// The topic configs that Pico uses.
const (
	CleanupPolicy      = "cleanup.policy"
	CompressionType    = "compression.type"
	DeleteRetentionMs  = "delete.retention.ms"
	DirtyRatio         = "min.cleanable.dirty.ratio"
	MaxCompactionLagMs = "max.compaction.lag.ms"
	MaxMessageBytes    = "max.message.bytes"
	MinCompactionLagMs = "min.compaction.lag.ms"
	RetentionBytes     = "retention.bytes"
	RetentionMs        = "retention.ms"
	SegmentBytes       = "segment.bytes"
	SegmentMs          = "segment.ms"
	TimestampAfterMs   = "message.timestamp.after.max.ms"
	TimestampBeforeMs  = "message.timestamp.before.max.ms"
	TimestampType      = "message.timestamp.type"
)

// MinInSyncReplicas never delays an append. It only affects how many replicas clients are shown.
const MinInSyncReplicas = "min.insync.replicas"

func setting(fallback string, kind Kind, broker string) Setting {
	return Setting{Default: fallback, Kind: kind, Broker: broker}
}

var (
	replicas     = Kind{listType, func(value string) (string, error) { return replicasForm.parse(strings.Join(itemsOf(value), ",")) }}
	replicasForm = matching(`\*|(\d+:\d+)?(,(\d+:\d+)?)*`, "* or a list of partition:broker")
)

// Topics has every topic config that Kafka knows, with Pico's defaults, and the configs that control a migration.
var Topics = func() Table {
	all := maps.Clone(effective)
	maps.Copy(all, IgnoredTopicConfigs)
	maps.Copy(all, migration)
	return all
}()

var effective = Table{
	CleanupPolicy:      setting("delete", listOf(oneOf("compact", "delete")), "log.cleanup.policy"),
	CompressionType:    setting("producer", oneOf("uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"), CompressionType),
	DeleteRetentionMs:  setting("86400000", longFrom(0), "log.cleaner.delete.retention.ms"),
	DirtyRatio:         setting("0.5", ratio, "log.cleaner.min.cleanable.ratio"),
	MaxCompactionLagMs: setting(forever, longFrom(1), "log.cleaner.max.compaction.lag.ms"),
	MaxMessageBytes:    setting("1048588", intFrom(0), "message.max.bytes"),
	MinCompactionLagMs: setting("0", longFrom(0), "log.cleaner.min.compaction.lag.ms"),
	RetentionBytes:     setting("-1", longFrom(math.MinInt64), "log.retention.bytes"),
	RetentionMs:        setting("-1", longFrom(-1), DefaultRetentionMs),
	SegmentBytes:       setting("1073741824", intFrom(1<<20), "log.segment.bytes"),
	SegmentMs:          setting("604800000", longFrom(1), "log.roll.ms"),
	TimestampAfterMs:   setting("3600000", longFrom(0), "log.message.timestamp.after.max.ms"),
	TimestampBeforeMs:  setting(forever, longFrom(0), "log.message.timestamp.before.max.ms"),
	TimestampType:      setting("CreateTime", oneOf("CreateTime", "LogAppendTime"), "log.message.timestamp.type"),
}

// IgnoredTopicConfigs has the topic configs that are accepted but ignored.
var IgnoredTopicConfigs = Table{
	"compression.gzip.level":                  setting("-1", whole(intType, -1, 9).except("0"), "compression.gzip.level"),
	"compression.lz4.level":                   setting("9", whole(intType, 1, 17), "compression.lz4.level"),
	"compression.zstd.level":                  setting("3", whole(intType, -131072, 22), "compression.zstd.level"),
	"errors.deadletterqueue.group.enable":     setting("false", boolean, ""),
	"file.delete.delay.ms":                    setting("60000", longFrom(0), DeleteDelayMs),
	"flush.messages":                          setting(forever, longFrom(1), "log.flush.interval.messages"),
	"flush.ms":                                setting(forever, longFrom(0), "log.flush.interval.ms"),
	"follower.replication.throttled.replicas": setting("", replicas, ""),
	"index.interval.bytes":                    setting("4096", intFrom(0), "log.index.interval.bytes"),
	"leader.replication.throttled.replicas":   setting("", replicas, ""),
	"local.retention.bytes":                   setting("-2", longFrom(-2), "log.local.retention.bytes"),
	"local.retention.ms":                      setting("-2", longFrom(-2), "log.local.retention.ms"),
	"max.decompressed.message.bytes":          setting("2147483639", whole(intType, 1, 2147483639), "max.decompressed.message.bytes"),
	MinInSyncReplicas:                         setting("1", intFrom(1), MinInSyncReplicas),
	"preallocate":                             setting("false", boolean, "log.preallocate"),
	"remote.copy.lag.bytes":                   setting("-1", longFrom(-1), "log.remote.copy.lag.bytes"),
	"remote.copy.lag.ms":                      setting("0", longFrom(-1), "log.remote.copy.lag.ms"),
	"remote.log.copy.disable":                 setting("false", boolean, ""),
	"remote.log.delete.on.disable":            setting("false", boolean, ""),
	"remote.storage.enable":                   setting("false", boolean, ""),
	"segment.index.bytes":                     setting("10485760", intFrom(4), "log.index.size.max.bytes"),
	"segment.jitter.ms":                       setting("0", longFrom(0), "log.roll.jitter.ms"),
	"unclean.leader.election.enable":          setting("false", boolean, "unclean.leader.election.enable"),
}

// OfTopic returns the view of a topic's settings.
func OfTopic(own Values, brokers []Layer) View { return View{Topics, Layer{FromTopic, own}, brokers} }

// CheckTopic returns the first error that Kafka would find in a topic's configs.
func CheckTopic(values Values) error {
	if err := Topics.Check(values); err != nil {
		return err
	}
	if v := OfTopic(values, nil); v.Int(MinCompactionLagMs) > v.Int(MaxCompactionLagMs) {
		return fmt.Errorf("%w: %s is more than %s", ErrInvalid, MinCompactionLagMs, MaxCompactionLagMs)
	}
	return nil
}

// Deletes reports whether a topic's cleanup policy applies retention.
func (v View) Deletes() bool { return v.cleansBy("delete") }

// Compacts reports whether a topic's cleanup policy compacts by key.
func (v View) Compacts() bool { return v.cleansBy("compact") }

func (v View) cleansBy(method string) bool {
	policy, _ := v.Lookup(CleanupPolicy)
	return strings.Contains(policy, method)
}

// The topic configs that control a migration. Kafka does not have them, and only an administrator may set them.
const (
	// MirrorSource names the cluster that a topic is being copied from. It is set when the topic is created. Removing
	// it opens the topic to producers.
	MirrorSource = "pico.mirror.source"
	// TopicID is the id that a new topic is to have. It is not stored.
	TopicID = "pico.topic.id"
	// EpochBase is added to every leader epoch of the topic. It only rises, and only while the topic is copied.
	EpochBase = "pico.leader.epoch.base"
)

var migration = Table{
	MirrorSource: {Kind: matching(`[!-~]{1,255}`, "a cluster's id")},
	TopicID:      {Kind: matching(`[\w-]{21}[AQgw]`, "a topic id as Kafka prints it")},
	EpochBase:    {Default: "0", Kind: whole(intType, 0, 1<<30)},
}

// IsMigration reports whether a topic config controls a migration.
func IsMigration(name string) bool {
	_, found := migration[name]
	return found
}

// Migration returns only the values that control a migration.
func (v Values) Migration() Values {
	own := Values{}
	for name := range migration {
		if value, set := v[name]; set {
			own[name] = value
		}
	}
	return own
}

// Mirroring reports whether a topic with these values is being copied from another cluster.
func (v Values) Mirroring() bool { return v[MirrorSource] != "" }

// EpochBase returns the value of [EpochBase], or 0.
func (v Values) EpochBase() int32 {
	if v[EpochBase] == "" {
		return 0
	}
	base, _ := strconv.Atoi(OfTopic(v, nil).Text(EpochBase)) // it has been checked
	return int32(base)                                       //nolint:gosec // and so has its range
}

// CheckTopicChange rejects the changes to migration configs that an existing topic cannot have.
func CheckTopicChange(from, to Values) error {
	switch {
	case to[TopicID] != "":
		return fmt.Errorf("%w: %s is only for a new topic", ErrInvalid, TopicID)
	case to.Mirroring() && to[MirrorSource] != from[MirrorSource]:
		return fmt.Errorf("%w: %s can only be given to a new topic, or removed", ErrInvalid, MirrorSource)
	case to.EpochBase() < from.EpochBase():
		return fmt.Errorf("%w: %s can only rise", ErrInvalid, EpochBase)
	case to.EpochBase() != from.EpochBase() && !from.Mirroring(): // appends in flight could store the two epochs out of order
		return fmt.Errorf("%w: %s changes only while the topic is being migrated", ErrInvalid, EpochBase)
	}
	return nil
}

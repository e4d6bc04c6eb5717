package topic

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// The configs that other packages name.
const (
	MaxMessageBytes = "max.message.bytes"
	RetentionMs     = "retention.ms"
	RetentionBytes  = "retention.bytes"
)

// maxValueBytes keeps a stored value encodable in every version of the protocol.
const maxValueBytes = 4096

// ErrInvalidConfig means that a config is unknown, or cannot have its value.
var ErrInvalidConfig = errors.New("invalid topic config")

// Configs is the settings that a topic overrides, under Kafka's names.
type Configs map[string]string

// setting is one row of the table of configs.
type setting struct {
	fallback string
	check    func(value string) error
}

const (
	maxInt  = math.MaxInt32
	maxLong = math.MaxInt64
	forever = "9223372036854775807"
)

// settings has every topic config that Kafka knows, with Pico's default.
var settings = map[string]setting{
	"cleanup.policy":                          {"delete", listOf("compact", "delete")},
	"compression.gzip.level":                  {"-1", integer(-1, 9)},
	"compression.lz4.level":                   {"9", integer(1, 17)},
	"compression.type":                        {"producer", oneOf("uncompressed", "zstd", "lz4", "snappy", "gzip", "producer")},
	"compression.zstd.level":                  {"3", integer(-131072, 22)},
	"delete.retention.ms":                     {"86400000", integer(0, maxLong)},
	"file.delete.delay.ms":                    {"60000", integer(0, maxLong)},
	"flush.messages":                          {forever, integer(1, maxLong)},
	"flush.ms":                                {forever, integer(0, maxLong)},
	"follower.replication.throttled.replicas": {"", anything},
	"index.interval.bytes":                    {"4096", integer(0, maxInt)},
	"leader.replication.throttled.replicas":   {"", anything},
	"local.retention.bytes":                   {"-2", integer(-2, maxLong)},
	"local.retention.ms":                      {"-2", integer(-2, maxLong)},
	"max.compaction.lag.ms":                   {forever, integer(1, maxLong)},
	MaxMessageBytes:                           {"1048588", integer(0, maxInt)},
	"message.timestamp.after.max.ms":          {"3600000", integer(0, maxLong)},
	"message.timestamp.before.max.ms":         {forever, integer(0, maxLong)},
	"message.timestamp.type":                  {"CreateTime", oneOf("CreateTime", "LogAppendTime")},
	"min.cleanable.dirty.ratio":               {"0.5", ratio},
	"min.compaction.lag.ms":                   {"0", integer(0, maxLong)},
	"min.insync.replicas":                     {"1", integer(1, maxInt)},
	"preallocate":                             {"false", boolean},
	"remote.log.copy.disable":                 {"false", boolean},
	"remote.log.delete.on.disable":            {"false", boolean},
	"remote.storage.enable":                   {"false", boolean},
	RetentionBytes:                            {"-1", integer(math.MinInt64, maxLong)},
	RetentionMs:                               {"-1", integer(-1, maxLong)},
	"segment.bytes":                           {"1073741824", integer(1<<20, maxInt)},
	"segment.index.bytes":                     {"10485760", integer(4, maxInt)},
	"segment.jitter.ms":                       {"0", integer(0, maxLong)},
	"segment.ms":                              {"604800000", integer(1, maxLong)},
	"unclean.leader.election.enable":          {"false", boolean},
}

// ConfigNames lists every config in name order.
func ConfigNames() []string { return slices.Sorted(maps.Keys(settings)) }

// Value is the config's value for this topic, and whether the topic sets it.
func (c Configs) Value(name string) (value string, set bool) {
	if value, set = c[name]; set {
		return strings.TrimSpace(value), true
	}
	return settings[name].fallback, false
}

// Int is [Configs.Value] for a config that is a whole number.
func (c Configs) Int(name string) (value int64, set bool) {
	text, set := c.Value(name)
	value, _ = strconv.ParseInt(text, 10, 64) // Check has passed it
	return value, set
}

// Float is [Configs.Value] for a config that is a number.
func (c Configs) Float(name string) float64 {
	text, _ := c.Value(name)
	value, _ := strconv.ParseFloat(text, 64) // Check has passed it
	return value
}

// Deletes reports whether the cleanup policy applies retention.
func (c Configs) Deletes() bool { return c.cleansBy("delete") }

// Compacts reports whether the cleanup policy compacts by key.
func (c Configs) Compacts() bool { return c.cleansBy("compact") }

func (c Configs) cleansBy(method string) bool {
	policy, _ := c.Value("cleanup.policy")
	return strings.Contains(policy, method) // Check has passed it
}

// Check returns the first config, in name order, that Kafka would refuse.
func (c Configs) Check() error {
	for _, name := range slices.Sorted(maps.Keys(c)) {
		s, known := settings[name]
		if !known {
			return fmt.Errorf("%w: unknown name %.100q", ErrInvalidConfig, name)
		}
		value, _ := c.Value(name)
		if len(c[name]) > maxValueBytes {
			return fmt.Errorf("%w: %s is longer than %d bytes", ErrInvalidConfig, name, maxValueBytes)
		}
		if err := s.check(value); err != nil {
			return fmt.Errorf("%w: %s=%.100q: %w", ErrInvalidConfig, name, value, err)
		}
	}
	least, _ := c.Int("min.compaction.lag.ms")
	if most, _ := c.Int("max.compaction.lag.ms"); least > most {
		return fmt.Errorf("%w: min.compaction.lag.ms is more than max.compaction.lag.ms", ErrInvalidConfig)
	}
	return nil
}

func anything(string) error { return nil }

func integer(least, most int64) func(string) error {
	return func(value string) error {
		if n, err := strconv.ParseInt(value, 10, 64); err != nil || n < least || n > most {
			return fmt.Errorf("it must be a whole number from %d to %d", least, most)
		}
		return nil
	}
}

func ratio(value string) error {
	if n, err := strconv.ParseFloat(value, 64); err == nil && n >= 0 && n <= 1 {
		return nil
	}
	return errors.New("it must be a number from 0 to 1")
}

func boolean(value string) error { return oneOf("true", "false")(strings.ToLower(value)) }

func oneOf(choices ...string) func(string) error {
	return func(value string) error {
		if !slices.Contains(choices, value) {
			return fmt.Errorf("it must be one of %s", strings.Join(choices, ", "))
		}
		return nil
	}
}

func listOf(choices ...string) func(string) error {
	return func(value string) error {
		if value == "" {
			return nil
		}
		for item := range strings.SplitSeq(value, ",") {
			if err := oneOf(choices...)(strings.TrimSpace(item)); err != nil {
				return err
			}
		}
		return nil
	}
}

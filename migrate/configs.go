package migrate

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/config"
)

type setting = kmsg.DescribeConfigsResponseResourceConfig

const (
	noLimit = "9223372036854775807"
	// timestampDifferenceMs limited timestamps in both directions until Kafka 3.6. Until 4.0 it still applied to a
	// direction that had no limit of its own.
	timestampDifferenceMs = "message.timestamp.difference.max.ms"
)

// unreported has the value to use when the source reports no value that Pico supports. It is how an older Kafka
// behaves without the config. Where that is a guess, the value is the one that deletes and rejects nothing.
var unreported = map[string]struct {
	value string
	guess bool
}{
	config.TimestampAfterMs: {noLimit, false}, config.TimestampBeforeMs: {noLimit, false},
	config.MaxCompactionLagMs: {noLimit, false}, config.MinCompactionLagMs: {"0", false},
	config.CompressionType: {"producer", false}, config.TimestampType: {"CreateTime", false},
	config.RetentionMs: {"-1", true}, config.RetentionBytes: {"-1", true},
	config.CleanupPolicy: {"delete", true}, config.MaxMessageBytes: {"2147483647", true},
}

// modernize translates the timestamp limit of Kafka before 4.0 to the current config names.
func modernize(described []setting) []setting {
	at := slices.IndexFunc(described, func(c setting) bool { return c.Name == timestampDifferenceMs })
	if at < 0 {
		return described
	}
	limit, all := described[at], slices.Delete(slices.Clone(described), at, at+1)
	for _, limit.Name = range []string{config.TimestampAfterMs, config.TimestampBeforeMs} {
		if own := slices.IndexFunc(all, func(c setting) bool { return c.Name == limit.Name }); own < 0 {
			all = append(all, limit)
		} else if *all[own].Value == noLimit && *limit.Value != noLimit {
			all[own] = limit
		}
	}
	return all
}

// translate returns the configs that make a topic on Pico match the source, and describes each remaining difference.
func (c *topicCopier) translate(described []setting) (values config.Values, differences []string) {
	values = config.Values{}
	known := map[string]bool{}
	for _, cfg := range modernize(described) {
		_, ignored := config.IgnoredTopicConfigs[cfg.Name]
		// Before Kafka 1.1 a config has no source.
		chosen, fallback := cfg.Source == kmsg.ConfigSourceDynamicTopicConfig || cfg.Source < 0 && !cfg.IsDefault, c.defaults[cfg.Name]
		rejection := config.Topics.Check(config.Values{cfg.Name: *cfg.Value})
		known[cfg.Name] = rejection == nil
		switch {
		case config.IsMigration(cfg.Name), !chosen && (ignored || *cfg.Value == fallback):
		case rejection != nil && (chosen || fallback != ""):
			differences = append(differences, fmt.Sprintf("%s=%s is left out, because Pico does not support it", cfg.Name, *cfg.Value))
		case rejection == nil:
			values[cfg.Name] = *cfg.Value
			if ignored {
				differences = append(differences, cfg.Name+" is accepted but ignored")
			}
		}
		if cfg.Name == "unclean.leader.election.enable" && *cfg.Value == "true" {
			differences = append(differences, "the source may elect an unclean leader and drop records that were copied, which only verify would show")
		}
	}
	for name, assumed := range unreported {
		if known[name] {
			continue
		}
		if assumed.value != c.defaults[name] {
			values[name] = assumed.value
		}
		if assumed.guess {
			differences = append(differences, fmt.Sprintf("%s becomes %s, because the source reports no value that Pico supports", name, assumed.value))
		}
	}
	return values, differences
}

// warnOfReplacing reports configs that were set on Pico's copy of a topic, and are about to be overwritten.
func (c *topicCopier) warnOfReplacing(t *topic, had []setting, values config.Values) {
	for _, cfg := range had {
		if cfg.Source == kmsg.ConfigSourceDynamicTopicConfig && config.OfTopic(values, nil).Text(cfg.Name) != *cfg.Value {
			c.sayOnce("In %s, %s=%s on Pico will be replaced by the source's value.", t.name, cfg.Name, *cfg.Value)
		}
	}
}

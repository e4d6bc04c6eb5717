package migrate

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/config"
)

type setting = kmsg.DescribeConfigsResponseResourceConfig

// describe returns those of the topics' configs that have a value: the named ones, or all. It gives
// up a topic whose configs it may not read.
func (m *Migration) describe(ctx context.Context, s side, topics []*topic, only ...string) (map[string][]setting, error) {
	all := map[string][]setting{}
	for chunk := range slices.Chunk(topics, topicsPerRequest) {
		request, asked := kmsg.NewPtrDescribeConfigsRequest(), map[string]*topic{}
		for _, t := range chunk {
			request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name, ConfigNames: only})
			asked[t.name] = t
		}
		answer, err := request.RequestWith(ctx, s.raw)
		if err != nil {
			return nil, s.failed("read the topics' configs", err)
		}
		for _, r := range answer.Resources {
			err := s.failed("read the configs of "+r.ResourceName, answerError(r.ErrorCode, r.ErrorMessage))
			if t := asked[r.ResourceName]; t != nil && !passing(err) {
				t.fault = m.refuse(t, err)
			} else if err != nil {
				return nil, err
			}
			all[r.ResourceName] = slices.DeleteFunc(r.Configs, func(c setting) bool { return c.Value == nil })
		}
	}
	return all, nil
}

const (
	noLimit = "9223372036854775807"
	// timestampDifferenceMs limited timestamps both ways until Kafka 3.6, and until 4.0 for a way that has no limit of its own.
	timestampDifferenceMs = "message.timestamp.difference.max.ms"
)

// unreported has the values for configs of which the source gives none that Pico can have. An older
// Kafka behaves so without the config. Where the source's behaviour is a guess, it is the one that deletes and refuses nothing.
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

// modernize puts the limit on timestamps of Kafka before 4.0 under its present names.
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

// translate returns the configs that give a topic on Pico the values that it has on the source, and
// says of each that was set there and will not act here.
func (m *Migration) translate(described []setting) (values config.Values, differences []string) {
	values = config.Values{}
	known := map[string]bool{}
	for _, c := range modernize(described) {
		_, idle := config.IgnoredTopicConfigs[c.Name]
		// Before Kafka 1.1 a config has no source.
		chosen, fallback := c.Source == kmsg.ConfigSourceDynamicTopicConfig || c.Source < 0 && !c.IsDefault, m.defaults[c.Name]
		refusal := config.Topics.Check(config.Values{c.Name: *c.Value})
		switch known[c.Name] = refusal == nil; {
		case config.IsMigration(c.Name), !chosen && (idle || *c.Value == fallback):
		case refusal != nil && (chosen || fallback != ""):
			differences = append(differences, fmt.Sprintf("%s=%s is left out, as Pico cannot have it", c.Name, *c.Value))
		case refusal == nil:
			if values[c.Name] = *c.Value; idle {
				differences = append(differences, c.Name+" is kept, and does nothing")
			}
		}
		if c.Name == "unclean.leader.election.enable" && *c.Value == "true" {
			differences = append(differences, "the source may elect an unclean leader and drop records that were copied, which only verify would show")
		}
	}
	for name, assumed := range unreported {
		if known[name] {
			continue
		}
		if assumed.value != m.defaults[name] {
			values[name] = assumed.value
		}
		if assumed.guess {
			differences = append(differences, fmt.Sprintf("%s becomes %s, as the source reports no value that Pico can have", name, assumed.value))
		}
	}
	return values, differences
}

// warnOfReplacing says which of a topic's own configs on Pico are about to get other values.
func (m *Migration) warnOfReplacing(t *topic, had []setting, values config.Values) {
	for _, c := range had {
		if c.Source == kmsg.ConfigSourceDynamicTopicConfig && config.OfTopic(values, nil).Text(c.Name) != *c.Value {
			m.sayOnce("In %s, %s=%s on Pico gives way to the source's value.", t.name, c.Name, *c.Value)
		}
	}
}

package oracle

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	ofTopic  = kmsg.ConfigResourceTypeTopic
	ofBroker = kmsg.ConfigResourceTypeBroker
	ofGroup  = kmsg.ConfigResourceTypeGroupConfig
)

func description(kind kmsg.ConfigResourceType, name string, configs ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{
		IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: configs}},
	}
}

// editing takes name=value to set, name+=value, name-=value, and a name alone to delete.
func editing(kind kmsg.ConfigResourceType, name string, edits ...string) *kmsg.IncrementalAlterConfigsRequest {
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for _, edit := range edits {
		name, value := splitConfig(edit)
		operation := kmsg.IncrementalAlterConfigOpSet
		switch {
		case value == nil:
			operation = kmsg.IncrementalAlterConfigOpDelete
		case strings.HasSuffix(name, "+"):
			operation = kmsg.IncrementalAlterConfigOpAppend
		case strings.HasSuffix(name, "-"):
			operation = kmsg.IncrementalAlterConfigOpSubtract
		}
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{
			Name: strings.TrimRight(name, "+-"), Op: operation, Value: value,
		})
	}
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
}

func replacing(kind kmsg.ConfigResourceType, name string, configs ...string) *kmsg.AlterConfigsRequest {
	resource := kmsg.AlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	for _, set := range newTopic("", 0, configs...).Configs {
		resource.Configs = append(resource.Configs, kmsg.AlterConfigsRequestResourceConfig(set))
	}
	return &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{resource}}
}

// ownDefaults sets the configs whose defaults differ.
var ownDefaults = []string{"retention.ms=86400000"}

func TestDescribeConfigs(t *testing.T) {
	atEachVersion(t, kmsg.DescribeConfigs, func(s *side, version int16) {
		orders := s.topic("orders", 1, append(ownDefaults, "cleanup.policy= compact , delete", "segment.ms=+0900", "preallocate=TRUE", "min.cleanable.dirty.ratio=1")...)
		ask(s, version, description(ofTopic, orders.name))
		ask(s, version, description(ofGroup, s.name("group")))
		plain := description(ofTopic, orders.name, "segment.ms", "segment.ms", "no.such.config", "")
		plain.IncludeSynonyms = false
		plain.Resources = slices.Concat(plain.Resources, plain.Resources, description(ofTopic, s.missing().name).Resources)
		ask(s, version, plain)
		ask(s, version, description(ofTopic, orders.name, []string{}...))
		ask(s, version, &kmsg.DescribeConfigsRequest{})
		for _, name := range []string{"", "a/b"} {
			ask(s, version, description(ofTopic, name))
		}
		for _, name := range []string{"2", "-1", "one"} {
			ask(s, version, description(ofBroker, name))
		}
		ask(s, version, description(ofGroup, ""))
		ask(s, version, description(ofBroker, "1",
			"node.id", "num.partitions", "default.replication.factor", "delete.topic.enable", "auto.create.topics.enable", "message.max.bytes",
			"log.cleanup.policy", "offsets.retention.minutes", "group.consumer.session.timeout.ms", "num.replica.fetchers"))

		s.differs("retention", func() { ask(s, version, description(ofTopic, s.topic("plain", 1).name, "retention.ms")) })
		s.differs("broker-configs", func() { ask(s, version, description(ofBroker, "1", "log.dirs")) })
		s.differs("config-kinds", func() { ask(s, version, description(kmsg.ConfigResourceTypeBrokerLogger, "1", "root")) })
		if plain.IncludeDocumentation = true; version >= 3 {
			s.differs("config-kinds", func() { ask(s, version, plain) })
		}
	})
}

func TestAlterConfigs(t *testing.T) {
	atEachVersion(t, kmsg.AlterConfigs, func(s *side, version int16) {
		orders, group := s.topic("orders", 1, "segment.ms=900", "flush.ms=5"), s.name("group")
		dry := replacing(ofTopic, orders.name, "segment.ms=7")
		dry.ValidateOnly = true
		for _, req := range []*kmsg.AlterConfigsRequest{
			dry, {}, replacing(ofTopic, orders.name, "segment.ms=1000", "cleanup.policy=compact"),
			replacing(ofTopic, orders.name, "segment.ms=0"), replacing(ofTopic, orders.name, "segment.ms"),
			replacing(ofTopic, orders.name, "segment.ms=1", "segment.ms=2"), replacing(ofTopic, orders.name, "no.such.config=1"),
			replacing(ofTopic, s.missing().name), replacing(ofTopic, ""), replacing(ofTopic, orders.name), replacing(77, "other"),
			replacing(ofGroup, group, "consumer.session.timeout.ms=50000"), replacing(ofGroup, group, "no.such.config=1"), replacing(ofGroup, group),
			replacing(ofBroker, "2"), replacing(ofBroker, "one"), replacing(ofBroker, "1", "node.id=5"),
		} {
			ask(s, version, req)
			ask(s, 4, description(ofTopic, orders.name, "segment.ms", "flush.ms", "cleanup.policy"))
			ask(s, 4, description(ofGroup, group, "consumer.session.timeout.ms"))
		}
	})
}

func TestIncrementalAlterConfigs(t *testing.T) {
	atEachVersion(t, kmsg.IncrementalAlterConfigs, func(s *side, version int16) {
		orders, group := s.topic("orders", 1, "segment.ms=900"), s.name("group")
		onOrders := func(edits ...string) *kmsg.IncrementalAlterConfigsRequest {
			return editing(ofTopic, orders.name, edits...)
		}
		dry, twice, null, unknown := onOrders("segment.ms=7"), onOrders("segment.ms=8"), onOrders("segment.ms=9"), onOrders("segment.ms=9")
		dry.ValidateOnly, twice.Resources = true, slices.Repeat(twice.Resources, 2)
		null.Resources[0].Configs[0].Value, unknown.Resources[0].Configs[0].Op = nil, 9
		for _, req := range []*kmsg.IncrementalAlterConfigsRequest{
			dry, twice, null, {}, onOrders(), onOrders("flush.ms=5"), onOrders("flush.ms=6", "segment.ms=0"), onOrders("flush.ms"), onOrders("flush.ms"),
			onOrders("cleanup.policy+=compact"), onOrders("cleanup.policy+=compact,delete"), onOrders("cleanup.policy-=delete"), onOrders("cleanup.policy-=other"),
			onOrders("cleanup.policy+=shred"), onOrders("cleanup.policy-=compact"), onOrders("cleanup.policy+=delete"), onOrders("segment.ms+=1"),
			onOrders("no.such.config"), onOrders("no.such.config=1"), onOrders("flush.ms=1", "flush.ms"),
			onOrders("min.compaction.lag.ms=10", "max.compaction.lag.ms=9"),
			editing(ofTopic, s.missing().name, "flush.ms=1"), editing(ofTopic, "a/b", "flush.ms=1"), editing(77, "other"),
			editing(ofGroup, group, "consumer.heartbeat.interval.ms=6000"), editing(ofGroup, group, "consumer.heartbeat.interval.ms"),
			editing(ofGroup, "", "consumer.heartbeat.interval.ms=6000"), editing(ofBroker, "2", "num.io.threads=8"), editing(ofBroker, "1", "num.partitions=3"),
		} {
			ask(s, version, req)
			ask(s, 4, description(ofTopic, orders.name, "segment.ms", "flush.ms", "cleanup.policy"))
			ask(s, 4, description(ofGroup, group, "consumer.heartbeat.interval.ms"))
		}
		s.differs("kafka-fails", func() { ask(s, version, unknown) })
	})
}

// Every config that Kafka lists is tried with values of every kind, and with those around its limits.
func TestConfigsAreValidatedAlike(t *testing.T) {
	values := strings.Split("|x|0|1|-1|-2|-3|2|3|4|9|10|11|17|18|22|23|99|100|4000|4001|4999|5000|15000|15001|14999|44999|45000|60000|60001|"+
		"1048575|1048576|2147483639|2147483640|2147483647|2147483648|9223372036854775807|9223372036854775808|-131072|-131073|"+
		"0.5|1.5|1e-3| 7 |true|False|*|0:1,2:3|0:1,*|compact|compact,compact|compact,|Delete|gzip|GZIP|none|LogAppendTime|"+
		"earliest|by_duration:PT1H|read_committed|sticky", "|")
	for _, kind := range []kmsg.ConfigResourceType{ofTopic, ofGroup} {
		t.Run(kind.String(), func(t *testing.T) {
			scenario(t, func(s *side) {
				name := s.topic("any", 1).name
				var configs []string
				for _, config := range peek(s, 4, description(kind, name)).Resources[0].Configs {
					configs = append(configs, config.Name)
				}
				slices.Sort(configs)
				for _, config := range configs {
					var accepted []string
					for _, value := range values {
						req := editing(kind, name, config+"="+value)
						if req.ValidateOnly = true; peek(s, 1, req).Resources[0].ErrorCode == 0 {
							accepted = append(accepted, value)
						}
					}
					if config == "remote.storage.enable" {
						s.differs("tiered-storage", func() { note(s, config, accepted) })
					} else {
						for _, value := range values {
							note(s, config+"="+value, slices.Contains(accepted, value))
						}
					}
				}
			})
		})
	}
}

// No other scenario looks at the configs that this one changes for all.
func TestBrokerConfigs(t *testing.T) {
	scenario(t, func(s *side) {
		const kept, inherited = "log.cleaner.threads", "log.index.interval.bytes"
		for _, req := range []*kmsg.IncrementalAlterConfigsRequest{
			editing(ofBroker, "", kept+"=2"), editing(ofBroker, "1", kept+"=3"), editing(ofBroker, "1", kept+"=x"), editing(ofBroker, "", kept), editing(ofBroker, "1", kept),
		} {
			ask(s, 1, req)
			ask(s, 4, description(ofBroker, "1", kept))
			ask(s, 4, description(ofBroker, "", kept))
		}
		perNode := editing(ofBroker, "1", inherited+"=5000")
		perNode.ValidateOnly = true
		s.differs("broker-configs", func() { ask(s, 1, perNode) })
	})
}

// This one runs before the others, which would see its default.
func TestTopicsTakeTheClustersDefaults(t *testing.T) {
	alone(t, func(s *side) {
		before, own := s.topic("before", 1), s.topic("own", 1, "max.message.bytes=1000")
		for _, edit := range []string{"message.max.bytes=70", "message.max.bytes"} {
			ask(s, 1, editing(ofBroker, "", edit))
			for _, t := range []topic{before, own} {
				ask(s, 4, description(ofTopic, t.name, "max.message.bytes"))
				s.produce(t, 0, newBatch(1))
			}
		}
	})
}

func TestListConfigResources(t *testing.T) {
	atEachVersion(t, kmsg.ListConfigResources, func(s *side, version int16) {
		s.topic("orders", 1)
		ask(s, 1, editing(ofGroup, s.name("group"), "consumer.session.timeout.ms=50000"))
		for _, kinds := range [][]int8{nil, {2}, {4}, {32, 32}, {16}, {2, 77}} {
			askAbout(s, version, &kmsg.ListConfigResourcesRequest{ResourceTypes: kinds}, func(r *kmsg.ListConfigResourcesResponse) {
				r.ConfigResources = only(r.ConfigResources, func(r kmsg.ListConfigResourcesResponseConfigResource) bool {
					return s.owns(r.Name) || r.Type == int8(ofBroker)
				})
			})
		}
	})
}

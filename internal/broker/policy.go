package broker

import (
	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/topic"
)

// Policy is what the topic's configs ask of its streams' upkeep.
func (t *Topic) Policy() (p engine.Policy) {
	number := func(name string) int64 {
		value, _ := t.Configs.Int(name)
		return value
	}
	if t.Configs.Deletes() {
		if ms := number(topic.RetentionMs); ms >= 0 && ms < engine.Never {
			p.RetentionMs = &ms
		}
		if bytes := number(topic.RetentionBytes); bytes >= 0 {
			p.RetentionBytes = &bytes
		}
	}
	if t.Configs.Compacts() {
		// Kafka never compacts its active segment, so these two say how much gathers first.
		p.Compaction = &engine.Compaction{
			GatherBytes: number("segment.bytes"), GatherMs: number("segment.ms"),
			TombstoneMs: number("delete.retention.ms"), DirtyRatio: t.Configs.Float("min.cleanable.dirty.ratio"),
			MinLagMs: number("min.compaction.lag.ms"), MaxLagMs: number("max.compaction.lag.ms"),
		}
	}
	return p
}

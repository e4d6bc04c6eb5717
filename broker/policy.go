package broker

import (
	"math"
	"time"

	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

// Policy returns the retention and compaction that upkeep applies to a topic, given its own configs and the cluster's.
func Policy(own, cluster config.Values) (p core.Policy) {
	if own.Mirroring() {
		return p // a topic that is being migrated keeps every record that its source has
	}
	c := config.OfTopic(own, []config.Layer{{Source: config.FromCluster, Values: cluster}})
	if c.Deletes() {
		if ms := c.Int(config.RetentionMs); ms >= 0 && ms < catalog.Never {
			p.RetentionMs = &ms
		}
		if bytes := c.Int(config.RetentionBytes); bytes >= 0 {
			p.RetentionBytes = &bytes
		}
	}
	if c.Compacts() {
		// Kafka never compacts its active segment, so segment.bytes and segment.ms say how much gathers before
		// compaction.
		p.Compaction = &core.Compaction{
			GatherBytes: c.Int(config.SegmentBytes), GatherMs: c.Int(config.SegmentMs),
			TombstoneMs: c.Int(config.DeleteRetentionMs), DirtyRatio: c.Float(config.DirtyRatio),
			MinLagMs: c.Int(config.MinCompactionLagMs), MaxLagMs: c.Int(config.MaxCompactionLagMs),
		}
	}
	return p
}

var codecs = map[string]*batch.Codec{
	"uncompressed": new(batch.None), "gzip": new(batch.Gzip), "snappy": new(batch.Snappy), "lz4": new(batch.LZ4), "zstd": new(batch.Zstd),
}

// batchRules returns what a topic's configs require of a batch that arrives now.
func batchRules(c config.View) batch.Rules {
	codec, _ := c.Lookup(config.CompressionType)
	r, now := batch.Rules{Keyed: c.Compacts(), Codec: codecs[codec]}, time.Now().UnixMilli()
	if kind, _ := c.Lookup(config.TimestampType); kind == "LogAppendTime" {
		r.AppendTime = now
	} else {
		r.Earliest, r.Latest = now-c.Int(config.TimestampBeforeMs), now+min(c.Int(config.TimestampAfterMs), math.MaxInt64-now)
	}
	return r
}

package broker

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

// A Scope is an owner of configs other than a topic: the cluster, a node or a group.
type Scope struct {
	Source config.Source // FromCluster, FromNode or FromGroup
	Name   string        // the id of the node or group
}

// ClusterScope returns the scope of all nodes, from which topics take their defaults.
func ClusterScope() Scope { return Scope{Source: config.FromCluster} }

// Table returns the settings that the scope can have.
func (s Scope) Table() config.Table {
	if s.Source == config.FromGroup {
		return config.Groups
	}
	return config.Brokers
}

func (s Scope) resource() auth.Resource {
	if s.Source == config.FromGroup {
		return auth.Group(s.Name)
	}
	return auth.Cluster()
}

func (s Scope) check(values config.Values) error {
	if s.Source == config.FromNode {
		return config.CheckNode(values)
	}
	return s.Table().Check(values)
}

// configCatalog is the part of [Catalog] that [Configs] uses.
type configCatalog interface {
	// Configs reads the values that a scope overrides.
	Configs(ctx context.Context, scope Scope) (config.Values, error)
	// Configured lists the names of the scopes of one kind that override any value.
	Configured(ctx context.Context, source config.Source) ([]string, error)
	// AlterConfigs stores what alter makes of a scope's configs, or returns alter's error. The same
	// transaction gives every stream the [Policy] that follows from the cluster's configs.
	AlterConfigs(ctx context.Context, scope Scope, alter func(config.Values) (config.Values, error)) error
}

// Configs reads and alters the configs of each [Scope]. It keeps the cluster's in memory, as every append needs them.
type Configs struct {
	catalog   configCatalog
	nodeID    int32
	flags     config.Values
	changes   *atomic.Int64
	propagate func(context.Context)

	// defaults has a single layer: the cluster's configs.
	defaults        atomic.Pointer[[]config.Layer]
	loadingDefaults sync.Mutex
}

// NodeScope returns the scope of this node alone.
func (c *Configs) NodeScope() Scope { return Scope{config.FromNode, strconv.Itoa(int(c.nodeID))} }

// OfTopic returns a topic's settings: its own values over the cluster's current defaults.
func (c *Configs) OfTopic(own config.Values) config.View {
	return config.OfTopic(own, *c.defaults.Load())
}

// OfGroup returns the values that a group overrides.
func (c *Configs) OfGroup(ctx context.Context, id string) (config.Values, error) {
	values, err := c.catalog.Configs(ctx, Scope{config.FromGroup, id})
	return values, catalogError(err)
}

// Describe returns the settings of a scope.
func (c *Configs) Describe(ctx context.Context, who auth.Principal, scope Scope) (config.View, error) {
	if err := who.Check(auth.DescribeConfigs, scope.resource()); err != nil {
		return config.View{}, err
	}
	own, err := c.catalog.Configs(ctx, scope)
	view := config.View{Table: scope.Table(), Own: config.Layer{Source: scope.Source, Values: own}}
	if scope.Source == config.FromNode {
		view.Brokers = []config.Layer{(*c.defaults.Load())[0], {Source: config.FromFlag, Values: c.flags}}
	}
	return view, catalogError(err)
}

// ConfiguredGroups lists the groups that override any value.
func (c *Configs) ConfiguredGroups(ctx context.Context, who auth.Principal) ([]string, error) {
	if err := who.Check(auth.DescribeConfigs, auth.Cluster()); err != nil {
		return nil, err
	}
	ids, err := c.catalog.Configured(ctx, config.FromGroup)
	return ids, catalogError(err)
}

// Alter replaces a scope's configs by what alter makes of them. With dryRun it only checks the outcome.
func (c *Configs) Alter(ctx context.Context, who auth.Principal, scope Scope, dryRun bool,
	alter func(config.Values) (config.Values, error),
) error {
	if err := who.Check(auth.AlterConfigs, scope.resource()); err != nil {
		return err
	}
	var rejection error
	checked := func(values config.Values) (config.Values, error) {
		values, rejection = alter(values)
		if rejection == nil {
			rejection = scope.check(values)
		}
		return values, rejection
	}
	if dryRun {
		values, err := c.catalog.Configs(ctx, scope)
		if err == nil {
			_, err = checked(values)
		}
		return cmp.Or(rejection, catalogError(err))
	}
	ctx = context.WithoutCancel(ctx)
	err := c.catalog.AlterConfigs(ctx, scope, checked)
	if scope == ClusterScope() {
		err = cmp.Or(err, c.loadDefaults(ctx))
	}
	c.changes.Add(1)
	if err == nil {
		c.propagate(ctx)
	}
	return cmp.Or(rejection, catalogError(err))
}

func (c *Configs) loadDefaults(ctx context.Context) error {
	c.loadingDefaults.Lock()
	defer c.loadingDefaults.Unlock()
	values, err := c.catalog.Configs(ctx, ClusterScope())
	if err != nil {
		return fmt.Errorf("read the cluster's configs: %w", err)
	}
	c.defaults.Store(&[]config.Layer{{Source: config.FromCluster, Values: values}})
	return nil
}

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
		// Kafka never compacts its active segment, so the segment settings say how much gathers before compaction.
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

package broker

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
)

// A Scope is something that has configs and is not a topic.
type Scope struct {
	Source config.Source // FromCluster, FromNode or FromGroup
	Name   string        // of a node or a group
}

// ClusterScope is the scope of all brokers, from which topics take their defaults.
func ClusterScope() Scope { return Scope{Source: config.FromCluster} }

// NodeScope is the scope of this broker alone.
func (b *Configs) NodeScope() Scope {
	return Scope{config.FromNode, strconv.Itoa(int(b.Cluster().ID()))}
}

// Table has the settings of the scope.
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

// OfTopic is a topic's settings, with the defaults that are now in force.
func (b *Configs) OfTopic(own config.Values) config.View {
	return config.OfTopic(own, *b.defaults.Load())
}

// OfGroup is what a group overrides.
func (b *Configs) OfGroup(ctx context.Context, id string) (config.Values, error) {
	values, err := b.config.Catalog.Configs(ctx, Scope{config.FromGroup, id})
	return values, catalogError(err)
}

// Configs is the settings of a scope.
func (b *Configs) Describe(ctx context.Context, who auth.Principal, scope Scope) (config.View, error) {
	if err := who.Check(auth.DescribeConfigs, scope.resource()); err != nil {
		return config.View{}, err
	}
	own, err := b.config.Catalog.Configs(ctx, scope)
	view := config.View{Table: scope.Table(), Own: config.Layer{Source: scope.Source, Values: own}}
	if scope.Source == config.FromNode {
		view.Brokers = []config.Layer{(*b.defaults.Load())[0], {Source: config.FromFlag, Values: b.config.Flags}}
	}
	return view, catalogError(err)
}

// ConfiguredGroups lists those that override anything.
func (b *Configs) ConfiguredGroups(ctx context.Context, who auth.Principal) ([]string, error) {
	if err := who.Check(auth.DescribeConfigs, auth.Cluster()); err != nil {
		return nil, err
	}
	ids, err := b.config.Catalog.Configured(ctx, config.FromGroup)
	return ids, catalogError(err)
}

// Alter replaces a scope's configs by what alter makes of them. With dryRun it only checks those.
func (b *Configs) Alter(ctx context.Context, who auth.Principal, scope Scope, dryRun bool, alter func(config.Values) (config.Values, error)) error {
	if err := who.Check(auth.AlterConfigs, scope.resource()); err != nil {
		return err
	}
	var refusal error
	checked := func(values config.Values) (config.Values, error) {
		if values, refusal = alter(values); refusal == nil {
			refusal = scope.check(values)
		}
		return values, refusal
	}
	if dryRun {
		values, err := b.config.Catalog.Configs(ctx, scope)
		if err != nil {
			return catalogError(err)
		}
		_, err = checked(values)
		return err
	}
	ctx = context.WithoutCancel(ctx)
	err := b.config.Catalog.AlterConfigs(ctx, scope, checked)
	if scope == ClusterScope() {
		err = cmp.Or(err, b.loadDefaults(ctx))
	}
	if b.changes.Add(1); err == nil {
		b.Cluster().Propagate(ctx)
	}
	return cmp.Or(refusal, catalogError(err))
}

func (b *Broker) loadDefaults(ctx context.Context) error {
	b.loadingDefaults.Lock()
	defer b.loadingDefaults.Unlock()
	values, err := b.config.Catalog.Configs(ctx, ClusterScope())
	if err != nil {
		return fmt.Errorf("read the cluster's configs: %w", err)
	}
	b.defaults.Store(&[]config.Layer{{Source: config.FromCluster, Values: values}})
	return nil
}

package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/group"
)

const (
	// describedConfigBytes is about what a config takes in memory and in a response, besides its
	// values. encodedConfigBytes is the same for the response alone.
	describedConfigBytes = 256
	encodedConfigBytes   = 48
	// maxDescribeConfigsBytes bounds a response, which is far larger than its request.
	maxDescribeConfigsBytes = 256 << 20
)

var (
	errResourceType  = &refusal{kerr.InvalidRequest, "only topics, brokers and groups have configs"}
	errOtherBroker   = &refusal{kerr.InvalidRequest, "a broker is named by this node's id, or by the empty name for all"}
	errLoggers       = &refusal{kerr.InvalidRequest, "the level of Pico's log is set by --log-level"}
	errClientMetrics = &refusal{kerr.InvalidRequest, errNoTelemetry.message}
	errGroupName     = &refusal{kerr.InvalidRequest, "a group needs a name of 1 to 1024 bytes"}
)

// A resource is whatever has configs.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

// scopeOf is for any resource but a topic.
func (c *conn) scopeOf(r resource) (broker.Scope, error) {
	switch r.kind {
	case kmsg.ConfigResourceTypeGroupConfig:
		if r.name == "" || len(r.name) > group.MaxIDBytes {
			return broker.Scope{}, errGroupName
		}
		return broker.Scope{Source: config.FromGroup, Name: r.name}, nil
	case kmsg.ConfigResourceTypeBroker:
		if r.name == "" {
			return broker.ClusterScope(), nil
		}
		if id, err := strconv.Atoi(r.name); err != nil || id != int(c.broker.Cluster().ID()) {
			return broker.Scope{}, errOtherBroker
		}
		return c.broker.Configs().NodeScope(), nil
	case kmsg.ConfigResourceTypeBrokerLogger:
		return broker.Scope{}, errLoggers
	case kmsg.ConfigResourceTypeClientMetrics:
		return broker.Scope{}, errClientMetrics
	default:
		return broker.Scope{}, errResourceType
	}
}

// describeConfigs answers a resource each time that it is named. From v3 a config has a type.
func (c *conn) describeConfigs(ctx context.Context, req *kmsg.DescribeConfigsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	ctx = preloadTopics(ctx, c, req.Resources, func(r kmsg.DescribeConfigsRequestResource) string { return r.ResourceName })
	response := kmsg.NewPtrDescribeConfigsResponse()
	// Most topics of a large cluster have the same configs as others, and share one description.
	descriptions, room := map[string]description{}, maxDescribeConfigsBytes
	for _, asked := range req.Resources {
		result := kmsg.DescribeConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
		var err error = errResponseTooLarge
		var view config.View
		var names []string
		if room > 0 {
			view, names, err = c.configsOf(ctx, resource{asked.ResourceType, asked.ResourceName})
		}
		if result.ErrorCode, result.ErrorMessage = c.errorCode(kmsg.DescribeConfigs, err), errorMessage(err); err == nil {
			key := fmt.Sprintf("%d %q %q", view.Own.Source, view.Own.Values, asked.ConfigNames)
			d, shared := descriptions[key]
			bytes := d.encodedBytes
			if !shared {
				d = describeAll(view, names, asked.ConfigNames, req.IncludeSynonyms)
				descriptions[key], bytes = d, len(key)+d.encodedBytes+describedConfigBytes*len(d.configs)
			}
			if result.Configs, room = d.configs, room-bytes; !c.reserve(bytes) {
				return nil
			}
		}
		response.Resources = append(response.Resources, result)
	}
	return response
}

// description is the configs of one resource.
type description struct {
	configs      []kmsg.DescribeConfigsResponseResourceConfig
	encodedBytes int
}

// describeAll describes those of the names that are wanted, or with none wanted all.
func describeAll(view config.View, names, wanted []string, withSynonyms bool) (d description) {
	for _, name := range names {
		if len(wanted) == 0 || slices.Contains(wanted, name) {
			described := describeConfig(view, name, withSynonyms)
			d.configs = append(d.configs, described)
			d.encodedBytes += (1 + len(described.ConfigSynonyms)) * (encodedConfigBytes + len(*described.Value))
		}
	}
	return d
}

// configsOf also names those to show: for all brokers together, only the ones that are set.
func (c *conn) configsOf(ctx context.Context, r resource) (view config.View, names []string, err error) {
	if r.kind == kmsg.ConfigResourceTypeTopic {
		t := c.findValidTopic(ctx, auth.DescribeConfigs, r.name)
		if t.err != nil {
			return view, nil, t.err
		}
		view = c.broker.Configs().OfTopic(t.Configs)
		return view, view.Names(), nil
	}
	if r.kind == kmsg.ConfigResourceTypeBrokerLogger {
		if err = c.principal.Check(auth.DescribeConfigs, auth.Cluster()); err == nil && r.name != c.broker.Configs().NodeScope().Name {
			err = errOtherBroker
		}
		view = config.OfLoggers(c.logLevel(ctx).String())
		return view, view.Names(), err
	}
	scope, err := c.scopeOf(r)
	if err == nil {
		view, err = c.broker.Configs().Describe(ctx, c.principal, scope)
	}
	return view, slices.DeleteFunc(view.Names(), func(name string) bool {
		_, set := view.Own.Values[name]
		return !set && scope == broker.ClusterScope()
	}), err
}

func (c *conn) logLevel(ctx context.Context) slog.Level {
	for _, level := range []slog.Level{slog.LevelDebug, slog.LevelInfo, slog.LevelWarn} {
		if c.logger.Enabled(ctx, level) {
			return level
		}
	}
	return slog.LevelError
}

func describeConfig(view config.View, name string, withSynonyms bool) kmsg.DescribeConfigsResponseResourceConfig {
	_, source := view.Lookup(name)
	described := kmsg.DescribeConfigsResponseResourceConfig{
		Name: name, Value: new(view.Text(name)), Source: kmsg.ConfigSource(source),
		ReadOnly: view.Table[name].ReadOnly, ConfigType: kmsg.ConfigType(view.Table[name].Type),
	}
	if config.IsMigration(name) { // so that tools which reconcile or copy a topic's configs leave it alone
		described.Source, described.ReadOnly = kmsg.ConfigSourceStaticBrokerConfig, true
	} else if withSynonyms {
		for _, s := range view.Synonyms(name) {
			described.ConfigSynonyms = append(described.ConfigSynonyms, kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{
				Name: s.Name, Value: &s.Value, Source: kmsg.ConfigSource(s.Source),
			})
		}
	}
	return described
}

// listConfigResources lists only subscriptions to client metrics in v0, and there are none.
func (c *conn) listConfigResources(ctx context.Context, req *kmsg.ListConfigResourcesRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	who, err := c.principal.WithClusterRight(auth.DescribeConfigs)
	if err != nil {
		return &kmsg.ListConfigResourcesResponse{ErrorCode: c.errorCode(kmsg.ListConfigResources, err)}
	}
	kinds := slices.Compact(slices.Sorted(slices.Values(req.ResourceTypes)))
	if req.Version > 0 && len(kinds) == 0 {
		kinds = []int8{
			int8(kmsg.ConfigResourceTypeTopic), int8(kmsg.ConfigResourceTypeBroker), int8(kmsg.ConfigResourceTypeBrokerLogger), int8(kmsg.ConfigResourceTypeGroupConfig),
		}
	}
	response := kmsg.NewPtrListConfigResourcesResponse()
	for _, kind := range kinds {
		names, err := c.resourcesOf(ctx, who, kmsg.ConfigResourceType(kind))
		if err != nil {
			return &kmsg.ListConfigResourcesResponse{ErrorCode: c.errorCode(kmsg.ListConfigResources, err)}
		}
		for _, name := range names {
			if !c.reserve(len(name)) {
				return nil
			}
			response.ConfigResources = append(response.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: kind})
		}
	}
	return response
}

func (c *conn) resourcesOf(ctx context.Context, who auth.Principal, kind kmsg.ConfigResourceType) (names []string, _ error) {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		return c.topicNames(who)
	case kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger:
		return []string{c.broker.Configs().NodeScope().Name}, nil
	case kmsg.ConfigResourceTypeGroupConfig:
		return c.broker.Configs().ConfiguredGroups(ctx, who)
	case kmsg.ConfigResourceTypeClientMetrics:
		return nil, nil
	default:
		return nil, &refusal{kerr.UnsupportedVersion, errResourceType.message}
	}
}

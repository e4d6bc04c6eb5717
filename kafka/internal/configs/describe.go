// Package configs answers the APIs that describe and alter the configs of topics, nodes and groups.
// It calls only the broker.
package configs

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
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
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
	errResourceType = codes.New(kerr.InvalidRequest, "only topics, brokers and groups have configs")
	errOtherBroker  = codes.New(kerr.InvalidRequest, "a broker is named by this node's id, or by the empty name for all")
)

// DescribeLayout is the layout of the request.
var DescribeLayout = wire.Object(wire.Objects(wire.Fixed(1), wire.Text, wire.Texts), wire.Fixed(1), wire.Since(3, wire.Fixed(1)))

// Handler answers the config APIs.
type Handler struct {
	Broker *broker.Broker
	// Logger's level is shown as the config of the broker's loggers.
	Logger *slog.Logger
}

// resource is something that has configs.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

// scopeOf finds the configs of any resource except a topic.
func (h Handler) scopeOf(r resource) (broker.Scope, error) {
	switch r.kind {
	case kmsg.ConfigResourceTypeGroupConfig:
		if r.name == "" || len(r.name) > group.MaxIDBytes {
			return broker.Scope{}, codes.New(kerr.InvalidRequest, "a group needs a name of 1 to 1024 bytes")
		}
		return broker.Scope{Source: config.FromGroup, Name: r.name}, nil
	case kmsg.ConfigResourceTypeBroker:
		if r.name == "" {
			return broker.ClusterScope(), nil
		}
		if id, err := strconv.Atoi(r.name); err != nil || id != int(h.Broker.Cluster().ID()) {
			return broker.Scope{}, errOtherBroker
		}
		return h.Broker.Configs().NodeScope(), nil
	case kmsg.ConfigResourceTypeBrokerLogger:
		return broker.Scope{}, codes.New(kerr.InvalidRequest, "the level of Pico's log is set by --log-level")
	case kmsg.ConfigResourceTypeClientMetrics:
		return broker.Scope{}, codes.New(kerr.InvalidRequest, "Pico does not collect the metrics of clients")
	default:
		return broker.Scope{}, errResourceType
	}
}

// DescribeConfigs answers a resource each time that it is named. From v3 a config has a type.
func (h Handler) DescribeConfigs(ctx context.Context, c *wire.Call, req *kmsg.DescribeConfigsRequest) kmsg.Response {
	ctx = lookup.Preload(ctx, h.Broker, req.Resources, func(r kmsg.DescribeConfigsRequestResource) string { return r.ResourceName })
	response := kmsg.NewPtrDescribeConfigsResponse()
	// Most topics of a large cluster have the same configs as others, and share one description.
	descriptions, room := map[string]description{}, maxDescribeConfigsBytes
	for _, asked := range req.Resources {
		result := kmsg.DescribeConfigsResponseResource{ResourceType: asked.ResourceType, ResourceName: asked.ResourceName}
		err := codes.ErrResponseTooLarge
		var view config.View
		var names []string
		if room > 0 {
			view, names, err = h.configsOf(ctx, c, resource{asked.ResourceType, asked.ResourceName})
		}
		result.ErrorCode, result.ErrorMessage = codes.WithMessage(c, err)
		if err == nil {
			key := fmt.Sprintf("%d %q %q", view.Own.Source, view.Own.Values, asked.ConfigNames)
			d, shared := descriptions[key]
			bytes := d.encodedBytes
			if !shared {
				d = describeAll(view, names, asked.ConfigNames, req.IncludeSynonyms)
				descriptions[key], bytes = d, len(key)+d.encodedBytes+describedConfigBytes*len(d.configs)
			}
			result.Configs, room = d.configs, room-bytes
			if !c.Reserve(bytes) {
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

// describeAll describes the wanted names, or all the names if wanted is empty.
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

// configsOf returns a resource's configs, and the names to show. For all brokers together, it omits unset configs.
func (h Handler) configsOf(ctx context.Context, c *wire.Call, r resource) (view config.View, names []string, err error) {
	if r.kind == kmsg.ConfigResourceTypeTopic {
		t := lookup.Valid(ctx, h.Broker, c.Principal, auth.DescribeConfigs, r.name)
		if t.Err != nil {
			return view, nil, t.Err
		}
		view = h.Broker.Configs().OfTopic(t.Configs)
		return view, view.Names(), nil
	}
	if r.kind == kmsg.ConfigResourceTypeBrokerLogger {
		err = c.Principal.Check(auth.DescribeConfigs, auth.Cluster())
		if err == nil && r.name != h.Broker.Configs().NodeScope().Name {
			err = errOtherBroker
		}
		view = config.OfLoggers(h.logLevel(ctx).String())
		return view, view.Names(), err
	}
	scope, err := h.scopeOf(r)
	if err == nil {
		view, err = h.Broker.Configs().Describe(ctx, c.Principal, scope)
	}
	return view, slices.DeleteFunc(view.Names(), func(name string) bool {
		_, set := view.Own.Values[name]
		return !set && scope == broker.ClusterScope()
	}), err
}

func (h Handler) logLevel(ctx context.Context) slog.Level {
	for _, level := range []slog.Level{slog.LevelDebug, slog.LevelInfo, slog.LevelWarn} {
		if h.Logger.Enabled(ctx, level) {
			return level
		}
	}
	return slog.LevelError
}

func describeConfig(view config.View, name string, withSynonyms bool) kmsg.DescribeConfigsResponseResourceConfig {
	source, readOnly := lookup.ConfigSource(view, name)
	described := kmsg.DescribeConfigsResponseResourceConfig{
		Name: name, Value: new(view.Text(name)), Source: source, ReadOnly: readOnly, ConfigType: kmsg.ConfigType(view.Table[name].Type),
	}
	if withSynonyms && !config.IsMigration(name) {
		for _, s := range view.Synonyms(name) {
			described.ConfigSynonyms = append(described.ConfigSynonyms, kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{
				Name: s.Name, Value: &s.Value, Source: kmsg.ConfigSource(s.Source),
			})
		}
	}
	return described
}

// ListConfigResources lists what has configs. v0 lists only subscriptions to client metrics, and Pico has none.
func (h Handler) ListConfigResources(ctx context.Context, c *wire.Call, req *kmsg.ListConfigResourcesRequest) kmsg.Response {
	who, err := c.Principal.WithClusterRight(auth.DescribeConfigs)
	if err != nil {
		return &kmsg.ListConfigResourcesResponse{ErrorCode: codes.Of(c, err)}
	}
	kinds := slices.Compact(slices.Sorted(slices.Values(req.ResourceTypes)))
	if req.Version > 0 && len(kinds) == 0 {
		kinds = []int8{
			int8(kmsg.ConfigResourceTypeTopic), int8(kmsg.ConfigResourceTypeBroker),
			int8(kmsg.ConfigResourceTypeBrokerLogger), int8(kmsg.ConfigResourceTypeGroupConfig),
		}
	}
	response := kmsg.NewPtrListConfigResourcesResponse()
	for _, kind := range kinds {
		names, err := h.resourcesOf(ctx, c, who, kmsg.ConfigResourceType(kind))
		if err != nil {
			return &kmsg.ListConfigResourcesResponse{ErrorCode: codes.Of(c, err)}
		}
		for _, name := range names {
			if !c.Reserve(len(name)) {
				return nil
			}
			response.ConfigResources = append(response.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: kind})
		}
	}
	return response
}

func (h Handler) resourcesOf(ctx context.Context, c *wire.Call, who auth.Principal, kind kmsg.ConfigResourceType) (names []string, _ error) {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		return lookup.AllNames(c, h.Broker, who)
	case kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger:
		return []string{h.Broker.Configs().NodeScope().Name}, nil
	case kmsg.ConfigResourceTypeGroupConfig:
		return h.Broker.Configs().ConfiguredGroups(ctx, who)
	case kmsg.ConfigResourceTypeClientMetrics:
		return nil, nil
	default:
		return nil, codes.New(kerr.UnsupportedVersion, errResourceType.Error())
	}
}

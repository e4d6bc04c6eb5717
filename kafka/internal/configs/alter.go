package configs

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// The layouts of the requests.
var (
	AlterLayout            = wire.Object(wire.Objects(wire.Fixed(1), wire.Text, wire.Objects(wire.Text, wire.Text)), wire.Fixed(1))
	IncrementalAlterLayout = wire.Object(
		wire.Objects(wire.Fixed(1), wire.Text, wire.Objects(wire.Text, wire.Fixed(1), wire.Text)), wire.Fixed(1))
)

// AlterConfigs replaces all of each resource's overrides. Its versions differ only in their encoding.
func (h Handler) AlterConfigs(ctx context.Context, c *wire.Call, req *kmsg.AlterConfigsRequest) kmsg.Response {
	resources := make([]kmsg.IncrementalAlterConfigsRequestResource, len(req.Resources))
	for i, asked := range req.Resources {
		resources[i].ResourceType, resources[i].ResourceName = asked.ResourceType, asked.ResourceName
		for _, set := range asked.Configs {
			resources[i].Configs = append(resources[i].Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: set.Name, Value: set.Value})
		}
	}
	response := kmsg.NewPtrAlterConfigsResponse()
	for _, result := range h.alterResources(ctx, c, resources, alteration{replace: true, dryRun: req.ValidateOnly}) {
		response.Resources = append(response.Resources, kmsg.AlterConfigsResponseResource(result))
	}
	return response
}

// IncrementalAlterConfigs edits single configs. Its versions differ only in their encoding.
func (h Handler) IncrementalAlterConfigs(ctx context.Context, c *wire.Call, req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	results := h.alterResources(ctx, c, req.Resources, alteration{dryRun: req.ValidateOnly})
	return &kmsg.IncrementalAlterConfigsResponse{Resources: results}
}

// alteration is a change to one resource, which is made whole or not at all.
type alteration struct {
	edits           []config.Edit
	replace, dryRun bool
}

func (a alteration) apply(table config.Table, values config.Values) (config.Values, error) {
	if a.replace {
		values = values.Migration()
	}
	return table.Edit(values, a.edits)
}

func (h Handler) alterResources(
	ctx context.Context, c *wire.Call, resources []kmsg.IncrementalAlterConfigsRequestResource, a alteration,
) (results []kmsg.IncrementalAlterConfigsResponseResource) {
	resourceOf := func(r kmsg.IncrementalAlterConfigsRequestResource) resource {
		return resource{r.ResourceType, r.ResourceName}
	}
	mentions := wire.Mentions(resources, resourceOf)
	for _, asked := range resources {
		r := resourceOf(asked)
		var err error
		a.edits, err = editsOf(asked.Configs)
		if mentions[r] > 1 {
			err = codes.New(kerr.InvalidRequest, "the request names this resource more than once")
		} else if err == nil {
			err = h.alterResource(ctx, c, r, a)
		}
		results = append(results, kmsg.IncrementalAlterConfigsResponseResource{
			ResourceType: r.kind, ResourceName: r.name, ErrorCode: codes.Of(c, err), ErrorMessage: codes.Message(err),
		})
	}
	return results
}

func editsOf(configs []kmsg.IncrementalAlterConfigsRequestResourceConfig) (edits []config.Edit, _ error) {
	named := map[string]bool{}
	for _, asked := range configs {
		operation := config.Operation(asked.Op)
		switch {
		case named[asked.Name]:
			return nil, codes.New(kerr.InvalidRequest, "the request names a config more than once")
		case operation < config.Set || operation > config.Subtract:
			return nil, codes.New(kerr.InvalidRequest, "unknown operation on a config")
		case asked.Value == nil && operation != config.Delete:
			return nil, codes.New(kerr.InvalidRequest, "a config's value cannot be null")
		}
		named[asked.Name] = true
		edits = append(edits, config.Edit{Name: asked.Name, Value: wire.EmptyIfNull(asked.Value), Operation: operation})
	}
	return edits, nil
}

func (h Handler) alterResource(ctx context.Context, c *wire.Call, r resource, a alteration) error {
	if r.kind != kmsg.ConfigResourceTypeTopic {
		scope, err := h.scopeOf(r)
		if err != nil {
			return err
		}
		err = h.Broker.Configs().Alter(ctx, c.Principal, scope, a.dryRun, func(values config.Values) (config.Values, error) {
			return a.apply(scope.Table(), values)
		})
		if r.kind == kmsg.ConfigResourceTypeBroker && errors.Is(err, config.ErrInvalid) {
			return codes.New(kerr.InvalidRequest, err.Error())
		}
		return err
	}
	if r.name == "" {
		return codes.New(kerr.InvalidRequest, "the defaults of topics are the configs of all brokers")
	}
	t := lookup.Valid(ctx, h.Broker, c.Principal, auth.AlterConfigs, r.name)
	if t.Err != nil {
		return t.Err
	}
	_, err := h.Broker.Topics().Alter(ctx, c.Principal, t.Topic, a.dryRun, func(spec *topic.Spec) (err error) {
		spec.Configs, err = a.apply(config.Topics, spec.Configs)
		return err
	})
	return err
}

package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
)

var (
	errDuplicateResource = &refusal{kerr.InvalidRequest, "the request names this resource more than once"}
	errDuplicateConfig   = &refusal{kerr.InvalidRequest, "the request names a config more than once"}
	errNullConfig        = &refusal{kerr.InvalidRequest, "a config's value cannot be null"}
	errNoTopicName       = &refusal{kerr.InvalidRequest, "the defaults of topics are the configs of all brokers"}
	errOperation         = &refusal{kerr.InvalidRequest, "unknown operation on a config"}
)

// alterConfigs replaces all that each resource overrides. Its versions differ only in their encoding.
func (c *conn) alterConfigs(ctx context.Context, req *kmsg.AlterConfigsRequest) kmsg.Response {
	resources := make([]kmsg.IncrementalAlterConfigsRequestResource, len(req.Resources))
	for i, asked := range req.Resources {
		resources[i].ResourceType, resources[i].ResourceName = asked.ResourceType, asked.ResourceName
		for _, set := range asked.Configs {
			resources[i].Configs = append(resources[i].Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: set.Name, Value: set.Value})
		}
	}
	response := kmsg.NewPtrAlterConfigsResponse()
	for _, result := range c.alterResources(ctx, kmsg.AlterConfigs, resources, alteration{replace: true, dryRun: req.ValidateOnly}) {
		response.Resources = append(response.Resources, kmsg.AlterConfigsResponseResource(result))
	}
	return response
}

// incrementalAlterConfigs edits single configs. Its versions differ only in their encoding.
func (c *conn) incrementalAlterConfigs(ctx context.Context, req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	return &kmsg.IncrementalAlterConfigsResponse{Resources: c.alterResources(ctx, kmsg.IncrementalAlterConfigs, req.Resources, alteration{dryRun: req.ValidateOnly})}
}

// An alteration is what happens to a resource: whole, or not at all.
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

func (c *conn) alterResources(
	ctx context.Context, key kmsg.Key, resources []kmsg.IncrementalAlterConfigsRequestResource, a alteration,
) (results []kmsg.IncrementalAlterConfigsResponseResource) {
	ctx, cancel := context.WithTimeout(ctx, defaultRequestTimeout)
	defer cancel()
	mentions := map[resource]int{}
	for _, asked := range resources {
		mentions[resource{asked.ResourceType, asked.ResourceName}]++
	}
	for _, asked := range resources {
		r := resource{asked.ResourceType, asked.ResourceName}
		var err error
		if a.edits, err = editsOf(asked.Configs); mentions[r] > 1 {
			err = errDuplicateResource
		} else if err == nil {
			err = c.alterResource(ctx, r, a)
		}
		results = append(results, kmsg.IncrementalAlterConfigsResponseResource{
			ResourceType: r.kind, ResourceName: r.name, ErrorCode: c.errorCode(key, err), ErrorMessage: errorMessage(err),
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
			return nil, errDuplicateConfig
		case operation < config.Set || operation > config.Subtract:
			return nil, errOperation
		case asked.Value == nil && operation != config.Delete:
			return nil, errNullConfig
		}
		named[asked.Name] = true
		edits = append(edits, config.Edit{Name: asked.Name, Value: emptyIfNull(asked.Value), Operation: operation})
	}
	return edits, nil
}

func (c *conn) alterResource(ctx context.Context, r resource, a alteration) error {
	if r.kind != kmsg.ConfigResourceTypeTopic {
		scope, err := c.scopeOf(r)
		if err != nil {
			return err
		}
		err = c.broker.Configs().Alter(ctx, c.principal, scope, a.dryRun, func(values config.Values) (config.Values, error) {
			return a.apply(scope.Table(), values)
		})
		if r.kind == kmsg.ConfigResourceTypeBroker && errors.Is(err, config.ErrInvalid) {
			return &refusal{kerr.InvalidRequest, err.Error()}
		}
		return err
	}
	if r.name == "" {
		return errNoTopicName
	}
	t := c.findValidTopic(ctx, auth.AlterConfigs, r.name)
	if t.err != nil {
		return t.err
	}
	_, err := c.broker.Topics().Alter(ctx, c.principal, t.Topic, a.dryRun, func(spec *topic.Spec) (err error) {
		spec.Configs, err = a.apply(config.Topics, spec.Configs)
		return err
	})
	return err
}

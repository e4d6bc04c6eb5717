package migrate

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/internal/config"
)

// topicsPerRequest keeps a request and its answer within every broker's limits.
const topicsPerRequest = 500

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

// translate returns the configs that give a topic on Pico the values that it has on the source, and
// says of each that was set there and will not act here.
func (m *Migration) translate(described []setting) (values config.Values, differences []string) {
	values = config.Values{}
	for _, c := range described {
		_, idle := config.Idle[c.Name]
		chosen, fallback := c.Source == kmsg.ConfigSourceDynamicTopicConfig, m.defaults[c.Name]
		switch refusal := config.Topics.Check(config.Values{c.Name: *c.Value}); {
		case config.OfMigration(c.Name), !chosen && (idle || *c.Value == fallback):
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

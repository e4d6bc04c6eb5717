package nodes

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/wire"
)

// feature is one of Kafka's feature flags, at the only level that Pico has.
type feature struct {
	name          string
	lowest, level int16 // the range that is shown as supported
}

// features includes metadata.version because consoles use it to choose which APIs to call. Level 29 is Kafka 4.2.
var features = []feature{{"group.version", 0, 1}, {"metadata.version", 29, 29}, {"transaction.version", 0, 2}}

// UpdateFeatures accepts only updates that change nothing. Like Kafka, it refuses the whole request if one update
// fails. Before v2 a successful response also lists each feature.
func UpdateFeatures(_ context.Context, c *wire.Call, req *kmsg.UpdateFeaturesRequest) kmsg.Response {
	response := kmsg.NewPtrUpdateFeaturesResponse()
	err := c.Principal.Check(auth.Alter, auth.Cluster())
	for _, update := range req.FeatureUpdates {
		err = cmp.Or(err, checkFeature(update.Feature, update.MaxVersionLevel))
		response.Results = append(response.Results, kmsg.UpdateFeaturesResponseResult{Feature: update.Feature})
	}
	if err != nil {
		response.ErrorCode, response.ErrorMessage, response.Results = codes.Of(c, err), codes.Message(err), nil
	}
	return response
}

func checkFeature(name string, wanted int16) error {
	var level int16 // 0 is the level of a feature that is off
	for _, f := range features {
		if f.name == name {
			level = f.level
		}
	}
	if wanted == level {
		return nil
	}
	return codes.New(kerr.InvalidUpdateVersion, fmt.Sprintf("Pico has %.100q at level %d, which cannot be changed", name, level))
}

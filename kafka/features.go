package kafka

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
)

// A feature is one of Kafka's, at the only level that Pico has.
type feature struct {
	name string
	// lowest is where the range begins that is shown as supported.
	lowest, level int16
}

// features has metadata.version because consoles choose by it which APIs to use. Level 29 is Kafka 4.2.
var features = []feature{{"group.version", 0, 1}, {"metadata.version", 29, 29}, {"transaction.version", 0, 2}}

// updateFeatures accepts only what changes nothing, and like Kafka refuses all of a request or none.
// Before v2 a success also lists each feature.
func (c *conn) updateFeatures(_ context.Context, req *kmsg.UpdateFeaturesRequest) kmsg.Response {
	response := kmsg.NewPtrUpdateFeaturesResponse()
	err := c.principal.Check(auth.Alter, auth.Cluster())
	for _, update := range req.FeatureUpdates {
		err = cmp.Or(err, checkFeature(update.Feature, update.MaxVersionLevel))
		response.Results = append(response.Results, kmsg.UpdateFeaturesResponseResult{Feature: update.Feature})
	}
	if err != nil {
		response.ErrorCode, response.ErrorMessage, response.Results = c.errorCode(kmsg.UpdateFeatures, err), errorMessage(err), nil
	}
	return response
}

func checkFeature(name string, wanted int16) error {
	var level int16 // which is that of a feature that is off
	for _, f := range features {
		if f.name == name {
			level = f.level
		}
	}
	if wanted == level {
		return nil
	}
	return &refusal{kerr.InvalidUpdateVersion, fmt.Sprintf("Pico has %.100q at level %d, which cannot be changed", name, level)}
}

package nodes

import (
	"cmp"
	"context"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/kafka/internal/wire"
)

// softwareName is what Kafka accepts as a client's name or version.
var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

// Versions answers ApiVersions from the route table.
type Versions struct{ Routes func() []wire.Route }

// APIVersions lists the routes. From v3 it also lists the features, and the client names its software.
func (v Versions) APIVersions(_ context.Context, c *wire.Call, req *kmsg.ApiVersionsRequest) kmsg.Response {
	response := kmsg.NewPtrApiVersionsResponse()
	named := softwareName.MatchString(req.ClientSoftwareName) && softwareName.MatchString(req.ClientSoftwareVersion)
	if req.Version >= 3 && !named {
		response.ErrorCode = c.Count(kerr.InvalidRequest)
		return response
	}
	response.ApiKeys = v.list(func(r wire.Route) bool { return !r.Unlisted })
	response.FinalizedFeaturesEpoch = 0
	for _, f := range features {
		// Before v4 clients fail on a range that starts at 0, so Kafka leaves those out.
		if req.Version >= 4 || f.lowest > 0 {
			response.SupportedFeatures = append(response.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{
				Name: f.name, MinVersion: f.lowest, MaxVersion: f.level,
			})
		}
		response.FinalizedFeatures = append(response.FinalizedFeatures, kmsg.ApiVersionsResponseFinalizedFeature{
			Name: f.name, MinVersionLevel: f.level, MaxVersionLevel: f.level,
		})
	}
	return response
}

// Unsupported tells a newer client which versions of ApiVersions it can use.
func (v Versions) Unsupported() kmsg.Response {
	response := kmsg.NewPtrApiVersionsResponse()
	response.ErrorCode = kerr.UnsupportedVersion.Code
	response.ApiKeys = v.list(func(r wire.Route) bool { return r.Key == kmsg.ApiVersions })
	return response
}

func (v Versions) list(wanted func(wire.Route) bool) (apis []kmsg.ApiVersionsResponseApiKey) {
	for _, r := range v.Routes() {
		if wanted(r) {
			apis = append(apis, kmsg.ApiVersionsResponseApiKey{ApiKey: r.Key.Int16(), MinVersion: r.MinAdvertised, MaxVersion: r.MaxVersion})
		}
	}
	slices.SortFunc(apis, func(a, b kmsg.ApiVersionsResponseApiKey) int { return cmp.Compare(a.ApiKey, b.ApiKey) })
	return apis
}

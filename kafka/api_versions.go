package kafka

import (
	"cmp"
	"context"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// softwareName is what Kafka accepts as a client's name or version.
var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

// apiVersions lists the route table, and from v3 the features.
// From v3 the client also names its software.
func (c *conn) apiVersions(_ context.Context, req *kmsg.ApiVersionsRequest) kmsg.Response {
	response := kmsg.NewPtrApiVersionsResponse()
	named := softwareName.MatchString(req.ClientSoftwareName) && softwareName.MatchString(req.ClientSoftwareVersion)
	if req.Version >= 3 && !named {
		response.ErrorCode = c.counted(kmsg.ApiVersions, kerr.InvalidRequest)
		return response
	}
	for i := range c.routes {
		if !c.routes[i].unlisted {
			response.ApiKeys = append(response.ApiKeys, c.routes[i].advertisement())
		}
	}
	slices.SortFunc(response.ApiKeys, func(a, b kmsg.ApiVersionsResponseApiKey) int { return cmp.Compare(a.ApiKey, b.ApiKey) })
	response.FinalizedFeaturesEpoch = 0
	for _, f := range features {
		// Before v4 clients fail on a range that starts at 0, so Kafka leaves those out.
		if req.Version >= 4 || f.lowest > 0 {
			response.SupportedFeatures = append(response.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{Name: f.name, MinVersion: f.lowest, MaxVersion: f.level})
		}
		response.FinalizedFeatures = append(response.FinalizedFeatures, kmsg.ApiVersionsResponseFinalizedFeature{
			Name: f.name, MinVersionLevel: f.level, MaxVersionLevel: f.level,
		})
	}
	return response
}

// unsupportedAPIVersions tells a newer client in which versions it can ask.
func (c *conn) unsupportedAPIVersions(context.Context) kmsg.Response {
	response := kmsg.NewPtrApiVersionsResponse()
	response.ErrorCode = kerr.UnsupportedVersion.Code
	response.ApiKeys = append(response.ApiKeys, c.route(kmsg.ApiVersions).advertisement())
	return response
}

func (r *route) advertisement() kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: r.key.Int16(), MinVersion: r.minAdvertised, MaxVersion: r.maxVersion}
}

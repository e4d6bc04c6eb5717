package kafka

import (
	"context"
	"log/slog"
	"reflect"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var (
	errNoDelegationTokens = &refusal{kerr.DelegationTokenAuthDisabled, "Pico has no delegation tokens; pico auth issues tokens of its own"}
	errNoShareGroups      = &refusal{kerr.UnsupportedVersion, "Pico has no share groups; use a consumer group"}
	errNoStreamsGroups    = &refusal{kerr.UnsupportedVersion, "Pico does not have the Streams protocol; set group.protocol=classic"}
	errNoTelemetry        = &refusal{kerr.UnsupportedVersion, "Pico does not collect the metrics of clients"}
)

// unsupportedRoutes answers the APIs that clients send for features that Pico lacks. A client
// that reads ApiVersions never sends those that are hidden, and would be misled if they were listed.
func unsupportedRoutes() []route {
	return []route{
		handle(1, 3, inTurn((*conn).createDelegationToken)),
		refuse[*kmsg.RenewDelegationTokenRequest](1, 2, errNoDelegationTokens),
		refuse[*kmsg.ExpireDelegationTokenRequest](1, 2, errNoDelegationTokens),
		refuse[*kmsg.DescribeDelegationTokenRequest](1, 3, errNoDelegationTokens),

		refuse[*kmsg.GetTelemetrySubscriptionsRequest](0, 0, errNoTelemetry).hidden(),
		refuse[*kmsg.PushTelemetryRequest](0, 0, errNoTelemetry).hidden(),
		refuse[*kmsg.UnregisterControllerRequest](0, 0, errFixedVoters).hidden(),

		refuse[*kmsg.ShareGroupHeartbeatRequest](0, 1, errNoShareGroups).hidden(),
		refuse[*kmsg.ShareFetchRequest](0, 2, errNoShareGroups).hidden(),
		refuse[*kmsg.ShareAcknowledgeRequest](0, 2, errNoShareGroups).hidden(),
		refuse[*kmsg.AlterShareGroupOffsetsRequest](0, 0, errNoShareGroups).hidden(),
		refuse[*kmsg.DeleteShareGroupOffsetsRequest](0, 0, errNoShareGroups).hidden(),
		handle(0, 1, inTurn((*conn).shareGroupDescribe)).hidden(),
		handle(0, 1, inTurn((*conn).describeShareGroupOffsets)).hidden(),

		refuse[*kmsg.StreamsGroupHeartbeatRequest](0, 1, errNoStreamsGroups).hidden(),
		handle(0, 1, inTurn((*conn).streamsGroupDescribe)).hidden(),
	}
}

// refuse routes an API whose response has one ErrorCode for the whole request, and perhaps an ErrorMessage.
func refuse[R kmsg.Request](minVersion, maxVersion int16, why *refusal) route {
	return handle(minVersion, maxVersion, inTurn(func(c *conn, _ context.Context, req R) kmsg.Response {
		response := req.ResponseKind()
		fields := reflect.ValueOf(response).Elem()
		fields.FieldByName("ErrorCode").SetInt(int64(c.unsupported(req, why)))
		if message := fields.FieldByName("ErrorMessage"); message.IsValid() {
			message.Set(reflect.ValueOf(errorMessage(why)))
		}
		return response
	}))
}

// unsupported also logs why, as many clients show only the code.
func (c *conn) unsupported(req kmsg.Request, why *refusal) int16 {
	c.complain(slog.LevelInfo, "refused a Kafka request", why)
	return c.errorCode(kmsg.Key(req.Key()), why)
}

// createDelegationToken names the user even in its refusal, as Kafka does.
func (c *conn) createDelegationToken(_ context.Context, req *kmsg.CreateDelegationTokenRequest) kmsg.Response {
	response := kmsg.NewPtrCreateDelegationTokenResponse()
	response.ErrorCode = c.unsupported(req, errNoDelegationTokens)
	response.PrincipalType, response.PrincipalName = "User", c.principal.Name()
	response.TokenRequesterPrincipalType, response.TokenRequesterPrincipalName = response.PrincipalType, response.PrincipalName
	return response
}

func (c *conn) shareGroupDescribe(_ context.Context, req *kmsg.ShareGroupDescribeRequest) kmsg.Response {
	response, refused := kmsg.NewPtrShareGroupDescribeResponse(), kmsg.NewShareGroupDescribeResponseGroup()
	refused.ErrorCode, refused.ErrorMessage = c.unsupported(req, errNoShareGroups), errorMessage(errNoShareGroups)
	for _, refused.GroupID = range req.GroupIDs {
		response.Groups = append(response.Groups, refused)
	}
	return response
}

func (c *conn) describeShareGroupOffsets(_ context.Context, req *kmsg.DescribeShareGroupOffsetsRequest) kmsg.Response {
	response, refused := kmsg.NewPtrDescribeShareGroupOffsetsResponse(), kmsg.NewDescribeShareGroupOffsetsResponseGroup()
	refused.ErrorCode, refused.ErrorMessage = c.unsupported(req, errNoShareGroups), errorMessage(errNoShareGroups)
	for _, asked := range req.Groups {
		refused.GroupID = asked.GroupID
		response.Groups = append(response.Groups, refused)
	}
	return response
}

func (c *conn) streamsGroupDescribe(_ context.Context, req *kmsg.StreamsGroupDescribeRequest) kmsg.Response {
	response, refused := kmsg.NewPtrStreamsGroupDescribeResponse(), kmsg.NewStreamsGroupDescribeResponseGroup()
	refused.ErrorCode, refused.ErrorMessage = c.unsupported(req, errNoStreamsGroups), errorMessage(errNoStreamsGroups)
	for _, refused.Group = range req.Groups {
		response.Groups = append(response.Groups, refused)
	}
	return response
}

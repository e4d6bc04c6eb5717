// Package unsupported refuses the APIs of features that Pico lacks, and says why. It calls nothing below.
package unsupported

import (
	"cmp"
	"context"
	"log/slog"
	"reflect"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/wire"
)

// The reasons that clients are given.
var (
	ErrControllers      = codes.New(kerr.UnsupportedVersion, "Pico keeps its metadata in a database, and has no controllers to add or remove")
	ErrDelegationTokens = codes.New(kerr.DelegationTokenAuthDisabled, "Pico has no delegation tokens; pico auth issues tokens of its own")
	ErrShareGroups      = codes.New(kerr.UnsupportedVersion, "Pico has no share groups; use a consumer group")
	ErrStreamsGroups    = codes.New(kerr.UnsupportedVersion, "Pico does not have the Streams protocol; set group.protocol=classic")
	ErrTelemetry        = codes.New(kerr.UnsupportedVersion, "Pico does not collect the metrics of clients")
)

// Refuse routes an API whose response has one ErrorCode for the whole request, and perhaps an ErrorMessage.
func Refuse[R kmsg.Request](minVersion, maxVersion int16, why error) wire.Route {
	return wire.Handle(minVersion, maxVersion, func(_ context.Context, c *wire.Call, req R) kmsg.Response {
		response := req.ResponseKind()
		fields := reflect.ValueOf(response).Elem()
		fields.FieldByName("ErrorCode").SetInt(int64(refusalCode(c, why)))
		if message := fields.FieldByName("ErrorMessage"); message.IsValid() {
			message.Set(reflect.ValueOf(codes.Message(why)))
		}
		return response
	})
}

// refusalCode also logs the reason, because many clients show only the code.
func refusalCode(c *wire.Call, why error) int16 {
	c.Log(slog.LevelInfo, "refused a Kafka request", why)
	return codes.Of(c, why)
}

// CreateDelegationToken names the user even in its refusal, as Kafka does.
func CreateDelegationToken(_ context.Context, c *wire.Call, _ *kmsg.CreateDelegationTokenRequest) kmsg.Response {
	response := kmsg.NewPtrCreateDelegationTokenResponse()
	response.ErrorCode = refusalCode(c, ErrDelegationTokens)
	response.PrincipalType, response.PrincipalName = "User", c.Principal.Name()
	response.TokenRequesterPrincipalType, response.TokenRequesterPrincipalName = response.PrincipalType, response.PrincipalName
	return response
}

// ShareGroupDescribe refuses each group.
func ShareGroupDescribe(_ context.Context, c *wire.Call, req *kmsg.ShareGroupDescribeRequest) kmsg.Response {
	response, refused := kmsg.NewPtrShareGroupDescribeResponse(), kmsg.NewShareGroupDescribeResponseGroup()
	refused.ErrorCode, refused.ErrorMessage = refusalCode(c, ErrShareGroups), codes.Message(ErrShareGroups)
	for _, refused.GroupID = range req.GroupIDs {
		response.Groups = append(response.Groups, refused)
	}
	return response
}

// DescribeShareGroupOffsets refuses each group.
func DescribeShareGroupOffsets(_ context.Context, c *wire.Call, req *kmsg.DescribeShareGroupOffsetsRequest) kmsg.Response {
	response, refused := kmsg.NewPtrDescribeShareGroupOffsetsResponse(), kmsg.NewDescribeShareGroupOffsetsResponseGroup()
	refused.ErrorCode, refused.ErrorMessage = refusalCode(c, ErrShareGroups), codes.Message(ErrShareGroups)
	for _, asked := range req.Groups {
		refused.GroupID = asked.GroupID
		response.Groups = append(response.Groups, refused)
	}
	return response
}

// StreamsGroupDescribe refuses each group.
func StreamsGroupDescribe(_ context.Context, c *wire.Call, req *kmsg.StreamsGroupDescribeRequest) kmsg.Response {
	response, refused := kmsg.NewPtrStreamsGroupDescribeResponse(), kmsg.NewStreamsGroupDescribeResponseGroup()
	refused.ErrorCode, refused.ErrorMessage = refusalCode(c, ErrStreamsGroups), codes.Message(ErrStreamsGroups)
	for _, refused.Group = range req.Groups {
		response.Groups = append(response.Groups, refused)
	}
	return response
}

// AddRaftVoter answers as a Kafka whose voters are fixed does.
func AddRaftVoter(_ context.Context, c *wire.Call, _ *kmsg.AddRaftVoterRequest) kmsg.Response {
	err := cmp.Or(c.Principal.Check(auth.Alter, auth.Cluster()), ErrControllers)
	return &kmsg.AddRaftVoterResponse{ErrorCode: codes.Of(c, err), ErrorMessage: codes.Message(err)}
}

// RemoveRaftVoter answers as a Kafka whose voters are fixed does.
func RemoveRaftVoter(_ context.Context, c *wire.Call, _ *kmsg.RemoveRaftVoterRequest) kmsg.Response {
	err := cmp.Or(c.Principal.Check(auth.Alter, auth.Cluster()), ErrControllers)
	return &kmsg.RemoveRaftVoterResponse{ErrorCode: codes.Of(c, err), ErrorMessage: codes.Message(err)}
}

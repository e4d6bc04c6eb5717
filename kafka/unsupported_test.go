package kafka

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func quorumRequest(version int16) *kmsg.DescribeQuorumRequest {
	return &kmsg.DescribeQuorumRequest{Version: version, Topics: []kmsg.DescribeQuorumRequestTopic{{
		Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}},
	}}}
}

func TestTheQuorumHasALeaderAmongItsVoters(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, _ *testServer, c *client) {
		quorum := ask[*kmsg.DescribeQuorumResponse](c, quorumRequest(2)).Topics[0].Partitions[0]
		wantCode(t, quorum.ErrorCode, nil)
		wantEqual(t, "the leader and the voter", [2]int32{quorum.LeaderID, quorum.CurrentVoters[0].ReplicaID}, [2]int32{1, 1})
	})
}

func TestAFeatureThatPicoLacksIsRefusedAndTheConnectionStays(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, _ *testServer, c *client) {
		advertised := ask[*kmsg.ApiVersionsResponse](c, apiVersionsRequest(4)).ApiKeys
		for want, requests := range map[*kerr.Error][]kmsg.Request{
			kerr.DelegationTokenAuthDisabled: {
				&kmsg.CreateDelegationTokenRequest{}, &kmsg.RenewDelegationTokenRequest{}, &kmsg.ExpireDelegationTokenRequest{}, &kmsg.DescribeDelegationTokenRequest{},
			},
			kerr.InvalidUpdateVersion: {&kmsg.UpdateFeaturesRequest{FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: "share.version", MaxVersionLevel: 1}}}},
			kerr.UnsupportedVersion: {
				&kmsg.GetTelemetrySubscriptionsRequest{}, &kmsg.PushTelemetryRequest{}, &kmsg.UnregisterControllerRequest{},
				&kmsg.ShareGroupHeartbeatRequest{}, &kmsg.ShareFetchRequest{}, &kmsg.ShareAcknowledgeRequest{},
				&kmsg.AlterShareGroupOffsetsRequest{}, &kmsg.DeleteShareGroupOffsetsRequest{}, &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{"app"}},
				&kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: "app"}}},
				&kmsg.StreamsGroupHeartbeatRequest{}, &kmsg.StreamsGroupDescribeRequest{Groups: []string{"app"}},
			},
		} {
			for _, req := range requests {
				name := kmsg.NameForKey(req.Key())
				req.SetVersion(req.MaxVersion())
				wantEqual(t, "the codes of "+name, outlineOf(ask[kmsg.Response](c, req)).codes, []int16{want.Code})
				listed := slices.ContainsFunc(advertised, func(api kmsg.ApiVersionsResponseApiKey) bool { return api.ApiKey == req.Key() })
				wantEqual(t, name+" is advertised", listed, want != kerr.UnsupportedVersion)
			}
		}
	})
}

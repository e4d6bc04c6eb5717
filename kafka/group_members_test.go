package kafka

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/brokertest"
	"github.com/pico/pico/broker/group"
)

func TestFindCoordinator(t *testing.T) {
	atEveryVersion(t, kmsg.FindCoordinator, func(t *testing.T, s *testServer, c *client, version int16) {
		want := func(keyType int8, code *kerr.Error, node int32, host string, port int32) {
			t.Helper()
			r := ask[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{
				Version: version, CoordinatorType: keyType, CoordinatorKey: "b", CoordinatorKeys: []string{"a", "b"},
			})
			got := kmsg.FindCoordinatorResponseCoordinator{Key: "b", NodeID: r.NodeID, Host: r.Host, Port: r.Port, ErrorCode: r.ErrorCode}
			if version >= 4 {
				got = r.Coordinators[1]
			}
			wantCode(t, got.ErrorCode, code)
			wantEqual(t, "the coordinator", []any{got.Key, got.NodeID, got.Host, got.Port}, []any{"b", node, host, port})
		}
		const groupKey, transactionKey = 0, 1
		want(groupKey, nil, brokertest.NodeID, "127.0.0.1", 9092)
		if version >= 1 {
			want(transactionKey, nil, brokertest.NodeID, "127.0.0.1", 9092)
			want(2, kerr.InvalidRequest, -1, "", -1)
		}
		s.node.Crash()
		want(groupKey, kerr.CoordinatorNotAvailable, -1, "", -1)
	})
}

func TestJoinGroup(t *testing.T) {
	atEveryVersion(t, kmsg.JoinGroup, func(t *testing.T, _ *testServer, c *client, version int16) {
		m := c.outsider()
		if version >= 4 {
			wantCode(t, m.join(version).ErrorCode, kerr.MemberIDRequired)
			wantEqual(t, "the generation of a refusal", m.generation, -1)
		}
		got := m.join(version)
		want := &kmsg.JoinGroupResponse{
			Version: version, Generation: 1, Protocol: new("sessioned"), MemberID: m.id, LeaderID: m.id,
			Members: []kmsg.JoinGroupResponseMember{{MemberID: m.id, ProtocolMetadata: []byte("\x00\xff")}},
		}
		if version >= 7 {
			want.ProtocolType = new("connect")
		}
		wantEqual(t, "the response", got, want)
		if !strings.HasPrefix(m.id, "test-") {
			t.Errorf("the member id %q does not start with the client id", m.id)
		}

		for code, spoil := range map[*kerr.Error]func(*kmsg.JoinGroupRequest){
			kerr.InvalidGroupID:            func(r *kmsg.JoinGroupRequest) { r.Group = "" },
			kerr.InvalidSessionTimeout:     func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 5999 },
			kerr.UnknownMemberID:           func(r *kmsg.JoinGroupRequest) { r.MemberID = "stranger" },
			kerr.InconsistentGroupProtocol: func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "consumer" },
			kerr.InvalidRequest:            func(r *kmsg.JoinGroupRequest) { r.Protocols = make([]kmsg.JoinGroupRequestProtocol, 101) },
		} {
			req := m.joinRequest(version)
			spoil(req)
			wantCode(t, ask[*kmsg.JoinGroupResponse](c, req).ErrorCode, code)
		}
	})
}

func TestJoinGroupV0WaitsForItsSessionTimeout(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		first, second := c.outsider(), s.dial().outsider()
		first.join(0)
		second.send(second.joinRequest(0))
		time.Sleep(9 * time.Second)
		first.wantHeartbeat(0, kerr.RebalanceInProgress)
		time.Sleep(2 * time.Second)
		first.wantHeartbeat(0, kerr.UnknownMemberID)
		wantCode(t, second.joined(second.joinRequest(0)).ErrorCode, nil)
	})
}

func TestJoinGroupThatIsFull(t *testing.T) {
	inBubble(t, setup{groups: func(c *group.Config) { c.MaxMembers = 1 }}, func(t *testing.T, _ *testServer, c *client) {
		c.soleMember(nil)
		wantCode(t, c.outsider().join(9).ErrorCode, kerr.GroupMaxSizeReached)
	})
}

func TestStaticLeaderRestartsWithNoRebalance(t *testing.T) {
	for version := int16(5); version <= 9; version++ {
		inBubble(t, setup{}, func(t *testing.T, _ *testServer, c *client) {
			old := c.soleMember(new("host-1"))
			restarted := &groupMember{client: c, instance: old.instance}
			got := restarted.join(version)
			wantCode(t, got.ErrorCode, nil)
			wantEqual(t, "the generation", got.Generation, old.generation)
			if version == 9 {
				wantEqual(t, "the leader", []any{got.LeaderID, got.SkipAssignment, *got.Members[0].InstanceID}, []any{restarted.id, true, "host-1"})
			} else {
				wantEqual(t, "the leader", []any{got.LeaderID, len(got.Members)}, []any{old.id, 0})
			}
			wantEqual(t, "the assignment", string(ask[*kmsg.SyncGroupResponse](c, restarted.syncRequest(5)).MemberAssignment), "all")
			wantCode(t, ask[*kmsg.SyncGroupResponse](c, old.syncRequest(3)).ErrorCode, kerr.FencedInstanceID)
			old.wantHeartbeat(3, kerr.FencedInstanceID)
		})
	}
}

func TestSyncGroupGivesAFollowerTheLeadersBytes(t *testing.T) {
	atEveryVersion(t, kmsg.SyncGroup, func(t *testing.T, s *testServer, c *client, version int16) {
		leader, follower := c.soleMember(nil), s.dial().outsider()
		follower.send(follower.joinRequest(3))
		synctest.Wait()
		wantCode(t, ask[*kmsg.SyncGroupResponse](c, leader.syncRequest(version)).ErrorCode, kerr.RebalanceInProgress)
		leader.join(9)
		wantEqual(t, "what a follower learns of the members", len(follower.joined(follower.joinRequest(3)).Members), 0)

		follower.send(follower.syncRequest(version))
		synctest.Wait()
		opaque := "\xff\x00 not a consumer's " + strings.Repeat("x", 2<<20)
		own := ask[*kmsg.SyncGroupResponse](c, leader.syncRequest(version, follower.id, opaque))
		want := &kmsg.SyncGroupResponse{Version: version, MemberAssignment: []byte{}}
		if version >= 5 {
			want.ProtocolType, want.Protocol = new("connect"), new("sessioned")
		}
		wantEqual(t, "the leader's response", own, want)
		if got := receive[*kmsg.SyncGroupResponse](follower.client, follower.syncRequest(version)); string(got.MemberAssignment) != opaque {
			t.Fatalf("error %d, and an assignment of %d bytes", got.ErrorCode, len(got.MemberAssignment))
		}
	})
}

func TestSyncGroupV5StatesTheProtocol(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, _ *testServer, c *client) {
		req := c.soleMember(nil).syncRequest(5)
		for _, req.Protocol = range []*string{nil, new("range")} {
			wantCode(t, ask[*kmsg.SyncGroupResponse](c, req).ErrorCode, kerr.InconsistentGroupProtocol)
		}
	})
}

func TestHeartbeat(t *testing.T) {
	atEveryVersion(t, kmsg.Heartbeat, func(_ *testing.T, s *testServer, c *client, version int16) {
		c.outsider().wantHeartbeat(version, kerr.UnknownMemberID)
		m := c.soleMember(nil)
		for range 3 {
			time.Sleep(9 * time.Second)
			m.wantHeartbeat(version, nil)
		}
		(&groupMember{client: c, id: m.id}).wantHeartbeat(version, kerr.IllegalGeneration)
		s.node.Crash()
		m.wantHeartbeat(version, kerr.NotCoordinator)
	})
}

func TestLeaveGroup(t *testing.T) {
	atEveryVersion(t, kmsg.LeaveGroup, func(t *testing.T, _ *testServer, c *client, version int16) {
		m := c.soleMember(new("host-1"))
		req := &kmsg.LeaveGroupRequest{
			Version: version, Group: "app", MemberID: m.id,
			Members: []kmsg.LeaveGroupRequestMember{{MemberID: "other", InstanceID: m.instance}, {InstanceID: m.instance}, {MemberID: m.id}},
		}
		want := &kmsg.LeaveGroupResponse{Version: version}
		if version >= 3 {
			want.Members = []kmsg.LeaveGroupResponseMember{
				{MemberID: "other", InstanceID: m.instance, ErrorCode: kerr.FencedInstanceID.Code},
				{InstanceID: m.instance},
				{MemberID: m.id, ErrorCode: kerr.UnknownMemberID.Code},
			}
		}
		wantEqual(t, "the response", ask[*kmsg.LeaveGroupResponse](c, req), want)
		m.wantHeartbeat(4, kerr.UnknownMemberID)
		if version < 3 {
			wantCode(t, ask[*kmsg.LeaveGroupResponse](c, req).ErrorCode, kerr.UnknownMemberID)
		}
	})
}

func TestDrainAnswersAParkedJoin(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		c.soleMember(nil)
		m := c.outsider()
		m.send(m.joinRequest(3))
		synctest.Wait()
		go s.stop()
		wantCode(t, m.joined(m.joinRequest(3)).ErrorCode, kerr.CoordinatorNotAvailable)
	})
}

func TestGroupOutlivesACrash(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders, m := c.createTopic("orders", 2), c.soleMember(nil)
		c.wantCommit(m.commitRequest(9, orders, 5, 6), nil, nil)
		s.crash()
		m.client = s.dial()
		m.wantHeartbeat(4, nil)
		m.wantCommit(m.commitRequest(9, orders, 7), nil)
		m.wantCommitted(orders, 7, 6)
		wantEqual(t, "the assignment", string(ask[*kmsg.SyncGroupResponse](m.client, m.syncRequest(5)).MemberAssignment), "all")
		wantEqual(t, "the next generation", m.join(9).Generation, 2)
	})
}

func TestAJoinPastTheMemoryForGroupsIsToldToRetry(t *testing.T) {
	inBubble(t, setup{groups: func(c *group.Config) { c.MaxStateBytes = 10_000 }}, func(t *testing.T, _ *testServer, c *client) {
		req := c.outsider().joinRequest(9)
		req.Protocols[0].Metadata = make([]byte, 9000)
		wantCode(t, ask[*kmsg.JoinGroupResponse](c, req).ErrorCode, kerr.CoordinatorNotAvailable)
		c.soleMember(nil)
	})
}

package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group/classic"
)

// joinedMemberBytes is what a member takes in a response, besides its ids and metadata.
const joinedMemberBytes = 16

// joinGroup waits for the group's next generation. v1 adds the rebalance timeout,
// which until then is the session timeout. From v4 a new member is sent back for a
// second try with an id. v5 adds static members, v7 the protocol type in the
// response, v8 a reason, and v9 lets a static leader be told not to assign.
func (c *conn) joinGroup(ctx context.Context, req *kmsg.JoinGroupRequest) kmsg.Response {
	client, _ := parseAddress(c.socket.RemoteAddr().String())
	join := classic.JoinRequest{
		Identity: identity(req.MemberID, req.InstanceID), ClientID: c.clientID, ClientHost: client.host,
		SessionTimeout: milliseconds(req.SessionTimeoutMillis), RebalanceTimeout: milliseconds(req.RebalanceTimeoutMillis),
		ProtocolType: req.ProtocolType, CanRetryWithID: req.Version >= 4, CanSkipAssignment: req.Version >= 9,
	}
	if req.Version == 0 {
		join.RebalanceTimeout = join.SessionTimeout
	}
	for _, p := range req.Protocols {
		join.Protocols = append(join.Protocols, classic.Protocol{Name: p.Name, Metadata: p.Metadata})
	}
	joined, err := c.groups.Join(c.principal, req.Group, join).Wait(ctx)

	response := kmsg.NewPtrJoinGroupResponse()
	response.ErrorCode, response.MemberID = c.errorCode(kmsg.JoinGroup, err), string(joined.MemberID)
	if errors.Is(err, auth.ErrDenied) {
		response.MemberID = ""
	}
	if err != nil {
		return response
	}
	response.Generation, response.LeaderID, response.SkipAssignment = joined.Generation, string(joined.Leader), joined.SkipAssignment
	response.ProtocolType, response.Protocol = &joined.ProtocolType, &joined.Protocol
	for _, m := range joined.Members {
		if !c.reserve(joinedMemberBytes + len(m.MemberID) + len(m.InstanceID) + len(m.Metadata)) {
			return nil
		}
		response.Members = append(response.Members, kmsg.JoinGroupResponseMember{
			MemberID: string(m.MemberID), InstanceID: nullIfEmpty(m.InstanceID), ProtocolMetadata: m.Metadata,
		})
	}
	return response
}

// syncGroup takes the leader's assignments, and waits to hand each member its own.
// v3 adds static members. From v5 both sides state the protocol and its type.
func (c *conn) syncGroup(ctx context.Context, req *kmsg.SyncGroupRequest) kmsg.Response {
	response := kmsg.NewPtrSyncGroupResponse()
	if req.Version >= 5 && (req.ProtocolType == nil || req.Protocol == nil) {
		response.ErrorCode = c.errorCode(kmsg.SyncGroup, classic.ErrInconsistentProtocol)
		return response
	}
	assignments := make(map[classic.MemberID][]byte, len(req.GroupAssignment))
	for _, a := range req.GroupAssignment {
		assignments[classic.MemberID(a.MemberID)] = a.MemberAssignment
	}
	synced, err := c.groups.Sync(c.principal, req.Group, classic.SyncRequest{
		Identity: identity(req.MemberID, req.InstanceID), Generation: req.Generation,
		ProtocolType: req.ProtocolType, Protocol: req.Protocol, Assignments: assignments,
	}).Wait(ctx)
	if !c.reserve(len(synced.Assignment)) {
		return nil
	}

	response.ErrorCode = c.errorCode(kmsg.SyncGroup, err)
	if err == nil {
		response.ProtocolType, response.Protocol, response.MemberAssignment = &synced.ProtocolType, &synced.Protocol, synced.Assignment
	}
	return response
}

// heartbeat keeps a member in its group, and tells it of a rebalance. v3 adds
// static members.
func (c *conn) heartbeat(ctx context.Context, req *kmsg.HeartbeatRequest) kmsg.Response {
	_, err := c.groups.Heartbeat(c.principal, req.Group, identity(req.MemberID, req.InstanceID), req.Generation).Wait(ctx)
	response := kmsg.NewPtrHeartbeatResponse()
	response.ErrorCode = c.errorCode(kmsg.Heartbeat, err)
	return response
}

// leaveGroup removes one member or, from v3, a list of them, each with an error of
// its own and perhaps named by instance id alone. v5 adds a reason.
func (c *conn) leaveGroup(ctx context.Context, req *kmsg.LeaveGroupRequest) kmsg.Response {
	if req.Version < 3 {
		req.Members = []kmsg.LeaveGroupRequestMember{{MemberID: req.MemberID}}
	}
	leavers := make([]classic.Identity, len(req.Members))
	for i, m := range req.Members {
		leavers[i] = identity(m.MemberID, m.InstanceID)
	}
	errs, err := c.groups.Leave(c.principal, req.Group, leavers).Wait(ctx)
	if err == nil && req.Version < 3 {
		err = errs[0]
	}

	response := kmsg.NewPtrLeaveGroupResponse()
	if response.ErrorCode = c.errorCode(kmsg.LeaveGroup, err); err != nil {
		return response
	}
	for i, m := range req.Members {
		response.Members = append(response.Members, kmsg.LeaveGroupResponseMember{
			MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: c.errorCode(kmsg.LeaveGroup, errs[i]),
		})
	}
	return response
}

func identity(memberID string, instanceID *string) classic.Identity {
	return classic.Identity{MemberID: classic.MemberID(memberID), InstanceID: emptyIfNull(instanceID)}
}

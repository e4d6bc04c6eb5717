package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/internal/group"
	"github.com/pico/pico/internal/group/classic"
)

const (
	// About what each takes in a response, besides its strings and bytes.
	listedGroupBytes     = 128
	describedMemberBytes = 256

	// maxDescribedBytes bounds a response. A small request can name a large group many times.
	maxDescribedBytes = 64 << 20

	// groupOperations has a bit for each thing that can be done to a group.
	groupOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationDescribe |
		1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs
)

var errTooManyDescribed = &refusal{kerr.InvalidRequest, "the response would be too large"}

// listGroups lists the groups that this node coordinates. v4 adds their states and
// v5 their types, each with a filter that ignores case.
func (c *conn) listGroups(ctx context.Context, req *kmsg.ListGroupsRequest) kmsg.Response {
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	for i, state := range req.StatesFilter {
		req.StatesFilter[i] = strings.TrimSpace(state)
	}
	wantsState, wantsType := groupFilter(req.StatesFilter), groupFilter(req.TypesFilter)
	response, open := kmsg.NewPtrListGroupsResponse(), true
	err := c.groups.List(ctx, c.principal, func(g group.Summary) bool {
		if wantsState(g.State) && wantsType(string(g.Type)) {
			open = c.reserve(listedGroupBytes + len(g.ID) + len(g.ProtocolType))
			response.Groups = append(response.Groups, kmsg.ListGroupsResponseGroup{
				Group: g.ID, ProtocolType: g.ProtocolType, GroupState: g.State, GroupType: string(g.Type),
			})
		}
		return open
	})
	if !open {
		return nil
	}
	if response.ErrorCode = c.errorCode(kmsg.ListGroups, err); err != nil {
		response.Groups = nil
	}
	return response
}

func groupFilter(names []string) func(string) bool {
	wanted := map[string]bool{}
	for _, name := range names {
		wanted[strings.ToLower(name)] = true
	}
	return func(name string) bool { return len(wanted) == 0 || wanted[strings.ToLower(name)] }
}

// describeGroups describes classic groups, and calls any other Dead. v3 can ask what
// the client may do, v4 adds static members, and from v6 a dead group is an error.
func (c *conn) describeGroups(ctx context.Context, req *kmsg.DescribeGroupsRequest) kmsg.Response {
	response, room := kmsg.NewPtrDescribeGroupsResponse(), maxDescribedBytes
	for _, id := range req.Groups {
		found, err := c.groups.Describe(c.principal, id).Wait(ctx)
		described, bytes := describedGroup(found)
		if room -= bytes; room < 0 {
			described, bytes, err = kmsg.DescribeGroupsResponseGroup{}, 0, errTooManyDescribed
		}
		if !c.reserve(bytes) {
			return nil
		}
		if errors.Is(err, group.ErrNoGroup) {
			described.State, err = "Dead", groupNotFound(id)
			if req.Version < 6 {
				err = nil
			}
		}
		described.Group, described.ErrorCode, described.ErrorMessage = id, c.errorCode(kmsg.DescribeGroups, err), errorMessage(err)
		described.AuthorizedOperations = operationsOnGroup(req.IncludeAuthorizedOperations && err == nil)
		response.Groups = append(response.Groups, described)
	}
	return response
}

// describedGroup shows the protocol, and what the members said in it, only once it is settled.
func describedGroup(g classic.Snapshot) (described kmsg.DescribeGroupsResponseGroup, bytes int) {
	described.State, described.ProtocolType = string(g.State), g.ProtocolType
	for _, m := range g.Members {
		member := kmsg.DescribeGroupsResponseGroupMember{
			MemberID: string(m.ID), InstanceID: nullIfEmpty(m.InstanceID), ClientID: m.ClientID, ClientHost: javaHost(m.ClientHost),
		}
		if g.State == classic.Stable {
			described.Protocol, member.ProtocolMetadata, member.MemberAssignment = g.Protocol, m.Metadata(g.Protocol), m.Assignment
		}
		bytes += describedMemberBytes + len(m.ID) + len(m.InstanceID) + len(m.ClientID) + len(member.ProtocolMetadata) + len(member.MemberAssignment)
		described.Members = append(described.Members, member)
	}
	return described, bytes + len(described.ProtocolType) + len(described.Protocol)
}

// deleteGroups deletes groups that have no members, with their offsets. One that is
// repeated is answered once.
func (c *conn) deleteGroups(ctx context.Context, req *kmsg.DeleteGroupsRequest) kmsg.Response {
	response, seen := kmsg.NewPtrDeleteGroupsResponse(), map[string]bool{}
	for _, id := range req.Groups {
		if seen[id] {
			continue
		}
		seen[id] = true
		_, err := c.groups.Delete(c.principal, id).Wait(ctx)
		response.Groups = append(response.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: c.errorCode(kmsg.DeleteGroups, err)})
	}
	return response
}

// groupNotFound is in Kafka's words, which its tools print.
func groupNotFound(id string) error {
	return &refusal{kerr.GroupIDNotFound, fmt.Sprintf("Group %s not found.", id)}
}

func operationsOnGroup(asked bool) int32 {
	if !asked {
		return math.MinInt32
	}
	return groupOperations
}

// javaHost is an address as Java prints it, and so as tools expect it.
func javaHost(host string) string { return "/" + host }

func nullIfEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

package kafka

import (
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/group"
)

// listedGroupBytes is about what a group takes in a listing, besides its strings.
const listedGroupBytes = 128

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

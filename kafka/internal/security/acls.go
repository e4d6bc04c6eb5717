package security

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/kafka/internal/codes"
	"github.com/pico/pico/kafka/internal/wire"
)

// listedACLBytes is about what an ACL takes in a response, besides its strings.
const listedACLBytes = 128

var errUnknownInFilter = errors.New("an ACL or a filter has an element that is unknown")

// CreateACLsLayout is the layout of the request.
var CreateACLsLayout = wire.Object(wire.Objects(wire.Fixed(1), wire.Text, wire.Fixed(1), wire.Text, wire.Text, wire.Fixed(2)))

// Admin answers the APIs that describe and change ACLs, users and quotas.
type Admin struct{ Guard *auth.Guard }

// DescribeACLs lists the ACLs that a filter selects. Its versions differ only in their encoding.
func (h Admin) DescribeACLs(_ context.Context, c *wire.Call, req *kmsg.DescribeACLsRequest) kmsg.Response {
	filter, known := filterOf(kmsg.DeleteACLsRequestFilter{
		ResourceType: req.ResourceType, ResourceName: req.ResourceName, ResourcePatternType: req.ResourcePatternType,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, PermissionType: req.PermissionType,
	})
	if !known {
		c.Drop(errUnknownInFilter)
		return nil
	}
	_, filter.SkipTokens = wire.Tag(&req.UnknownTags, topic.MirrorTag)
	acls, err := h.Guard.ACLs().List(c.Principal, filter)
	var tokens []byte
	if filter.SkipTokens && err == nil {
		tokens, err = h.tokenIDs(c)
	}
	if !c.Reserve(aclBytes(acls) + len(tokens)) {
		return nil
	}
	response := &kmsg.DescribeACLsResponse{ErrorCode: codes.Of(c, err), ErrorMessage: codes.Message(err)}
	if tokens != nil {
		response.UnknownTags.Set(topic.MirrorTag, tokens)
	}
	for i, a := range acls {
		if i == 0 || a.Resource != acls[i-1].Resource || a.Pattern != acls[i-1].Pattern {
			response.Resources = append(response.Resources, kmsg.DescribeACLsResponseResource{
				ResourceType: kmsg.ACLResourceType(a.Kind), ResourceName: a.Name, ResourcePatternType: kmsg.ACLResourcePatternType(a.Pattern),
			})
		}
		last := &response.Resources[len(response.Resources)-1]
		last.ACLs = append(last.ACLs, kmsg.DescribeACLsResponseResourceACL{
			Principal: a.Principal, Host: a.Host, Operation: kmsg.ACLOperation(a.Operation), PermissionType: kmsg.ACLPermissionType(a.Permission),
		})
	}
	return response
}

// tokenIDs lists the ids of all tokens in order, as JSON, for a migration.
func (h Admin) tokenIDs(c *wire.Call) ([]byte, error) {
	tokens, err := h.Guard.Tokens().List(c.Principal)
	if err != nil {
		return nil, err
	}
	return json.Marshal(wire.Convert(tokens, func(t auth.TokenInfo) string { return t.ID }))
}

// filterOf reports false for a filter with an unknown element, on which Kafka closes the connection.
func filterOf(f kmsg.DeleteACLsRequestFilter) (_ auth.Filter, known bool) {
	return auth.Filter{
		Kind: auth.Kind(f.ResourceType), Pattern: auth.Pattern(f.ResourcePatternType), Name: f.ResourceName, Principal: f.Principal, Host: f.Host,
		Operation: auth.Operation(f.Operation), Permission: auth.Permission(f.PermissionType),
	}, f.ResourceType != 0 && f.ResourcePatternType != 0 && f.Operation != 0 && f.PermissionType != 0
}

func aclBytes(acls []auth.ACL) (total int) {
	for _, a := range acls {
		total += listedACLBytes + len(a.Name) + len(a.Principal) + len(a.Host)
	}
	return total
}

// CreateACLs answers each ACL separately.
func (h Admin) CreateACLs(ctx context.Context, c *wire.Call, req *kmsg.CreateACLsRequest) kmsg.Response {
	acls := make([]auth.ACL, len(req.Creations))
	for i, a := range req.Creations {
		acls[i] = auth.ACL{
			Resource: auth.Resource{Kind: auth.Kind(a.ResourceType), Name: a.ResourceName}, Pattern: auth.Pattern(a.ResourcePatternType),
			Principal: a.Principal, Host: a.Host, Operation: auth.Operation(a.Operation), Permission: auth.Permission(a.PermissionType),
		}
	}
	errs, err := h.Guard.ACLs().Create(ctx, c.Principal, acls)
	response := kmsg.NewPtrCreateACLsResponse()
	for _, err := range codes.EachOr(errs, err, len(acls)) {
		response.Results = append(response.Results, kmsg.CreateACLsResponseResult{ErrorCode: codes.Of(c, err), ErrorMessage: codes.Message(err)})
	}
	return response
}

// DeleteACLs lists the ACLs that each filter deleted.
func (h Admin) DeleteACLs(ctx context.Context, c *wire.Call, req *kmsg.DeleteACLsRequest) kmsg.Response {
	filters := make([]auth.Filter, len(req.Filters))
	for i, asked := range req.Filters {
		filter, known := filterOf(asked)
		if !known {
			c.Drop(errUnknownInFilter)
			return nil
		}
		filters[i] = filter
	}
	deleted, err := h.Guard.ACLs().Delete(ctx, c.Principal, filters)
	response := kmsg.NewPtrDeleteACLsResponse()
	for i := range filters {
		result := kmsg.DeleteACLsResponseResult{ErrorCode: codes.Of(c, err), ErrorMessage: codes.Message(err)}
		if err == nil {
			if !c.Reserve(aclBytes(deleted[i])) {
				return nil
			}
			result.MatchingACLs = wire.Convert(deleted[i], matchingACL)
		}
		response.Results = append(response.Results, result)
	}
	return response
}

func matchingACL(a auth.ACL) kmsg.DeleteACLsResponseResultMatchingACL {
	return kmsg.DeleteACLsResponseResultMatchingACL{
		ResourceType: kmsg.ACLResourceType(a.Kind), ResourceName: a.Name, ResourcePatternType: kmsg.ACLResourcePatternType(a.Pattern),
		Principal: a.Principal, Host: a.Host, Operation: kmsg.ACLOperation(a.Operation), PermissionType: kmsg.ACLPermissionType(a.Permission),
	}
}

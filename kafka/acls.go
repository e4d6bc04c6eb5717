package kafka

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/topic"
)

// listedACLBytes is about what an ACL takes in a response, besides its strings.
const listedACLBytes = 128

var errUnknownInFilter = errors.New("an ACL or a filter has an element that is unknown")

// describeACLs lists those that a filter selects. Its versions differ only in their encoding, as
// do those of the next two.
func (c *conn) describeACLs(_ context.Context, req *kmsg.DescribeACLsRequest) kmsg.Response {
	filter, known := filterOf(kmsg.DeleteACLsRequestFilter{
		ResourceType: req.ResourceType, ResourceName: req.ResourceName, ResourcePatternType: req.ResourcePatternType,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, PermissionType: req.PermissionType,
	})
	if !known {
		c.drop(errUnknownInFilter)
		return nil
	}
	_, filter.SkipTokens = askedByMigration(&req.UnknownTags)
	acls, err := c.guard.ACLs().List(c.principal, filter)
	var tokens []byte
	if filter.SkipTokens && err == nil {
		tokens, err = c.tokenIDs()
	}
	if !c.reserve(aclBytes(acls) + len(tokens)) {
		return nil
	}
	response := &kmsg.DescribeACLsResponse{ErrorCode: c.errorCode(kmsg.DescribeACLs, err), ErrorMessage: errorMessage(err)}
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

// tokenIDs lists them in order, as JSON.
func (c *conn) tokenIDs() ([]byte, error) {
	tokens, err := c.guard.Tokens().List(c.principal)
	if err != nil {
		return nil, err
	}
	ids := make([]string, len(tokens))
	for i, t := range tokens {
		ids[i] = t.ID
	}
	return json.Marshal(ids)
}

// filterOf reports false for what makes Kafka close the connection.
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

func (c *conn) createACLs(ctx context.Context, req *kmsg.CreateACLsRequest) kmsg.Response {
	acls := make([]auth.ACL, len(req.Creations))
	for i, a := range req.Creations {
		acls[i] = auth.ACL{
			Resource: auth.Resource{Kind: auth.Kind(a.ResourceType), Name: a.ResourceName}, Pattern: auth.Pattern(a.ResourcePatternType),
			Principal: a.Principal, Host: a.Host, Operation: auth.Operation(a.Operation), Permission: auth.Permission(a.PermissionType),
		}
	}
	errs, err := c.guard.ACLs().Create(ctx, c.principal, acls)
	response := kmsg.NewPtrCreateACLsResponse()
	for _, err := range eachOr(errs, err, len(acls)) {
		response.Results = append(response.Results, kmsg.CreateACLsResponseResult{ErrorCode: c.errorCode(kmsg.CreateACLs, err), ErrorMessage: errorMessage(err)})
	}
	return response
}

func (c *conn) deleteACLs(ctx context.Context, req *kmsg.DeleteACLsRequest) kmsg.Response {
	filters := make([]auth.Filter, len(req.Filters))
	for i, asked := range req.Filters {
		var known bool
		if filters[i], known = filterOf(asked); !known {
			c.drop(errUnknownInFilter)
			return nil
		}
	}
	deleted, err := c.guard.ACLs().Delete(ctx, c.principal, filters)
	response := kmsg.NewPtrDeleteACLsResponse()
	for i := range filters {
		result := kmsg.DeleteACLsResponseResult{ErrorCode: c.errorCode(kmsg.DeleteACLs, err), ErrorMessage: errorMessage(err)}
		if err == nil {
			if !c.reserve(aclBytes(deleted[i])) {
				return nil
			}
			result.MatchingACLs = matchingACLs(deleted[i])
		}
		response.Results = append(response.Results, result)
	}
	return response
}

func matchingACLs(acls []auth.ACL) (matching []kmsg.DeleteACLsResponseResultMatchingACL) {
	for _, a := range acls {
		matching = append(matching, kmsg.DeleteACLsResponseResultMatchingACL{
			ResourceType: kmsg.ACLResourceType(a.Kind), ResourceName: a.Name, ResourcePatternType: kmsg.ACLResourcePatternType(a.Pattern),
			Principal: a.Principal, Host: a.Host, Operation: kmsg.ACLOperation(a.Operation), PermissionType: kmsg.ACLPermissionType(a.Permission),
		})
	}
	return matching
}

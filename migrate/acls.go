package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	names "github.com/pico/pico/broker/topic"
)

// An aclCopier copies the ACLs that may apply to the chosen topics.
type aclCopier struct {
	clusters
	chosen Names
}

type acl = kmsg.CreateACLsRequestCreation

// describeACLs asks a Pico to leave out the ACLs that belong to its tokens. A copy of such an ACL would apply to any
// user or certificate with the token's name, and would outlast the token's expiry and its issuer's rights.
func (s side) describeACLs(ctx context.Context, kind kmsg.ACLResourceType) (*kmsg.DescribeACLsResponse, error) {
	request := kmsg.NewPtrDescribeACLsRequest()
	request.UnknownTags.Set(names.MirrorTag, nil)
	request.ResourceType, request.ResourcePatternType = kind, kmsg.ACLResourcePatternTypeAny
	request.Operation, request.PermissionType = kmsg.ACLOperationAny, kmsg.ACLPermissionTypeAny
	response, err := request.RequestWith(ctx, s.raw)
	if err == nil {
		err = responseError(response.ErrorCode, response.ErrorMessage)
	}
	return response, s.failed("read the ACLs", err)
}

// list returns a side's ACLs that may apply to the chosen topics. That includes every pattern and every group ACL.
func (c *aclCopier) list(ctx context.Context, s side) (all []acl, _ error) {
	response, err := s.describeACLs(ctx, kmsg.ACLResourceTypeAny)
	if err != nil {
		return nil, err
	}
	for _, r := range response.Resources {
		oneTopic := r.ResourceType == kmsg.ACLResourceTypeTopic && r.ResourcePatternType == kmsg.ACLResourcePatternTypeLiteral && r.ResourceName != "*"
		for _, listed := range r.ACLs {
			a := acl{
				ResourceType: r.ResourceType, ResourceName: r.ResourceName, ResourcePatternType: r.ResourcePatternType,
				Principal: listed.Principal, Host: listed.Host, Operation: listed.Operation, PermissionType: listed.PermissionType,
			}
			if !oneTopic || deniesAPrefix(a) || c.chosen.has(names.Dotted(r.ResourceName)) {
				all = append(all, a)
			}
		}
	}
	return all, nil
}

func isLeftOut(a acl) bool { return allowsAPath(a) || deniesNobody(a) }

// allowsAPath reports whether an ACL allows a topic whose name has a slash. Such an ACL has no effect on Kafka, or on
// a Pico if an earlier version stored it. A copy would take effect, and the prefix / would open every topic.
func allowsAPath(a acl) bool {
	return a.ResourceType == kmsg.ACLResourceTypeTopic && a.PermissionType == kmsg.ACLPermissionTypeAllow && strings.Contains(a.ResourceName, "/")
}

// copy adds ACLs to Pico, and never removes any. If it may not read them, the plan has already said so.
func (c *aclCopier) copy(ctx context.Context) error {
	all, err := c.list(ctx, c.source)
	if err != nil && retriable(err) {
		return err
	}
	for chunk := range slices.Chunk(slices.DeleteFunc(all, isLeftOut), topicsPerRequest) {
		response, err := (&kmsg.CreateACLsRequest{Creations: chunk}).RequestWith(ctx, c.target.raw)
		if err != nil {
			return c.target.failed("create the ACLs", err)
		}
		for i, result := range response.Results[:min(len(response.Results), len(chunk))] {
			if err := responseError(result.ErrorCode, result.ErrorMessage); err != nil && !errors.Is(err, kerr.SecurityDisabled) {
				return c.target.failed("create an ACL of "+chunk[i].Principal+" on "+chunk[i].ResourceName, err)
			}
		}
	}
	return nil
}

// plan reports what will happen to ACLs and users.
func (c *aclCopier) plan(ctx context.Context, sourceIsPico bool) error {
	all, err := c.list(ctx, c.source)
	_, rejection := c.list(ctx, c.target)
	switch {
	case errors.Is(err, kerr.SecurityDisabled):
	case err != nil && retriable(err):
		return err
	case err != nil:
		c.say("No ACL will be copied: %v", err)
	case len(all) > 0 && errors.Is(rejection, kerr.SecurityDisabled):
		c.say("The source's %s will not be copied: Pico runs without --auth required, and lets anyone do anything.", count(len(all), "ACL"))
	default:
		c.planACLs(all, sourceIsPico)
	}
	// Either side may deny this request, and then the ACLs are the only source of user names.
	known, _ := c.source.DescribeUserSCRAMs(ctx)
	set, _ := c.target.DescribeUserSCRAMs(ctx)
	var tokens []string
	if sourceIsPico {
		tokens = c.planTokens(ctx)
	}
	users := slices.Collect(maps.Keys(known))
	for _, a := range all {
		users = append(users, strings.TrimPrefix(a.Principal, "User:"))
	}
	users = slices.DeleteFunc(distinct(users), func(user string) bool {
		_, isToken := slices.BinarySearch(tokens, user)
		return user == "*" || user == "ANONYMOUS" || isToken && len(known[user].CredInfos) == 0 || len(set[user].CredInfos) > 0
	})
	if len(users) > 0 && sourceIsPico {
		c.say("Passwords are not copied. Set them again on the new cluster for these users, unless they use certificates: %s.", strings.Join(users, ", "))
	} else if len(users) > 0 {
		c.say("Kafka does not reveal passwords. Set them again on Pico for these users, unless they use certificates: %s.", strings.Join(users, ", "))
	}
	return nil
}

// planACLs names each ACL that is left out, or that will have more effect on Pico than on the source.
func (c *aclCopier) planACLs(all []acl, sourceIsPico bool) {
	name := func(chosen func(acl) bool, format string) {
		if found := filter(all, chosen); len(found) > 0 {
			c.say(format, listMany(missingFrom(nil, found)))
		}
	}
	copied := slices.DeleteFunc(slices.Clone(all), isLeftOut)
	c.say("%s will be copied. Users that need no ACL on the source, such as its super.users, need one on Pico.", count(len(copied), "ACL"))
	name(allowsAPath, "An ACL that allows a topic with a slash may have no effect on the source, and is not copied. Add those that you want on Pico: %s.")
	name(deniesNobody, "A denial that would match no client on Pico is not copied. Add those that you want, by IP address and User name: %s.")
	if !sourceIsPico {
		name(deniesOnlyOnPico, "Pico enforces some denials that match nothing on Kafka. Remove those that you do not want from both sides before the cutover: %s.")
	}
}

// planTokens returns the ids of a Pico source's tokens.
func (c *aclCopier) planTokens(ctx context.Context) (ids []string) {
	response, err := c.source.describeACLs(ctx, kmsg.ACLResourceTypeCluster)
	if err != nil {
		return nil // the plan has said that no ACL is copied
	}
	if ids, err = decodeTag[[]string](&response.UnknownTags); err != nil {
		c.say("The source is too old to tell its tokens' scopes from other ACLs. The copied ACLs would apply to anyone with a token's name, " +
			"and would never expire: upgrade the source before you copy.")
	} else if len(ids) > 0 {
		c.say("Tokens and their permissions are not copied; pico auth ls on the source shows both. Issue them again on the new cluster: %s.", listMany(ids))
	}
	return ids
}

// sayDifferences reports ACLs that only one side has. The cutover does not copy them, because a new ACL on the source
// may exist only to lock producers out of the source.
func (c *aclCopier) sayDifferences(ctx context.Context) {
	src, sourceErr := c.list(ctx, c.source)
	dst, targetErr := c.list(ctx, c.target)
	if sourceErr != nil || targetErr != nil { // the plan has said that none is copied
		return
	}
	if only := missingFrom(dst, src); len(only) > 0 {
		c.say("Pico lacks %s that the source has: %s.", count(len(only), "ACL"), listMany(only))
	}
	if only := missingFrom(src, dst); len(only) > 0 {
		c.say("Pico has %s that the source does not: %s.", count(len(only), "ACL"), listFew(only))
	}
}

// missingFrom describes the ACLs that are in acls but not in list.
func missingFrom(list, acls []acl) (missing []string) {
	describe := func(a acl) string {
		return fmt.Sprintf("%s %s from %s %s on %s %s %q", a.PermissionType, a.Principal, a.Host, a.Operation, a.ResourcePatternType, a.ResourceType, a.ResourceName)
	}
	listed := map[string]bool{}
	for _, a := range list {
		listed[describe(a)] = true
	}
	for _, a := range acls {
		missing = appendIf(missing, !listed[describe(a)], describe(a))
	}
	slices.Sort(missing)
	return missing
}

// Kafka stores denials that can match nothing. Pico enforces some of them and rejects the rest: see
// docs/reference/security.md.

// deniesNobody reports whether Pico would reject a denial because it can match no client.
func deniesNobody(a acl) bool {
	_, addressErr := netip.ParseAddr(a.Host)
	_, rangeErr := netip.ParsePrefix(a.Host)
	knownHost := a.Host == "*" || strings.EqualFold(a.Host, "localhost") || addressErr == nil || rangeErr == nil
	return a.PermissionType == kmsg.ACLPermissionTypeDeny && (!knownHost || !strings.HasPrefix(strings.ToLower(a.Principal), "user:"))
}

// deniesAPrefix reports whether Pico takes the topic's name in a denial as a prefix, whatever its pattern.
func deniesAPrefix(a acl) bool {
	isWildcard := a.ResourceName == "*" && a.ResourcePatternType == kmsg.ACLResourcePatternTypeLiteral
	return deniesTopics(a) && !isWildcard && (strings.HasSuffix(a.ResourceName, "*") || strings.HasSuffix(a.ResourceName, "/"))
}

// deniesOnlyOnPico reports whether Pico would enforce a denial that matches nothing on Kafka.
func deniesOnlyOnPico(a acl) bool {
	if a.PermissionType != kmsg.ACLPermissionTypeDeny || deniesNobody(a) {
		return false
	}
	invalidName := deniesAPrefix(a) || deniesTopics(a) && strings.Contains(a.ResourceName, "/")
	return invalidName || !strings.HasPrefix(a.Principal, "User:") || strings.EqualFold(a.Host, "localhost")
}

func deniesTopics(a acl) bool {
	return a.PermissionType == kmsg.ACLPermissionTypeDeny && a.ResourceType == kmsg.ACLResourceTypeTopic
}

package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	names "github.com/pico/pico/broker/topic"
)

// describeACLs asks a Pico to leave out the ACLs that belong to its tokens. A copy of those would hold for
// a user or a certificate of the same name, and would outlast the token's expiry and the limits of its issuer.
func (s side) describeACLs(ctx context.Context, kind kmsg.ACLResourceType) (*kmsg.DescribeACLsResponse, error) {
	request := kmsg.NewPtrDescribeACLsRequest()
	request.UnknownTags.Set(names.MirrorTag, nil)
	request.ResourceType, request.ResourcePatternType = kind, kmsg.ACLResourcePatternTypeAny
	request.Operation, request.PermissionType = kmsg.ACLOperationAny, kmsg.ACLPermissionTypeAny
	answer, err := request.RequestWith(ctx, s.raw)
	if err == nil {
		err = answerError(answer.ErrorCode, answer.ErrorMessage)
	}
	return answer, s.failed("read the ACLs", err)
}

// acls returns those that may bear on the chosen topics. A pattern, or a group's ACL, may bear on any.
func (m *Migration) acls(ctx context.Context, s side) (all []kmsg.CreateACLsRequestCreation, _ error) {
	answer, err := s.describeACLs(ctx, kmsg.ACLResourceTypeAny)
	if err != nil {
		return nil, err
	}
	for _, r := range answer.Resources {
		oneTopic := r.ResourceType == kmsg.ACLResourceTypeTopic && r.ResourcePatternType == kmsg.ACLResourcePatternTypeLiteral && r.ResourceName != "*"
		for _, listed := range r.ACLs {
			a := kmsg.CreateACLsRequestCreation{
				ResourceType: r.ResourceType, ResourceName: r.ResourceName, ResourcePatternType: r.ResourcePatternType,
				Principal: listed.Principal, Host: listed.Host, Operation: listed.Operation, PermissionType: listed.PermissionType,
			}
			if !oneTopic || deniesAPrefix(a) || m.config.Topics.has(names.Dotted(r.ResourceName)) {
				all = append(all, a)
			}
		}
	}
	return all, nil
}

func isLeftOut(a kmsg.CreateACLsRequestCreation) bool { return allowsAPath(a) || deniesNobody(a) }

// allowsAPath reports whether an ACL allows a topic whose name has a slash. On Kafka that allows nothing, nor does
// it on a Pico if an earlier version stored it. A copy of it would come into force, and the prefix / would open every topic.
func allowsAPath(a kmsg.CreateACLsRequestCreation) bool {
	return a.ResourceType == kmsg.ACLResourceTypeTopic && a.PermissionType == kmsg.ACLPermissionTypeAllow && strings.Contains(a.ResourceName, "/")
}

// copyACLs only adds. The plan has said why, if it cannot.
func (m *Migration) copyACLs(ctx context.Context) error {
	all, err := m.acls(ctx, m.source)
	if err != nil && passing(err) {
		return err
	}
	for chunk := range slices.Chunk(slices.DeleteFunc(all, isLeftOut), topicsPerRequest) {
		answer, err := (&kmsg.CreateACLsRequest{Creations: chunk}).RequestWith(ctx, m.target.raw)
		if err != nil {
			return m.target.failed("create the ACLs", err)
		}
		for i, result := range answer.Results[:min(len(answer.Results), len(chunk))] {
			if err := answerError(result.ErrorCode, result.ErrorMessage); err != nil && !errors.Is(err, kerr.SecurityDisabled) {
				return m.target.failed("create an ACL of "+chunk[i].Principal+" on "+chunk[i].ResourceName, err)
			}
		}
	}
	return nil
}

// planAccess says what becomes of ACLs and users.
func (m *Migration) planAccess(ctx context.Context) error {
	all, err := m.acls(ctx, m.source)
	_, refusal := m.acls(ctx, m.target)
	switch {
	case errors.Is(err, kerr.SecurityDisabled):
	case err != nil && passing(err):
		return err
	case err != nil:
		m.config.Say("No ACL will be copied: %v", err)
	case len(all) > 0 && errors.Is(refusal, kerr.SecurityDisabled):
		m.config.Say("The source's %s will not be copied: Pico runs without --auth required, and lets anyone do anything.", count(len(all), "ACL"))
	default:
		m.planACLs(all)
	}
	// Either may refuse to tell, and then the ACLs name the users.
	known, _ := m.source.DescribeUserSCRAMs(ctx)
	set, _ := m.target.DescribeUserSCRAMs(ctx)
	var users, tokens []string
	if m.sourceIsPico {
		tokens = m.planTokens(ctx)
	}
	for user := range known {
		users = append(users, user)
	}
	for _, a := range all {
		users = append(users, strings.TrimPrefix(a.Principal, "User:"))
	}
	slices.Sort(users)
	users = slices.DeleteFunc(slices.Compact(users), func(user string) bool {
		_, isToken := slices.BinarySearch(tokens, user)
		return user == "*" || user == "ANONYMOUS" || isToken && len(known[user].CredInfos) == 0 || len(set[user].CredInfos) > 0
	})
	if len(users) > 0 && m.sourceIsPico {
		m.config.Say("Passwords are not copied. Unless they use certificates, set them again on the new cluster for: %s.", strings.Join(users, ", "))
	} else if len(users) > 0 {
		m.config.Say("Kafka gives out no passwords. Unless they use certificates, set them again on Pico for: %s.", strings.Join(users, ", "))
	}
	return nil
}

// planACLs names each ACL that is left out, or that will do more than it does on the source.
func (m *Migration) planACLs(all []kmsg.CreateACLsRequestCreation) {
	name := func(chosen func(kmsg.CreateACLsRequestCreation) bool, format string) {
		if found := slices.DeleteFunc(slices.Clone(all), func(a kmsg.CreateACLsRequestCreation) bool { return !chosen(a) }); len(found) > 0 {
			m.config.Say(format, many(missingFrom(nil, found)))
		}
	}
	copied := slices.DeleteFunc(slices.Clone(all), isLeftOut)
	m.config.Say("%s will be copied. Whoever the source lets in with no ACL, such as its super.users, needs one on Pico.", count(len(copied), "ACL"))
	name(allowsAPath, "An ACL that allows a topic with a slash may have no effect on the source, and is not copied. Add those that you want on Pico: %s.")
	name(deniesNobody, "A denial that would stop nobody on Pico is not copied. Add those that you want, by IP address and User name: %s.")
	if !m.sourceIsPico {
		name(deniesOnlyOnPico, "Pico enforces some denials that match nothing on Kafka. Remove those that you do not want from both sides before the cutover: %s.")
	}
}

// planTokens returns the ids of a Pico source's tokens.
func (m *Migration) planTokens(ctx context.Context) (ids []string) {
	answer, err := m.source.describeACLs(ctx, kmsg.ACLResourceTypeCluster)
	if err != nil {
		return nil // the plan has said that no ACL is copied
	}
	if ids, err = decodeTag[[]string](&answer.UnknownTags); err != nil {
		m.config.Say("The source is too old to tell its tokens' scopes from other ACLs. The copies would hold for anyone of a token's name, " +
			"and would never expire: upgrade the source before you copy.")
	} else if len(ids) > 0 {
		m.config.Say("Tokens and what they are allowed are not copied; pico auth ls on the source shows both. Issue them again on the new cluster: %s.", many(ids))
	}
	return ids
}

// sayChangedACLs is for the cutover, which changes none: an ACL that is new on the source may be
// there only to keep the producers from it.
func (m *Migration) sayChangedACLs(ctx context.Context) {
	there, sourceErr := m.acls(ctx, m.source)
	here, targetErr := m.acls(ctx, m.target)
	if sourceErr != nil || targetErr != nil { // the plan has said that none is copied
		return
	}
	if only := missingFrom(here, there); len(only) > 0 {
		m.config.Say("Pico lacks %s that the source has: %s.", count(len(only), "ACL"), many(only))
	}
	if only := missingFrom(there, here); len(only) > 0 {
		m.config.Say("Pico has %s that the source does not: %s.", count(len(only), "ACL"), some(only))
	}
}

// missingFrom describes those of the ACLs that are not in the list.
func missingFrom(list, acls []kmsg.CreateACLsRequestCreation) (missing []string) {
	describe := func(a kmsg.CreateACLsRequestCreation) string {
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

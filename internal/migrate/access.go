package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	names "github.com/pico/pico/internal/topic"
)

// acls returns those that may bear on the chosen topics. A pattern, or a group's ACL, may bear on any.
func (m *Migration) acls(ctx context.Context, s side) (all []kmsg.CreateACLsRequestCreation, _ error) {
	request := kmsg.NewPtrDescribeACLsRequest()
	request.ResourceType, request.ResourcePatternType = kmsg.ACLResourceTypeAny, kmsg.ACLResourcePatternTypeAny
	request.Operation, request.PermissionType = kmsg.ACLOperationAny, kmsg.ACLPermissionTypeAny
	answer, err := request.RequestWith(ctx, s.raw)
	if err == nil {
		err = answerError(answer.ErrorCode, answer.ErrorMessage)
	}
	if err != nil {
		return nil, s.failed("read the ACLs", err)
	}
	for _, r := range answer.Resources {
		oneTopic := r.ResourceType == kmsg.ACLResourceTypeTopic && r.ResourcePatternType == kmsg.ACLResourcePatternTypeLiteral && r.ResourceName != "*"
		for _, a := range r.ACLs {
			if !oneTopic || m.config.Topics.has(names.Dotted(r.ResourceName)) {
				all = append(all, kmsg.CreateACLsRequestCreation{
					ResourceType: r.ResourceType, ResourceName: r.ResourceName, ResourcePatternType: r.ResourcePatternType,
					Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.PermissionType,
				})
			}
		}
	}
	return all, nil
}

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
	for chunk := range slices.Chunk(slices.DeleteFunc(all, allowsAPath), topicsPerRequest) {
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
		copied := slices.DeleteFunc(slices.Clone(all), allowsAPath)
		m.config.Say("%s will be copied. Whoever the source lets in with no ACL, such as its super.users, needs one on Pico.", count(len(copied), "ACL"))
		if left := missingFrom(copied, all); len(left) > 0 {
			m.config.Say("An ACL that allows a topic with a slash may have no effect on the source, and is not copied. Add those that you want on Pico: %s.", many(left))
		}
	}
	// Either may refuse to tell, and then the ACLs name the users.
	known, _ := m.source.DescribeUserSCRAMs(ctx)
	set, _ := m.target.DescribeUserSCRAMs(ctx)
	var users []string
	for user := range known {
		users = append(users, user)
	}
	for _, a := range all {
		users = append(users, strings.TrimPrefix(a.Principal, "User:"))
	}
	slices.Sort(users)
	users = slices.DeleteFunc(slices.Compact(users), func(user string) bool {
		return user == "*" || user == "ANONYMOUS" || len(set[user].CredInfos) > 0
	})
	if len(users) > 0 && m.sourceIsPico {
		m.config.Say("Passwords and tokens are not copied. Unless they use certificates, set or issue them again on the new cluster for: %s. "+
			"Issue a token before the first copy, or else remove the copied ACLs that allow its name something.", strings.Join(users, ", "))
	} else if len(users) > 0 {
		m.config.Say("Kafka gives out no passwords. Unless they use certificates, set them again on Pico for: %s.", strings.Join(users, ", "))
	}
	return nil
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

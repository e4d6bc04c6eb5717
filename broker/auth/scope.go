package auth

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pico/pico/broker/topic"
)

// maxPrefixes limits the prefixes of each kind in a scope.
const maxPrefixes = 100

// Scope is what a new token may do. It is a short way to write ACLs, and is stored as ACLs.
type Scope struct {
	// Prefixes select topics, and GroupPrefixes select groups and transactional ids. The empty prefix selects all.
	Prefixes, GroupPrefixes []string
	// Rights are names such as read, write and admin.
	Rights []string
}

// rights maps each right to the operations that it stands for.
var rights = map[string]map[Kind][]Operation{
	"read":     {KindTopic: {Read, DescribeConfigs}, KindGroup: {Read}},
	"write":    {KindTopic: {Write, DescribeConfigs}, KindTransactionalID: {Write}},
	"create":   {KindTopic: {Create, Describe, DescribeConfigs}},
	"delete":   {KindTopic: {Delete}, KindGroup: {Delete}},
	"alter":    {KindTopic: {Alter, AlterConfigs}, KindGroup: {AlterConfigs}},
	"describe": {KindTopic: {Describe, DescribeConfigs}, KindGroup: {Describe, DescribeConfigs}, KindTransactionalID: {Describe}},
	"issue":    {KindUser: {CreateTokens}},
	"monitor":  {KindCluster: {Describe, DescribeConfigs}},
	"admin":    {KindCluster: {All}, KindUser: {CreateTokens}, KindTopic: {All}, KindGroup: {All}, KindTransactionalID: {All}},
}

func (s Scope) acls(name string) (acls []ACL, _ error) {
	known := strings.Join(slices.Sorted(maps.Keys(rights)), ", ")
	if len(s.Rights) == 0 {
		return nil, fmt.Errorf("%w: a token needs some of the operations %s", ErrInvalid, known)
	}
	for _, typed := range s.Rights {
		right := strings.ToLower(strings.TrimSpace(typed))
		switch {
		case rights[right] == nil:
			return nil, fmt.Errorf("%w: there is no operation %.100q; there are %s", ErrInvalid, typed, known)
		case rights[right][KindTopic] != nil && len(s.Prefixes) == 0:
			return nil, fmt.Errorf("%w: the operation %s needs a prefix, or / for all topics", ErrInvalid, right)
		}
		for kind, operations := range rights[right] {
			granted, err := grants(name, kind, s.prefixesOf(kind), operations...)
			if err != nil {
				return nil, err
			}
			acls = distinct(append(acls, granted...))
		}
	}
	return acls, nil
}

func (s Scope) prefixesOf(kind Kind) []string {
	switch {
	case kind == KindCluster || kind == KindUser:
		return []string{""}
	case kind == KindTopic || len(s.GroupPrefixes) == 0:
		return s.Prefixes
	}
	return s.GroupPrefixes
}

func grants(name string, kind Kind, prefixes []string, operations ...Operation) (acls []ACL, _ error) {
	if len(prefixes) > maxPrefixes {
		return nil, fmt.Errorf("%w: a scope can have %d prefixes", ErrInvalid, maxPrefixes)
	}
	for _, prefix := range prefixes {
		a := ACL{Pattern: Prefixed, Principal: userPrefix + name, Host: Wildcard, Permission: Allow, Origin: ByScope}
		a.Resource = Resource{kind, prefix}
		switch {
		case kind == KindCluster:
			a.Resource, a.Pattern = Cluster(), Literal
		case prefix == "":
			a.Name, a.Pattern = Wildcard, Literal
		case strings.HasSuffix(prefix, Wildcard):
			return nil, fmt.Errorf("%w: a prefix is matched as it is, so leave the * out; / is all", ErrInvalid)
		case !isName(prefix):
			return nil, errName
		}
		for _, a.Operation = range operations {
			acls = append(acls, a)
		}
	}
	return acls, nil
}

// withTopicListing lets a token with the monitor right describe every topic, because no protocol would list the topics
// otherwise. A denial still wins.
func withTopicListing(acls []ACL) []ACL {
	all := slices.Clip(acls)
	for _, a := range acls {
		if a.Kind == KindCluster && a.Operation == DescribeConfigs && a.Permission == Allow {
			a.Resource, a.Pattern, a.Operation = Topic(Wildcard), Literal, Describe
			all = append(all, a)
		}
	}
	return all
}

// grantable returns the ACLs that p grants for a scope's ACLs, or an error if they exceed p's own rights.
//
// A prefix of groups or transactional ids that contains a slash is ambiguous: it may mean ids with slashes, or be a
// path that stands for ids with dots. It is granted in each spelling that p itself has.
func (p Principal) grantable(asked []ACL) (granted []ACL, _ error) {
	for _, a := range asked {
		err := p.checkGrant(a)
		if err == nil {
			granted = append(granted, a)
		}
		if name := topic.Dotted(a.Name); name != a.Name && name != "" {
			a.Name = name
			if p.checkGrant(a) == nil {
				granted, err = append(granted, a), nil
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return distinct(granted), nil
}

// checkGrant rejects an ACL that would allow more than p itself may do.
func (p Principal) checkGrant(a ACL) error {
	operations := []Operation{a.Operation}
	if a.Operation == All {
		operations = a.Kind.Operations()
	}
	for _, operation := range operations {
		if !p.May(operation, a.sample()) {
			return fmt.Errorf("%w: a token cannot exceed its issuer, and %s is not allowed %s on the whole of %s %q",
				ErrDenied, p.name, operation, a.Kind, a.Name)
		}
	}
	return nil
}

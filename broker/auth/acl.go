package auth

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/pico/pico/broker/topic"
)

// Operation is something that is done to a resource. Like the other parts of an [ACL], it has
// Kafka's numbers, which the catalog stores.
type Operation int8

// The operations. AnyOperation is only for filters, and All only for ACLs.
const (
	AnyOperation Operation = iota + 1
	All
	Read
	Write
	Create
	Delete
	Alter
	Describe
	ClusterAction
	DescribeConfigs
	AlterConfigs
	IdempotentWrite
	CreateTokens
	DescribeTokens
	TwoPhaseCommit
)

var operationNames = map[Operation]string{
	All: "All", Read: "Read", Write: "Write", Create: "Create", Delete: "Delete", Alter: "Alter", Describe: "Describe",
	ClusterAction: "ClusterAction", DescribeConfigs: "DescribeConfigs", AlterConfigs: "AlterConfigs", IdempotentWrite: "IdempotentWrite",
	CreateTokens: "CreateTokens", DescribeTokens: "DescribeTokens", TwoPhaseCommit: "TwoPhaseCommit",
}

func (o Operation) String() string { return operationNames[o] }

// implies reports whether whoever is allowed o is also allowed other.
func (o Operation) implies(other Operation) bool {
	switch other {
	case Describe:
		return o == Read || o == Write || o == Delete || o == Alter
	case DescribeConfigs:
		return o == AlterConfigs
	default:
		return false
	}
}

// Kind is a type of resource.
type Kind int8

// The kinds. AnyKind is only for filters.
const (
	AnyKind Kind = iota + 1
	KindTopic
	KindGroup
	KindCluster
	KindTransactionalID
	KindDelegationToken
	KindUser
)

var kindNames = map[Kind]string{
	KindTopic: "topic", KindGroup: "group", KindCluster: "cluster", KindTransactionalID: "transactional id",
	KindDelegationToken: "delegation token", KindUser: "user",
}

func (k Kind) String() string { return kindNames[k] }

// Operations lists those that mean something for the kind.
func (k Kind) Operations() []Operation {
	return map[Kind][]Operation{
		KindTopic:           {Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs},
		KindGroup:           {Read, Delete, Describe, DescribeConfigs, AlterConfigs},
		KindCluster:         {Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite},
		KindTransactionalID: {Write, Describe},
		KindUser:            {CreateTokens},
	}[k]
}

// Resource is what an operation is done to.
type Resource struct {
	Kind Kind
	Name string
}

// Topic is the resource of that name, whether or not it exists.
func Topic(name string) Resource { return Resource{KindTopic, name} }

// Group is the resource of that id.
func Group(id string) Resource { return Resource{KindGroup, id} }

// TransactionalID is the resource of that id.
func TransactionalID(id string) Resource { return Resource{KindTransactionalID, id} }

// Cluster is the one resource of its kind.
func Cluster() Resource { return Resource{KindCluster, "kafka-cluster"} }

// Pattern is how an ACL's name is matched.
type Pattern int8

// The patterns. The first two are only for filters: Matching finds the ACLs that bear on a name.
const (
	AnyPattern Pattern = iota + 1
	Matching
	Literal
	Prefixed
)

// Permission is an ACL's verdict.
type Permission int8

// The permissions. AnyPermission is only for filters.
const (
	AnyPermission Permission = iota + 1
	Deny
	Allow
)

const (
	// Wildcard is every name as a literal pattern, and every host.
	Wildcard = "*"
	// MaxNameBytes bounds the name of a user, a quota's entity or an ACL's resource.
	MaxNameBytes = 1024

	userPrefix = "User:"
	// beyond is in no ACL, so a name that ends with it is matched by prefixes alone.
	beyond = "\x00"
)

// Origin is what made a stored ACL.
type Origin int8

// The origins. The first release recorded none.
const (
	UnknownOrigin Origin = iota
	ByOperator
	ByScope
)

// ACL allows or denies an operation on some resources, to a principal such as User:alice, from a host.
type ACL struct {
	Resource
	Pattern         Pattern
	Principal, Host string
	Operation       Operation
	Permission      Permission
	// Origin is set by the [Guard]. Two ACLs that differ in nothing else are the same one.
	Origin Origin
}

// dotted spells a topic's name as the broker does, for which a slash and a dot are one separator.
// The ids of groups and transactions can have slashes of their own.
func (r Resource) dotted() Resource {
	if r.Kind == KindTopic {
		r.Name = topic.Dotted(r.Name)
	}
	return r
}

// dormant reports whether this is an allowance with a slash from the first release, in which it
// allowed nothing. It may have been forgotten for that reason, so an upgrade does not bring it into force.
func (a ACL) dormant() bool {
	return a.Origin == UnknownOrigin && a.Permission == Allow && a.dotted() != a.Resource
}

func (a ACL) check() error {
	switch {
	case a.Kind.String() == "" || a.Operation.String() == "" || a.Pattern != Literal && a.Pattern != Prefixed || a.Permission != Allow && a.Permission != Deny:
		return fmt.Errorf("%w: an ACL needs one type of resource, pattern, operation and permission", ErrInvalid)
	case a.Kind == KindCluster && a.Resource != Cluster():
		return fmt.Errorf("%w: the cluster's name is %s", ErrInvalid, Cluster().Name)
	case a.Name == "":
		return fmt.Errorf("%w: the resource's name is empty", ErrInvalid)
	case a.Kind == KindTopic && a.Pattern == Literal && (a.Name == "/" || a.Name == "/"+Wildcard):
		return fmt.Errorf("%w: for all topics, write the name * or the prefix /", ErrInvalid)
	case !strings.Contains(a.Principal, ":"):
		return fmt.Errorf("%w: a principal is a type and a name, such as User:alice", ErrInvalid)
	case !isName(a.Name) || !isName(strings.TrimPrefix(a.Principal, userPrefix)) || !isName(a.Host):
		return errName
	}
	return a.checkDenial()
}

var errName = fmt.Errorf("%w: a name is up to %d bytes of UTF-8 text", ErrInvalid, MaxNameBytes)

// isName reports whether every database can keep it as text.
func isName(name string) bool {
	return len(name) <= MaxNameBytes && utf8.ValidString(name) && !strings.Contains(name, beyond)
}

func (a ACL) isWildcard() bool { return a.Pattern == Literal && a.Name == Wildcard }

// sample is a resource that another ACL matches only if it matches all that this one does.
func (a ACL) sample() Resource {
	switch {
	case a.isWildcard():
		return Resource{a.Kind, beyond}
	case a.Pattern == Prefixed:
		return Resource{a.Kind, a.Name + beyond}
	default:
		return a.Resource
	}
}

func (a ACL) bearsOn(name string) bool {
	return a.Name == name || a.isWildcard() || a.Pattern == Prefixed && strings.HasPrefix(name, a.Name)
}

func compareACLs(a, b ACL) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Pattern, b.Pattern), cmp.Compare(a.Principal, b.Principal),
		cmp.Compare(a.Host, b.Host), cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission))
}

// Filter selects ACLs. A nil field matches all.
type Filter struct {
	Kind                  Kind
	Pattern               Pattern
	Name, Principal, Host *string
	Operation             Operation
	Permission            Permission
	// SkipTokens leaves out the ACLs that hold only for a token, and that go when it does.
	SkipTokens bool
}

func (f Filter) matches(a ACL) bool {
	switch {
	case f.Kind != AnyKind && f.Kind != a.Kind, f.Operation != AnyOperation && f.Operation != a.Operation,
		f.Permission != AnyPermission && f.Permission != a.Permission, f.Pattern != AnyPattern && f.Pattern != Matching && f.Pattern != a.Pattern,
		f.Principal != nil && *f.Principal != a.Principal && *f.Principal != a.meant().Principal, f.Host != nil && *f.Host != a.Host:
		return false
	case f.Name == nil:
		return true
	}
	asked := Resource{a.Kind, *f.Name}.dotted()
	if f.Pattern == Matching {
		a = a.meant()
		a.Resource = a.dotted()
		return a.bearsOn(asked.Name)
	}
	return asked == a.dotted()
}

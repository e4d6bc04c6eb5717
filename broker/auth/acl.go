package auth

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/pico/pico/broker/topic"
)

// Operation is something that is done to a resource. Like the other parts of an [ACL], it uses Kafka's numbers, and the
// database stores those numbers.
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
	return other == Describe && (o == Read || o == Write || o == Delete || o == Alter) || other == DescribeConfigs && o == AlterConfigs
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

// Operations lists the operations that apply to this kind of resource.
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

// Topic returns the resource of a topic's name, whether or not the topic exists.
func Topic(name string) Resource { return Resource{KindTopic, name} }

// Group returns the resource of a consumer group.
func Group(id string) Resource { return Resource{KindGroup, id} }

// TransactionalID returns the resource of a transactional id.
func TransactionalID(id string) Resource { return Resource{KindTransactionalID, id} }

// Cluster returns the resource that stands for the whole cluster.
func Cluster() Resource { return Resource{KindCluster, "kafka-cluster"} }

// Pattern is how an ACL's name is matched.
type Pattern int8

// The patterns. The first two are only for filters: Matching selects every ACL that applies to a name.
const (
	AnyPattern Pattern = iota + 1
	Matching
	Literal
	Prefixed
)

// Permission says whether an ACL allows or denies.
type Permission int8

// The permissions. AnyPermission is only for filters.
const (
	AnyPermission Permission = iota + 1
	Deny
	Allow
)

const (
	// Wildcard matches every name when it is a literal pattern, and matches every host.
	Wildcard = "*"
	// MaxNameBytes limits the name of a user, a quota's entity or an ACL's resource.
	MaxNameBytes = 1024

	userPrefix = "User:"
	// nul appears in no ACL, so a name that ends with it can match only prefixes and the wildcard.
	nul = "\x00"
)

// Origin says what created a stored ACL.
type Origin int8

// The origins. The first release did not record an origin.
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
	// Origin is set when the ACL is stored. Two ACLs that differ only in Origin are the same ACL.
	Origin Origin
}

// dotted writes a topic's name as the broker does, with dots for slashes. It leaves other resources alone, because the
// ids of groups and transactions can contain real slashes.
func (r Resource) dotted() Resource {
	if r.Kind == KindTopic {
		r.Name = topic.Dotted(r.Name)
	}
	return r
}

// inactive reports whether this is an Allow ACL from the first release whose topic name has a slash. In that release
// such an ACL allowed nothing, so its author may have forgotten it. An upgrade must not bring it into force.
func (a ACL) inactive() bool {
	return a.Origin == UnknownOrigin && a.Permission == Allow && a.dotted() != a.Resource
}

func (a ACL) check() error {
	switch {
	case a.Kind.String() == "", a.Operation.String() == "", a.Pattern != Literal && a.Pattern != Prefixed,
		a.Permission != Allow && a.Permission != Deny:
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

// isName reports whether both SQLite and Postgres can store the name as text.
func isName(name string) bool {
	return len(name) <= MaxNameBytes && utf8.ValidString(name) && !strings.Contains(name, nul)
}

func (a ACL) isWildcard() bool { return a.Pattern == Literal && a.Name == Wildcard }

// sample returns a resource that another ACL matches only if that ACL matches everything that a does.
func (a ACL) sample() Resource {
	switch {
	case a.isWildcard():
		return Resource{a.Kind, nul}
	case a.Pattern == Prefixed:
		return Resource{a.Kind, a.Name + nul}
	}
	return a.Resource
}

func (a ACL) matchesName(name string) bool {
	return a.Name == name || a.isWildcard() || a.Pattern == Prefixed && strings.HasPrefix(name, a.Name)
}

func compareACLs(a, b ACL) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Pattern, b.Pattern),
		cmp.Compare(a.Principal, b.Principal), cmp.Compare(a.Host, b.Host), cmp.Compare(a.Operation, b.Operation),
		cmp.Compare(a.Permission, b.Permission))
}

// Filter selects ACLs. A nil field matches all.
type Filter struct {
	Kind                  Kind
	Pattern               Pattern
	Name, Principal, Host *string
	Operation             Operation
	Permission            Permission
	// SkipTokens leaves out the ACLs that belong to a token, and are removed with the token.
	SkipTokens bool
}

func (f Filter) matches(a ACL) bool {
	switch {
	case f.Kind != AnyKind && f.Kind != a.Kind, f.Operation != AnyOperation && f.Operation != a.Operation,
		f.Permission != AnyPermission && f.Permission != a.Permission,
		f.Pattern != AnyPattern && f.Pattern != Matching && f.Pattern != a.Pattern,
		f.Principal != nil && *f.Principal != a.Principal && *f.Principal != a.enforced().Principal, f.Host != nil && *f.Host != a.Host:
		return false
	case f.Name == nil:
		return true
	}
	asked := Resource{a.Kind, *f.Name}.dotted()
	if f.Pattern == Matching {
		a = a.enforced()
		a.Resource = a.dotted()
		return a.matchesName(asked.Name)
	}
	return asked == a.dotted()
}

// Kafka accepts many ACLs that can match nothing. An Allow of that kind is harmless, and is soon noticed. A Deny of
// that kind silently leaves access open, so Pico either enforces its evident intent or rejects it.

// deniesLoopback reports whether this is a denial from localhost, which stands for every loopback address.
func (a ACL) deniesLoopback() bool {
	return a.Permission == Deny && strings.EqualFold(a.Host, "localhost")
}

// enforced returns the ACL as Pico enforces it. In a denial, "User:" may be in any letter case, and a topic name that
// ends in a star or a slash is a prefix.
func (a ACL) enforced() ACL {
	if a.Permission != Deny {
		return a
	}
	if kind, name, _ := strings.Cut(a.Principal, ":"); kind+":" != userPrefix && strings.EqualFold(kind+":", userPrefix) {
		a.Principal = userPrefix + name
	}
	if a.Kind == KindTopic && !a.isWildcard() && (strings.HasSuffix(a.Name, Wildcard) || strings.HasSuffix(a.Name, "/")) {
		a.Name, a.Pattern = strings.TrimRight(a.Name, Wildcard), Prefixed
	}
	return a
}

// checkDenial returns an error for a denial that could match no client.
func (a ACL) checkDenial() error {
	a = a.enforced()
	switch {
	case a.Permission != Deny:
	case !strings.HasPrefix(a.Principal, userPrefix):
		return fmt.Errorf("%w: this denial would stop nobody, as every principal is User:NAME", ErrInvalid)
	case a.Host != Wildcard && !a.deniesLoopback() && !parseHosts(a.Host).IsValid():
		return fmt.Errorf("%w: this denial would stop nobody, as host names are not looked up; give an IP address, a CIDR range or *",
			ErrInvalid)
	}
	return nil
}

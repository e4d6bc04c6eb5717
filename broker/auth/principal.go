package auth

import (
	"context"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"sync/atomic"
)

// anonymousName is Kafka's name for a client that has shown no credential.
const anonymousName = "ANONYMOUS"

type principalKind int8

const (
	nobody principalKind = iota
	trusted
	anonymous
	user // by SCRAM, or by a certificate
	bearer
)

// Principal is whoever makes a call. Any code that is handed a principal can check its rights, and the check always
// uses the current ACLs. The zero value may do nothing.
type Principal struct {
	state    *atomic.Pointer[state]
	kind     principalKind
	name     string
	host     netip.Addr
	lifetime *lifetime // nil if nothing can end it
}

// Trusted returns the principal of the node itself, which may do anything.
func Trusted() Principal { return Principal{kind: trusted, name: anonymousName} }

// Name returns the name that follows "User:" in an ACL.
func (p Principal) Name() string { return p.name }

// IsToken reports whether p holds a stored token. A user or a certificate can have the same name as a token.
func (p Principal) IsToken() bool { return p.kind == bearer }

// Anonymous reports whether auth is on and the client has shown no credential.
func (p Principal) Anonymous() bool { return p.kind == anonymous }

// Denied is the error of a call that the principal may not make. It leaves out the resource's name, which a caller that
// gave only a topic id must not learn.
type Denied struct {
	Principal string
	Operation Operation
	Kind      Kind
}

func (d *Denied) Error() string {
	return fmt.Sprintf("%s%s is not allowed %s on this %s", userPrefix, d.Principal, d.Operation, d.Kind)
}

// Is matches [ErrDenied].
func (*Denied) Is(target error) bool { return target == ErrDenied }

// Check returns nil or a [*Denied].
func (p Principal) Check(operation Operation, resource Resource) error {
	if p.May(operation, resource) {
		return nil
	}
	return &Denied{p.name, operation, resource.Kind}
}

// May is the one place where access is decided. At least one ACL must allow the operation, and none may deny it. For a
// token, the same must also hold for every token in its chain of issuers.
func (p Principal) May(operation Operation, resource Resource) bool {
	if p.kind == trusted || p.kind == nobody || p.Ended() {
		return p.kind == trusted && !p.Ended()
	}
	s := p.state.Load()
	for name := p.name; name != ""; name = s.tokens[name].Issuer {
		allowed, denied := s.rulesOf(p.kind, name).decide(operation, resource, p.host)
		allowedToAll, deniedToAll := s.common.decide(operation, resource, p.host)
		// An Allow for User:* covers users and certificates, but not tokens or clients without a credential.
		if denied || deniedToAll || !allowed && (!allowedToAll || p.kind != user) {
			return false
		}
		if p.kind != bearer {
			break
		}
	}
	return true
}

// MayAny reports whether the operation is allowed on any resource of a kind.
func (p Principal) MayAny(operation Operation, kind Kind) bool {
	for a := range p.allowACLs(kind) {
		if p.May(operation, a.sample()) {
			return true
		}
	}
	return p.kind == trusted
}

// FirstAllowedTopic returns the first topic name, at or after from, on which any ACL allows p something. It lets a
// listing skip the topics that p cannot see.
func (p Principal) FirstAllowedTopic(from string) (first string, found bool) {
	if p.kind == trusted {
		return from, true
	}
	for a := range p.allowACLs(KindTopic) {
		if a.matchesName(from) {
			return from, true
		}
		if a.Name > from && (!found || a.Name < first) {
			first, found = a.Name, true
		}
	}
	return first, found
}

func (p Principal) allowACLs(kind Kind) iter.Seq[ACL] {
	return func(yield func(ACL) bool) {
		if p.kind == trusted || p.kind == nobody {
			return
		}
		s := p.state.Load()
		for _, r := range []*rules{s.rulesOf(p.kind, p.name), s.common} {
			for i := 0; r != nil && i < len(r.inForce); i++ {
				if a := r.inForce[i]; a.Kind == kind && a.Permission == Allow && !yield(a) {
					return
				}
			}
		}
	}
}

// WithClusterRight is for calls in which a right on the cluster stands for that right on every topic or group. If p has
// the right, the result may do anything. Otherwise the result is p, with the denial.
func (p Principal) WithClusterRight(operation Operation) (Principal, error) {
	if err := p.Check(operation, Cluster()); err != nil {
		return p, err
	}
	return Principal{kind: trusted, name: p.name}, nil
}

// Ended reports whether the credential has been revoked, or has expired.
func (p Principal) Ended() bool { return p.lifetime != nil && p.lifetime.Err() != nil }

// OnEnd calls f when the credential is revoked or expires, as [context.AfterFunc] does.
func (p Principal) OnEnd(f func()) (stop func() bool) {
	if p.lifetime == nil {
		return func() bool { return true }
	}
	return context.AfterFunc(p.lifetime, f)
}

// rules is one principal's ACLs, arranged so that a check costs a few look-ups however many there are.
type rules struct {
	// inForce has the ACLs that are not inactive, as they are enforced, and with dots for the slashes in topic names.
	inForce           []ACL
	literal, prefixed map[Resource][]rule
	prefixLengths     []int // in order
}

type rule struct {
	operation  Operation
	permission Permission
	anyHost    bool
	loopback   bool
	hosts      netip.Prefix // invalid if the ACL's host is not an address, and then matches nothing
}

func (r rule) matches(host netip.Addr) bool {
	return r.anyHost || r.loopback && host.IsLoopback() || r.hosts.Contains(host)
}

func newRules(acls []ACL) *rules {
	r := &rules{literal: map[Resource][]rule{}, prefixed: map[Resource][]rule{}}
	for _, a := range acls {
		if a.inactive() {
			continue
		}
		a = a.enforced()
		a.Resource = a.dotted()
		r.inForce = append(r.inForce, a)
		into := r.literal
		if a.Pattern == Prefixed {
			into, r.prefixLengths = r.prefixed, append(r.prefixLengths, len(a.Name))
		}
		into[a.Resource] = append(into[a.Resource], rule{a.Operation, a.Permission, a.Host == Wildcard, a.deniesLoopback(), parseHosts(a.Host)})
	}
	slices.Sort(r.prefixLengths)
	r.prefixLengths = slices.Compact(r.prefixLengths)
	return r
}

func parseHosts(text string) netip.Prefix {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen())
	}
	hosts, _ := netip.ParsePrefix(text)
	return hosts
}

// decide reports whether any rule allows the operation, and whether any denies it. r may be nil.
// An allowed operation implies others. As in Kafka, a denied operation implies nothing.
func (r *rules) decide(operation Operation, resource Resource, host netip.Addr) (allowed, denied bool) {
	if r == nil {
		return false, false
	}
	apply := func(matched []rule) {
		for _, m := range matched {
			switch named := m.operation == All || m.operation == operation; {
			case !m.matches(host):
			case m.permission == Deny:
				denied = denied || named
			default:
				allowed = allowed || named || m.operation.implies(operation)
			}
		}
	}
	apply(r.literal[resource])
	apply(r.literal[Resource{resource.Kind, Wildcard}])
	for _, length := range r.prefixLengths {
		if length > len(resource.Name) {
			break
		}
		apply(r.prefixed[Resource{resource.Kind, resource.Name[:length]}])
	}
	return allowed, denied
}

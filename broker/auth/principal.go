package auth

import (
	"context"
	"fmt"
	"iter"
	"net/netip"
)

// anonymousName is Kafka's for a client that has shown no credential.
const anonymousName = "ANONYMOUS"

type standing int8

const (
	nobody standing = iota
	trusted
	anonymous
	user // by SCRAM, or by a certificate
	bearer
)

// Principal is whoever makes a call. It carries its own check, so that whatever is handed
// one can ask, and always gets the answer of the ACLs as they are now. The zero value may do nothing.
type Principal struct {
	guard    *Guard
	standing standing
	name     string
	host     netip.Addr
	life     *life // nil if nothing can end it
}

// Trusted may do anything. It is the node itself.
func Trusted() Principal { return Principal{standing: trusted, name: anonymousName} }

// Name is what follows User: in an ACL.
func (p Principal) Name() string { return p.name }

// IsToken reports whether it holds a stored token. A user or a certificate can have the same name.
func (p Principal) IsToken() bool { return p.standing == bearer }

// Anonymous reports whether a credential might get the client further.
func (p Principal) Anonymous() bool { return p.standing == anonymous }

// Denied is the error of a call that its principal may not make. It leaves the resource's name
// out, as the caller may have given only an id.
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

// May is the one place where access is decided. It takes an ACL that allows, and none that denies.
// A token is also held to what each token above it may do.
func (p Principal) May(operation Operation, resource Resource) bool {
	if p.standing == trusted || p.standing == nobody || p.Ended() {
		return p.standing == trusted && !p.Ended()
	}
	s := p.guard.state.Load()
	for name := p.name; name != ""; name = s.tokens[name].Issuer {
		own, common := question{operation: operation, resource: resource, host: p.host}, question{operation: operation, resource: resource, host: p.host}
		own.weigh(s.rulesOf(p.standing, name))
		common.weigh(s.common)
		if own.denied || common.denied || !own.allowed && (!common.allowed || p.standing != user) {
			return false
		}
		if p.standing != bearer {
			break
		}
	}
	return true
}

// MayAny reports whether the operation is allowed on any resource of a kind.
func (p Principal) MayAny(operation Operation, kind Kind) bool {
	for a := range p.allowances(kind) {
		if p.May(operation, a.sample()) {
			return true
		}
	}
	return p.standing == trusted
}

// FirstAllowedTopic is the first name, from one on, that any ACL allows p something on. It lets a
// listing skip what p cannot see.
func (p Principal) FirstAllowedTopic(from string) (first string, found bool) {
	if p.standing == trusted {
		return from, true
	}
	for a := range p.allowances(KindTopic) {
		if a.bearsOn(from) {
			return from, true
		}
		if a.Name > from && (!found || a.Name < first) {
			first, found = a.Name, true
		}
	}
	return first, found
}

func (p Principal) allowances(kind Kind) iter.Seq[ACL] {
	return func(yield func(ACL) bool) {
		if p.standing == trusted || p.standing == nobody {
			return
		}
		s := p.guard.state.Load()
		for _, r := range []*rules{s.rulesOf(p.standing, p.name), s.common} {
			for i := 0; r != nil && i < len(r.inForce); i++ {
				if a := r.inForce[i]; a.Kind == kind && a.Permission == Allow && !yield(a) {
					return
				}
			}
		}
	}
}

// WithClusterRight is for the calls in which a right on the cluster stands for one on every topic or
// group. If p has the right, the result may do anything. If not, it is p, with the error.
func (p Principal) WithClusterRight(operation Operation) (Principal, error) {
	if err := p.Check(operation, Cluster()); err != nil {
		return p, err
	}
	return Principal{standing: trusted, name: p.name}, nil
}

// Ended reports whether the credential has been revoked, or has expired.
func (p Principal) Ended() bool { return p.life != nil && p.life.Err() != nil }

// OnEnd calls f when that happens, as [context.AfterFunc] does.
func (p Principal) OnEnd(f func()) (stop func() bool) {
	if p.life == nil {
		return func() bool { return true }
	}
	return context.AfterFunc(p.life, f)
}

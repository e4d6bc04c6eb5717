package auth

import (
	"net/netip"
	"slices"
)

// rules is one principal's ACLs, arranged so that a check costs a few look-ups however many there are.
type rules struct {
	// inForce has those that are not dormant, with topics' names as the broker spells them.
	inForce           []ACL
	literal, prefixed map[Resource][]rule
	prefixLengths     []int // in order
}

type rule struct {
	operation  Operation
	permission Permission
	anyHost    bool
	loopback   bool
	hosts      netip.Prefix // not valid for a host that is no address, and so matches none
}

func (r rule) matches(host netip.Addr) bool {
	return r.anyHost || r.loopback && host.IsLoopback() || r.hosts.Contains(host)
}

func newRules(acls []ACL) *rules {
	r := &rules{literal: map[Resource][]rule{}, prefixed: map[Resource][]rule{}}
	for _, a := range acls {
		if a.dormant() {
			continue
		}
		a = a.meant()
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

// A question is whether an operation on a resource is allowed from a host.
type question struct {
	operation       Operation
	resource        Resource
	host            netip.Addr
	allowed, denied bool
}

// weigh takes nil for no rules.
func (q *question) weigh(r *rules) {
	if r == nil {
		return
	}
	kind, name := q.resource.Kind, q.resource.Name
	q.hear(r.literal[q.resource])
	q.hear(r.literal[Resource{kind, Wildcard}])
	for _, length := range r.prefixLengths {
		if length > len(name) {
			break
		}
		q.hear(r.prefixed[Resource{kind, name[:length]}])
	}
}

// hear lets an allowed operation imply others. As on Kafka, a denied one implies nothing.
func (q *question) hear(matched []rule) {
	for _, r := range matched {
		switch named := r.operation == All || r.operation == q.operation; {
		case !r.matches(q.host):
		case r.permission == Deny:
			q.denied = q.denied || named
		default:
			q.allowed = q.allowed || named || r.operation.implies(q.operation)
		}
	}
}

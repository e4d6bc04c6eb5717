package auth

import (
	"fmt"
	"strings"
)

// Kafka accepts many ACLs that can match nothing. An allowance of that kind is harmless, and is
// soon noticed. A denial leaves something open unnoticed, so Pico takes it as it is meant, or refuses it.

// deniesLoopback reports whether this is a denial from localhost, which stands for every loopback address.
func (a ACL) deniesLoopback() bool {
	return a.Permission == Deny && strings.EqualFold(a.Host, "localhost")
}

// meant is the ACL as Pico enforces it. In a denial, User: may be in any letter case, and a topic's
// name that ends in a star or a slash is a prefix.
func (a ACL) meant() ACL {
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
	switch a = a.meant(); {
	case a.Permission != Deny:
	case !strings.HasPrefix(a.Principal, userPrefix):
		return fmt.Errorf("%w: this denial would stop nobody, as every principal is User:NAME", ErrInvalid)
	case a.Host != Wildcard && !a.deniesLoopback() && !parseHosts(a.Host).IsValid():
		return fmt.Errorf("%w: this denial would stop nobody, as host names are not looked up; give an IP address, a CIDR range or *", ErrInvalid)
	}
	return nil
}

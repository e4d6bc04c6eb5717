package migrate

import (
	"net/netip"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Kafka stores denials that match nothing. Pico enforces some of those, and refuses the others, as docs/reference/security.md lists.

// deniesNobody reports whether Pico would refuse a denial, as it could match no client.
func deniesNobody(a kmsg.CreateACLsRequestCreation) bool {
	_, addressErr := netip.ParseAddr(a.Host)
	_, rangeErr := netip.ParsePrefix(a.Host)
	knownHost := a.Host == "*" || strings.EqualFold(a.Host, "localhost") || addressErr == nil || rangeErr == nil
	return a.PermissionType == kmsg.ACLPermissionTypeDeny && (!knownHost || !strings.HasPrefix(strings.ToLower(a.Principal), "user:"))
}

// deniesAPrefix reports whether Pico takes the topic's name in a denial as a prefix, whatever its pattern.
func deniesAPrefix(a kmsg.CreateACLsRequestCreation) bool {
	isWildcard := a.ResourceName == "*" && a.ResourcePatternType == kmsg.ACLResourcePatternTypeLiteral
	return deniesTopics(a) && !isWildcard && (strings.HasSuffix(a.ResourceName, "*") || strings.HasSuffix(a.ResourceName, "/"))
}

// deniesOnlyOnPico reports whether Pico would enforce a denial that matches nothing on Kafka.
func deniesOnlyOnPico(a kmsg.CreateACLsRequestCreation) bool {
	if a.PermissionType != kmsg.ACLPermissionTypeDeny || deniesNobody(a) {
		return false
	}
	unspellable := deniesAPrefix(a) || deniesTopics(a) && strings.Contains(a.ResourceName, "/")
	return unspellable || !strings.HasPrefix(a.Principal, "User:") || strings.EqualFold(a.Host, "localhost")
}

func deniesTopics(a kmsg.CreateACLsRequestCreation) bool {
	return a.PermissionType == kmsg.ACLPermissionTypeDeny && a.ResourceType == kmsg.ACLResourceTypeTopic
}

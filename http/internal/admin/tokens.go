package admin

import (
	"fmt"
	"strings"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/client/adminapi"
	"github.com/pico/pico/http/internal/web"
)

// maxTokenSeconds is a hundred years.
const maxTokenSeconds = 100 * 365 * 24 * 60 * 60

func listTokens(c call) (adminapi.Tokens, error) {
	infos, err := c.broker.Guard().Tokens().List(c.who)
	body := adminapi.Tokens{Tokens: make([]adminapi.Token, len(infos))}
	for i, info := range infos {
		body.Tokens[i] = describeToken(info)
	}
	return body, err
}

func describeToken(info auth.TokenInfo) adminapi.Token {
	return adminapi.Token{
		ID: info.ID, Issuer: info.Issuer, CreatedAt: info.Created.UTC(), ExpiresAt: info.Expires.UTC(), Grants: describeACLs(info.ACLs),
	}
}

// describeACLs combines the ACLs that differ only in their operation.
func describeACLs(acls []auth.ACL) []adminapi.Grant {
	grants, places := []adminapi.Grant{}, map[auth.ACL]int{}
	for _, a := range acls {
		operation := a.Operation.String()
		a.Operation, a.Origin = auth.All, auth.UnknownOrigin
		if _, seen := places[a]; !seen {
			places[a], grants = len(grants), append(grants, adminapi.Grant{
				Resource: a.Kind.String(), Name: a.Name, Prefix: a.Pattern == auth.Prefixed, Host: a.Host, Deny: a.Permission == auth.Deny,
			})
		}
		grants[places[a]].Operations = append(grants[places[a]].Operations, operation)
	}
	return grants
}

func issueToken(c call) (none adminapi.Token, _ error) {
	asked, err := decode[adminapi.Issue](c)
	if err != nil {
		return none, err
	}
	if seconds := asked.TTLSeconds; seconds != nil {
		if *seconds < 1 || *seconds > maxTokenSeconds || !asked.ExpiresAt.IsZero() {
			return none, fmt.Errorf("%w: give expiresAt, or ttlSeconds from 1 to %d, or neither", web.ErrBadRequest, maxTokenSeconds)
		}
		asked.ExpiresAt = time.Now().Add(time.Duration(*seconds) * time.Second)
	}
	scope := auth.Scope{Rights: asked.Scope.Operations}
	scope.Prefixes, err = topicPrefixes(asked.Scope.Prefixes)
	if err != nil {
		return none, err
	}
	for _, prefix := range asked.Scope.GroupPrefixes {
		if prefix == "" {
			return none, errEmptyPrefix
		}
		if prefix == everything {
			prefix = ""
		}
		scope.GroupPrefixes = append(scope.GroupPrefixes, prefix)
	}
	text, info, err := c.broker.Guard().Tokens().Issue(c.Context(), c.who, asked.ID, scope, asked.ExpiresAt)
	issued := describeToken(info)
	issued.Token = text
	return issued, err
}

// everything is the prefix that covers all names. An empty prefix is rejected, because it is more likely an unset
// variable.
const everything = "/"

var errEmptyPrefix = fmt.Errorf("%w: a prefix is empty; write %s for all names", web.ErrBadRequest, everything)

// topicPrefixes accepts prefixes of paths and of Kafka names, and returns prefixes of Kafka names.
func topicPrefixes(typed []string) (prefixes []string, _ error) {
	for _, prefix := range typed {
		if strings.TrimSpace(prefix) == "" {
			return nil, errEmptyPrefix
		}
		prefixes = append(prefixes, topic.Dotted(prefix))
	}
	return prefixes, nil
}

func revokeToken(c call) (adminapi.Revoked, error) {
	ids, err := c.broker.Guard().Tokens().Revoke(c.Context(), c.who, c.PathValue("id"))
	return adminapi.Revoked{Revoked: ids}, err
}

func listPublic(c call) (adminapi.Public, error) {
	acls, err := c.broker.Guard().ACLs().Public(c.who)
	return adminapi.Public{Grants: describeACLs(acls)}, err
}

func setPublic(c call) (none adminapi.Public, _ error) {
	asked, err := decode[adminapi.Publish](c)
	if err != nil {
		return none, err
	}
	prefixes, err := topicPrefixes(asked.Prefixes)
	if err == nil {
		err = c.broker.Guard().ACLs().SetPublic(c.Context(), c.who, prefixes)
	}
	if err != nil {
		return none, err
	}
	return listPublic(c)
}

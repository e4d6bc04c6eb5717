package auth

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// The most that a cluster can have of each, not counting what teams have issued.
const (
	MaxACLs   = 200_000
	maxUsers  = 10_000
	maxTokens = 10_000
	maxQuotas = 10_000
)

// state is one version of the tables, arranged for checks. It never changes.
type state struct {
	version  int64
	settings Settings
	acls     []ACL // in order
	byName   map[string][]ACL
	// rules is for users, certificates and ANONYMOUS. It leaves out the ACLs that belong to a token with the same name.
	rules, tokenRules map[string]*rules
	common            *rules // of User:*
	users             map[string][]User
	tokens            map[string]Token
	administrators    map[string]bool
	teams             map[string]usage
	quotas            map[Entity]Quota
	lifetimes         map[credential]*lifetime
}

// A credential is a way to log in. It includes a token's hash, so a token that reuses an id is a new credential.
type credential struct {
	kind       principalKind
	name, hash string
}

// A lifetime is a context that ends when its credential is revoked or expires.
type lifetime struct {
	context.Context
	end context.CancelFunc
}

// newLifetime takes the zero time for a credential that never expires.
func newLifetime(until time.Time) *lifetime {
	l := new(lifetime)
	if until.IsZero() {
		l.Context, l.end = context.WithCancel(context.Background())
	} else {
		l.Context, l.end = context.WithDeadline(context.Background(), until)
	}
	return l
}

func newState(t Tables, version int64, old *state) *state {
	s := &state{
		version: version, settings: t.Settings, acls: t.ACLs, users: map[string][]User{},
		tokens: map[string]Token{}, quotas: map[Entity]Quota{}, lifetimes: map[credential]*lifetime{},
	}
	slices.SortFunc(s.acls, compareACLs)
	for _, u := range t.Users {
		s.users[u.Name] = append(s.users[u.Name], u)
		s.carryOver(u.credential(), time.Time{}, old)
	}
	for _, token := range t.Tokens {
		s.tokens[token.ID] = token
		s.carryOver(token.credential(), token.Expires, old)
	}
	for _, q := range t.Quotas {
		s.quotas[q.Entity] = q
	}
	s.arrangeACLs()
	if s.isAllowedSomething(anonymousName) {
		s.carryOver(credential{anonymous, anonymousName, ""}, time.Time{}, old)
	}
	return s
}

func (s *state) arrangeACLs() {
	s.byName, s.administrators = map[string][]ACL{}, map[string]bool{}
	for _, a := range s.acls {
		if name, isUser := strings.CutPrefix(a.enforced().Principal, userPrefix); isUser {
			s.byName[name] = append(s.byName[name], a)
			if a.Kind == KindCluster && a.Permission == Allow && (a.Operation == Alter || a.Operation == All) {
				s.administrators[name] = true
			}
		}
	}
	s.rules, s.tokenRules, s.teams = map[string]*rules{}, map[string]*rules{}, map[string]usage{}
	for name, acls := range s.byName {
		if _, isToken := s.tokens[name]; isToken {
			s.tokenRules[name] = newRules(withTopicListing(acls))
			acls = slices.DeleteFunc(slices.Clone(acls), s.belongsToToken)
		}
		s.rules[name] = newRules(acls)
	}
	s.common = s.rules[Wildcard]
	for id, token := range s.tokens {
		if team := s.teamOf(token.Issuer); team != "" {
			s.teams[team] = s.teams[team].withToken(s.byName[id])
		}
	}
}

// belongsToToken reports whether an ACL is a token's own. Such an ACL applies to nobody else, and is removed with the
// token. The other ACLs on a token's name apply to whoever has that name. They are every denial, and any Allow that an
// operator put on a name that a team chose, because the operator may have meant a user or a certificate.
func (s *state) belongsToToken(a ACL) bool {
	name, isUser := strings.CutPrefix(a.Principal, userPrefix)
	t, isToken := s.tokens[name]
	return isUser && isToken && a.Permission == Allow && (a.Origin != ByOperator || !s.isDelegated(t))
}

func (s *state) ownACLs(t Token) []ACL {
	return slices.DeleteFunc(slices.Clone(s.byName[t.ID]), func(a ACL) bool { return !s.belongsToToken(a) })
}

func (s *state) rulesOf(kind principalKind, name string) *rules {
	if kind == bearer {
		return s.tokenRules[name]
	}
	return s.rules[name]
}

func (s *state) isAllowedSomething(name string) bool {
	return slices.ContainsFunc(s.byName[name], func(a ACL) bool { return a.Permission == Allow })
}

// carryOver gives a credential the lifetime that it had in the old state, or a new lifetime.
func (s *state) carryOver(c credential, until time.Time, old *state) {
	s.lifetimes[c] = cmp.Or(s.lifetimes[c], old.lifetimes[c])
	if s.lifetimes[c] == nil {
		s.lifetimes[c] = newLifetime(until)
	}
}

// checkLimits counts what teams have issued separately, so that teams cannot use up the limits for administrators.
func (s *state) checkLimits(drop, add Tables) error {
	if len(add.Tokens) == 1 && s.isDelegated(add.Tokens[0]) {
		return s.checkTeamLimits(s.teamOf(add.Tokens[0].Issuer), add.ACLs)
	}
	acls, tokens := len(s.acls), len(s.tokens)
	for _, used := range s.teams {
		acls, tokens = acls-used.acls, tokens-used.tokens
	}
	newUsers := slices.DeleteFunc(slices.Clone(add.Users), func(u User) bool { return s.users[u.Name] != nil })
	for _, table := range []struct {
		rows              string
		has, growth, most int
	}{
		{"ACLs", acls, len(add.ACLs) - len(drop.ACLs), MaxACLs},
		{"users", len(s.users), len(newUsers), maxUsers},
		{"tokens", tokens, len(add.Tokens) - len(drop.Tokens), maxTokens},
		{"quotas", len(s.quotas), len(add.Quotas) - len(drop.Quotas), maxQuotas},
	} {
		if table.growth > 0 && table.has+table.growth > table.most {
			return fmt.Errorf("%w: a cluster can have %d %s; nothing was changed", ErrLimit, table.most, table.rows)
		}
	}
	return nil
}

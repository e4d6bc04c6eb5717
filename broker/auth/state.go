package auth

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// state is one version of the tables, arranged for checks. It never changes.
type state struct {
	version  int64
	settings Settings
	acls     []ACL // in order
	byName   map[string][]ACL
	// rules is for users, certificates and ANONYMOUS, which get nothing from the scope of a token with their name.
	rules, tokenRules map[string]*rules
	common            *rules // of User:*
	users             map[string][]User
	tokens            map[string]Token
	administrators    map[string]bool
	teams             map[string]usage
	quotas            map[Entity]Quota
	lives             map[credential]*life
	// requiresAuth is whether the catalog says so, whatever this node's flags do.
	requiresAuth bool
}

// A credential is a way in. A token's differs from that of any earlier one with its id.
type credential struct {
	standing   standing
	name, hash string
}

// A life is done once its credential has been revoked or has expired.
type life struct {
	context.Context
	end context.CancelFunc
}

func newState(t Tables, version int64, old *state) *state {
	s := &state{
		version: version, settings: t.Settings, requiresAuth: t.settings().Auth == Required, acls: t.ACLs, users: map[string][]User{},
		tokens: map[string]Token{}, quotas: map[Entity]Quota{}, lives: map[credential]*life{},
	}
	slices.SortFunc(s.acls, compareACLs)
	for _, u := range t.Users {
		s.users[u.Name] = append(s.users[u.Name], u)
		s.keep(u.credential(), time.Time{}, old)
	}
	for _, token := range t.Tokens {
		s.tokens[token.ID] = token
		s.keep(token.credential(), token.Expires, old)
	}
	for _, q := range t.Quotas {
		s.quotas[q.Entity] = q
	}
	s.arrangeACLs()
	if s.isAllowedSomething(anonymousName) {
		s.keep(credential{anonymous, anonymousName, ""}, time.Time{}, old)
	}
	return s
}

func (s *state) arrangeACLs() {
	s.byName, s.administrators = map[string][]ACL{}, map[string]bool{}
	for _, a := range s.acls {
		if name, isUser := strings.CutPrefix(a.meant().Principal, userPrefix); isUser {
			s.byName[name] = append(s.byName[name], a)
			if a.Kind == KindCluster && a.Permission == Allow && (a.Operation == Alter || a.Operation == All) {
				s.administrators[name] = true
			}
		}
	}
	s.rules, s.tokenRules, s.teams = map[string]*rules{}, map[string]*rules{}, map[string]usage{}
	for name, acls := range s.byName {
		if token, isToken := s.tokens[name]; isToken {
			s.tokenRules[name] = newRules(withTopicListing(acls))
			_, acls = s.splitACLs(token)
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

// splitACLs divides the ACLs on a token's name. The token's own hold for nobody else, and go when
// the token does. The others hold for whoever has the name: those are all denials, and an operator's
// allowances on a name that a team chose, which may be meant for a user or a certificate.
func (s *state) splitACLs(t Token) (own, others []ACL) {
	for _, a := range s.byName[t.ID] {
		if s.belongsToToken(a) {
			own = append(own, a)
		} else {
			others = append(others, a)
		}
	}
	return own, others
}

func (s *state) belongsToToken(a ACL) bool {
	name, isUser := strings.CutPrefix(a.Principal, userPrefix)
	t, isToken := s.tokens[name]
	return isUser && isToken && a.Permission == Allow && (a.Origin != ByOperator || !s.isDelegated(t))
}

func (s *state) rulesOf(as standing, name string) *rules {
	if as == bearer {
		return s.tokenRules[name]
	}
	return s.rules[name]
}

func (s *state) isAllowedSomething(name string) bool {
	return slices.ContainsFunc(s.byName[name], func(a ACL) bool { return a.Permission == Allow })
}

// keep gives a credential the life that it had, or a new one.
func (s *state) keep(c credential, until time.Time, old *state) {
	l := old.lives[c]
	switch {
	case s.lives[c] != nil:
		return
	case l != nil:
	case until.IsZero():
		l = new(life)
		l.Context, l.end = context.WithCancel(context.Background())
	default:
		l = new(life)
		l.Context, l.end = context.WithDeadline(context.Background(), until)
	}
	s.lives[c] = l
}

func (s *state) endLivesNotIn(next *state) {
	for c, l := range s.lives {
		if next.lives[c] == nil {
			l.end()
		}
	}
}

// find returns an ACL as it is stored, with its origin.
func (s *state) find(a ACL) (stored ACL, found bool) {
	if i, found := slices.BinarySearchFunc(s.acls, a, compareACLs); found {
		return s.acls[i], true
	}
	return ACL{}, false
}

// checkRoom counts what teams have issued apart from the rest, so that they cannot use up an administrator's room.
func (s *state) checkRoom(drop, add Tables) error {
	if len(add.Tokens) == 1 && s.isDelegated(add.Tokens[0]) {
		return s.checkTeamRoom(s.teamOf(add.Tokens[0].Issuer), add.ACLs)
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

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
	version int64
	acls    []ACL // in order
	rules   map[string]*rules
	common  *rules // of User:*
	users   map[string][]User
	tokens  map[string]Token
	quotas  map[Entity]Quota
	lives   map[credential]*life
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
		version: version, acls: t.ACLs, rules: map[string]*rules{}, users: map[string][]User{},
		tokens: map[string]Token{}, quotas: map[Entity]Quota{}, lives: map[credential]*life{},
	}
	slices.SortFunc(s.acls, compareACLs)
	byUser := map[string][]ACL{}
	for _, a := range s.acls {
		if name, isUser := strings.CutPrefix(a.Principal, userPrefix); isUser {
			byUser[name] = append(byUser[name], a)
		}
	}
	for name, acls := range byUser {
		s.rules[name] = newRules(acls)
	}
	s.common = s.rules[Wildcard]
	if slices.ContainsFunc(byUser[anonymousName], func(a ACL) bool { return a.Permission == Allow }) {
		s.keep(credential{anonymous, anonymousName, ""}, time.Time{}, old)
	}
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
	return s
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

func (s *state) has(a ACL) bool {
	_, found := slices.BinarySearchFunc(s.acls, a, compareACLs)
	return found
}

func (s *state) aclsOf(name string) []ACL {
	if r := s.rules[name]; r != nil {
		return r.all
	}
	return nil
}

func (s *state) checkRoom(drop, add Tables) error {
	newUsers := slices.DeleteFunc(slices.Clone(add.Users), func(u User) bool { return s.users[u.Name] != nil })
	for _, table := range []struct {
		rows              string
		has, growth, most int
	}{
		{"ACLs", len(s.acls), len(add.ACLs) - len(drop.ACLs), MaxACLs},
		{"users", len(s.users), len(newUsers), maxUsers},
		{"tokens", len(s.tokens), len(add.Tokens) - len(drop.Tokens), maxTokens},
		{"quotas", len(s.quotas), len(add.Quotas) - len(drop.Quotas), maxQuotas},
	} {
		if table.growth > 0 && table.has+table.growth > table.most {
			return fmt.Errorf("%w: a cluster can have %d %s; nothing was changed", ErrFull, table.most, table.rows)
		}
	}
	return nil
}

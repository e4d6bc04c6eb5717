package auth

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

// MaxTokenDepth bounds a chain of tokens that have issued one another, as each check walks it.
const MaxTokenDepth = 8

const maxTokenYears = 100

// TokenInfo is what can be told of a token.
type TokenInfo struct {
	ID, Issuer       string
	Created, Expires time.Time
	ACLs             []ACL
}

// Issue returns the text of a new token, which nothing can give again. It expires at a time,
// or if that is zero with its issuer.
func (g *Tokens) Issue(ctx context.Context, who Principal, id string, scope Scope, expires time.Time) (text string, info TokenInfo, err error) {
	if !g.Required() {
		return "", info, ErrAuthOff
	}
	if err := who.Check(CreateTokens, Resource{KindUser, id}); err != nil {
		return "", info, err
	}
	if who.standing != trusted && who.standing != bearer {
		return "", info, fmt.Errorf("%w: only a token can issue tokens", ErrDenied)
	}
	if text, err = GenerateToken(id); err != nil {
		return "", info, err
	}
	asked, err := scope.acls(id)
	if err != nil {
		return "", info, err
	}
	token := g.newToken(id, text)
	if token.Created = time.Now().Truncate(time.Millisecond); who.standing == bearer {
		token.Issuer = who.name
	}
	defer g.queue(who)()
	err = g.changeAfterExpiry(ctx, func(s *state, _, add *Tables) error {
		if token.Expires = expires.Truncate(time.Millisecond); token.Expires.IsZero() {
			token.Expires = s.tokens[token.Issuer].Expires
		}
		acls, err := who.grantable(asked)
		if err != nil {
			return err
		}
		add.Tokens, add.ACLs = []Token{token}, acls
		return g.checkIssue(s, token)
	})
	if err != nil {
		return "", info, err
	}
	return text, g.state.Load().describe(token, who), nil
}

// describe shows the other ACLs on a token's name only to a caller who may list ACLs. They can name
// anyone's topics, and a team can choose any name.
func (s *state) describe(t Token, to Principal) TokenInfo {
	acls := s.byName[t.ID]
	if !to.May(Describe, Cluster()) {
		acls, _ = s.splitACLs(t)
	}
	return TokenInfo{t.ID, t.Issuer, t.Created, t.Expires, acls}
}

// queue lets the changes of all teams go one at a time, so that an administrator's waits for only one of them.
func (g *Guard) queue(who Principal) (leave func()) {
	if who.standing != bearer || g.state.Load().teamOf(who.name) == "" {
		return func() {}
	}
	g.delegating.Lock()
	return g.delegating.Unlock
}

// changeAfterExpiry is [Guard.change] for one that concerns a name, which an expired token must not hold.
func (g *Guard) changeAfterExpiry(ctx context.Context, plan func(s *state, drop, add *Tables) error) error {
	err := g.change(ctx, func(s *state, drop, _ *Tables) error {
		now := time.Now()
		s.dropTokens(drop, func(t Token) bool { return t.expired(now) })
		return nil
	})
	if err != nil {
		return err
	}
	return g.change(ctx, plan)
}

func (g *Guard) checkIssue(s *state, t Token) error {
	holder, isToken := s.tokens[t.ID]
	switch limit := s.tokens[t.Issuer].Expires; {
	case t.expired(t.Created), t.Expires.After(t.Created.AddDate(maxTokenYears, 0, 0)):
		return fmt.Errorf("%w: the time of expiry must be in the next %d years; for never, give none", ErrInvalid, maxTokenYears)
	case !limit.IsZero() && t.Expires.After(limit):
		return fmt.Errorf("%w: a token cannot outlast its issuer, which expires at %s", ErrDenied, limit.UTC().Format(time.RFC3339))
	case len(s.lineage(t.Issuer)) >= MaxTokenDepth:
		return fmt.Errorf("%w: tokens can issue one another %d deep", ErrLimit, MaxTokenDepth)
	case isToken && s.isDelegated(holder) && !s.isDelegated(t):
		return fmt.Errorf("%w: a token that %s issued has the name %s; revoke that one, or choose another name", ErrNameTaken, holder.Issuer, t.ID)
	case isToken || g.isReserved(t.ID) || s.users[t.ID] != nil || s.isAllowedSomething(t.ID):
		return fmt.Errorf("%w: a token, a user or an ACL that allows something has the name %s", ErrNameTaken, t.ID)
	}
	return s.checkTeamName(t)
}

// lineage is a token's id, and those of the tokens above it.
func (s *state) lineage(id string) (ids []string) {
	for ; id != ""; id = s.tokens[id].Issuer {
		ids = append(ids, id)
	}
	return ids
}

func (s *state) dropTokens(drop *Tables, doomed func(Token) bool) {
	for _, t := range s.tokens {
		if doomed(t) {
			own, _ := s.splitACLs(t)
			drop.Tokens, drop.ACLs = append(drop.Tokens, t), append(drop.ACLs, own...)
		}
	}
}

// answersTo reports whether a token is p's own, or was issued under it.
func (s *state) answersTo(id string, p Principal) bool {
	return p.standing == bearer && !p.Ended() && slices.Contains(s.lineage(id), p.name)
}

// Tokens lists those that have not expired and that answer to who, or with Describe on the cluster all.
func (g *Tokens) List(who Principal) (infos []TokenInfo, _ error) {
	denied := g.administer(who, Describe)
	if denied != nil && who.standing != bearer {
		return nil, denied
	}
	s, now := g.state.Load(), time.Now()
	for id, t := range s.tokens {
		if !t.expired(now) && (denied == nil || s.answersTo(id, who)) {
			infos = append(infos, s.describe(t, who))
		}
	}
	slices.SortFunc(infos, func(a, b TokenInfo) int { return cmp.Compare(a.ID, b.ID) })
	return infos, nil
}

// Revoke removes a token that answers to who, or with Alter on the cluster any. Those that
// were issued under it go too, with their own ACLs and their connections. It returns all their ids.
func (g *Tokens) Revoke(ctx context.Context, who Principal, id string) (revoked []string, _ error) {
	denied := g.administer(who, Alter)
	if denied != nil && who.standing != bearer {
		return nil, denied
	}
	defer g.queue(who)()
	err := g.change(ctx, func(s *state, drop, _ *Tables) error {
		switch _, found := s.tokens[id]; {
		case denied != nil && !s.answersTo(id, who):
			return denied
		case !found && id == g.bootstrap.ID:
			return fmt.Errorf("%w: the bootstrap token is not stored; restart the nodes with another, or with none", ErrInvalid)
		case !found:
			return fmt.Errorf("%w: no token has this id", ErrNotFound)
		}
		s.dropTokens(drop, func(t Token) bool { return slices.Contains(s.lineage(t.ID), id) })
		revoked = revoked[:0]
		for _, t := range drop.Tokens {
			revoked = append(revoked, t.ID)
		}
		return nil
	})
	slices.Sort(revoked)
	return revoked, err
}

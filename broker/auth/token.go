package auth

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// MaxTokenDepth limits a token's chain of issuers, because every check walks the chain.
	MaxTokenDepth = 8
	maxTokenYears = 100
	secretBytes   = 32
	maxIDBytes    = 64
)

var (
	// An id is used in URL paths, so it must have no part that path cleaning would change.
	tokenID = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._@-]*(/[a-zA-Z0-9][a-zA-Z0-9._@-]*)*$`)
	// tokenEncoding gives each token one spelling.
	tokenEncoding = base64.RawURLEncoding.Strict()

	errTokenID = fmt.Errorf("%w: a token's id is up to %d letters, digits and . _ @ / -, "+
		"has a letter or digit first and after each /, and is not anonymous", ErrInvalid, maxIDBytes)
	errTokenForm = fmt.Errorf("%w: a token is an id and %d random bytes, each in base64url, with a dot between; "+
		"pico auth generate makes one", ErrInvalid, secretBytes)
)

// Token is what the database stores of a token. Nothing in it lets a client log in.
type Token struct {
	ID string
	// Issuer is the id of the token that issued this token. It is empty if the bootstrap token did.
	Issuer string
	// Expires is zero for never.
	Created, Expires time.Time
	// Hash is the SHA-256 of the token's text. The text is random, so it needs no salt and no slow hash.
	Hash           []byte
	SHA256, SHA512 Verifier
}

func isTokenID(id string) bool {
	return len(id) <= maxIDBytes && tokenID.MatchString(id) && !strings.EqualFold(id, anonymousName)
}

// GenerateToken returns the text of a new token.
func GenerateToken(id string) (string, error) {
	if !isTokenID(id) {
		return "", errTokenID
	}
	if _, err := TokenID(id); err == nil {
		return "", fmt.Errorf("%w: that is a token; an id is a name such as shop, and is no secret", ErrInvalid)
	}
	secret := make([]byte, secretBytes)
	_, _ = rand.Read(secret) // it cannot fail
	return tokenEncoding.EncodeToString([]byte(id)) + "." + tokenEncoding.EncodeToString(secret), nil
}

// TokenID reads the id in a token's text. Its error does not quote the text.
func TokenID(text string) (string, error) {
	encodedID, encodedSecret, _ := strings.Cut(text, ".")
	id, idErr := tokenEncoding.DecodeString(encodedID)
	secret, secretErr := tokenEncoding.DecodeString(encodedSecret)
	// The decoder skips line breaks.
	if idErr != nil || secretErr != nil || len(secret) != secretBytes || strings.ContainsAny(text, "\r\n") {
		return "", errTokenForm
	}
	if !isTokenID(string(id)) {
		return "", errTokenID
	}
	return string(id), nil
}

func (n nodeSecrets) newToken(id, text string) Token {
	hash := sha256.Sum256([]byte(text))
	verifier := func(s Scram) Verifier { return s.verifierFor(text, n.saltOf(id, s), minIterations) }
	return Token{ID: id, Hash: hash[:], SHA256: verifier(SHA256), SHA512: verifier(SHA512)}
}

func (t Token) credential() credential { return credential{bearer, t.ID, string(t.Hash)} }

func (t Token) expired(now time.Time) bool { return !t.Expires.IsZero() && !now.Before(t.Expires) }

// Tokens issues, lists and revokes tokens.
type Tokens struct {
	registry *registry
	secrets  nodeSecrets
	// teamChanges lets teams make one change at a time, so that an administrator's change waits behind at most one.
	teamChanges sync.Mutex
}

// TokenInfo is what may be shown of a token.
type TokenInfo struct {
	ID, Issuer       string
	Created, Expires time.Time
	ACLs             []ACL
}

// Issue returns the text of a new token. The text is not stored, and cannot be recovered. If expires is zero, the token
// expires when its issuer does.
func (m *Tokens) Issue(ctx context.Context, who Principal, id string, scope Scope, expires time.Time) (_ string, info TokenInfo, _ error) {
	if !m.registry.required() {
		return "", info, ErrAuthOff
	}
	if err := who.Check(CreateTokens, Resource{KindUser, id}); err != nil {
		return "", info, err
	}
	if who.kind != trusted && who.kind != bearer {
		return "", info, fmt.Errorf("%w: only a token can issue tokens", ErrDenied)
	}
	text, idErr := GenerateToken(id)
	asked, scopeErr := scope.acls(id)
	if err := cmp.Or(idErr, scopeErr); err != nil {
		return "", info, err
	}
	token := m.secrets.newToken(id, text)
	token.Created = time.Now().Truncate(time.Millisecond)
	if who.kind == bearer {
		token.Issuer = who.name
	}
	defer m.lockIfTeam(who)()
	err := m.registry.changeAfterExpiry(ctx, func(s *state, _, add *Tables) error {
		token.Expires = expires.Truncate(time.Millisecond)
		if token.Expires.IsZero() {
			token.Expires = s.tokens[token.Issuer].Expires
		}
		acls, err := who.grantable(asked)
		if err != nil {
			return err
		}
		add.Tokens, add.ACLs = []Token{token}, acls
		return m.checkIssue(s, token)
	})
	if err != nil {
		return "", info, err
	}
	return text, m.registry.state.Load().describe(token, who), nil
}

// describe includes the ACLs on a token's name that are not the token's own only if the caller may list ACLs. Those
// ACLs can name anyone's topics, and a team could otherwise read them by choosing that name for a token.
func (s *state) describe(t Token, to Principal) TokenInfo {
	acls := s.byName[t.ID]
	if !to.May(Describe, Cluster()) {
		acls = s.ownACLs(t)
	}
	return TokenInfo{t.ID, t.Issuer, t.Created, t.Expires, acls}
}

func (m *Tokens) lockIfTeam(who Principal) (unlock func()) {
	if who.kind != bearer || m.registry.state.Load().teamOf(who.name) == "" {
		return func() {}
	}
	m.teamChanges.Lock()
	return m.teamChanges.Unlock
}

func (m *Tokens) checkIssue(s *state, t Token) error {
	holder, isToken := s.tokens[t.ID]
	switch limit := s.tokens[t.Issuer].Expires; {
	case t.expired(t.Created), t.Expires.After(t.Created.AddDate(maxTokenYears, 0, 0)):
		return fmt.Errorf("%w: the time of expiry must be in the next %d years; for never, give none", ErrInvalid, maxTokenYears)
	case !limit.IsZero() && t.Expires.After(limit):
		return fmt.Errorf("%w: a token cannot outlast its issuer, which expires at %s", ErrDenied, limit.UTC().Format(time.RFC3339))
	case len(s.issuerChain(t.Issuer)) >= MaxTokenDepth:
		return fmt.Errorf("%w: tokens can issue one another %d deep", ErrLimit, MaxTokenDepth)
	case isToken && s.isDelegated(holder) && !s.isDelegated(t):
		return fmt.Errorf("%w: a token that %s issued has the name %s; revoke that one, or choose another name", ErrNameTaken, holder.Issuer, t.ID)
	case isToken || m.secrets.isReserved(t.ID) || s.users[t.ID] != nil || s.isAllowedSomething(t.ID):
		return fmt.Errorf("%w: a token, a user or an ACL that allows something has the name %s", ErrNameTaken, t.ID)
	}
	return s.checkTeamName(t)
}

// issuerChain returns a token's id, followed by the id of its issuer, that token's issuer, and so on.
func (s *state) issuerChain(id string) (ids []string) {
	for ; id != ""; id = s.tokens[id].Issuer {
		ids = append(ids, id)
	}
	return ids
}

func (s *state) dropTokens(drop *Tables, selected func(Token) bool) {
	for _, t := range s.tokens {
		if selected(t) {
			drop.Tokens, drop.ACLs = append(drop.Tokens, t), append(drop.ACLs, s.ownACLs(t)...)
		}
	}
}

// controls reports whether a token is p's own, or was issued under p.
func (s *state) controls(p Principal, id string) bool {
	return p.kind == bearer && !p.Ended() && slices.Contains(s.issuerChain(id), p.name)
}

// List returns the unexpired tokens that who controls, or all unexpired tokens if who may describe the cluster.
func (m *Tokens) List(who Principal) (infos []TokenInfo, _ error) {
	denied := m.registry.checkAdmin(who, Describe)
	if denied != nil && who.kind != bearer {
		return nil, denied
	}
	s, now := m.registry.state.Load(), time.Now()
	for id, t := range s.tokens {
		if !t.expired(now) && (denied == nil || s.controls(who, id)) {
			infos = append(infos, s.describe(t, who))
		}
	}
	slices.SortFunc(infos, func(a, b TokenInfo) int { return cmp.Compare(a.ID, b.ID) })
	return infos, nil
}

// Revoke removes a token that who controls, or any token if who may alter the cluster. It also removes the tokens
// issued under that token. Their ACLs are deleted, and their connections end. It returns the ids of all of them.
func (m *Tokens) Revoke(ctx context.Context, who Principal, id string) (revoked []string, _ error) {
	denied := m.registry.checkAdmin(who, Alter)
	if denied != nil && who.kind != bearer {
		return nil, denied
	}
	defer m.lockIfTeam(who)()
	err := m.registry.change(ctx, func(s *state, drop, _ *Tables) error {
		switch _, found := s.tokens[id]; {
		case denied != nil && !s.controls(who, id):
			return denied
		case !found && id == m.secrets.bootstrap.ID:
			return fmt.Errorf("%w: the bootstrap token is not stored; restart the nodes with another, or with none", ErrInvalid)
		case !found:
			return fmt.Errorf("%w: no token has this id", ErrNotFound)
		}
		s.dropTokens(drop, func(t Token) bool { return slices.Contains(s.issuerChain(t.ID), id) })
		revoked = revoked[:0]
		for _, t := range drop.Tokens {
			revoked = append(revoked, t.ID)
		}
		return nil
	})
	slices.Sort(revoked)
	return revoked, err
}

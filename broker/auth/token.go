package auth

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"time"
)

const secretBytes, maxIDBytes = 32, 64

var (
	// An id goes in paths, so it has no part that cleaning one would change.
	tokenID = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._@-]*(/[a-zA-Z0-9][a-zA-Z0-9._@-]*)*$`)
	// tokenEncoding gives each token one spelling.
	tokenEncoding = base64.RawURLEncoding.Strict()

	errTokenID   = fmt.Errorf("%w: a token's id is up to %d letters, digits and . _ @ / -, has a letter or digit first and after each /, and is not anonymous", ErrInvalid, maxIDBytes)
	errTokenForm = fmt.Errorf("%w: a token is an id and %d random bytes, each in base64url, with a dot between; pico auth generate makes one", ErrInvalid, secretBytes)
)

// Token is what is kept of one. Nothing in it lets a client in.
type Token struct {
	ID string
	// Issuer is the token that made it, or empty for the bootstrap token.
	Issuer string
	// Expires is zero for never.
	Created, Expires time.Time
	// Hash is the SHA-256 of its text, which is too random to need more.
	Hash           []byte
	SHA256, SHA512 Verifier
}

func isTokenID(id string) bool {
	return len(id) <= maxIDBytes && tokenID.MatchString(id) && !strings.EqualFold(id, anonymousName)
}

// GenerateToken returns the text of a new one.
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

func (g *Guard) newToken(id, text string) Token {
	hash := sha256.Sum256([]byte(text))
	verifier := func(s Scram) Verifier { return s.verifierFor(text, g.saltOf(id, s), minIterations) }
	return Token{ID: id, Hash: hash[:], SHA256: verifier(SHA256), SHA512: verifier(SHA512)}
}

func (t Token) credential() credential { return credential{bearer, t.ID, string(t.Hash)} }

func (t Token) expired(now time.Time) bool { return !t.Expires.IsZero() && !now.Before(t.Expires) }

// Bearer admits the holder of a token.
func (g *Guard) Bearer(text string, host netip.Addr) (Principal, error) {
	if !g.Required() {
		return g.anyone(), nil
	}
	id, _ := TokenID(text) // no token has the empty id
	token, holder := g.findToken(g.state.Load(), id, host)
	if hash := sha256.Sum256([]byte(text)); subtle.ConstantTimeCompare(hash[:], token.Hash) != 1 || holder.Ended() {
		return Principal{}, ErrUnauthenticated
	}
	return holder, nil
}

// findToken returns a token, and who its holder would be. Both are zero if there is none.
func (g *Guard) findToken(s *state, id string, host netip.Addr) (Token, Principal) {
	if id != "" && id == g.bootstrap.ID {
		return g.bootstrap, g.principal(trusted, id, host, nil)
	}
	if token, found := s.tokens[id]; found {
		life := s.lives[token.credential()]
		if token.expired(time.Now()) {
			life.end() // its timer stands still while the machine does
		}
		return token, g.principal(bearer, id, host, life)
	}
	return Token{}, Principal{}
}

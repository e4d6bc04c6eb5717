// Package auth decides who a client is, and what the client may do.
//
// Every listener turns a credential into a [Principal] through the [Guard]. The broker and the coordinators check the
// principal before they act, so a protocol handler that forgets a check cannot get anything done.
//
// The package reaches the database only through [Store], and does no other I/O. It is Pico's own, and not a promised API.
package auth

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"log/slog"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"
)

// A call can also fail with [core.ErrUnavailable]. Its change may then have been made or not.
var (
	// ErrDenied matches every [*Denied].
	ErrDenied = errors.New("permission denied")
	// ErrUnauthenticated never says which part of a credential is wrong.
	ErrUnauthenticated = errors.New("the credential is missing, wrong, expired or revoked")
	ErrAuthOff         = errors.New("this node checks no permissions; start it with --auth required")
	// ErrInvalid means that an argument could never be accepted.
	ErrInvalid   = errors.New("invalid request")
	ErrNameTaken = errors.New("the name is taken")
	// ErrNotFound means that there is no such token or password.
	ErrNotFound = errors.New("not found")
	ErrLimit    = errors.New("over a limit")
	// ErrStaleVersion is a [Store]'s answer to a change that is based on an old version of the tables.
	ErrStaleVersion = errors.New("the tables have changed")
)

// Config is what a [Guard] is made from.
type Config struct {
	Store Store
	// ClusterID is the secret from which salts are made. A client cannot learn it before logging in.
	ClusterID string
	// Required is false for a node that trusts everyone, until the database says that auth is required.
	Required bool
	// Bootstrap, unless it is empty, is a token that may do anything. It is not stored.
	Bootstrap string
	// Propagate waits until the other nodes have applied a change.
	Propagate func(context.Context)
	Logger    *slog.Logger // may be nil
}

// Guard authenticates clients. Its parts manage the ACLs, tokens, users and quotas. All are safe for concurrent use.
type Guard struct {
	registry *registry
	secrets  nodeSecrets
	tokens   *Tokens
	// hashing limits how many cores can be kept busy by clients that have not logged in yet.
	hashing *semaphore.Weighted
}

// nodeSecrets are the secrets that are not in the tables.
type nodeSecrets struct {
	clusterID string
	bootstrap Token
}

// isReserved reports whether no user, certificate or stored token may have a name.
func (n nodeSecrets) isReserved(name string) bool {
	return name == "" || name == anonymousName || name == Wildcard || name == n.bootstrap.ID
}

// New reads the tables, and warns of stored ACLs that have no effect.
func New(ctx context.Context, c Config) (*Guard, error) {
	logger, secrets := cmp.Or(c.Logger, slog.New(slog.DiscardHandler)), nodeSecrets{clusterID: c.ClusterID}
	if c.Bootstrap != "" {
		id, err := TokenID(c.Bootstrap)
		if err != nil {
			return nil, err
		}
		secrets.bootstrap = secrets.newToken(id, c.Bootstrap)
	}
	r := &registry{
		store: c.Store, propagate: c.Propagate, logger: logger, authOff: newLifetime(time.Time{}),
		loading: semaphore.NewWeighted(1), changing: semaphore.NewWeighted(1),
	}
	if c.Required {
		r.authOff.end()
	}
	r.state.Store(&state{version: -1})
	err := r.refresh(ctx)
	acls := r.state.Load().acls
	if i := slices.IndexFunc(acls, ACL.inactive); i >= 0 && r.required() {
		logger.Warn("Some ACLs that an earlier version stored allow a topic whose name has a slash, and are not in force; "+
			"add them again, or remove them", "example", acls[i].Name, "principal", acls[i].Principal)
	}
	if i := slices.IndexFunc(acls, func(a ACL) bool { return a.checkDenial() != nil }); i >= 0 && r.required() {
		logger.Warn("Some denials stop nobody, as their host is no IP address or their principal is no User; replace them",
			"example", acls[i].Name, "principal", acls[i].Principal, "host", acls[i].Host)
	}
	hashing := semaphore.NewWeighted(int64(max(runtime.GOMAXPROCS(0)/2, 1)))
	return &Guard{registry: r, secrets: secrets, tokens: &Tokens{registry: r, secrets: secrets}, hashing: hashing}, err
}

// ACLs returns the part that manages ACLs.
func (g *Guard) ACLs() *ACLs { return &ACLs{g.registry} }

// Tokens returns the part that issues and revokes tokens.
func (g *Guard) Tokens() *Tokens { return g.tokens }

// Users returns the part that manages users' passwords.
func (g *Guard) Users() *Users { return &Users{g.registry, g.secrets} }

// Quotas returns the part that manages client quotas.
func (g *Guard) Quotas() *Quotas { return &Quotas{g.registry} }

// Required reports whether clients need credentials. It can change from false to true, and never back.
func (g *Guard) Required() bool { return g.registry.required() }

// Version returns a number that rises once a change has taken effect on this node.
func (g *Guard) Version() int64 { return g.registry.state.Load().version }

// Refresh applies the changes that any node has made, and ends the credentials that have been removed.
func (g *Guard) Refresh(ctx context.Context) error { return g.registry.refresh(ctx) }

// AdmitsNobody reports whether a credential is required, and none exists.
func (g *Guard) AdmitsNobody() bool {
	for _, l := range g.registry.state.Load().lifetimes {
		if l.Err() == nil {
			return false
		}
	}
	return g.Required() && g.secrets.bootstrap.ID == ""
}

// SaveSettings stores the settings that are not empty. Once [Required] is stored, every running node requires auth,
// whatever its flags say. Storing [Off] only lets nodes start without auth: a running node keeps requiring it.
func (g *Guard) SaveSettings(ctx context.Context, settings Settings) error {
	if settings == (Settings{}) {
		return nil
	}
	return g.registry.change(ctx, func(s *state, _, add *Tables) error {
		if settings.Auth != s.settings.Auth {
			add.Settings.Auth = settings.Auth
		}
		if settings.ClientName != s.settings.ClientName {
			add.Settings.ClientName = settings.ClientName
		}
		return nil
	})
}

// Anonymous admits a client that has shown no credential, if any ACL allows such a client something.
func (g *Guard) Anonymous(host netip.Addr) (Principal, error) {
	if !g.Required() {
		return g.anyone(), nil
	}
	public := g.registry.state.Load().lifetimes[credential{anonymous, anonymousName, ""}]
	if public == nil {
		return Principal{}, ErrUnauthenticated
	}
	return g.principal(anonymous, anonymousName, host, public), nil
}

// Certificate admits a client whose TLS certificate the caller has verified, under the name in that certificate.
func (g *Guard) Certificate(name string, host netip.Addr) (Principal, error) {
	switch {
	case !g.Required():
		return g.anyone(), nil
	case g.secrets.isReserved(name):
		return Principal{}, ErrUnauthenticated
	}
	return g.principal(user, name, host, nil), nil
}

// Bearer admits the holder of a token.
func (g *Guard) Bearer(text string, host netip.Addr) (Principal, error) {
	if !g.Required() {
		return g.anyone(), nil
	}
	id, _ := TokenID(text) // no token has the empty id
	token, holder := g.findToken(g.registry.state.Load(), id, host)
	if hash := sha256.Sum256([]byte(text)); subtle.ConstantTimeCompare(hash[:], token.Hash) != 1 || holder.Ended() {
		return Principal{}, ErrUnauthenticated
	}
	return holder, nil
}

// findToken returns a token, and the principal that its holder would be. Both are zero if there is no such token.
func (g *Guard) findToken(s *state, id string, host netip.Addr) (Token, Principal) {
	if id != "" && id == g.secrets.bootstrap.ID {
		return g.secrets.bootstrap, g.principal(trusted, id, host, nil)
	}
	token, found := s.tokens[id]
	if !found {
		return Token{}, Principal{}
	}
	l := s.lifetimes[token.credential()]
	if token.expired(time.Now()) {
		l.end() // the lifetime's own timer does not run while the machine is suspended
	}
	return token, g.principal(bearer, id, host, l)
}

// anyone returns the principal of every client while auth is off.
func (g *Guard) anyone() Principal {
	return Principal{kind: trusted, name: anonymousName, lifetime: g.registry.authOff}
}

func (g *Guard) principal(kind principalKind, name string, host netip.Addr, l *lifetime) Principal {
	return Principal{state: &g.registry.state, kind: kind, name: name, host: host.Unmap().WithZone(""), lifetime: l}
}

// Package auth says who a client is, and what it may do.
//
// Every listener turns a credential into a [Principal] here, and hands that to the broker and the
// coordinators, which ask it before they act. So a front end that forgets a check gets nothing done.
//
// The catalog has the ACLs, users, tokens and quotas. Each node holds all of them in memory, and
// replaces the whole after any change, so that a check takes no lock and no trip to the database.
package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pico/pico/engine/core"
)

// The most that a cluster can have of each, besides what teams have issued.
const (
	MaxACLs   = 200_000
	maxUsers  = 10_000
	maxTokens = 10_000
	maxQuotas = 10_000
)

// A call can also fail with [core.ErrUnavailable], and a change may then have been made.
var (
	// ErrDenied matches every [*Denied].
	ErrDenied = errors.New("permission denied")
	// ErrUnauthenticated means that a credential is missing or wrong. It never says which part is.
	ErrUnauthenticated = errors.New("the credential is missing, wrong, expired or revoked")
	// ErrAuthOff means that the call needs a node that asks for credentials.
	ErrAuthOff = errors.New("this node checks no permissions; start it with --auth required")
	// ErrInvalid means that the argument could never be accepted.
	ErrInvalid = errors.New("invalid request")
	// ErrNameTaken means that a name is in use.
	ErrNameTaken = errors.New("the name is taken")
	// ErrNotFound means that there is no such token or credential.
	ErrNotFound = errors.New("not found")
	// ErrLimit means that a change would pass one of the limits.
	ErrLimit = errors.New("over a limit")
	// ErrStaleVersion is a [Store]'s answer to a change that is based on an old version.
	ErrStaleVersion = errors.New("the tables have changed")
)

// Tables is rows of each kind.
type Tables struct {
	ACLs   []ACL
	Users  []User
	Tokens []Token
	Quotas []Quota
	// Settings are never dropped. Adding one that is not empty replaces it.
	Settings Settings
}

// Store keeps the tables. Package meta has them in SQL.
type Store interface {
	// Version rises with each change.
	Version(ctx context.Context) (int64, error)
	// Load reads one version, whole.
	Load(ctx context.Context) (Tables, int64, error)
	// Apply drops some rows and then adds others, all or nothing, and tells the other nodes. Unless
	// the tables are at that version, it returns [ErrStaleVersion].
	Apply(ctx context.Context, version int64, drop, add Tables) error
}

// Config is what a [Guard] is made from.
type Config struct {
	Store Store
	// ClusterID makes salts. A client cannot learn it until it is let in.
	ClusterID string
	// Required is false for a node that trusts everyone, until the catalog says that auth is required.
	Required bool
	// Bootstrap, unless it is empty, is a token that may do anything. It is not stored.
	Bootstrap string
	// Propagate returns once the other nodes have taken a change in.
	Propagate func(context.Context)
	// Logger may be nil.
	Logger *slog.Logger
}

// Guard is safe for concurrent use.
type Guard struct {
	config    Config
	bootstrap Token
	state     atomic.Pointer[state]
	// open is the life of every client that is let in with auth off. It ends when auth is required.
	open life
	// loading orders the replacements of state, changing this node's changes, and delegating those that teams ask for.
	loading, changing, delegating sync.Mutex
	// hashing bounds the cores that clients who have yet to log in can keep busy.
	hashing chan struct{}
}

// New reads the tables.
func New(ctx context.Context, c Config) (*Guard, error) {
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	g := &Guard{config: c, hashing: make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1))}
	if g.open.Context, g.open.end = context.WithCancel(context.Background()); c.Required {
		g.open.end()
	}
	if c.Bootstrap != "" {
		id, err := TokenID(c.Bootstrap)
		if err != nil {
			return nil, err
		}
		g.bootstrap = g.newToken(id, c.Bootstrap)
	}
	g.state.Store(&state{version: -1})
	err := g.Refresh(ctx)
	acls := g.state.Load().acls
	if i := slices.IndexFunc(acls, ACL.dormant); i >= 0 && g.Required() {
		c.Logger.Warn("Some ACLs that an earlier version stored allow a topic whose name has a slash, and are not in force; add them again, or remove them",
			"example", acls[i].Name, "principal", acls[i].Principal)
	}
	if i := slices.IndexFunc(acls, func(a ACL) bool { return a.checkDenial() != nil }); i >= 0 && g.Required() {
		c.Logger.Warn("Some denials stop nobody, as their host is no IP address or their principal is no User; replace them",
			"example", acls[i].Name, "principal", acls[i].Principal, "host", acls[i].Host)
	}
	return g, err
}

// Required reports whether clients need credentials. It can change from false to true, and never back.
func (g *Guard) Required() bool { return g.open.Err() != nil }

// anyone is a client of a node that has auth off.
func (g *Guard) anyone() Principal {
	return Principal{standing: trusted, name: anonymousName, life: &g.open}
}

// AdmitsNobody reports whether a credential is required, and there is none.
func (g *Guard) AdmitsNobody() bool {
	for _, l := range g.state.Load().lives {
		if l.Err() == nil {
			return false
		}
	}
	return g.Required() && g.bootstrap.ID == ""
}

// Version rises once a change has taken effect on this node.
func (g *Guard) Version() int64 { return g.state.Load().version }

// Refresh takes in what any node has changed, and ends the credentials that are gone.
func (g *Guard) Refresh(ctx context.Context) error {
	g.loading.Lock()
	defer g.loading.Unlock()
	old := g.state.Load()
	version, err := g.config.Store.Version(ctx)
	if err != nil || version == old.version {
		return unavailable(err)
	}
	tables, version, err := g.config.Store.Load(ctx)
	if err != nil {
		return unavailable(err)
	}
	next := newState(tables, version, old)
	g.state.Store(next)
	old.endLivesNotIn(next)
	if next.requiresAuth && !g.Required() {
		g.open.end()
		g.config.Logger.Warn("Another node has turned auth on, so this one now requires it too; restart it with --auth required and that node's other security flags")
	}
	return nil
}

// change stores what plan makes of the latest tables, and returns once it is in force everywhere.
// Plan may be called again.
func (g *Guard) change(ctx context.Context, plan func(s *state, drop, add *Tables) error) error {
	// Were the caller to give up, a change could be stored and not taken in.
	const patience = 30 * time.Second
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	changed, err := g.store(ctx, plan)
	if changed {
		g.config.Propagate(ctx)
	}
	return err
}

func (g *Guard) store(ctx context.Context, plan func(s *state, drop, add *Tables) error) (changed bool, _ error) {
	g.changing.Lock()
	defer g.changing.Unlock()
	for {
		if err := g.Refresh(ctx); err != nil {
			return false, err
		}
		var drop, add Tables
		s := g.state.Load()
		if err := plan(s, &drop, &add); err != nil || drop.rows()+add.rows() == 0 && add.Settings == (Settings{}) {
			return false, err
		}
		if err := s.checkRoom(drop, add); err != nil {
			return false, err
		}
		if err := g.config.Store.Apply(ctx, s.version, drop, add); !errors.Is(err, ErrStaleVersion) {
			return true, errors.Join(unavailable(err), g.Refresh(ctx))
		}
	}
}

func (t Tables) rows() int { return len(t.ACLs) + len(t.Users) + len(t.Tokens) + len(t.Quotas) }

// administer admits a call on credentials or ACLs.
func (g *Guard) administer(who Principal, operation Operation) error {
	if !g.Required() {
		return ErrAuthOff
	}
	return who.Check(operation, Cluster())
}

// Anonymous admits a client that has shown no credential, if any ACL allows it something.
func (g *Guard) Anonymous(host netip.Addr) (Principal, error) {
	if !g.Required() {
		return g.anyone(), nil
	}
	public := g.state.Load().lives[credential{anonymous, anonymousName, ""}]
	if public == nil {
		return Principal{}, ErrUnauthenticated
	}
	return g.principal(anonymous, anonymousName, host, public), nil
}

// Certificate admits a client whose certificate has been verified to have that name.
func (g *Guard) Certificate(name string, host netip.Addr) (Principal, error) {
	switch {
	case !g.Required():
		return g.anyone(), nil
	case g.isReserved(name):
		return Principal{}, ErrUnauthenticated
	}
	return g.principal(user, name, host, nil), nil
}

func (g *Guard) principal(as standing, name string, host netip.Addr, until *life) Principal {
	return Principal{guard: g, standing: as, name: name, host: host.Unmap().WithZone(""), life: until}
}

func (g *Guard) isReserved(name string) bool {
	return name == "" || name == anonymousName || name == Wildcard || name == g.bootstrap.ID
}

// unavailable does not wrap the cause, which may mean something else to a front end.
func unavailable(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: %s", core.ErrUnavailable, cause.Error())
}

// ACLs manages the ACLs.
type ACLs struct{ *Guard }

// ACLs manages the ACLs.
func (g *Guard) ACLs() *ACLs { return &ACLs{g} }

// Tokens manages the tokens.
type Tokens struct{ *Guard }

// Tokens manages the tokens.
func (g *Guard) Tokens() *Tokens { return &Tokens{g} }

// Users manages the SCRAM users.
type Users struct{ *Guard }

// Users manages the SCRAM users.
func (g *Guard) Users() *Users { return &Users{g} }

// Quotas manages the client quotas.
type Quotas struct{ *Guard }

// Quotas manages the client quotas.
func (g *Guard) Quotas() *Quotas { return &Quotas{g} }

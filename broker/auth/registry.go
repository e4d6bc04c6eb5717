package auth

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/pico/pico/engine/core"
)

// Tables holds rows of each of the auth tables.
type Tables struct {
	ACLs   []ACL
	Users  []User
	Tokens []Token
	Quotas []Quota
	// Settings are never dropped. Adding a setting that is not empty replaces the stored value.
	Settings Settings
}

func (t Tables) rows() int { return len(t.ACLs) + len(t.Users) + len(t.Tokens) + len(t.Quotas) }

// Store keeps the tables. Package meta implements it in SQL.
type Store interface {
	// Version rises with each change.
	Version(ctx context.Context) (int64, error)
	// Load reads all the tables as of one version.
	Load(ctx context.Context) (Tables, int64, error)
	// Apply drops some rows and then adds others, all or nothing, and tells the other nodes. It returns
	// [ErrStaleVersion] unless the tables are at the given version.
	Apply(ctx context.Context, version int64, drop, add Tables) error
}

// The values of [Settings.Auth].
const (
	Off      = "off"
	Required = "required"
)

// Settings are the security flags that the database remembers, so that a node that is started without
// such a flag cannot let in clients that the other nodes keep out. A field is empty if it was never set.
type Settings struct {
	// Auth is [Off] or [Required].
	Auth string
	// ClientName says which part of a certificate names its client.
	ClientName string
}

// settings infers that auth is required if the setting is missing and there are ACLs or tokens. Only a node
// that requires auth can create those, and the first release did not store the setting.
func (t Tables) settings() Settings {
	if t.Settings.Auth == "" && len(t.ACLs)+len(t.Tokens) > 0 {
		t.Settings.Auth = Required
	}
	return t.Settings
}

// ReadSettings reads the settings, for a node that has not joined its cluster yet.
func ReadSettings(ctx context.Context, store Store) (Settings, error) {
	tables, _, err := store.Load(ctx)
	return tables.settings(), err
}

// registry is this node's copy of the tables.
//
// Invariants: the copy is always one whole version of the tables, and a check on it takes no lock and makes no
// query. When a change returns, it is in force on every running node, and the credentials that it removed have ended.
//
// A change is planned against the latest version, and stored only if the tables are still at that version.
// Otherwise it is planned again. Every node then reloads all the tables, and swaps the new copy in.
type registry struct {
	store     Store
	propagate func(context.Context)
	logger    *slog.Logger

	state atomic.Pointer[state]
	// authOff is the lifetime of every client that was let in with auth off. It ends when auth becomes required.
	authOff *lifetime
	// loading orders the replacements of state, and changing orders this node's changes.
	// Each of these has room for one, and is held during a call to the store.
	loading, changing *semaphore.Weighted
}

// A plan fills in the rows to drop from and add to one version of the tables. It may be called more than once.
type plan func(s *state, drop, add *Tables) error

func (r *registry) required() bool { return r.authOff.Err() != nil }

func (r *registry) checkAdmin(who Principal, operation Operation) error {
	if !r.required() {
		return ErrAuthOff
	}
	return who.Check(operation, Cluster())
}

func (r *registry) refresh(ctx context.Context) error {
	if err := r.loading.Acquire(ctx, 1); err != nil {
		return unavailable(err)
	}
	defer r.loading.Release(1)
	old := r.state.Load()
	version, err := r.store.Version(ctx)
	if err != nil || version == old.version {
		return unavailable(err)
	}
	tables, version, err := r.store.Load(ctx)
	if err != nil {
		return unavailable(err)
	}
	next := newState(tables, version, old)
	r.state.Store(next)
	for c, l := range old.lifetimes {
		if next.lifetimes[c] == nil {
			l.end()
		}
	}
	if tables.settings().Auth == Required && !r.required() {
		r.authOff.end()
		r.logger.Warn("Another node has turned auth on, so this one now requires it too; " +
			"restart it with --auth required and that node's other security flags")
	}
	return nil
}

// change stores what p plans, and returns once that is in force on every node.
func (r *registry) change(ctx context.Context, p plan) error {
	// If the caller could cancel, a change might be stored and not applied on this node.
	const timeout = 30 * time.Second
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	changed, err := r.commit(ctx, p)
	if changed {
		r.propagate(ctx)
	}
	return err
}

// changeAfterExpiry first removes the expired tokens, so that they do not hold on to a name that p needs.
func (r *registry) changeAfterExpiry(ctx context.Context, p plan) error {
	err := r.change(ctx, func(s *state, drop, _ *Tables) error {
		now := time.Now()
		s.dropTokens(drop, func(t Token) bool { return t.expired(now) })
		return nil
	})
	if err != nil {
		return err
	}
	return r.change(ctx, p)
}

func (r *registry) commit(ctx context.Context, p plan) (changed bool, _ error) {
	if err := r.changing.Acquire(ctx, 1); err != nil {
		return false, unavailable(err)
	}
	defer r.changing.Release(1)
	for {
		if err := r.refresh(ctx); err != nil {
			return false, err
		}
		var drop, add Tables
		s := r.state.Load()
		if err := p(s, &drop, &add); err != nil || drop.rows()+add.rows() == 0 && add.Settings == (Settings{}) {
			return false, err
		}
		if err := s.checkLimits(drop, add); err != nil {
			return false, err
		}
		if err := r.store.Apply(ctx, s.version, drop, add); !errors.Is(err, ErrStaleVersion) {
			return true, errors.Join(unavailable(err), r.refresh(ctx))
		}
	}
}

// unavailable does not wrap the cause, because a protocol handler might map the cause to a misleading error code.
func unavailable(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("%w: %s", core.ErrUnavailable, cause.Error())
}

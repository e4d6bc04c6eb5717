package group

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/budget"
)

// environment is what all the groups in memory share. Its fields never change.
type environment struct {
	store       Store
	broker      Broker
	shards      *shards
	logger      *slog.Logger
	limits      classic.Config
	stateMemory *budget.Budget
}

// groupState is the copy in memory of one group. Only the goroutine that is serving the group may use it, except that
// listings read summary.
type groupState struct {
	*environment
	id       string
	members  membership    // nil unless the group is loaded
	lease    catalog.Lease // under which it was loaded
	stored   bool          // the database has the group
	deadline time.Time     // when to call members.expire; zero means at the start of the next turn
	charged  int           // the bytes that it holds of stateMemory
	streak   streak

	summary atomic.Pointer[Summary] // nil if listings are to use the database's
}

// load reads the group from the database, unless it is already loaded under the current lease.
func (g *groupState) load() error {
	lease, err := g.shards.lease(g.id)
	if err != nil || g.members != nil && g.lease == lease {
		return err
	}
	if g.members != nil {
		g.unload(fmt.Errorf("%w: another node has coordinated the group in the meantime", ErrNotCoordinator))
	}
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	switch snapshot, err := g.store.Load(ctx, g.id); {
	case errors.Is(err, ErrNoGroup):
		g.members, g.stored = newMembership(g.limits), false
	case err != nil:
		return publicError(err)
	default:
		g.members, g.stored = restoreMembership(g, snapshot, g.shards.servedSince(lease)), true
	}
	g.lease, g.deadline = lease, time.Time{}
	// A group that was stored under a larger budget must still load, or it could never shrink, expire or be deleted.
	bytes := g.members.Bytes()
	if !g.stateMemory.TryOverdraw(bytes) {
		return errNoMemory
	}
	g.charged += bytes
	return nil
}

// unload discards the copy in memory. It fails the parked requests with err, and returns how many there were.
func (g *groupState) unload(err error) (parked int) {
	g.shards.resetClock(g.id)
	g.summary.Store(nil)
	g.setCharge(0)
	if g.members != nil {
		parked = g.members.failParked(err)
	}
	g.members, g.streak = nil, streak{}
	return parked
}

// reserve acquires memory for a step that is expected to grow the group. The turn corrects the charge when it ends.
func (g *groupState) reserve(bytes int) error {
	bytes = max(bytes, 0)
	if !g.stateMemory.TryAcquire(bytes) {
		return errNoMemory
	}
	g.charged += bytes
	return nil
}

func (g *groupState) setCharge(bytes int) {
	if bytes != g.charged {
		g.stateMemory.Release(g.charged - bytes)
		g.charged = bytes
	}
}

package cluster

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pico/pico/internal/retry"
)

const (
	// monitors is how many nodes check who is connected, however large the cluster. The second is there for the death of the first.
	monitors = 2
	// checkInterval is the time between a monitor's checks.
	checkInterval = 250 * time.Millisecond
	// reconnectGrace is the time that a running node has to connect again after it has lost all its connections.
	reconnectGrace = 2 * checkInterval
	// silenceError allows for the rounding of [Node.Silence], and for drift between this node's clock and the database's.
	silenceError = 10 * time.Millisecond
)

// monitor tells a dead node from a silent one, so that the dead node can be taken over before the timeout.
//
// When a process dies, its kernel closes its connections to the database. The connections of a frozen or cut-off
// node stay open. So a node is dead if all of these hold:
//
//   - A check has found it connected. A node of an older release is never found connected, so it is never found dead.
//   - Every check since some later moment has found it absent, for at least reconnectGrace.
//   - It has written no heartbeat since that moment.
//   - All those calls used one connection. So the node's absence is not due to a restart or a failover of the
//     database, or of a pooler that both nodes use, which would have ended that connection too.
type monitor struct {
	config Config
	// connection is the one that the checks have used. absentSince has an entry for each incarnation that has
	// been found connected through it. The time is zero if the last call found the incarnation connected.
	connection  string
	absentSince map[string]time.Time
	// overdue is the part of absentSince whose grace has ended. The poller reads it.
	overdue atomic.Pointer[map[string]time.Time]
}

// run checks who is connected whenever this node is a monitor, until ctx ends. It calls poll when the overdue nodes change.
func (s *monitor) run(ctx context.Context, latest func() *snapshot, poll func()) {
	for {
		overdue := s.check(ctx, s.watched(&latest().View))
		if earlier := s.overdue.Swap(&overdue); earlier != nil && !maps.Equal(*earlier, overdue) {
			poll()
		}
		if err := retry.Sleep(ctx, checkInterval); err != nil {
			return
		}
	}
}

// watched returns the incarnations of the other nodes that serve, or none if this node is not a monitor.
func (s *monitor) watched(v *View) (incarnations []string) {
	able := v.rescuers(s.config.Timeout)
	if !slices.Contains(able[:min(monitors, len(able))], s.config.Self.ID) {
		return nil
	}
	for _, n := range v.Nodes {
		if n.ID != s.config.Self.ID && v.Serves(n) {
			incarnations = append(incarnations, n.Incarnation)
		}
	}
	return incarnations
}

// check returns the incarnations that have been absent for the whole grace, each with the start of its absence.
func (s *monitor) check(ctx context.Context, incarnations []string) (overdue map[string]time.Time) {
	earlier := s.absentSince
	s.absentSince = nil
	if len(incarnations) == 0 {
		return nil
	}
	began := time.Now()
	presence, err := s.config.Store.CheckPresence(ctx, incarnations)
	if err != nil {
		return nil // the poller reports a database that does not answer
	}
	if presence.Connection != s.connection {
		s.connection, earlier = presence.Connection, nil
	}
	s.absentSince, overdue = map[string]time.Time{}, map[string]time.Time{}
	for _, incarnation := range incarnations {
		switch since, seen := earlier[incarnation]; {
		case slices.Contains(presence.Connected, incarnation):
			s.absentSince[incarnation] = time.Time{}
		case !seen:
		case since.IsZero():
			s.absentSince[incarnation] = time.Now()
		default:
			s.absentSince[incarnation] = since
			if began.Sub(since) >= reconnectGrace {
				overdue[incarnation] = since
			}
		}
	}
	return overdue
}

// markDead sets [Node.Dead] in nodes, which were read after began.
func (s *monitor) markDead(nodes []Node, began time.Time) {
	overdue := s.overdue.Load()
	if overdue == nil {
		return
	}
	for i, n := range nodes {
		since, absent := (*overdue)[n.Incarnation]
		nodes[i].Dead = absent && n.Silence+silenceError >= max(began.Sub(since), reconnectGrace)
	}
}

package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

// startTimeout is how long a starting node may spend recovering its previous log before its first heartbeat.
// Its new log owns no shard meanwhile, so the wait harms nobody.
const startTimeout = 10 * time.Minute

// rescuer takes over the logs that no running node writes, and the logs of nodes that have lost the store.
//
// Any node may safely take over any log, so the only aim is to avoid duplicated work and needless takeovers.
// Each log has a grace period that depends on why it looks abandoned. After that period, one node, chosen by the
// log's number, takes the log over. If the log is still there one timeout later, every node tries.
// Only the monitors know that a node is dead, so a dead node's log goes to the first of them.
type rescuer struct {
	config   Config
	engine   Engine
	announce func()

	// abandonedSince has the time from which each log has looked abandoned without a break.
	abandonedSince map[int64]time.Time
	// lastLogged is the last log whose takeover was logged, and lastRescued the last whose takeover succeeded.
	lastLogged, lastRescued int64
	probedAt                time.Time
	reachedStores           bool
}

func (r *rescuer) rescue(ctx context.Context, s *snapshot) (failure error) {
	earlier := r.abandonedSince
	r.abandonedSince = map[int64]time.Time{}
	for _, l := range s.Logs {
		grace, abandoned := r.gracePeriod(s, l)
		// The snapshot may have been read before the last takeover finished.
		if !abandoned || l.Number == r.engine.Log() || l.Number == r.lastRescued {
			continue
		}
		// A node that has lost the store still serves what it has in memory. If the store is down for every node,
		// a takeover would only make things worse, so the grace period runs only while this node reaches the store.
		if r.lostStore(s, l) {
			r.probeStores(ctx)
			if !r.reachedStores {
				continue
			}
		}
		r.abandonedSince[l.Number] = cmp.Or(earlier[l.Number], s.began)
		if !r.goesFirst(s, l) {
			grace += r.config.Timeout
		}
		if s.began.Sub(r.abandonedSince[l.Number]) >= grace {
			failure = errors.Join(failure, r.takeOver(ctx, l, r.reason(s, l)))
		}
	}
	return failure
}

// gracePeriod reports whether a log looks abandoned, and if so how long to leave it alone.
func (r *rescuer) gracePeriod(s *snapshot, l catalog.Log) (_ time.Duration, abandoned bool) {
	switch n, found := s.Node(l.Node); {
	case n.Log == l.Number && n.Silence >= r.config.Timeout && s.steady, r.dead(s, l):
		return 0, true
	case r.lostStore(s, l):
		return (r.config.Interval + r.config.Timeout) / 2, true // long enough for its node to notice that the store is back
	case n.Log == l.Number && l.State == catalog.LogLive:
		return 0, false
	case (!found || n.Log < l.Number) && l.State == catalog.LogLive && l.OwnedShards == 0:
		return startTimeout, true
	}
	return r.config.Timeout, true // its node has most likely opened a new log, and is recovering this log itself
}

// dead reports whether a log's process has died, and no other has begun to recover the log.
func (r *rescuer) dead(s *snapshot, l catalog.Log) bool {
	n, _ := s.Node(l.Node)
	return n.Log == l.Number && l.State == catalog.LogLive && n.Dead
}

// lostStore reports whether a log's node is running, but cannot reach the store.
func (r *rescuer) lostStore(s *snapshot, l catalog.Log) bool {
	n, _ := s.Node(l.Node)
	return n.Log == l.Number && l.State == catalog.LogLive && n.LostStore && n.Silence < r.config.Timeout
}

func (r *rescuer) probeStores(ctx context.Context) {
	if time.Since(r.probedAt) >= r.config.Interval {
		r.reachedStores = r.engine.ProbeStores(ctx) == nil
		r.probedAt = time.Now()
	}
}

func (r *rescuer) goesFirst(s *snapshot, l catalog.Log) bool {
	able := s.rescuers(r.config.Timeout)
	if len(able) == 0 {
		return true
	}
	// Once a dead node has been silent for the timeout, the other nodes choose by the log's number. The monitors
	// must agree with them, or each might leave the log to another.
	if n, _ := s.Node(l.Node); r.dead(s, l) && n.Silence < r.config.Timeout {
		return able[0] == r.config.Self.ID
	}
	return able[l.Number%int64(len(able))] == r.config.Self.ID
}

// reason completes the sentence "Taking over the log of a node that".
func (r *rescuer) reason(s *snapshot, l catalog.Log) string {
	switch {
	case r.dead(s, l):
		return "has died"
	case r.lostStore(s, l):
		return "has lost the store"
	}
	return "has gone"
}

func (r *rescuer) takeOver(ctx context.Context, l catalog.Log, reason string) error {
	defer r.announce()
	began := time.Now()
	if r.lastLogged != l.Number {
		r.lastLogged = l.Number
		r.config.Logger.Warn("Taking over the log of a node that "+reason, "node", l.Node, "log", l.Number)
	}
	err := r.engine.TakeOver(ctx, l.Number)
	if lost, isLost := errors.AsType[*core.LostLogError](err); isLost {
		return fmt.Errorf("log %d of node %d: %w; if it is lost for good, start a node with --abandon-log %[1]d", lost.Log, l.Node, err)
	} else if err != nil {
		return fmt.Errorf("log %d of node %d: %w", l.Number, l.Node, err)
	}
	r.lastRescued = l.Number
	r.config.Logger.Info("Took over a log", "node", l.Node, "log", l.Number, "took", time.Since(began).Round(time.Millisecond))
	return nil
}

package cluster

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
)

// startPatience is how long a node may take to recover its last log before its first heartbeat.
// Its new one has no shard meanwhile.
const startPatience = 10 * time.Minute

// rescue takes over the logs that no running node answers for, and those of nodes that have lost the
// store. Each falls to one node at once, and to all of them a timeout later.
func (m *Membership) rescue() {
	since, rescued := map[int64]time.Time{}, int64(0)
	m.eachSighting("take over a log", func(s *sighting) (failure error) {
		earlier := since
		since = map[int64]time.Time{}
		for _, l := range s.Logs {
			wait, forsaken := m.patienceWith(s, l)
			if !forsaken || l.Number == m.engine.Log() || l.Number == rescued {
				continue
			}
			// A node that has lost the store still serves what it has in memory. It is better left
			// alone if the store is away for all, so the wait counts only while this node reaches it.
			if m.isCutOff(s, l) && !m.probeStores() {
				continue
			}
			if since[l.Number] = earlier[l.Number]; since[l.Number].IsZero() {
				since[l.Number] = s.began
			}
			if m.rescuerOf(s, l) != m.ID() {
				wait += m.config.Timeout
			}
			if s.began.Sub(since[l.Number]) < wait {
				continue
			}
			if err := m.takeOver(l, m.isCutOff(s, l)); err == nil {
				rescued = l.Number // the next sighting may be from before that
			} else {
				failure = errors.Join(failure, err)
			}
		}
		return failure
	})
}

// patienceWith is how long to leave a log alone, if it is forsaken.
func (m *Membership) patienceWith(s *sighting, l catalog.Log) (_ time.Duration, forsaken bool) {
	switch n, found := s.Node(l.Node); {
	case n.Log == l.Number && n.Silence >= m.config.Timeout && s.steady:
		return 0, true
	case m.isCutOff(s, l):
		return (m.config.Interval + m.config.Timeout) / 2, true // long enough for it to notice a store that is back
	case n.Log == l.Number && l.State == catalog.LogLive:
		return 0, false
	case (!found || n.Log < l.Number) && l.State == catalog.LogLive && l.OwnedShards == 0:
		return startPatience, true
	}
	return m.config.Timeout, true // its node's next log is most likely at work on it
}

// isCutOff reports whether a log's node is running, and has lost the store.
func (m *Membership) isCutOff(s *sighting, l catalog.Log) bool {
	n, _ := s.Node(l.Node)
	return n.Log == l.Number && l.State == catalog.LogLive && n.LostStore && n.Silence < m.config.Timeout
}

// probeStores reports whether this node reaches the stores. It asks them once in each interval.
func (m *Membership) probeStores() bool {
	if time.Since(m.probedAt) >= m.config.Interval {
		m.reachesStores = m.engine.ProbeStores(m.ctx) == nil
		m.probedAt = time.Now()
	}
	return m.reachesStores
}

// noticeTakeover tells the engine when another node has fenced its log, so that it opens a new one.
// It has a loop to itself because a move of shards waits for as long as the store is away.
func (m *Membership) noticeTakeover() {
	m.eachSighting("check this node's log", func(s *sighting) error {
		if self, _ := s.Node(m.ID()); self.Log == m.engine.Log() && !s.Serves(self) {
			_ = m.engine.CheckLive(m.ctx) // the engine acts on the answer
			m.follower.ShardsMoved()
		}
		return nil
	})
}

func (m *Membership) rescuerOf(s *sighting, l catalog.Log) int32 {
	able := slices.DeleteFunc(slices.Clone(s.Nodes), func(n Node) bool { return !s.isStaying(n) || n.LostStore || n.Silence >= m.config.Timeout })
	if len(able) == 0 {
		return m.ID()
	}
	return able[l.Number%int64(len(able))].ID
}

func (m *Membership) takeOver(l catalog.Log, cutOff bool) error {
	defer m.announce()
	began := time.Now()
	if m.lastAttempted != l.Number {
		m.lastAttempted = l.Number
		message := "Taking over the log of a node that has gone"
		if cutOff {
			message = "Taking over the log of a node that has lost the store"
		}
		m.config.Logger.Warn(message, "node", l.Node, "log", l.Number)
	}
	err := m.engine.TakeOver(m.ctx, l.Number)
	if lost, isLost := errors.AsType[*core.LostLogError](err); isLost {
		return fmt.Errorf("log %d of node %d: %w; if it is lost for good, start a node with --abandon-log %[1]d", lost.Log, l.Node, err)
	} else if err != nil {
		return fmt.Errorf("log %d of node %d: %w", l.Number, l.Node, err)
	}
	m.config.Logger.Info("Took over a log", "node", l.Node, "log", l.Number, "took", time.Since(began).Round(time.Millisecond))
	return nil
}

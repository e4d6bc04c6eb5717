package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/pico/pico/engine/core"
)

const (
	// leastPollGap bounds what hints and waiting callers can ask of the database.
	leastPollGap = 10 * time.Millisecond
	maxHints     = 10_000
)

// watch writes the heartbeats, and reads the cluster after each, and whenever it is asked to.
func (m *Membership) watch() {
	c := m.config
	var told Node
	var toldAt, steadySince time.Time
	for failing := false; ; {
		ctx, cancel := context.WithTimeout(m.ctx, c.Timeout)
		var err error
		if self := m.self(); self != told || time.Since(toldAt) >= c.Interval {
			began := time.Now()
			if err = c.Store.Heartbeat(ctx, self, m.incarnation, m.activity()); err == nil {
				// What has held up this node's heartbeat may have held up the others' too.
				if failing || time.Since(toldAt) > (c.Interval+c.Timeout)/2 {
					steadySince = time.Now()
				}
				if self.State != told.State || self.LostStore != told.LostStore || self.Log != told.Log {
					m.SendHint(PollHint())
				}
				told, toldAt = self, began
			}
		}
		if err == nil {
			err = m.survey(ctx, !failing && time.Since(steadySince) >= c.Timeout)
		}
		cancel()
		switch {
		case errors.Is(err, ErrReplaced), errors.Is(err, core.ErrForeignCatalog):
			m.stop(err)
		case m.ctx.Err() != nil:
		case err != nil && !failing:
			c.Logger.Warn("The database does not answer; retrying until it is back", "error", err)
		case err == nil && failing:
			c.Logger.Info("The database is back")
		}
		wait := min(time.Until(toldAt.Add(c.Interval)), m.latest.Load().untilTimeout(c.Timeout))
		if failing = err != nil; failing {
			wait, toldAt = c.Interval/4, time.Time{}
		}
		if !m.sleep(leastPollGap, nil) || !m.sleep(wait-leastPollGap, m.poll) {
			return
		}
	}
}

// sleep reports false if the member has stopped.
func (m *Membership) sleep(d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-wake:
	case <-m.ctx.Done():
	}
	return m.ctx.Err() == nil
}

// untilTimeout is how soon another node's time may be up.
func (s *sighting) untilTimeout(timeout time.Duration) time.Duration {
	soonest := timeout
	for _, n := range s.Nodes {
		if n.Silence < timeout {
			soonest = min(soonest, timeout-n.Silence)
		}
	}
	return soonest
}

func (m *Membership) survey(ctx context.Context, steady bool) (err error) {
	last := m.latest.Load()
	next := &sighting{View: View{Layout: last.Layout}, began: time.Now(), steady: steady, outdated: make(chan struct{})}
	if next.Survey, err = m.config.Store.Survey(ctx); err == nil && next.Survey.Layout != last.Survey.Layout {
		next.Layout, err = m.config.Store.Layout(ctx)
	}
	if err != nil {
		return err
	}
	next.Nodes, next.steady = next.Survey.Nodes, steady && time.Since(next.began) < m.config.Interval
	next.renewLives(last.lives)
	m.latest.Store(next)
	m.noteSettled()
	close(last.outdated)
	return nil
}

// eachSighting calls act with the latest, and again whenever there is a later one.
func (m *Membership) eachSighting(what string, act func(*sighting) error) {
	for failing := false; ; {
		s := m.latest.Load()
		err := act(s)
		if err != nil && !failing && m.ctx.Err() == nil {
			m.config.Logger.Warn("Cannot "+what+"; retrying", "error", err)
		}
		if failing = err != nil; failing {
			m.sleep(m.config.Interval/4, nil)
		}
		select {
		case <-s.outdated:
		case <-m.ctx.Done():
			return
		}
	}
}

// await polls, less and less often, until holds is true of the latest sighting. It reports
// false if ctx ends first.
func (m *Membership) await(ctx context.Context, holds func(*sighting) bool) bool {
	for gap := time.Duration(0); ; {
		s := m.latest.Load()
		if holds(s) {
			return true
		}
		select {
		case <-s.outdated:
		case <-time.After(time.Until(s.began.Add(gap))):
			notify(m.poll)
			gap = max(2*gap, time.Since(s.began)+leastPollGap)
		case <-ctx.Done():
			return false
		case <-m.ctx.Done():
			return false
		}
	}
}

// follow keeps the node's caches true.
func (m *Membership) follow() {
	lastStream := m.latest.Load().Survey.LastStream
	m.eachSighting("follow the changes to topics", func(s *sighting) error {
		if s.Survey.LastStream != lastStream {
			lastStream = s.Survey.LastStream
			m.follower.StreamsCreated()
		}
		if s.Survey.Change <= m.seen.Load() {
			return nil
		}
		seen, err := m.follower.CatchUp(m.ctx, m.seen.Load())
		if err == nil {
			m.seen.Store(seen)
			notify(m.poll)
		}
		return err
	})
}

// Propagate returns once every node has taken in the changes so far, or has timed out.
func (m *Membership) Propagate(ctx context.Context) {
	if m.Alone() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, m.config.Timeout)
	defer cancel()
	m.SendHint(PollHint())
	began, change := time.Now(), int64(-1)
	m.await(ctx, func(s *sighting) bool {
		if change < 0 && s.began.After(began) {
			change = s.Survey.Change
		}
		return change >= 0 && !slices.ContainsFunc(s.Nodes, func(n Node) bool {
			return n.AppliedChange < change && s.Serves(n) && n.Silence < m.config.Timeout
		})
	})
}

// SendHint sends a hint, along with the others that gather meanwhile. It does not block.
func (m *Membership) SendHint(h Hint) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if !m.Alone() && len(m.hints) < maxHints {
		m.hints[h] = struct{}{}
		notify(m.unsent)
	}
}

func (m *Membership) send() {
	for {
		select {
		case <-m.unsent:
		case <-m.ctx.Done():
			return
		}
		m.mutex.Lock()
		hints := slices.Collect(maps.Keys(m.hints))
		clear(m.hints)
		if m.mutex.Unlock(); len(hints) > 0 {
			_ = m.config.Store.Send(m.ctx, hints) // polls make up for it
		}
	}
}

func (m *Membership) listen() {
	for again := true; again; again = m.sleep(m.config.Interval, nil) {
		_ = m.config.Store.Listen(m.ctx, func(h Hint) { // watch reports a database that is away
			if h == PollHint() {
				notify(m.poll)
			} else if h.To == NoNode || h.To == m.ID() {
				m.follower.HintReceived(h)
			}
		})
	}
}

package simulation

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/pico/pico/broker/cluster"
)

// hints has a channel for each listener, in place of Postgres's NOTIFY.
type hints struct {
	mu        sync.Mutex
	listeners map[*process]chan cluster.Hint
	// locks has a lock for each incarnation that has joined.
	locks sync.Map
}

// A lock stands in for the advisory lock that a process's connections hold.
type lock struct {
	holder *process
	// lingers is set if the database never learns of the process's death, as when a machine vanishes.
	lingers bool
	// fragile is set if an outage closes the process's connections, which makes a running node look dead.
	fragile bool
}

func (l lock) held() bool {
	if l.holder.alive.Err() != nil {
		return l.lingers
	}
	cutOff := l.fragile && l.holder.outageLeft(noDatabase) > 0
	return !cutOff && !l.holder.happens(connectionLost)
}

type hintingStore struct {
	cluster.Store
	*process
}

func (s hintingStore) Join(ctx context.Context, self cluster.Node, incarnation string, check func([]cluster.Node) error) (int64, error) {
	s.hints.locks.Store(incarnation, lock{holder: s.process, lingers: s.dice.chance(0.3), fragile: s.dice.chance(0.7)})
	return s.Store.Join(ctx, self, incarnation, check)
}

func (s hintingStore) CheckPresence(_ context.Context, incarnations []string) (cluster.Presence, error) {
	if err := s.step("check who is connected"); err != nil || s.outageLeft(noDatabase) > 0 || s.happens(connectionLost) {
		return cluster.Presence{}, errConnectionLost
	}
	presence := cluster.Presence{Connection: fmt.Sprint(s.database.failovers.Load())}
	for _, incarnation := range incarnations {
		if l, joined := s.hints.locks.Load(incarnation); joined && l.(lock).held() {
			presence.Connected = append(presence.Connected, incarnation)
		}
	}
	return presence, nil
}

// countTakeover counts the early takeovers of a node, by whether its latest process is in fact running.
func (p *process) countTakeover(said string) {
	for _, m := range p.machines {
		if strings.Contains(said, fmt.Sprintf(`a node that has died" node=%d `, m.id)) {
			what := "a dead node is taken over early"
			if m.outageLeft(noDatabase) > 0 && m.process().alive.Err() == nil {
				what = "a running node is taken for dead"
			}
			p.faults.change(func() { p.faults.counts[what]++ })
		}
	}
}

func (s hintingStore) Send(_ context.Context, all []cluster.Hint) error {
	if err := s.step("notify"); err != nil || s.outageLeft(noDatabase) > 0 {
		return errConnectionLost
	}
	s.hints.mu.Lock()
	defer s.hints.mu.Unlock()
	for _, heard := range s.hints.listeners {
		for _, hint := range all {
			if len(heard) < cap(heard) && !s.happens(hintIsLost) {
				heard <- hint
			}
		}
	}
	return nil
}

func (s hintingStore) Listen(ctx context.Context, hear func(cluster.Hint)) error {
	heard, h := make(chan cluster.Hint, 64), &s.hints
	h.mu.Lock()
	h.listeners[s.process] = heard
	h.mu.Unlock()
	for hear(cluster.PollHint()); ; {
		select {
		case hint := <-heard:
			hear(hint)
		case <-ctx.Done():
			h.mu.Lock()
			defer h.mu.Unlock()
			delete(h.listeners, s.process)
			return ctx.Err()
		}
	}
}

package cluster

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
)

func (d *database) setConnected(id int32, connected bool) {
	d.change(func() { d.disconnected[id] = !connected })
}

// takenOver reports whether the first log of a node has been recovered.
func (d *database) takenOver(id int32) bool {
	var live bool
	d.change(func() { _, live = d.view.liveLog(int64(id)) })
	return !live
}

func TestADeadNodeIsTakenOverAfterTheGrace(t *testing.T) {
	for victim := int32(1); victim <= 4; victim++ { // two monitors, and two other nodes
		t.Run(fmt.Sprint("node ", victim), func(t *testing.T) {
			bubbletest.Run(t, func(t *testing.T) {
				db := newDatabase()
				nodes := startNodes(t, db, 4)
				nodes[victim-1].Close(t.Context(), false)
				db.setConnected(victim, false)
				time.Sleep(reconnectGrace - time.Millisecond)
				checktest.Equal(t, "taken over within the grace", db.takenOver(victim), false)
				time.Sleep(checkInterval + 2*minPollGap)
				checktest.Equal(t, "taken over after the grace", db.takenOver(victim), true)
			})
		})
	}
}

func TestANodeThatMayBeRunningGetsTheWholeTimeout(t *testing.T) {
	for name, c := range map[string]struct {
		olderRelease bool
		fault        func(*database)
	}{
		"it is of a release that takes no lock": {olderRelease: true, fault: func(*database) {}},
		"the database restarts": {fault: func(db *database) {
			db.change(func() { db.disconnected[2], db.restarts = true, 1 })
		}},
		"the database ends its connections before the monitor's": {fault: func(db *database) {
			db.setConnected(2, false)
			time.Sleep(reconnectGrace - time.Millisecond)
			db.change(func() { db.restarts++ })
		}},
		"it connects again within the grace, twice": {fault: func(db *database) {
			for range 2 {
				db.setConnected(2, false)
				time.Sleep(reconnectGrace - time.Millisecond)
				db.setConnected(2, true)
				time.Sleep(checkInterval + time.Millisecond)
			}
		}},
		"it writes a heartbeat between two checks": {fault: func(db *database) {
			db.setConnected(2, false)
			time.Sleep(reconnectGrace - time.Millisecond)
			db.change(func() { db.beats[2] = time.Now() })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			bubbletest.Run(t, func(t *testing.T) {
				db := newDatabase()
				db.setConnected(2, !c.olderRelease)
				nodes := startNodes(t, db, 2)
				nodes[1].Close(t.Context(), false)
				stopped := time.Now()
				c.fault(db)
				time.Sleep(time.Until(stopped.Add(nodeTimeout - 2*time.Second)))
				checktest.Equal(t, "taken over before the timeout", db.takenOver(2), false)
				time.Sleep(nodeTimeout)
				wantShards(t, nodes[0], catalog.Shards)
			})
		})
	}
}

func TestADeadNodeCannotTakeShards(t *testing.T) {
	dead := Node{ID: 1, State: Up, Log: 1, Dead: true}
	v := &View{[]Node{dead}, Layout{Logs: []catalog.Log{{Number: 1, Node: 1, State: catalog.LogLive}}}}
	checktest.Equal(t, "it serves", v.Serves(dead), true)
	checktest.Equal(t, "it can take shards", v.canTakeShards(dead, nodeTimeout), false)
}

func TestPresenceChecksDoNotGrowWithTheCluster(t *testing.T) {
	for nodes, want := range map[int32]int{1: 0, 2: 8, 6: 8} {
		bubbletest.Run(t, func(t *testing.T) {
			db := newDatabase()
			startNodes(t, db, nodes)
			time.Sleep(time.Millisecond) // so that no call is due at either end of the second
			db.change(func() { db.presenceChecks = 0 })
			time.Sleep(time.Second)
			db.change(func() {
				checktest.Equal(t, fmt.Sprint("calls in a second with ", nodes, " nodes"), db.presenceChecks, want)
			})
		})
	}
}

// droppingStore ends each listener's connection after a minute.
type droppingStore struct {
	Store
	listening atomic.Bool
}

func (s *droppingStore) Listen(ctx context.Context, _ func(Hint)) error {
	s.listening.Store(true)
	defer s.listening.Store(false)
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	<-ctx.Done()
	return ctx.Err()
}

func TestTheListenerConnectsAgainAtOnce(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		store := &droppingStore{}
		p := &poller{config: Config{Store: store, Interval: time.Second}}
		go p.listen(t.Context(), func(Hint) {})
		for range 3 {
			time.Sleep(time.Minute + time.Millisecond)
			checktest.Equal(t, "listening", store.listening.Load(), true)
		}
	})
}

//go:build linux

package benchmark

import (
	"testing"
	"time"
)

const (
	dollarsPerRequest = 0.005 / 1000
	month             = 730 * time.Hour
)

// cost counts for two whole minutes, because a slow node checkpoints and does its upkeep once in each.
// The two rates run side by side, each on a site of its own.
func (c *comparison) cost(b *testing.B) {
	const margin, counted = 5 * time.Second, 2 * time.Minute
	type load struct {
		kibPerSecond int
		site         site
		on           target
		producer     trickle
		billed       int64
	}
	c.once(b, []side{pico}, func(t turn) {
		loads := []*load{{kibPerSecond: 10}, {kibPerSecond: 1024}}
		for _, l := range loads {
			l.site = newSite(t.B)
			l.on = l.site.start(1, 12)
		}
		for _, l := range loads {
			l.producer = l.on.startTrickle(l.kibPerSecond*1024/recordBytes, scaledTime(margin+counted+margin))
		}
		time.Sleep(scaledTime(margin))
		for _, l := range loads {
			l.billed = l.site.model.billed.Load()
		}
		time.Sleep(scaledTime(counted))
		for _, l := range loads {
			perSecond := float64(l.site.model.billed.Load()-l.billed) / scaledTime(counted).Seconds()
			t.report(monthlyCost(l.kibPerSecond), perSecond*month.Seconds()*dollarsPerRequest)
		}
		for _, l := range loads {
			l.producer.finish()
		}
	})
}

// idleRequests lets a node checkpoint its last records and do a round of upkeep, and then watches it for another round.
func (c *comparison) idleRequests(b *testing.B) {
	const settling, watched = 130 * time.Second, 65 * time.Second
	c.once(b, []side{pico}, func(t turn) {
		s := newSite(t.B)
		s.start(1, 12).startTrickle(tricklePerSecond, time.Second).finish()
		time.Sleep(scaledTime(settling))
		before := s.model.billed.Load()
		time.Sleep(scaledTime(watched))
		t.report(idleBilled, float64(s.model.billed.Load()-before))
	})
}

package group

import (
	"context"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
)

// pageLength is how many groups a listing reads from the store at once.
const pageLength = 1000

// Type is the protocol by which a group is run, under the name that Kafka gives it.
type Type string

// The types of group. One that has only offsets is classic.
const (
	Classic  Type = "classic"
	Consumer Type = "consumer"
)

// Summary is what a listing tells of a group.
type Summary struct {
	ID           string
	Type         Type
	State        string
	ProtocolType string
}

// List calls visit with each group that this node coordinates and who may describe, until it
// returns false. It loads none of them.
func (c *Coordinator) List(ctx context.Context, who auth.Principal, visit func(Summary) bool) error {
	who, _ = who.WithClusterRight(auth.Describe)
	show := func(s Summary) bool { return !who.May(auth.Describe, auth.Group(s.ID)) || visit(s) }
	inMemory, err := c.summaries()
	if err != nil {
		return err
	}
	for id, summary := range inMemory {
		if _, err := c.broker.Lease(cluster.ShardOf(id)); err == nil && !show(summary) {
			return nil
		}
	}
	for from := ""; ; {
		page, err := c.store.List(ctx, from, pageLength+1)
		if err != nil {
			return publicError(err)
		}
		for _, stored := range page[:min(len(page), pageLength)] {
			_, visited := inMemory[stored.ID]
			lease, err := c.broker.Lease(cluster.ShardOf(stored.ID))
			if err == nil && !visited && !show(stored.after(time.Since(c.tenures.start(lease)))) {
				return nil
			}
		}
		if len(page) <= pageLength {
			return nil
		}
		from = page[pageLength].ID
	}
}

func (c *Coordinator) summaries() (map[string]Summary, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.closed {
		return nil, errClosed
	}
	all := make(map[string]Summary, len(c.groups))
	for id, r := range c.groups {
		if summary := r.summary.Load(); summary != nil {
			all[id] = *summary
		}
	}
	return all, nil
}

// after is what loading the group would find, when no member has been heard for so long.
func (l Listed) after(silence time.Duration) Summary {
	switch {
	case silence >= l.LongestSession:
		l.State = string(classic.Empty)
	case l.State == string(classic.CompletingRebalance):
		l.State = string(classic.PreparingRebalance)
	}
	return l.Summary
}

// publish shows listings what the turn has made of the group.
func (t *turn) publish() {
	switch {
	case t.vacant():
		t.summary.Store(nil)
	case t.consumer != nil:
		t.summary.Store(&Summary{ID: t.id, Type: Consumer, State: string(t.consumer.State()), ProtocolType: consumer.ProtocolType})
	default:
		t.summary.Store(&Summary{ID: t.id, Type: Classic, State: string(t.classic.State()), ProtocolType: t.classic.ProtocolType()})
	}
}

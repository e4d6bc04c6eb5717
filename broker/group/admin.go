package group

import (
	"context"
	"errors"
	"time"

	"github.com/pico/pico/broker/auth"
)

// Summary is what a listing says of a group.
type Summary struct {
	ID           string
	Type         Type
	State        string
	ProtocolType string
}

// List calls visit with each group that this node coordinates and who may describe, until visit returns false. It
// loads no group.
func (c *Coordinator) List(ctx context.Context, who auth.Principal, visit func(Summary) bool) error {
	who, _ = who.WithClusterRight(auth.Describe)
	show := func(s Summary) bool { return !who.May(auth.Describe, auth.Group(s.ID)) || visit(s) }
	inMemory, err := c.groups.summaries()
	if err != nil {
		return err
	}
	for id, summary := range inMemory {
		if _, err := c.shards.lease(id); err == nil && !show(summary) {
			return nil
		}
	}
	for page, err := range pages(ctx, pageLength, "", c.store.List, listedID) {
		if err != nil {
			return publicError(err)
		}
		for _, stored := range page {
			_, visited := inMemory[stored.ID]
			lease, err := c.shards.lease(stored.ID)
			if err == nil && !visited && !show(stored.ifRestored(time.Since(c.shards.servedSince(lease)))) {
				return nil
			}
		}
	}
	return nil
}

// ListStored returns up to limit groups that who may describe, after an id, and whether there are more. It works on any
// node, because it reads only the database, which holds everything that members have been told.
func (c *Coordinator) ListStored(ctx context.Context, who auth.Principal, after string, limit int) (found []Summary, more bool, _ error) {
	who, _ = who.WithClusterRight(auth.Describe)
	for page, err := range pages(ctx, pageLength, after, c.store.List, listedID) {
		if err != nil {
			return found, false, publicError(err)
		}
		for _, stored := range page {
			if stored.ID != after && who.May(auth.Describe, auth.Group(stored.ID)) {
				if len(found) == limit {
					return found, true, nil
				}
				found = append(found, stored.Summary)
			}
		}
	}
	return found, false, nil
}

func listedID(l Listed) string { return l.ID }

// Describe returns a group as it is now. The result's slices are shared, and never change.
func (c *Coordinator) Describe(who auth.Principal, id string) *Pending[Snapshot] {
	return submit(c.groups, call{who: who, operation: auth.Describe, id: id}, func(t *turn, pending *Pending[Snapshot]) {
		if t.exists() {
			pending.resolveWhenSaved(t, t.members.snapshot(), nil)
		} else {
			pending.resolveWhenSaved(t, Snapshot{}, ErrNoGroup)
		}
	})
}

// Inspection is a group with its offsets.
type Inspection struct {
	Summary
	Snapshot Snapshot
	Offsets  []PartitionOffset
}

// Inspect reads a group from the database, on any node, or returns [ErrNoGroup].
func (c *Coordinator) Inspect(ctx context.Context, who auth.Principal, id string) (i Inspection, _ error) {
	// Describe checks the id and the caller's rights. On the group's coordinator it also ends the expired sessions.
	if _, err := c.Describe(who, id).Wait(ctx); err != nil && !errors.Is(err, ErrNotCoordinator) {
		return i, err
	}
	listed, err := c.store.List(ctx, id, 1)
	if err == nil && (len(listed) == 0 || listed[0].ID != id) {
		return i, ErrNoGroup
	}
	if err == nil {
		i.Summary = listed[0].Summary
		i.Snapshot, err = c.store.Load(ctx, id)
	}
	if err == nil {
		i.Offsets, err = c.store.AllOffsets(ctx, id)
	}
	return i, publicError(err)
}

// Delete removes a group that has no members, with its offsets.
func (c *Coordinator) Delete(who auth.Principal, id string) *Pending[struct{}] {
	return submit(c.groups, call{who: who, operation: auth.Delete, id: id}, func(t *turn, pending *Pending[struct{}]) {
		var err error
		switch {
		case !t.exists():
			err = ErrNoGroup
		case t.members.summarize(id).State != stateEmpty:
			err = ErrNotEmpty
		default:
			t.members, t.stored = newMembership(t.limits), false
			t.change = Change{GroupID: id, Time: t.now, Delete: true, ExpireBefore: t.change.ExpireBefore}
		}
		pending.resolveWhenSaved(t, struct{}{}, err)
	})
}

package consumer

import (
	"maps"
	"slices"
	"time"
)

// Computing targets takes time in proportion to the size of the group. So that thousands of members can join at once, a
// group whose members and partitions number more than largeGroup computes them at most once per assignmentInterval.
const (
	largeGroup         = 2000
	assignmentInterval = time.Second
)

// rebalancer owns the group's epochs. It decides when to compute targets, and moves members towards them.
type rebalancer struct {
	members       *roster
	subscriptions *Subscriptions

	epoch           int32
	assignmentEpoch int32
	topicsHash      uint64 // of the subscribed topics, when the epoch last rose
	assignedAt      time.Time
	dirty           bool // an epoch has changed since the last flush
	onlyClassicLeft bool // the last departure left only classic members, and so did not raise the epoch
}

func (r *rebalancer) restore(h Header) {
	r.epoch, r.assignmentEpoch, r.topicsHash = h.Epoch, h.AssignmentEpoch, h.TopicsHash
}

func (r *rebalancer) header() Header {
	h := Header{State: Stable, Epoch: r.epoch, AssignmentEpoch: r.assignmentEpoch, Assignor: r.members.assignor(), TopicsHash: r.topicsHash}
	switch {
	case len(r.members.ByID) == 0:
		h.State = Empty
	case r.assignmentEpoch < r.epoch:
		h.State = Assigning
	case r.members.reconciledAt[r.assignmentEpoch] < len(r.members.ByID):
		h.State = Reconciling
	}
	return h
}

func (r *rebalancer) flush() *Update {
	if !r.dirty && len(r.members.dirty) == 0 {
		return nil
	}
	r.dirty = false
	changed, removed := r.members.flush()
	return &Update{Header: r.header(), Changed: changed, Removed: removed}
}

func (r *rebalancer) raiseEpoch() {
	r.epoch++
	r.topicsHash, r.dirty = r.subscriptions.hash, true
}

// step records what a member says of itself, computes new targets if they are due, and moves the member as far towards
// its target as is safe. It reports whether the member moved. The topics are needed only for a subscription that is new
// to the group. owns says whether the member still claims a partition.
func (r *rebalancer) step(now time.Time, m *member, next Member, topics []Topic, owns func(Partition) bool) (moved bool) {
	resubscribed, assignor := !m.Subscription.equal(next.Subscription), r.members.assignor()
	next.Subscription = r.subscriptions.subscribe(m, next.Subscription, topics)
	r.members.update(m, next)
	if resubscribed || r.members.assignor() != assignor || r.subscriptions.hash != r.topicsHash {
		r.raiseEpoch()
	}
	r.assignIfDue(now)

	next = m.Member
	arrived := m.Progress == reconciled && m.Epoch == r.assignmentEpoch
	switch {
	case !arrived && !slices.ContainsFunc(m.Revoking, owns):
		r.advance(&next, m.shared, owns)
	case resubscribed:
		dropUnsubscribed(&next, m.shared, owns)
	default:
		return false
	}
	moved = !m.equal(next)
	r.members.update(m, next)
	return moved
}

func (r *rebalancer) assignIfDue(now time.Time) {
	large := len(r.members.ByID)+r.subscriptions.partitions > largeGroup
	if r.assignmentEpoch == r.epoch || large && now.Before(r.assignedAt.Add(assignmentInterval)) {
		return
	}
	members, assign := slices.SortedFunc(maps.Values(r.members.ByID), compareMembers), assignUniformly
	if r.members.assignor() == Range {
		assign = assignRanges
	}
	for i, partitions := range assign(members, poolsOf(members)) {
		r.members.setTarget(members[i], NewAssignment(partitions))
	}
	r.assignmentEpoch, r.assignedAt, r.dirty = r.epoch, now, true
}

// advance takes the next step for a member that has revoked all that it was told to.
func (r *rebalancer) advance(m *Member, subscription *sharedSubscription, owns func(Partition) bool) {
	// The target may be from before the member changed its subscription.
	target, _ := m.Target.split(subscription.covers)
	kept, lost := m.Assigned.split(target.has)
	m.PreviousEpoch = m.Epoch
	if slices.ContainsFunc(lost, owns) {
		m.Progress, m.Assigned, m.Revoking = revoking, kept, lost
		return
	}
	_, missing := target.split(kept.has)
	awaited, free := missing.split(func(p Partition) bool { return r.members.held[p.key()] && !m.Revoking.has(p) })
	m.Epoch, m.Progress = r.assignmentEpoch, reconciled
	m.Assigned, m.Revoking = kept.union(free.since(m.Epoch)), nil
	if len(awaited) > 0 {
		m.Progress = awaiting
	}
}

// dropUnsubscribed revokes the topics that a member has unsubscribed from, without waiting for a new target.
func dropUnsubscribed(m *Member, subscription *sharedSubscription, owns func(Partition) bool) {
	kept, lost := m.Assigned.split(subscription.covers)
	if len(lost) == 0 {
		return
	}
	m.PreviousEpoch, m.Assigned = m.Epoch, kept
	if all := m.Revoking.union(lost); slices.ContainsFunc(all, owns) {
		m.Progress, m.Revoking = revoking, all
	}
}

// remove takes members out of the group and raises the epoch. If only classic members are left, the epoch stays: the
// group is about to be downgraded, and those members know the epoch as their generation.
func (r *rebalancer) remove(members ...*member) {
	if len(members) == 0 {
		return
	}
	for _, m := range members {
		r.members.remove(m)
		r.subscriptions.unsubscribe(m)
	}
	r.onlyClassicLeft = r.members.onlyClassic()
	if !r.onlyClassicLeft {
		r.raiseEpoch()
	}
	if len(r.members.ByID) == 0 {
		r.assignmentEpoch, r.members.wake = r.epoch, time.Time{}
	}
}

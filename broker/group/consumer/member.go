package consumer

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pico/pico/broker/group/classic"
)

// Progress is how far a member has come towards its target.
type Progress string

// The values are stored in the database.
const (
	reconciled Progress = "settled"  // the member has the target of its epoch
	revoking   Progress = "revoking" // the member has partitions to revoke
	awaiting   Progress = "awaiting" // other members have yet to revoke part of its target
)

// Member is the stored part of a group member.
type Member struct {
	ID               classic.MemberID
	InstanceID       string
	RackID           string
	ClientID         string
	ClientHost       string
	SessionTimeout   time.Duration
	RebalanceTimeout time.Duration
	Subscription     Subscription
	Assignor         Assignor           // empty if it has no preference
	Protocols        []classic.Protocol // only a member of the classic protocol has any

	Epoch         int32
	PreviousEpoch int32
	Progress      Progress
	Target        Assignment
	Assigned      Assignment
	Revoking      Assignment
}

// Identity returns the member's ids.
func (m *Member) Identity() classic.Identity {
	return classic.Identity{MemberID: m.ID, InstanceID: m.InstanceID}
}

// Classic reports whether the member speaks the classic protocol.
func (m *Member) Classic() bool { return len(m.Protocols) > 0 }

// Holdings returns the partitions that the member may still be reading.
func (m *Member) Holdings() Assignment { return m.Assigned.union(m.Revoking) }

func (m *Member) equal(other Member) bool {
	return m.ID == other.ID && m.InstanceID == other.InstanceID && m.RackID == other.RackID &&
		m.ClientID == other.ClientID && m.ClientHost == other.ClientHost &&
		m.SessionTimeout == other.SessionTimeout && m.RebalanceTimeout == other.RebalanceTimeout &&
		m.Subscription.equal(other.Subscription) && m.Assignor == other.Assignor &&
		m.Epoch == other.Epoch && m.PreviousEpoch == other.PreviousEpoch && m.Progress == other.Progress &&
		same(m.Target, other.Target) && same(m.Assigned, other.Assigned) && same(m.Revoking, other.Revoking) &&
		classic.SameProtocols(m.Protocols, other.Protocols)
}

// same is [slices.Equal], with a shortcut for comparing a slice with itself.
func same[T comparable](a, b []T) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0] || slices.Equal(a, b))
}

type member struct {
	Member
	shared *sharedSubscription

	// The member is evicted if it misses one of these deadlines. Zero means that there is none.
	heartbeatBy time.Time
	rebalanceBy time.Time // to revoke its partitions or, in the classic protocol, to rejoin
	syncBy      time.Time
}

// roster holds a group's members and their deadlines. It keeps running totals, so that no heartbeat has to visit every
// member, and it remembers which members must be saved.
type roster struct {
	classic.Index[member]
	limit int
	dirty map[classic.MemberID]bool // changed or removed since the last flush
	wake  time.Time                 // no member's deadline is earlier

	held         map[partitionKey]bool // assigned, or not yet revoked
	reconciledAt classic.Tally[int32]  // reconciled members, by epoch
	votes        classic.Tally[Assignor]
	bytes        int
}

func newRoster(limit int) *roster {
	return &roster{
		Index: classic.NewIndex[member](), limit: limit, dirty: map[classic.MemberID]bool{},
		held: map[partitionKey]bool{}, reconciledAt: classic.Tally[int32]{}, votes: classic.Tally[Assignor]{},
	}
}

// update sets m's stored part to next, and adds m to the roster if it is new.
func (r *roster) update(m *member, next Member) {
	if r.ByID[m.ID] == m {
		if m.equal(next) {
			return
		}
		r.remove(m)
	}
	m.Member = next
	r.index(m)
	r.dirty[m.ID] = true
}

// setTarget is a cheaper update for the target alone, on which no index depends.
func (r *roster) setTarget(m *member, target Assignment) {
	if !same(m.Target, target) {
		r.bytes += partitionBytes * (len(target) - len(m.Target))
		m.Target, r.dirty[m.ID] = target, true
	}
}

func (r *roster) index(m *member) {
	r.Insert(m, m.Identity(), m.Protocols)
	for _, p := range m.Holdings() {
		r.held[p.key()] = true
	}
	r.count(m, 1)
}

func (r *roster) remove(m *member) {
	r.Delete(m.Identity(), m.Protocols)
	for _, p := range m.Holdings() {
		delete(r.held, p.key())
	}
	r.count(m, -1)
	r.dirty[m.ID] = true
}

func (r *roster) count(m *member, sign int) {
	if m.Progress == reconciled {
		r.reconciledAt.Add(m.Epoch, sign)
	}
	r.votes.Add(m.Assignor, sign)
	r.bytes += sign * m.bytes()
}

// flush returns the members that have changed, and the ids of those that were removed, since the last call.
func (r *roster) flush() (changed []Member, removed []classic.MemberID) {
	for _, id := range slices.Sorted(maps.Keys(r.dirty)) {
		if m := r.ByID[id]; m != nil {
			changed = append(changed, m.Member)
		} else {
			removed = append(removed, id)
		}
	}
	r.dirty = map[classic.MemberID]bool{}
	return changed, removed
}

// existing returns the member that a request would update or replace, or nil.
func (r *roster) existing(who classic.Identity) *member {
	return cmp.Or(r.ByInstance[who.InstanceID], r.ByID[who.MemberID])
}

// joiner returns the member for a client that joins. A new member is not in the roster until it is updated. A client
// with a known instance id takes over its predecessor's partitions, which fences the predecessor.
func (r *roster) joiner(who classic.Identity) (*member, error) {
	m, sameID := r.ByInstance[who.InstanceID], r.ByID[who.MemberID]
	switch {
	case m != nil && sameID != nil && sameID != m:
		return nil, classic.ErrFencedInstance
	case m != nil:
		next := m.Member
		next.ID, next.Epoch, next.PreviousEpoch = who.MemberID, JoinEpoch, JoinEpoch
		r.update(m, next)
		return m, nil
	case sameID != nil:
		return sameID, nil
	case len(r.ByID) >= r.limit:
		return nil, classic.ErrGroupFull
	}
	return &member{Member: Member{ID: who.MemberID, Progress: reconciled, PreviousEpoch: -1}}, nil
}

func (r *roster) assignor() Assignor {
	if r.votes[Range] > r.votes[Uniform] {
		return Range
	}
	return Uniform
}

func (r *roster) onlyClassic() bool { return r.Offering > 0 && r.Offering == len(r.ByID) }

func (r *roster) renewSession(now time.Time, m *member) {
	m.heartbeatBy = now.Add(m.SessionTimeout)
	r.wake = classic.Earlier(r.wake, m.heartbeatBy)
}

// rebalanceDeadline returns the end of m's rebalance timeout, and makes sure that the group is woken by then.
func (r *roster) rebalanceDeadline(now time.Time, m *member) time.Time {
	deadline := now.Add(m.RebalanceTimeout)
	r.wake = classic.Earlier(r.wake, deadline)
	return deadline
}

// overdue returns the members that have missed a deadline, and sets wake from the deadlines of the rest.
func (r *roster) overdue(now time.Time) (overdue []*member) {
	r.wake = time.Time{}
	for _, m := range r.ByID {
		if deadline := classic.Earlier(m.heartbeatBy, classic.Earlier(m.rebalanceBy, m.syncBy)); now.Before(deadline) {
			r.wake = classic.Earlier(r.wake, deadline)
		} else {
			overdue = append(overdue, m)
		}
	}
	return overdue
}

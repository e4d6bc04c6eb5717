package consumer

import (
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

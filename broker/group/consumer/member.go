package consumer

import (
	"bytes"
	"slices"
	"time"

	"github.com/pico/pico/broker/group/classic"
)

// Progress is how far a member has come towards its target.
type Progress string

// The stages of a member, as the catalog stores them.
const (
	settled  Progress = "settled"  // it has the target of its epoch
	revoking Progress = "revoking" // it has partitions to give up
	awaiting Progress = "awaiting" // others have yet to give up some of its target
)

// Member is what outlives a restart of a member of a group.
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

// Holdings is what the member may still be reading.
func (m *Member) Holdings() Assignment { return m.Assigned.union(m.Revoking) }

func (m *Member) equal(other Member) bool {
	return m.ID == other.ID && m.InstanceID == other.InstanceID && m.RackID == other.RackID &&
		m.ClientID == other.ClientID && m.ClientHost == other.ClientHost &&
		m.SessionTimeout == other.SessionTimeout && m.RebalanceTimeout == other.RebalanceTimeout &&
		m.Subscription.equal(other.Subscription) && m.Assignor == other.Assignor &&
		m.Epoch == other.Epoch && m.PreviousEpoch == other.PreviousEpoch && m.Progress == other.Progress &&
		same(m.Target, other.Target) && same(m.Assigned, other.Assigned) && same(m.Revoking, other.Revoking) &&
		slices.EqualFunc(m.Protocols, other.Protocols, func(a, b classic.Protocol) bool {
			return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
		})
}

// same is [slices.Equal], but immediate for a slice and itself.
func same[T comparable](a, b []T) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0] || slices.Equal(a, b))
}

type member struct {
	Member
	interest *interest

	// When it is evicted, unless it has done each of these. Zero is never.
	heartbeatBy time.Time
	rebalanceBy time.Time // given up its partitions or, in the classic protocol, rejoined
	syncBy      time.Time
}

func newMember(id classic.MemberID) *member {
	return &member{Member: Member{ID: id, Progress: settled, PreviousEpoch: -1}}
}

func (m *member) deadline() time.Time {
	return earlier(m.heartbeatBy, earlier(m.rebalanceBy, m.syncBy))
}

func (g *Group) renewSession(now time.Time, m *member) {
	m.heartbeatBy = g.wakeBy(now.Add(m.SessionTimeout))
}

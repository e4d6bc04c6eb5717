package classic

import (
	"bytes"
	"slices"
	"time"
)

// MemberID names a member. It is valid UTF-8 with no NUL.
type MemberID string

// Identity is who a request says it is from.
type Identity struct {
	MemberID   MemberID
	InstanceID string // empty unless the member is static
}

// Protocol is a way to assign work that a member supports, such as "range".
type Protocol struct {
	Name     string
	Metadata []byte
}

// Member is the stored part of a group member.
type Member struct {
	ID               MemberID
	InstanceID       string
	ClientID         string
	ClientHost       string
	SessionTimeout   time.Duration
	RebalanceTimeout time.Duration
	Protocols        []Protocol // most preferred first, with distinct names
	Assignment       []byte     // the previous generation's, until the leader has assigned
}

// Metadata returns the member's metadata for a protocol, or for its first choice if it does not offer that protocol.
func (m Member) Metadata(protocol string) []byte {
	i := slices.IndexFunc(m.Protocols, func(p Protocol) bool { return p.Name == protocol })
	return m.Protocols[max(i, 0)].Metadata
}

type member struct {
	Member
	joining  Ticket    // its parked JoinGroup, if any
	syncing  Ticket    // its parked SyncGroup, if any
	deadline time.Time // the end of its session
	newcomer bool      // it has not been in a generation yet
	owesSync bool      // it has sent no SyncGroup in this generation
}

// expiry returns when the member is evicted, or zero for never. A member cannot heartbeat while its request is parked,
// so only a newcomer expires then.
func (m *member) expiry() time.Time {
	if !m.newcomer && (m.joining != 0 || m.syncing != 0) {
		return time.Time{}
	}
	return m.deadline
}

func (m *member) renewSession(now time.Time) {
	if !m.newcomer {
		m.deadline = now.Add(m.SessionTimeout)
	}
}

// SameProtocols reports whether two lists have the same protocols and metadata, in the same order.
func SameProtocols(a, b []Protocol) bool {
	return slices.EqualFunc(a, b, func(a, b Protocol) bool { return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata) })
}

// roster is a group's members and their indexes. There is always a protocol that all the members support.
type roster struct {
	all        []*member // oldest first
	byID       map[MemberID]*member
	byInstance map[string]*member
	supporters map[string]int // by protocol name
}

func newRoster() roster {
	return roster{byID: map[MemberID]*member{}, byInstance: map[string]*member{}, supporters: map[string]int{}}
}

func (r *roster) add(m *member) {
	r.all = append(r.all, m)
	r.index(m)
}

func (r *roster) remove(m *member) {
	r.all = slices.DeleteFunc(r.all, func(other *member) bool { return other == m })
	r.unindex(m)
}

// update replaces m's stored part, and keeps m's place in the order.
func (r *roster) update(m *member, to Member) {
	r.unindex(m)
	m.Member = to
	r.index(m)
}

func (r *roster) index(m *member) {
	r.byID[m.ID] = m
	if m.InstanceID != "" {
		r.byInstance[m.InstanceID] = m
	}
	for _, p := range m.Protocols {
		r.supporters[p.Name]++
	}
}

func (r *roster) unindex(m *member) {
	delete(r.byID, m.ID)
	delete(r.byInstance, m.InstanceID)
	for _, p := range m.Protocols {
		r.supporters[p.Name]--
		if r.supporters[p.Name] == 0 {
			delete(r.supporters, p.Name)
		}
	}
}

func (r *roster) find(who Identity) (*member, error) {
	m := r.byID[who.MemberID]
	if who.InstanceID != "" {
		m = r.byInstance[who.InstanceID]
	}
	switch {
	case m == nil:
		return nil, ErrUnknownMember
	case m.ID != who.MemberID:
		return nil, ErrFencedInstance
	}
	return m, nil
}

func (r *roster) allSupport(p Protocol) bool { return r.supporters[p.Name] == len(r.all) }

// electProtocol has each member vote for its favourite among the protocols that all support. The oldest member's
// preference breaks a tie.
func (r *roster) electProtocol() (winner string) {
	votes := map[string]int{}
	for _, m := range r.all {
		votes[m.Protocols[slices.IndexFunc(m.Protocols, r.allSupport)].Name]++
	}
	most := 0
	for _, p := range r.all[0].Protocols {
		if votes[p.Name] > most {
			winner, most = p.Name, votes[p.Name]
		}
	}
	return winner
}

// rebalanceTimeout is the longest that any member asked for.
func (r *roster) rebalanceTimeout() (longest time.Duration) {
	for _, m := range r.all {
		longest = max(longest, m.RebalanceTimeout)
	}
	return longest
}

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

// Identity returns the member's ids.
func (m Member) Identity() Identity { return Identity{m.ID, m.InstanceID} }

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
	Index[member]
	all []*member // oldest first
}

func (r *roster) add(m *member) {
	r.all = append(r.all, m)
	r.Insert(m, m.Identity(), m.Protocols)
}

func (r *roster) remove(m *member) {
	r.all = slices.DeleteFunc(r.all, func(other *member) bool { return other == m })
	r.Delete(m.Identity(), m.Protocols)
}

// update replaces m's stored part, and keeps m's place in the order.
func (r *roster) update(m *member, to Member) {
	r.Delete(m.Identity(), m.Protocols)
	m.Member = to
	r.Insert(m, m.Identity(), m.Protocols)
}

// electProtocol has each member vote for its favourite among the protocols that all support. The oldest member's
// preference breaks a tie.
func (r *roster) electProtocol() (winner string) {
	votes := map[string]int{}
	for _, m := range r.all {
		votes[m.Protocols[slices.IndexFunc(m.Protocols, r.AllSupport)].Name]++
	}
	most := 0
	for _, p := range r.all[0].Protocols {
		if votes[p.Name] > most {
			winner, most = p.Name, votes[p.Name]
		}
	}
	return winner
}

func (r *roster) rebalanceTimeout() (longest time.Duration) {
	for _, m := range r.all {
		longest = max(longest, m.RebalanceTimeout)
	}
	return longest
}

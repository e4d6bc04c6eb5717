package consumer

import "github.com/pico/pico/broker/group/classic"

// roster is a group's members, and what is summed over them so that no heartbeat
// has to visit them all.
type roster struct {
	members    map[classic.MemberID]*member
	byInstance map[string]*member
	held       map[partitionKey]bool // assigned, or not yet given up

	settledAt      tally[int32]
	votes          tally[Assignor]
	supporters     tally[string] // of each classic protocol
	classicMembers int

	interests map[digest]*interest
	topics    topicSet
	bytes     int
}

func newRoster() roster {
	return roster{
		members: map[classic.MemberID]*member{}, byInstance: map[string]*member{}, held: map[partitionKey]bool{},
		settledAt: tally[int32]{}, votes: tally[Assignor]{}, supporters: tally[string]{},
		interests: map[digest]*interest{}, topics: topicSet{interests: tally[Topic]{}},
	}
}

// tally counts things, and forgets those of which there are none.
type tally[K comparable] map[K]int

func (t tally[K]) add(key K, count int) {
	if t[key] += count; t[key] == 0 {
		delete(t, key)
	}
}

func (r *roster) index(m *member) {
	r.members[m.ID] = m
	if m.InstanceID != "" {
		r.byInstance[m.InstanceID] = m
	}
	for _, p := range m.Holdings() {
		r.held[p.key()] = true
	}
	r.count(m, 1)
}

func (r *roster) unindex(m *member) {
	delete(r.members, m.ID)
	delete(r.byInstance, m.InstanceID)
	for _, p := range m.Holdings() {
		delete(r.held, p.key())
	}
	r.count(m, -1)
}

func (r *roster) count(m *member, sign int) {
	if m.Progress == settled {
		r.settledAt.add(m.Epoch, sign)
	}
	if m.Classic() {
		r.classicMembers += sign
	}
	for _, p := range m.Protocols {
		r.supporters.add(p.Name, sign)
	}
	r.votes.add(m.Assignor, sign)
	r.bytes += sign * m.bytes()
}

func (r *roster) find(who classic.Identity) (*member, error) {
	m := r.members[who.MemberID]
	if who.InstanceID != "" {
		m = r.byInstance[who.InstanceID]
	}
	switch {
	case m == nil:
		return nil, classic.ErrUnknownMember
	case m.ID != who.MemberID:
		return nil, classic.ErrFencedInstance
	}
	return m, nil
}

// place returns the member whose place a joining one takes, if there is one.
func (r *roster) place(who classic.Identity) *member {
	if m := r.byInstance[who.InstanceID]; m != nil {
		return m
	}
	return r.members[who.MemberID]
}

func (r *roster) onlyClassic() bool {
	return r.classicMembers > 0 && r.classicMembers == len(r.members)
}

func (r *roster) allSupport(p classic.Protocol) bool { return r.supporters[p.Name] == r.classicMembers }

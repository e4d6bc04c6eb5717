package classic

// Index finds a group's members by id and by instance id, and counts the protocols that they offer. Package consumer
// uses it too, so that static members are fenced by the same rule in both kinds of group.
type Index[M any] struct {
	ByID       map[MemberID]*M
	ByInstance map[string]*M
	Offering   int           // members that offer any protocol, as all members of the classic protocol do
	supporters Tally[string] // by protocol name
}

// NewIndex returns an empty index.
func NewIndex[M any]() Index[M] {
	return Index[M]{ByID: map[MemberID]*M{}, ByInstance: map[string]*M{}, supporters: Tally[string]{}}
}

// Insert adds a member.
func (x *Index[M]) Insert(m *M, who Identity, protocols []Protocol) {
	x.ByID[who.MemberID] = m
	if who.InstanceID != "" {
		x.ByInstance[who.InstanceID] = m
	}
	x.count(protocols, 1)
}

// Delete removes a member, given the identity and protocols with which it was inserted.
func (x *Index[M]) Delete(who Identity, protocols []Protocol) {
	delete(x.ByID, who.MemberID)
	delete(x.ByInstance, who.InstanceID)
	x.count(protocols, -1)
}

func (x *Index[M]) count(protocols []Protocol, sign int) {
	if len(protocols) > 0 {
		x.Offering += sign
	}
	for _, p := range protocols {
		x.supporters.Add(p.Name, sign)
	}
}

// AllSupport reports whether every member of the classic protocol offers p.
func (x *Index[M]) AllSupport(p Protocol) bool { return x.supporters[p.Name] == x.Offering }

// Find returns the member that sent a request. It rejects a static member whose instance id another member has taken.
func (x *Index[M]) Find(who Identity) (*M, error) {
	m := x.ByID[who.MemberID]
	if who.InstanceID != "" {
		m = x.ByInstance[who.InstanceID]
	}
	switch {
	case m == nil:
		return nil, ErrUnknownMember
	case m != x.ByID[who.MemberID]:
		return nil, ErrFencedInstance
	}
	return m, nil
}

// FindLeaver is [Index.Find] for a LeaveGroup request. There, an instance id alone names a static member, which is how
// an operator removes one.
func (x *Index[M]) FindLeaver(who Identity) (*M, error) {
	if m := x.ByInstance[who.InstanceID]; m != nil && who.MemberID == "" {
		return m, nil
	}
	return x.Find(who)
}

// Tally counts things, and has no entry for a count of zero.
type Tally[K comparable] map[K]int

// Add changes a count.
func (t Tally[K]) Add(key K, count int) {
	t[key] += count
	if t[key] == 0 {
		delete(t, key)
	}
}

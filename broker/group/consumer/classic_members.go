package consumer

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/group/classic"
)

// ClassicMembers serves the members of a consumer group that use the classic protocol. Such a member's generation is
// its epoch. No member is the leader, so no request has to wait: a member rejoins whenever it has a step to take.
type ClassicMembers struct {
	config     classic.Config
	members    *roster
	rebalancer *rebalancer
}

// JoinRequest is a JoinGroup request with its metadata decoded.
type JoinRequest struct {
	classic.JoinRequest
	consumerMetadata
	Topics []Topic // the topics of its Subscription, unless [Subscriptions.Has] that subscription
}

// ReadJoin checks a JoinGroup request, and decodes its subscription.
func (c ClassicMembers) ReadJoin(req classic.JoinRequest) (JoinRequest, error) {
	if err := c.config.CheckSessionTimeout(req.SessionTimeout); err != nil {
		return JoinRequest{}, err
	}
	req.Protocols = classic.Distinct(req.Protocols)
	if req.ProtocolType == ProtocolType && slices.ContainsFunc(req.Protocols, c.members.allSupport) {
		if metadata, ok := readMetadata(req.Protocols[0].Metadata); ok {
			return JoinRequest{JoinRequest: req, consumerMetadata: metadata}, nil
		}
	}
	return JoinRequest{}, classic.ErrInconsistentProtocol
}

// Join handles a JoinGroup request. A member that needs an id gets newID.
func (c ClassicMembers) Join(now time.Time, req JoinRequest, newID classic.MemberID) (classic.JoinResult, error) {
	m, err := c.joiner(req.JoinRequest, newID)
	if err != nil {
		return classic.JoinResult{MemberID: req.MemberID}, err
	}
	if m == nil {
		return classic.JoinResult{MemberID: newID}, classic.ErrMemberIDRequired
	}
	next := m.Member
	next.InstanceID, next.RackID = cmp.Or(req.InstanceID, m.InstanceID), cmp.Or(req.rackID, m.RackID)
	next.ClientID, next.ClientHost, next.Protocols = req.ClientID, req.ClientHost, req.Protocols
	next.SessionTimeout, next.RebalanceTimeout, next.Subscription = req.SessionTimeout, req.RebalanceTimeout, req.Subscription
	c.rebalancer.step(now, m, next, req.Topics, func(p Partition) bool { return req.owned[namedPartition{p.Topic, p.Index}] })
	m.rebalanceBy, m.syncBy = time.Time{}, c.members.rebalanceDeadline(now, m)
	c.members.renewSession(now, m)
	return classic.JoinResult{MemberID: m.ID, Generation: m.Epoch, ProtocolType: ProtocolType, Protocol: m.Protocols[0].Name}, nil
}

// joiner returns nil for a client that must first be given an id.
func (c ClassicMembers) joiner(req classic.JoinRequest, newID classic.MemberID) (*member, error) {
	switch {
	case req.MemberID != "" && req.InstanceID != "":
		return c.members.find(req.Identity)
	case req.MemberID == "" && req.InstanceID == "" && req.CanRetryWithID && len(c.members.byID) < c.members.limit:
		return nil, nil
	}
	return c.members.joiner(classic.Identity{MemberID: cmp.Or(req.MemberID, newID), InstanceID: req.InstanceID})
}

// Sync handles a SyncGroup request.
func (c ClassicMembers) Sync(now time.Time, req classic.SyncRequest) (classic.SyncResult, error) {
	m, err := c.current(req.Identity, req.Generation)
	if err != nil {
		return classic.SyncResult{}, err
	}
	protocol := m.Protocols[0]
	switch {
	case req.ProtocolType != nil && *req.ProtocolType != ProtocolType, req.Protocol != nil && *req.Protocol != protocol.Name:
		return classic.SyncResult{}, classic.ErrInconsistentProtocol
	case m.Epoch < c.rebalancer.assignmentEpoch && m.Progress != revoking: // a revoking member learns what to revoke from the response
		return classic.SyncResult{}, c.askToRejoin(now, m)
	}
	m.syncBy = time.Time{}
	c.members.renewSession(now, m)
	return classic.SyncResult{ProtocolType: ProtocolType, Protocol: protocol.Name, Assignment: m.Assigned.encode(protocol.Metadata)}, nil
}

// Heartbeat renews a member's session, and tells the member to rejoin if it can take a step.
func (c ClassicMembers) Heartbeat(now time.Time, who classic.Identity, generation int32) error {
	m, err := c.current(who, generation)
	if err != nil {
		return err
	}
	c.members.renewSession(now, m)
	heldByOther := func(p Partition) bool { return c.members.held[p.key()] && !m.Assigned.has(p) }
	targetIsFree := m.Progress == awaiting && !slices.ContainsFunc(m.Target, heldByOther)
	if m.Epoch < c.rebalancer.assignmentEpoch || m.Progress == revoking || targetIsFree {
		return c.askToRejoin(now, m)
	}
	return nil
}

func (c ClassicMembers) askToRejoin(now time.Time, m *member) error {
	if m.rebalanceBy.IsZero() {
		m.rebalanceBy = c.members.rebalanceDeadline(now, m)
	}
	return classic.ErrRebalancing
}

// current finds a classic member, and checks its generation.
func (c ClassicMembers) current(who classic.Identity, generation int32) (*member, error) {
	m, err := c.members.find(who)
	switch {
	case err != nil:
		return nil, err
	case !m.Classic():
		return nil, classic.ErrUnknownMember
	case generation != m.Epoch:
		return nil, classic.ErrIllegalGeneration
	}
	return m, nil
}

// Leave removes members of either protocol, and returns an error or nil for each. An instance id alone names a static
// member, which is how an operator removes one.
func (c ClassicMembers) Leave(leavers []classic.Identity) []error {
	errs, gone := make([]error, len(leavers)), map[*member]bool{}
	for i, who := range leavers {
		if m := c.members.byInstance[who.InstanceID]; m != nil && who.MemberID == "" {
			who.MemberID = m.ID
		}
		m, err := c.members.find(who)
		if err == nil {
			gone[m] = true
		}
		errs[i] = err
	}
	c.rebalancer.remove(slices.Collect(maps.Keys(gone))...)
	return errs
}

// ProtocolType is the protocol type of a classic group whose members are consumers. Their metadata and assignments have
// a known encoding, which the functions below read and write.
const ProtocolType = "consumer"

// newestEmbeddedVersion is the newest known version of that encoding. Later versions only append fields.
const newestEmbeddedVersion = 3

// SubscribedIn returns a test of whether any member of a classic group of consumers reads a topic. If a member's
// metadata cannot be decoded, every topic counts as read.
func SubscribedIn(group classic.Snapshot) func(topic string) bool {
	names := map[string]bool{}
	for _, m := range group.Members {
		// Every version begins with the fields of version 0, so decode it as that.
		metadata, first := m.Metadata(group.Protocol), kmsg.ConsumerMemberMetadata{}
		if len(metadata) < 2 || first.ReadFrom(append([]byte{0, 0}, metadata[2:]...)) != nil {
			return func(string) bool { return true }
		}
		for _, name := range first.Topics {
			names[name] = true
		}
	}
	return func(topic string) bool { return names[topic] }
}

// namedPartition is a partition as the classic protocol knows it.
type namedPartition struct {
	topic string
	index int32
}

// consumerMetadata is the decoded metadata of a classic consumer.
type consumerMetadata struct {
	Subscription Subscription
	rackID       string
	owned        map[namedPartition]bool
}

func readMetadata(metadata []byte) (_ consumerMetadata, ok bool) {
	var decoded kmsg.ConsumerMemberMetadata
	if decoded.ReadFrom(metadata) != nil || decoded.Version < 0 {
		return consumerMetadata{}, false
	}
	o := consumerMetadata{Subscription: Subscription{Names: NormalizeNames(decoded.Topics)}, owned: map[namedPartition]bool{}}
	if decoded.Rack != nil {
		o.rackID = *decoded.Rack
	}
	for _, t := range decoded.OwnedPartitions {
		for _, index := range t.Partitions {
			o.owned[namedPartition{t.Topic, index}] = true
		}
	}
	return o, true
}

// readAssignment rejects an assignment with user data, which only the client's own assignor can maintain.
func readAssignment(assignment []byte) (_ map[namedPartition]bool, ok bool) {
	var decoded kmsg.ConsumerMemberAssignment
	if decoded.ReadFrom(assignment) != nil || decoded.Version < 0 || len(decoded.UserData) > 0 {
		return nil, false
	}
	partitions := map[namedPartition]bool{}
	for _, t := range decoded.Topics {
		for _, index := range t.Partitions {
			partitions[namedPartition{t.Topic, index}] = true
		}
	}
	return partitions, true
}

// encode writes an assignment in the version of a member's metadata.
func (a Assignment) encode(metadata []byte) []byte {
	var encoded kmsg.ConsumerMemberAssignment
	if len(metadata) >= 2 {
		encoded.Version = int16(min(binary.BigEndian.Uint16(metadata), newestEmbeddedVersion))
	}
	for partitions := range a.ByTopic {
		encoded.Topics = append(encoded.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: partitions[0].Topic, Partitions: partitions.Indexes()})
	}
	return encoded.AppendTo(nil)
}

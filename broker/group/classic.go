package group

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
)

const (
	// maxProtocols limits the protocols that one member offers. Real clients offer a few.
	maxProtocols = 100
	// maxNameBytes is the longest string that every version of Kafka's protocol can carry.
	maxNameBytes = math.MaxInt16
)

// classicServer is a [membership] that can serve the four requests of the classic protocol. A consumer group can too,
// so that an application can change protocol one process at a time.
type classicServer interface {
	serveJoin(t *turn, who auth.Principal, req classic.JoinRequest, pending *Pending[classic.JoinResult])
	serveSync(t *turn, req classic.SyncRequest, pending *Pending[classic.SyncResult])
	serveHeartbeat(now time.Time, member classic.Identity, generation int32) error
	serveLeave(t *turn, who auth.Principal, members []classic.Identity) []error
}

func (r *registry) enqueueClassic(who auth.Principal, id string, bytes int, fail func(error), run func(*turn, classicServer)) {
	r.enqueue(call{who: who, operation: auth.Read, id: id, needsID: true, bytes: bytes, fail: fail, run: func(t *turn) {
		if server, ok := t.members.(classicServer); ok {
			run(t, server)
		} else {
			t.reject(fail, classic.ErrInconsistentProtocol)
		}
	}})
}

// Join handles a JoinGroup request, which waits for the group's next generation. It copies the request's bytes. With
// [classic.ErrMemberIDRequired], the result has the id to join with.
func (c *Coordinator) Join(who auth.Principal, id string, req classic.JoinRequest) *Pending[classic.JoinResult] {
	pending := newPending[classic.JoinResult]()
	fail := failJoin(pending, req.MemberID)
	if err := checkJoinLimits(req); err != nil {
		fail(err)
		return pending
	}
	req.Protocols = slices.Clone(req.Protocols)
	for i, p := range req.Protocols {
		req.Protocols[i].Metadata = bytes.Clone(p.Metadata)
	}
	c.groups.enqueueClassic(who, id, req.Bytes(), fail, func(t *turn, s classicServer) { s.serveJoin(t, who, req, pending) })
	return pending
}

// failJoin echoes the member's id along with an error.
func failJoin(pending *Pending[classic.JoinResult], id classic.MemberID) func(error) {
	return func(err error) { pending.resolve(classic.JoinResult{MemberID: id}, err) }
}

func checkJoinLimits(req classic.JoinRequest) error {
	if len(req.Protocols) > maxProtocols {
		return fmt.Errorf("%w: it offers %d protocols, and the limit is %d", ErrOverLimit, len(req.Protocols), maxProtocols)
	}
	longest := max(len(req.InstanceID), len(req.ProtocolType))
	for _, p := range req.Protocols {
		longest = max(longest, len(p.Name))
	}
	if longest > maxNameBytes {
		return fmt.Errorf("%w: it has a name of %d bytes, and the limit is %d", ErrOverLimit, longest, maxNameBytes)
	}
	return nil
}

// Sync handles a SyncGroup request, which waits for the leader's assignments. It copies the request's bytes.
func (c *Coordinator) Sync(who auth.Principal, id string, req classic.SyncRequest) *Pending[classic.SyncResult] {
	req.Assignments = maps.Clone(req.Assignments)
	for member, assignment := range req.Assignments {
		req.Assignments[member] = bytes.Clone(assignment)
	}
	pending := newPending[classic.SyncResult]()
	c.groups.enqueueClassic(who, id, req.Bytes(), pending.fail, func(t *turn, s classicServer) { s.serveSync(t, req, pending) })
	return pending
}

// Heartbeat renews a member's session.
func (c *Coordinator) Heartbeat(who auth.Principal, id string, member classic.Identity, generation int32) *Pending[struct{}] {
	pending := newPending[struct{}]()
	c.groups.enqueueClassic(who, id, 0, pending.fail, func(t *turn, s classicServer) {
		pending.resolve(struct{}{}, s.serveHeartbeat(t.now, member, generation))
	})
	return pending
}

// Leave removes members. The result has an error or nil for each.
func (c *Coordinator) Leave(who auth.Principal, id string, members []classic.Identity) *Pending[[]error] {
	pending := newPending[[]error]()
	c.groups.enqueueClassic(who, id, 0, pending.fail, func(t *turn, s classicServer) {
		pending.resolveWhenSaved(t, s.serveLeave(t, who, members), nil)
	})
	return pending
}

// classicGroup adapts a [classic.Group], and holds the requests that it has parked.
type classicGroup struct {
	*classic.Group
	parked     map[classic.Ticket]parkedRequest
	lastTicket classic.Ticket
	size       int // caches Group.Bytes, which visits every member; zero if unknown
}

// parkedRequest is a JoinGroup or SyncGroup request that is waiting. Exactly one of its functions is called.
type parkedRequest struct {
	answer func(classic.Reply)
	fail   func(error)
}

func newClassicGroup(machine *classic.Group) *classicGroup {
	return &classicGroup{Group: machine, parked: map[classic.Ticket]parkedRequest{}}
}

// park reserves memory for a request, and passes step the ticket under which the state machine will answer it.
func (g *classicGroup) park(t *turn, growth int, request parkedRequest, step func(classic.Ticket) classic.Effects) {
	if err := t.reserve(growth); err != nil {
		t.reject(request.fail, err)
		return
	}
	g.lastTicket++
	g.parked[g.lastTicket] = request
	g.apply(t, step(g.lastTicket))
}

// apply hands the effects of a step to the turn.
func (g *classicGroup) apply(t *turn, effects classic.Effects) {
	t.change.Snapshot, t.deadline, g.size = cmp.Or(effects.Save, t.change.Snapshot), effects.Wake, 0
	for _, reply := range effects.Replies {
		request := g.parked[reply.Ticket]
		delete(g.parked, reply.Ticket)
		t.whenSaved(func() { request.answer(reply) }, request.fail)
	}
}

func (g *classicGroup) serveJoin(t *turn, _ auth.Principal, req classic.JoinRequest, pending *Pending[classic.JoinResult]) {
	request := parkedRequest{fail: failJoin(pending, req.MemberID), answer: func(r classic.Reply) { pending.resolve(r.Join, r.Err) }}
	g.park(t, g.JoinGrowth(req), request, func(ticket classic.Ticket) classic.Effects { return g.Join(t.now, ticket, req, newNonce()) })
}

func (g *classicGroup) serveSync(t *turn, req classic.SyncRequest, pending *Pending[classic.SyncResult]) {
	request := parkedRequest{fail: pending.fail, answer: func(r classic.Reply) { pending.resolve(r.Sync, r.Err) }}
	g.park(t, g.SyncGrowth(req), request, func(ticket classic.Ticket) classic.Effects { return g.Sync(t.now, ticket, req) })
}

func (g *classicGroup) serveHeartbeat(now time.Time, member classic.Identity, generation int32) error {
	return g.Heartbeat(now, member, generation)
}

func (g *classicGroup) serveLeave(t *turn, _ auth.Principal, members []classic.Identity) []error {
	errs, effects := g.Leave(t.now, members)
	g.apply(t, effects)
	return errs
}

func (g *classicGroup) Bytes() int {
	if g.size == 0 {
		g.size = g.Group.Bytes()
	}
	return g.size
}

func (g *classicGroup) summarize(id string) Summary {
	return Summary{ID: id, Type: Classic, State: string(g.State()), ProtocolType: g.ProtocolType()}
}

func (g *classicGroup) snapshot() Snapshot                       { return Snapshot{Type: Classic, Classic: g.Describe()} }
func (g *classicGroup) expire(t *turn)                           { g.apply(t, g.Expire(t.now)) }
func (g *classicGroup) AdmitFetch(classic.MemberID, int32) error { return nil }

func (g *classicGroup) flush(t *turn) []slog.Attr {
	if s := t.change.Snapshot; s != nil && s.State != classic.CompletingRebalance {
		return []slog.Attr{slog.Any("state", s.State), slog.Any("generation", s.Generation), slog.Int("members", len(s.Members))}
	}
	return nil
}

func (g *classicGroup) failParked(err error) int {
	for _, request := range g.parked {
		request.fail(err)
	}
	return len(g.parked)
}

func (g *classicGroup) checkCommit(now time.Time, commit Commit) error {
	return g.AdmitCommit(now, commit.Identity, commit.Generation)
}

func (g *classicGroup) subscribed(*turn, auth.Principal) (func(topic string) bool, error) {
	group := g.Describe()
	if len(group.Members) > 0 && group.ProtocolType != consumer.ProtocolType {
		return nil, ErrNotEmpty // only the metadata of consumers can be read
	}
	return consumer.SubscribedIn(group), nil
}

// newNonce is random, in the shape of a UUID, as the end of Kafka's member ids is.
func newNonce() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // it cannot fail
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

package classic

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

// TestRandomHistories has confused clients send anything at any time, amid
// restarts and failed saves, and checks every step's effects.
func TestRandomHistories(t *testing.T) {
	assignments := 0
	for seed := range uint64(300) {
		h := &history{
			t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(0, 0),
			saved: Snapshot{State: Empty}, parked: map[Ticket]parked{}, announced: map[int32]bool{},
		}
		h.group = New(testConfig(time.Duration(seed%2)*3*time.Second, 4))
		for i := range 5 {
			h.clients = append(h.clients, &client{name: fmt.Sprint(i), Identity: Identity{InstanceID: pick(h, "", "", "x", "y")}})
		}
		for range 400 {
			h.step()
		}
		h.advance(time.Hour)
		if !h.group.Vacant() || !h.wake.IsZero() || len(h.parked) > 0 {
			h.fail("after an hour's silence: %s, waking at %v, %d parked", h.group.state, h.wake, len(h.parked))
		}
		assignments += h.assignments
	}
	if assignments < 1000 {
		t.Errorf("only %d assignments were handed out: the histories are too shallow", assignments)
	}
}

type history struct {
	t           *testing.T
	seed        uint64
	random      *rand.Rand
	group       *Group
	now, wake   time.Time
	saved       Snapshot
	clients     []*client
	tickets     Ticket
	parked      map[Ticket]parked
	announced   map[int32]bool // generations whose start a member may have heard of
	assignments int
}

func pick[T any](h *history, choices ...T) T { return choices[h.random.IntN(len(choices))] }

func (h *history) fail(format string, args ...any) {
	h.t.Helper()
	h.t.Fatalf("seed %d: %s", h.seed, fmt.Sprintf(format, args...))
}

func (h *history) park(c *client, command string) Ticket {
	h.tickets++
	h.parked[h.tickets] = parked{c, command}
	return h.tickets
}

func (h *history) step() {
	c := pick(h, h.clients...)
	switch roll := h.random.IntN(100); {
	case roll < 35:
		h.join(c)
	case roll < 65:
		req := SyncRequest{Identity: c.Identity, Generation: c.generation, Assignments: map[MemberID][]byte{}}
		for _, other := range h.clients {
			req.Assignments[other.MemberID] = fmt.Append(nil, h.tickets, other.MemberID)
		}
		h.apply(h.group.Sync(h.now, h.park(c, "sync"), req))
	case roll < 80:
		err := pick(h, h.group.Heartbeat, h.group.AdmitCommit)(h.now, c.Identity, c.generation)
		if err == nil && c.generation != h.saved.Generation {
			h.fail("generation %d was accepted in %d", c.generation, h.saved.Generation)
		}
		if wake := h.group.finish().Wake; wake.Before(h.wake) {
			h.fail("a heartbeat brought the next deadline forward")
		}
	case roll < 83:
		_, effects := h.group.Leave(h.now, []Identity{c.Identity})
		h.apply(effects)
	case roll < 86:
		c.MemberID = "" // the client restarts
	case roll < 87:
		h.restart()
	default:
		h.advance(pick(h, 0, time.Second, 3*time.Second, 7*time.Second))
	}
}

func (h *history) join(c *client) {
	req := JoinRequest{
		Identity: c.Identity, ClientID: c.name, ProtocolType: "consumer",
		SessionTimeout: pick(h, 6*time.Second, 20*time.Second), RebalanceTimeout: pick(h, 0, 5*time.Second, 30*time.Second),
		CanRetryWithID: pick(h, true, false), CanSkipAssignment: pick(h, true, false),
	}
	for name := range strings.FieldsSeq(pick(h, "p", "p", "p", "p q", "q p", "q q", "")) {
		req.Protocols = append(req.Protocols, Protocol{name, []byte(name)})
	}
	ticket := h.park(c, "join")
	h.apply(h.group.Join(h.now, ticket, req, fmt.Sprint(ticket)))
}

func (h *history) advance(by time.Duration) {
	end := h.now.Add(by)
	for steps := 0; due(h.wake, end); steps++ {
		if h.wake.Before(h.now) || steps > 1000 {
			h.fail("at %v the group asks to be woken at %v, for the %dth time", h.now, h.wake, steps)
		}
		h.now = h.wake
		h.apply(h.group.Expire(h.now))
	}
	h.now = end
}

func (h *history) restart() {
	clear(h.parked)
	h.group = Restore(h.group.config, h.saved, h.now)
	h.apply(h.group.Expire(h.now))
}

func (h *history) apply(effects Effects) {
	if save := effects.Save; save != nil {
		starts := save.State != Stable
		if save.Generation < h.saved.Generation || starts && h.announced[save.Generation] {
			h.fail("generation %d is saved after %d", save.Generation, h.saved.Generation)
		}
		failed := h.random.IntN(20) == 0
		if !failed || pick(h, true, false) { // a save that fails may still land
			h.saved = *save
		}
		if failed {
			h.restart()
			return
		}
		h.announced[save.Generation] = true
	}
	h.wake = effects.Wake
	for _, reply := range effects.Replies {
		h.deliver(reply)
	}
	if size := len(h.group.members.all) + len(h.group.pending); size > h.group.config.MaxMembers {
		h.fail("the group has grown to %d", size)
	}
}

func (h *history) deliver(reply Reply) {
	request, ok := h.parked[reply.Ticket]
	if !ok {
		h.fail("ticket %d is answered twice", reply.Ticket)
	}
	delete(h.parked, reply.Ticket)
	c := request.client
	switch {
	case request.command == "join" && errors.Is(reply.Err, ErrMemberIDRequired):
		c.MemberID = reply.Join.MemberID
	case request.command == "join" && reply.Err != nil:
		c.MemberID = ""
	case request.command == "join":
		c.MemberID, c.generation = reply.Join.MemberID, reply.Join.Generation
		supports := func(p Protocol) bool { return p.Name == reply.Join.Protocol }
		saved := func(m Member) bool { return m.ID == c.MemberID && slices.ContainsFunc(m.Protocols, supports) }
		if c.generation != h.saved.Generation || !slices.ContainsFunc(h.saved.Members, saved) {
			h.fail("%+v is told, but %+v is saved", reply.Join, h.saved)
		}
	case reply.Err == nil:
		h.assignments++
		saved := func(m Member) bool { return bytes.Equal(m.Assignment, reply.Sync.Assignment) }
		if h.saved.State != Stable || !slices.ContainsFunc(h.saved.Members, saved) {
			h.fail("%q is assigned, but %+v is saved", reply.Sync.Assignment, h.saved)
		}
	}
}

func TestMemberIDsAreShortText(t *testing.T) {
	for clientID, want := range map[string]MemberID{
		"app":                      "app-1",
		"a\x00b\xffc":              "abc-1",
		strings.Repeat("é", 16000): MemberID(strings.Repeat("é", 127) + "-1"),
	} {
		if got := newMemberID(JoinRequest{ClientID: clientID}, "1"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

package consumer

import (
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/internal/propertytest"
)

// fleet is consumers of both protocols, whose answers get lost, over topics that change.
type fleet struct {
	*world
	clients []*client // the last two are classic, and two of the others share an instance id
}

const firstClassicClient = 4

func topicNames() *rapid.Generator[string] { return rapid.SampledFrom([]string{"x", "y", "z"}) }

func TestNoPartitionHasTwoOwnersAndTheGroupConverges(t *testing.T) {
	propertytest.Check(t, func(t *rapid.T) {
		f := &fleet{world: newWorld()}
		f.setTopic("x", 6)
		for i, instance := range []string{"", "", "host", "host", "", ""} {
			who := classic.Identity{MemberID: classic.MemberID(rune('a' + i)), InstanceID: instance}
			f.clients = append(f.clients, &client{Identity: who, Subscription: Subscription{Names: []string{"x"}}})
		}
		someone := func(t *rapid.T) int { return rapid.IntRange(0, len(f.clients)-1).Draw(t, "client") }
		poll := func(t *rapid.T) { f.poll(someone(t), rapid.IntRange(0, 4).Draw(t, "luck") == 4) }
		t.Repeat(map[string]func(*rapid.T){
			"poll": poll, "poll again": poll, "poll more": poll, "poll on": poll,
			"subscribe": func(t *rapid.T) {
				c := f.clients[someone(t)]
				c.Names = NormalizeNames(rapid.SliceOfN(topicNames(), 0, 3).Draw(t, "names"))
				c.Pattern = rapid.SampledFrom([]string{"", "", "[yz]"}).Draw(t, "pattern")
				c.assignor = rapid.SampledFrom([]Assignor{Uniform, Range}).Draw(t, "assignor")
			},
			"leave": func(t *rapid.T) { f.leave(f.clients[someone(t)]) },
			"topic": func(t *rapid.T) {
				f.setTopic(topicNames().Draw(t, "name"), rapid.Int32Range(0, 9).Draw(t, "partitions"))
			},
			"advance": func(t *rapid.T) { f.advance(time.Duration(rapid.IntRange(1, 30).Draw(t, "seconds")) * time.Second) },
			"restart": func(*rapid.T) { f.restart() },
			"":        f.check,
		})
		// A static member that missed its first answer is shut out for a session.
		for range 10 {
			f.advance(testSession / 3)
			f.check(t)
			for i := range f.clients {
				f.poll(i, false)
				f.check(t)
			}
		}
		f.checkConverged(t)
	})
}

func (f *fleet) poll(i int, lost bool) {
	c := f.clients[i]
	if i < firstClassicClient {
		if result, err := f.heartbeat(c.request()); !lost || err != nil {
			c.apply(result)
		}
		return
	}
	err := f.Classic.Heartbeat(f.now, c.Identity, c.epoch)
	if err != nil && !errors.Is(err, classic.ErrRebalancing) {
		c.owned = nil
	}
	// It rejoins when told to, when it has a new subscription, and when it missed its assignment.
	if err != nil || !slices.Equal(f.members.ByID[c.MemberID].Subscription.Names, c.Names) || c.unsynced {
		if f.join(c) == nil && !lost {
			_ = f.sync(c)
		}
	}
}

func (f *fleet) leave(c *client) {
	req := HeartbeatRequest{Identity: c.Identity, Epoch: LeaveEpoch}
	if c.InstanceID != "" {
		req.Epoch = PauseEpoch
	}
	result, _ := f.heartbeat(req)
	c.apply(result)
}

func (f *fleet) check(t *rapid.T) {
	f.save()
	if is, saved := f.Describe(), f.snapshot(); is.Header != saved.Header ||
		!slices.EqualFunc(is.Members, saved.Members, func(a, b Member) bool { return a.equal(b) }) {
		t.Fatalf("what was saved is not the group:\n%s", cmp.Diff(is, saved))
	}
	owners := map[partitionKey]classic.MemberID{}
	for _, c := range f.clients {
		if f.members.ByID[c.MemberID] == nil {
			c.owned = nil // a client whose session has ended stops by its own clock
		}
		for _, p := range c.owned {
			if other, owned := owners[p.key()]; owned {
				t.Fatalf("%s and %s both read %+v", other, c.MemberID, p)
			}
			owners[p.key()] = c.MemberID
		}
	}
	fresh := &world{Group: Restore(f.Classic.config, f.snapshot(), f.now), known: f.known}
	fresh.refresh()
	if fresh.Bytes() != f.Bytes() || fresh.Subscriptions.hash != f.Subscriptions.hash || !maps.Equal(fresh.members.held, f.members.held) {
		t.Fatalf("the running sums have drifted: %d bytes, and %d afresh", f.Bytes(), fresh.Bytes())
	}
}

func (f *fleet) checkConverged(t *rapid.T) {
	owned := 0
	for _, c := range f.clients {
		m := f.members.ByID[c.MemberID]
		if m != nil && !slices.Equal(c.owned.since(0), m.Target) {
			t.Fatalf("%s has %s, and its target is %s", m.ID, show(c.owned), show(m.Target))
		}
		owned += len(c.owned)
	}
	if f.State() != Stable || owned != f.Subscriptions.partitions {
		t.Fatalf("the group is %s, and reads %d of %d partitions", f.State(), owned, f.Subscriptions.partitions)
	}
	for i := range f.clients {
		f.poll(i, false)
		if f.save() != nil {
			t.Fatalf("a steady heartbeat of client %d wrote something", i)
		}
	}
}

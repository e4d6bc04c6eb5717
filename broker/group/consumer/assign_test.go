package consumer

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/internal/propertytest"
)

func (w *world) add(t rapid.TB, id int, names ...string) {
	c := client{Identity: classic.Identity{MemberID: classic.MemberID(fmt.Sprint(id))}, Subscription: Subscription{Names: NormalizeNames(names)}}
	if _, err := w.heartbeat(c.request()); err != nil {
		t.Fatal(err)
	}
}

func TestUniformTargetsAreWholeAndLevel(t *testing.T) {
	propertytest.Check(t, func(t *rapid.T) {
		w := newWorld()
		for range 12 {
			w.setTopic(topicNames().Draw(t, "name"), rapid.Int32Range(0, 30).Draw(t, "partitions"))
			w.add(t, rapid.IntRange(0, 5).Draw(t, "member"), rapid.SliceOfN(topicNames(), 0, 3).Draw(t, "names")...)
			var all Assignment
			for _, m := range w.members.ByID {
				all = append(all, m.Target...)
				if _, stray := m.Target.split(m.shared.covers); len(stray) > 0 {
					t.Fatalf("%s did not ask for %s", m.ID, show(stray))
				}
				for _, other := range w.members.ByID {
					if len(m.Target) > len(other.Target)+1 && slices.ContainsFunc(m.Target, other.shared.covers) {
						t.Fatalf("%s has %s, and %s only %s", m.ID, show(m.Target), other.ID, show(other.Target))
					}
				}
			}
			if len(all) != w.Subscriptions.partitions || len(NewAssignment(all)) != len(all) {
				t.Fatalf("the targets are %s, of %d partitions", show(all), w.Subscriptions.partitions)
			}
		}
	})
}

func TestUniformMovesOnlyWhatANewMemberNeeds(t *testing.T) {
	w := newWorld()
	w.members.limit = 100
	w.setTopic("x", 77)
	w.setTopic("y", 23)
	for n := 1; n <= 100; n++ {
		before := w.Describe()
		w.add(t, n, "x", "y")
		moved := 0
		for _, m := range before.Members {
			_, lost := m.Target.split(w.members.ByID[m.ID].Target.has)
			moved += len(lost)
		}
		if n > 1 && moved != 100/n {
			t.Fatalf("member %d moved %d partitions", n, moved)
		}
	}
}

// crowd joins members within half a second, each with some of 100 topics.
func crowd(t testing.TB, members int, subscription func(member int) (first, count int)) *world {
	w := newWorld()
	w.members.limit = members
	var names []string
	for i := range 100 {
		names = append(names, fmt.Sprintf("t%02d", i))
		w.setTopic(names[i], 500)
	}
	for i := range members {
		first, count := subscription(i)
		w.add(t, i, names[first:min(first+count, len(names))]...)
		w.now = w.now.Add(time.Second / 2 / time.Duration(members))
	}
	return w
}

func TestALargeGroupIsAssignedOnceASecond(t *testing.T) {
	w := crowd(t, 1000, func(int) (int, int) { return 0, 10 })
	if w.rebalancer.assignmentEpoch != firstEpoch+1 || w.State() != Assigning {
		t.Fatalf("the group is %s, and was assigned at epoch %d", w.State(), w.rebalancer.assignmentEpoch)
	}
	w.now = w.now.Add(time.Second / 2)
	w.add(t, 7, w.members.ByID["7"].Subscription.Names...)
	if got := len(w.members.ByID["7"].Target); got != 5 || w.State() != Reconciling {
		t.Fatalf("the group is %s, and a member's target has %d partitions", w.State(), got)
	}
}

// BenchmarkAssign shares 50,000 partitions, most of which one member has, among 5,000.
func BenchmarkAssign(b *testing.B) {
	for name, subscription := range map[string]func(int) (int, int){
		"same":      func(int) (int, int) { return 0, 100 },
		"different": func(member int) (int, int) { return member % 100, 100 - member/100 },
	} {
		var members []*member
		for _, m := range crowd(b, 5000, subscription).members.ByID {
			members = append(members, m)
		}
		for assignor, assign := range map[Assignor]func([]*member, []*pool) [][]Partition{Uniform: assignUniformly, Range: assignRanges} {
			b.Run(name+"-"+string(assignor), func(b *testing.B) {
				for b.Loop() {
					assign(members, poolsOf(members))
				}
			})
		}
	}
}

func TestAPatternMatchesWholeNames(t *testing.T) {
	for pattern, want := range map[string]string{"a": "a", "a|ab": "a ab", "a.*?": "a ab abc", `\Qab`: "ab", "b": ""} {
		matches, err := Matcher(pattern)
		if err != nil {
			t.Fatal(err)
		}
		got := slices.DeleteFunc([]string{"a", "ab", "abc"}, func(name string) bool { return !matches(name) })
		if strings.Join(got, " ") != want {
			t.Errorf("%s matches %v, want %s", pattern, got, want)
		}
	}
	for _, pattern := range []string{"a)(b", strings.Repeat("a{1000}b", 100)} {
		if _, err := Matcher(pattern); !errors.Is(err, ErrInvalidPattern) {
			t.Errorf("%.20s gives %v", pattern, err)
		}
	}
}

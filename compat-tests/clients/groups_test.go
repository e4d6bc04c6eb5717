package clients

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const (
	groupName       = "billing"
	groupTopic      = "invoices"
	groupPartitions = 4
	recordsPerRound = 25 // in each partition
)

// TestGroups leaves assignors, timers and commits to each client's defaults.
func TestGroups(t *testing.T) {
	t.Parallel()
	onEachClient(t, func(t *testing.T, c client) {
		var running sync.WaitGroup
		for _, p := range c.protocols() {
			running.Go(func() { t.Run(string(p), func(t *testing.T) { testGroup(t, c, p) }) })
		}
		running.Wait()
	})
}

func testGroup(t *testing.T, c client, p protocol) {
	g := &groupRun{t: t, node: startNode(t), client: c, protocol: p}
	newTopic(t, g.node, groupTopic, groupPartitions)
	admin := connect(t, c, g.node.Kafka)

	first := g.join()
	g.round("one member", first)
	second := g.join()
	g.round("a second has joined", first, second)
	g.inspect(admin)
	second.leave()
	g.round("the second has left", first)
	g.checkEachReadOnce("before the crash", 0, first, second)

	g.node.Crash()
	g.node.Start()
	g.round("the node has crashed", first)
	first.leave()
	checktest.Equal(t, "commits", g.commits(referenceClient(t, g.node)), g.ends())

	// These are written first, so that a member that began at the end would miss them.
	committed := g.end
	g.write()
	g.node.Restart()
	third := g.join()
	g.round("a new member after a restart", third)
	third.leave()
	g.checkEachReadOnce("after a restart", committed, third)
	checktest.Equal(t, "commits after a restart", g.commits(referenceClient(t, g.node)), g.ends())

	g.dismantle(connect(t, c, g.node.Kafka))
}

type groupRun struct {
	t        *testing.T
	node     *harness.Node
	client   client
	protocol protocol
	end      int64 // of each partition
}

func (g *groupRun) join() member {
	return g.client.join(g.t, g.node.Kafka, groupTopic, groupName, g.protocol)
}

func (g *groupRun) write() {
	fill(g.t, g.node, groupTopic, groupPartitions, recordsPerRound)
	g.end += recordsPerRound
}

// round waits until the group has settled, and writes to each partition. Then
// every new record must be read, and as many by each member.
func (g *groupRun) round(when string, members ...member) {
	g.t.Helper()
	observer := referenceClient(g.t, g.node)
	harness.Eventually(g.t, func() error {
		described := observer.ask(request{Call: describeGroup, Group: groupName})
		if !settled(described, len(members)) {
			return fmt.Errorf("%s: the group is %+v", when, described)
		}
		return nil
	})
	from := g.end
	g.write()
	harness.Eventually(g.t, func() error {
		for i, m := range members {
			if count := len(g.timesRead(from, m)); count != groupPartitions*recordsPerRound/len(members) {
				return fmt.Errorf("%s: member %d has read %d of the new records", when, i+1, count)
			}
		}
		return nil
	})
	checktest.Equal(g.t, when+": new records read", len(g.timesRead(from, members...)), groupPartitions*recordsPerRound)
}

// settled reports whether a stable group's members share all the partitions evenly.
func settled(group answer, members int) bool {
	uneven := slices.ContainsFunc(group.Shares, func(share []int32) bool { return len(share) != groupPartitions/members })
	owned := slices.Sorted(slices.Values(slices.Concat(group.Shares...)))
	return strings.EqualFold(group.State, "Stable") && !uneven && slices.Equal(owned, []int32{0, 1, 2, 3})
}

type position struct {
	Partition int32
	Offset    int64
}

// timesRead counts how often the members have read each record from an offset on.
func (g *groupRun) timesRead(from int64, members ...member) map[position]int {
	times := map[position]int{}
	for _, m := range members {
		for line := range strings.Lines(m.read()) {
			if !strings.HasSuffix(line, "\n") {
				break // it is still being written
			}
			var at position
			_, err := fmt.Sscan(line, &at.Partition, &at.Offset)
			checktest.NoError(g.t, err)
			if at.Offset >= from {
				times[at]++
			}
		}
	}
	return times
}

// checkEachReadOnce requires that the members have read all from an offset on, and nothing else.
func (g *groupRun) checkEachReadOnce(when string, from int64, members ...member) {
	g.t.Helper()
	want := map[position]int{}
	for partition := range int32(groupPartitions) {
		for offset := from; offset < g.end; offset++ {
			want[position{partition, offset}] = 1
		}
	}
	checktest.Equal(g.t, "times read "+when, g.timesRead(0, members...), want)
}

func (g *groupRun) ends() map[int32]int64 {
	return map[int32]int64{0: g.end, 1: g.end, 2: g.end, 3: g.end}
}

// commits leaves out the -1 that some clients give for a partition with none.
func (g *groupRun) commits(c connection) map[int32]int64 {
	g.t.Helper()
	offsets := c.do(request{Call: listOffsets, Group: groupName, Topic: groupTopic}).Offsets
	maps.DeleteFunc(offsets, func(_ int32, offset int64) bool { return offset == -1 })
	return offsets
}

// inspect makes the client's admin calls on a settled group of two.
func (g *groupRun) inspect(admin connection) {
	g.t.Helper()
	listed, err := kadm.NewClient(newFranz(g.t, g.node.Kafka)).ListGroupsByType(harness.Context(g.t), []string{string(g.protocol)})
	checktest.NoError(g.t, err)
	checktest.Equal(g.t, "groups of the protocol", listed.Groups(), []string{groupName})

	if g.client.has(listGroups) {
		checktest.Equal(g.t, "groups", admin.do(request{Call: listGroups}).Names, []string{groupName})
	}
	if g.client.has(describeGroup) {
		if described := admin.do(request{Call: describeGroup, Group: groupName}); !settled(described, 2) {
			g.t.Fatalf("the client describes the group as %+v", described)
		}
	}
	if g.client.has(deleteOffset) {
		admin.refused(request{Call: deleteOffset, Group: groupName, Topic: groupTopic}, kerr.GroupSubscribedToTopic)
	}
	if g.client.has(deleteGroup) {
		admin.refused(request{Call: deleteGroup, Group: groupName}, kerr.NonEmptyGroup)
	}
}

// dismantle makes the client's admin calls on a group that all have left.
func (g *groupRun) dismantle(admin connection) {
	g.t.Helper()
	observer, want := referenceClient(g.t, g.node), g.ends()
	checktest.Equal(g.t, "the group's state", observer.do(request{Call: describeGroup, Group: groupName}).State, "Empty")
	if g.client.has(listOffsets) {
		checktest.Equal(g.t, "commits as the client lists them", g.commits(admin), want)
	}
	if g.client.has(alterOffset) {
		want[0] = 7
		admin.do(request{Call: alterOffset, Group: groupName, Topic: groupTopic, Offset: want[0]})
		checktest.Equal(g.t, "commits with one altered", g.commits(observer), want)
	}
	if g.client.has(deleteOffset) {
		delete(want, 0)
		admin.do(request{Call: deleteOffset, Group: groupName, Topic: groupTopic})
		checktest.Equal(g.t, "commits with one deleted", g.commits(observer), want)
	}
	if g.client.has(deleteGroup) {
		admin.do(request{Call: deleteGroup, Group: groupName})
		checktest.Equal(g.t, "groups left", len(observer.do(request{Call: listGroups}).Names), 0)
		admin.refused(request{Call: deleteGroup, Group: groupName}, kerr.GroupIDNotFound)
	}
}

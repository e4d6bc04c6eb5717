package compat

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const (
	groupName       = "billing"
	groupTopic      = "invoices"
	groupPartitions = 4
	recordsPerRound = 25 // in each partition
)

// member is a running consumer of any client.
type member struct {
	// story has a line for each event so far: "assigned PARTITION",
	// "revoked PARTITION" or "read PARTITION OFFSET".
	story func() string
	// leave commits and leaves, as the client does when it is closed.
	leave func()
}

type joinFunc func(testing.TB, *harness.Node) member

// TestGroups leaves commits and rebalances to each client's defaults: eager for
// kcat and Java, cooperative for franz-go and for Java beside it.
func TestGroups(t *testing.T) {
	t.Parallel()
	for name, clients := range map[string][2]joinFunc{
		"kcat":              {joinKcat, joinKcat},
		"franz-go":          {joinFranz, joinFranz},
		"java":              {joinJava, joinJava},
		"franz-go and java": {joinFranz, joinJava},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			harness.OnEachStore(t, func(t *testing.T, store harness.Store) { testGroup(t, store, clients[0], clients[1]) })
		})
	}
}

func testGroup(t *testing.T, store harness.Store, joinFirst, joinSecond joinFunc) {
	node := harness.StartNode(t, store)
	createTopic(t, node, groupTopic, groupPartitions)
	g := &groupRun{t: t, node: node}

	first := g.join(joinFirst)
	g.round("one member", first)
	second := g.join(joinSecond)
	g.round("a second has joined", first, second)

	node.Crash()
	node.Start()
	g.round("the node has crashed under both", first, second)
	first.leave()
	g.round("the first has left", second)
	second.leave()

	node.Restart()
	g.checkCommits()
	third := g.join(joinFirst)
	g.round("a new member resumes after a restart", third)
	third.leave()
	g.checkCommits()
}

type groupRun struct {
	t        *testing.T
	node     *harness.Node
	everyone []member // also those who have left
	end      int64    // of each partition
}

func (g *groupRun) join(join joinFunc) member {
	g.everyone = append(g.everyone, join(g.t, g.node))
	return g.everyone[len(g.everyone)-1]
}

// round waits until the members share the partitions evenly, and writes to each.
// Then the group must have read every record so far, exactly once.
func (g *groupRun) round(when string, members ...member) {
	g.t.Helper()
	harness.Eventually(g.t, func() error {
		var shares [][]int
		for _, m := range members {
			owned, _ := replay(m.story())
			shares = append(shares, owned)
		}
		uneven := slices.ContainsFunc(shares, func(share []int) bool { return len(share) != groupPartitions/len(members) })
		if uneven || len(slices.Compact(slices.Sorted(slices.Values(slices.Concat(shares...))))) != groupPartitions {
			return fmt.Errorf("%s: the members own %v", when, shares)
		}
		return nil
	})

	var records []*kgo.Record
	for i := range int32(groupPartitions * recordsPerRound) {
		records = append(records, &kgo.Record{Topic: groupTopic, Partition: i % groupPartitions, Value: []byte(when)})
	}
	producer := newFranz(g.t, g.node, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	checktest.NoError(g.t, producer.ProduceSync(harness.Context(g.t), records...).FirstErr())
	g.end += recordsPerRound

	var want [groupPartitions][]int64
	for partition := range want {
		for offset := range g.end {
			want[partition] = append(want[partition], offset)
		}
	}
	harness.Eventually(g.t, func() error {
		if diff := cmp.Diff(want, g.offsetsRead()); diff != "" {
			return fmt.Errorf("%s: offsets read (-want +got):\n%s", when, diff)
		}
		return nil
	})
}

func (g *groupRun) offsetsRead() (all [groupPartitions][]int64) {
	for _, m := range g.everyone {
		_, read := replay(m.story())
		for partition := range all {
			all[partition] = append(all[partition], read[partition]...)
			slices.Sort(all[partition])
		}
	}
	return all
}

func (g *groupRun) checkCommits() {
	g.t.Helper()
	fetched, err := newAdmin(g.t, g.node).FetchOffsets(harness.Context(g.t), groupName)
	checktest.NoError(g.t, err)
	checktest.NoError(g.t, fetched.Error())
	committed := make([]int64, groupPartitions)
	for partition, commit := range fetched[groupTopic] {
		committed[partition] = commit.At
	}
	checktest.Equal(g.t, "committed offsets", committed, slices.Repeat([]int64{g.end}, groupPartitions))
}

// replay returns the partitions that a member owns, and the offsets that it has read.
func replay(story string) (owned []int, read [groupPartitions][]int64) {
	owns := map[int]bool{}
	for line := range strings.Lines(story[:strings.LastIndex(story, "\n")+1]) {
		words := strings.Fields(line)
		partition, _ := strconv.Atoi(words[1])
		switch words[0] {
		case "assigned":
			owns[partition] = true
		case "revoked":
			delete(owns, partition)
		case "read":
			offset, _ := strconv.ParseInt(words[2], 10, 64)
			read[partition] = append(read[partition], offset)
		}
	}
	return slices.Sorted(maps.Keys(owns)), read
}

func joinJava(t testing.TB, node *harness.Node) member {
	cmd := java(t, node, "member", groupTopic, groupName)
	input, err := cmd.StdinPipe()
	checktest.NoError(t, err)
	process := harness.Start(t, cmd)
	return member{story: process.Stdout, leave: func() {
		checktest.NoError(t, input.Close())
		checktest.Equal(t, "Java's exit code", process.Wait(), 0)
	}}
}

func joinKcat(t testing.TB, node *harness.Node) member {
	// -E keeps kcat running while the node is down.
	process := harness.Start(t, kcatCommand(t, node,
		"-G", groupName, "-E", "-u", "-X", "auto.offset.reset=earliest", "-f", "read %p %o\n", groupTopic))
	rebalance := regexp.MustCompile(`rebalanced \(.*\): (assigned|revoked): (.*)\n`)
	number := regexp.MustCompile(`\d+`)
	return member{
		story: func() string {
			var story strings.Builder
			for _, event := range rebalance.FindAllStringSubmatch(process.Stderr(), -1) {
				for _, partition := range number.FindAllString(event[2], -1) {
					fmt.Fprintln(&story, event[1], partition)
				}
			}
			return story.String() + process.Stdout()
		},
		leave: func() { checktest.Equal(t, "kcat's exit code", process.Terminate(), 0) },
	}
}

func joinFranz(t testing.TB, node *harness.Node) member {
	var mu sync.Mutex
	var story strings.Builder
	tell := func(format string, args ...any) {
		mu.Lock()
		defer mu.Unlock()
		fmt.Fprintf(&story, format, args...)
	}
	tellEach := func(event string, partitions map[string][]int32) {
		for _, partition := range partitions[groupTopic] {
			tell("%s %d\n", event, partition)
		}
	}
	client := newFranz(t, node, kgo.ConsumerGroup(groupName), kgo.ConsumeTopics(groupTopic),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, gained map[string][]int32) { tellEach("assigned", gained) }),
		kgo.OnPartitionsLost(func(_ context.Context, _ *kgo.Client, lost map[string][]int32) { tellEach("revoked", lost) }),
		kgo.OnPartitionsRevoked(func(ctx context.Context, client *kgo.Client, revoked map[string][]int32) {
			// This hook replaces the default one, which commits.
			if err := client.CommitUncommittedOffsets(ctx); err != nil {
				t.Errorf("commit before a rebalance: %v", err)
			}
			tellEach("revoked", revoked)
		}))
	go func() {
		for ctx := t.Context(); ctx.Err() == nil; {
			fetches := client.PollFetches(ctx)
			if fetches.IsClientClosed() {
				return
			}
			fetches.EachRecord(func(r *kgo.Record) { tell("read %d %d\n", r.Partition, r.Offset) })
		}
	}()
	return member{leave: client.Close, story: func() string {
		mu.Lock()
		defer mu.Unlock()
		return story.String()
	}}
}

package cluster

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/compat-tests/harness"
)

var (
	firstSeed  = flag.Uint64("seed", 1, "the seed of the first run of random faults")
	faultsLast = flag.Duration("faults", 2*time.Minute, "how long random faults go on, in all")
	faultsLog  = flag.String("log", string(twoLanes), "the log in runs of random faults: lanes, bucket, postgres, or each in turn")
	destroys   = flag.Uint64("destroy", 4, "end a run of random faults by destroying Postgres if its seed is a multiple of this; 0 for never")
)

// longestRun keeps a history small enough to read.
const longestRun = 4 * time.Minute

// inexcusable is in what a node says. No fault here harms what is stored, or is a reason to give up.
var inexcusable = regexp.MustCompile(`panic|fatal error|damaged|does not match the storage|abandon-log|the node has stopped`)

func TestRandomFaults(t *testing.T) {
	t.Parallel()
	lasts := min(*faultsLast/2, longestRun)
	for seed, left := *firstSeed, *faultsLast; left > 0; seed, left = seed+1, left-lasts {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { runRandomFaults(t, seed, lasts) })
	}
}

func runRandomFaults(t *testing.T, seed uint64, lasts time.Duration) {
	form := logForm(*faultsLog)
	if form == "each" {
		form = logForms[seed/3%3] // seed%3 says whether a node is spared
	} else if !slices.Contains(logForms, form) {
		t.Fatalf("-log must be each, or one of %q", logForms)
	}
	n := newNemesis(t, seed, form)
	before := holdingsOf(t, n.Nodes)
	n.load = startLoad(t, n.Cluster)
	endJava := n.load.addJava()
	defer n.hearAll()

	atFirst := n.load.lanes.total()
	n.wreak(lasts)
	form.wantLanesUsed(t, n.load.lanes.total().minus(atFirst))
	n.endureOneFault()
	t.Log("faults: ", n.counts)

	if *destroys > 0 && seed%*destroys == 0 {
		n.load.awaitProgress()
		endJava()
		loss := n.load.losePostgres(form, pick(n.dice, endings...))
		n.hearAll()
		n.load.verifyRestored(form, loss)
		return
	}
	n.load.end()
	awaitNoLeftovers(t, n.Nodes, before)
	n.hearAll()
	n.load.verify()
}

// A nemesis has a cluster whose every connection goes through a link.
type nemesis struct {
	*harness.Cluster
	t    *testing.T
	dice *rand.Rand
	load *load

	// spared is a node that is never ended, so that its leaks add up, or nil.
	spared *harness.Node
	// links has each under the kind of what it leads to.
	links map[string][]*harness.Link
	// struck has the cure of each thing that is ailing.
	struck map[any]cure
	heard  map[*harness.Process]int
	counts map[string]int
}

type cure struct {
	due   time.Time
	apply func()
}

func newNemesis(t *testing.T, seed uint64, form logForm) *nemesis {
	n := &nemesis{
		Cluster: harness.NewCluster(t), t: t, dice: rand.New(rand.NewPCG(seed, 0)),
		links: map[string][]*harness.Link{}, struck: map[any]cure{}, heard: map[*harness.Process]int{}, counts: map[string]int{},
	}
	var logURL string
	if form == inPostgres { // all must know the log's store by one name
		logURL = n.through("the log", n.Postgres.URL("pico"), n.Postgres.Address)
	}
	for id := range 3 {
		node := n.NewNode(id+1, busyFlags...)
		node.MetaURL, node.Store.URL = n.through("Postgres", node.MetaURL, n.Postgres.Address), n.through("MinIO", node.Store.URL, n.MinIO.Address)
		node.Flags = append(node.Flags, "--kafka-advertise", n.through("Kafka", node.Kafka, node.Kafka), "--http-address", n.through("HTTP", "http://"+node.HTTP, node.HTTP))
		node.Flags = append(node.Flags, form.flags(node.Store.URL, logURL)...)
		n.Nodes = append(n.Nodes, node)
		node.Launch()
	}
	if n.AwaitBalanced(); seed%3 == 1 {
		n.spared = n.Nodes[0]
	}
	return n
}

// through puts a new link's address into a URL.
func (n *nemesis) through(kind, url, address string) string {
	link := harness.StartLink(n.t, address)
	n.links[kind] = append(n.links[kind], link)
	return strings.Replace(url, address, link.Address, 1)
}

func pick[T any](dice *rand.Rand, among ...T) T { return among[dice.IntN(len(among))] }

func (n *nemesis) upTo(most time.Duration) time.Duration {
	return time.Duration(n.dice.Int64N(int64(most)))
}

// wreak lets faults overlap, and returns when the cluster has come back from the last.
func (n *nemesis) wreak(lasts time.Duration) {
	next := time.Now()
	for end := next.Add(lasts); time.Now().Before(end) || len(n.struck) > 0; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(next) && next.Before(end) {
			n.strike()
			next = time.Now().Add(n.upTo(time.Duration(pick(n.dice, 1, 5, 10)) * time.Second))
		}
		for what, c := range n.struck {
			if time.Now().After(c.due) {
				delete(n.struck, what)
				c.apply()
			}
		}
		n.supervise()
	}
	until(n.t, "every node is ready", func() bool {
		n.supervise()
		return !slices.ContainsFunc(n.Nodes, func(node *harness.Node) bool { return node.AskAdmin("/ready", new(struct{})) != nil })
	})
	n.AwaitBalanced()
}

// endureOneFault has every client make progress while a fault lasts that must not stop them.
func (n *nemesis) endureOneFault() {
	if n.dice.IntN(3) == 0 {
		n.note("each node", "has its connections to Postgres hang")
		for _, link := range n.links["Postgres"] {
			link.Strand()
		}
		n.load.awaitProgress()
		return
	}
	id, state := n.dice.IntN(len(n.Nodes)), pick(n.dice, harness.Cut, harness.Stalled, harness.Mute)
	n.note(fmt.Sprint("node ", id+1), fmt.Sprint("has a ", state, " link for MinIO until all clients go on"))
	link := n.links["MinIO"][id]
	link.Set(state)
	awaitTakenOver(n.t, n.Nodes[id])
	n.load.awaitProgress()
	link.Set(harness.Clear)
	n.AwaitBalanced()
}

func (n *nemesis) strike() {
	id := n.dice.IntN(len(n.Nodes))
	node, name := n.Nodes[id], fmt.Sprint("node ", id+1)
	switch kind := n.dice.IntN(100); {
	case kind < 28 && (node == n.spared || n.spared != nil && kind < 3):
	case kind < 3:
		for _, node := range n.Nodes {
			n.afflict(node, "each node", "is killed", node.Kill, func() {})
		}
	case kind < 21:
		n.afflict(node, name, "is killed", node.Kill, func() {})
	case kind < 28:
		n.afflict(node, name, "is stopped", func() { _ = node.AskToStop() }, func() { node.Kill() })
	case kind < 42:
		n.afflict(node, name, "is frozen", func() { node.Freeze(true) }, func() { node.Freeze(false) })
	case kind < 45:
		n.afflict(n.Postgres, "Postgres", "crashes", n.Postgres.Crash, n.Postgres.Start)
	case kind < 48:
		n.afflict(n.MinIO, "MinIO", "is killed", n.MinIO.Kill, n.MinIO.Start)
	case kind < 60:
		p := pick(n.dice, partitions...)
		n.note(name, "is given a shard")
		go send(n.load.web, pick(n.dice, n.Nodes...).Admin, "POST /admin/transfer", fmt.Sprintf(`{"stream":%q,"partition":%d,"toNode":%d}`, p.topic, p.index, id+1)) //nolint:errcheck // it may be refused
	default:
		to := pick(n.dice, append(slices.Sorted(maps.Keys(n.links)), "Postgres", "Postgres", "MinIO")...)
		link, state := n.links[to][id%len(n.links[to])], pick(n.dice, harness.Cut, harness.Slow, harness.Stalled, harness.Mute)
		// What it has held back either arrives late, or never.
		last := pick(n.dice, harness.Clear, harness.Cut)
		n.afflict(link, name, fmt.Sprint("has a ", state, " link for ", to), func() { link.Set(state) }, func() {
			link.Set(last)
			link.Set(harness.Clear)
		})
	}
}

// afflict spares what is ailing already.
func (n *nemesis) afflict(what any, name, how string, harm, heal func()) {
	lasts := n.upTo(time.Duration(pick(n.dice, 2, 12)) * time.Second)
	if _, ailing := n.struck[what]; !ailing {
		n.note(name, how)
		harm()
		n.struck[what] = cure{time.Now().Add(lasts), func() {
			heal()
			n.load.history.Note("%s no longer %s", name, how)
		}}
	}
}

func (n *nemesis) note(name, how string) {
	n.load.history.Note("%s %s", name, how)
	n.counts[strings.TrimRight(name, " 123")+" "+how]++
}

// supervise starts the nodes that have ended, as a service manager does.
func (n *nemesis) supervise() {
	for id, node := range n.Nodes {
		running := node.Running()
		n.hear(id)
		if _, ailing := n.struck[node]; !ailing && !running {
			node.Launch()
		}
	}
}

func (n *nemesis) hearAll() {
	for id := range n.Nodes {
		n.hear(id)
	}
}

// hear puts what a node has said into the history.
func (n *nemesis) hear(id int) {
	process := n.Nodes[id].Process
	said := process.Stderr()[n.heard[process]:]
	n.heard[process] += len(said)
	for line := range strings.Lines(said) {
		if n.load.history.Note("node %d says %s", id+1, strings.TrimSpace(line)); inexcusable.MatchString(line) {
			n.t.Errorf("node %d says %s", id+1, line)
		}
	}
}

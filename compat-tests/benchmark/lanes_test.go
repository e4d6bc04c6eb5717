//go:build linux

package benchmark

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
)

const (
	// defaultBudget is the default of --wal-budget, in bytes a second.
	defaultBudget = 16 * mebibyte
	// laneRun is how long a workload is measured. A bound in bytes would not do: the rates differ a hundredfold.
	laneRun = 10 * time.Second
)

// A site is a Postgres with its default settings and a modelled S3, for nodes that are given their two URLs.
type site struct {
	*harness.Cluster
	t     testing.TB
	model *modelledS3
	link  *harness.Link // if set, a node reaches Postgres through it
}

func newSite(t testing.TB) site {
	model := startModelledS3(t)
	return site{Cluster: harness.NewClusterOn(t, model.Store), t: t, model: model}
}

// newLinkedSite is for counting the bytes that reach Postgres, or for delaying them.
func newLinkedSite(t testing.TB, roundTrip time.Duration) site {
	s := newSite(t)
	s.link = harness.StartDistantLink(t, s.Postgres.Address, roundTrip)
	return s
}

func (s site) throughLink(url string) string {
	if s.link == nil {
		return url
	}
	return strings.Replace(url, s.Postgres.Address, s.link.Address, 1)
}

// start starts the nodes, and creates a topic.
func (s site) start(nodes, partitions int, flags ...string) target {
	for i := range nodes {
		n := s.NewNode(i+1, flags...)
		n.MetaURL = s.throughLink(n.MetaURL)
		s.Nodes = append(s.Nodes, n)
		n.Start()
	}
	s.AwaitBalanced()
	return clusterTarget(s.t, s.Cluster, partitions)
}

func (on target) anotherTopic(name string, configs map[string]*string) target {
	on.topic = name
	on.create(configs)
	return on
}

// during returns a condition for a loop, which holds for that long from the loop's first pass.
func during(length time.Duration) func(passes int) bool {
	var end time.Time
	return func(passes int) bool {
		if passes == 0 {
			end = time.Now().Add(length)
			return true
		}
		return time.Now().Before(end)
	}
}

func (c *comparison) laneTransactions(b *testing.B) {
	for _, nodes := range []int{1, clusterNodes} {
		b.Run(strconv.Itoa(nodes), func(b *testing.B) {
			c.interleave(b, []side{pico}, func(t turn) {
				commits, taken := newSite(t.B).start(nodes, 12).transactWhile(1, during(scaledTime(laneRun)))
				t.report(laneCommits(nodes), float64(commits)/taken)
			})
		})
	}
}

func (c *comparison) killedNode(b *testing.B) {
	c.interleave(b, []side{pico}, func(t turn) {
		s := newSite(t.B)
		on := s.start(clusterNodes, probedStreams)
		t.report(afterKill, on.longestSilence(s.Nodes[1].Crash, promptRetries()...))
	})
}

// pausedNode gives its client short timeouts. A paused node closes no connection, so at its defaults the client
// would wait 20 s for a response, however soon the node was taken over.
func (c *comparison) pausedNode(b *testing.B) {
	const timeout = 250 * time.Millisecond
	c.interleave(b, []side{pico}, func(t turn) {
		s := newSite(t.B)
		on := s.start(clusterNodes, probedStreams)
		options := append(promptRetries(), kgo.ProduceRequestTimeout(timeout), kgo.RequestTimeoutOverhead(timeout))
		t.report(afterPause, on.longestSilence(func() { s.Nodes[1].Freeze(true) }, options...))
	})
}

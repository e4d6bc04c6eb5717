package cluster

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/server/historytest"
)

type partition struct {
	topic string
	index int32
}

func (p partition) String() string { return fmt.Sprint(p.topic, "/", p.index) }

// Load.java knows these too.
var (
	kept = []partition{{"kept", 0}, {"kept", 1}, {"kept", 2}}
	// shared take the records of every Kafka producer.
	shared          = append([]partition{{"keyed", 0}, {"keyed", 1}, {"expiring", 0}}, kept...)
	matched, copied = partition{"matched", 0}, partition{"copied", 0}
	partitions      = append([]partition{matched, copied}, shared...)

	topicConfigs = map[string]map[string]*string{
		"expiring": {"retention.ms": new("15000")},
		"keyed":    {"cleanup.policy": new("compact"), "delete.retention.ms": new("5000"), "max.compaction.lag.ms": new("2000")},
	}
)

// A load is real clients of every kind, and the history of all that they are told.
type load struct {
	t       *testing.T
	cluster *harness.Cluster
	history *historytest.History
	web     *http.Client
	groups  []string
	lanes   laneMeter
	// awaited counts the calls of awaitProgress.
	awaited atomic.Int64

	// running ends when the clients are to finish what they have begun.
	running context.Context
	stop    context.CancelFunc
	// waiting ends when the clients are to give up what they have begun.
	waiting context.Context
	giveUp  context.CancelFunc
	clients sync.WaitGroup
}

func startLoad(t *testing.T, c *harness.Cluster) *load {
	l := &load{
		t: t, cluster: c, web: &http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{MaxIdleConnsPerHost: 16}},
		history: &historytest.History{Compacted: []string{"keyed/0", "keyed/1"}, Retention: map[string]time.Duration{"expiring/0": 15 * time.Second}},
	}
	t.Cleanup(l.saveOnFailure)
	counts := map[string]int32{}
	for _, p := range partitions {
		counts[p.topic]++
	}
	l.administer(func(ctx context.Context, admin *kadm.Client) {
		for topic, count := range counts {
			_, err := admin.CreateTopic(ctx, count, -1, topicConfigs[topic], topic)
			checktest.NoError(t, err)
		}
	})
	l.waiting, l.giveUp = context.WithCancel(t.Context())
	l.running, l.stop = context.WithCancel(l.waiting)
	l.start(func() { l.lanes.watch(l.running, c.Nodes) })
	l.startFranz()
	l.startHTTP()
	l.awaitProgress()
	return l
}

func (l *load) newFranz(options ...kgo.Opt) *kgo.Client {
	return newFranz(l.t, l.cluster.Seeds(), append(options, kgo.WithContext(l.waiting))...)
}

func (l *load) administer(work func(context.Context, *kadm.Client)) {
	admin := kadm.NewClient(newFranz(l.t, l.cluster.Seeds()))
	defer admin.Close()
	work(harness.Context(l.t), admin)
}

func (l *load) saveOnFailure() {
	if l.t.Failed() {
		path, err := l.history.Save("faults")
		checktest.NoError(l.t, err)
		l.t.Log("the history is in", path)
	}
}

// start runs a client. Its progress is awaited under each of the names.
func (l *load) start(run func(), names ...string) {
	for _, name := range names {
		l.history.Add(historytest.Event{Client: name, Note: "starts"})
	}
	l.clients.Go(run)
}

func namesAt(name string, where []partition) (names []string) {
	for _, p := range where {
		names = append(names, fmt.Sprint(name, " ", p))
	}
	return names
}

// rest reports whether the client is to go on.
func (l *load) rest() bool {
	time.Sleep(rand.N(200 * time.Millisecond))
	return l.running.Err() == nil
}

// restLong is rest for the clients that send in bulk. It ends early when their progress is awaited.
func (l *load) restLong() bool {
	awaited := l.awaited.Load()
	for range rand.IntN(40) {
		if !l.rest() || l.awaited.Load() != awaited {
			break
		}
	}
	return l.rest()
}

func (l *load) surprise(format string, args ...any) {
	l.history.Add(historytest.Event{Unexpected: fmt.Sprintf(format, args...)})
}

// padded adds spaces, which readers trim.
func padded(value string, spaces int) string { return value + strings.Repeat(" ", spaces) }

// somePadding is enough for frequent checkpoints.
func somePadding() int { return rand.IntN(2 << 10) }

func (l *load) awaitProgress() {
	l.t.Helper()
	l.history.Add(historytest.Event{Healed: true})
	l.awaited.Add(1)
	harness.Eventually(l.t, func() error {
		time.Sleep(50 * time.Millisecond)
		if stalled := l.history.Stalled(); len(stalled) > 0 {
			return fmt.Errorf("stalled: %q", stalled)
		}
		return nil
	})
}

// end stops the clients, and waits until no transaction is open.
func (l *load) end() {
	l.t.Helper()
	l.awaitProgress()
	l.stop()
	l.clients.Wait()
	l.administer(func(ctx context.Context, admin *kadm.Client) {
		until(l.t, "no transaction is open", func() bool {
			open, err := admin.ListTransactions(ctx, nil, []string{"Ongoing", "PrepareCommit", "PrepareAbort"})
			return err == nil && len(open) == 0
		})
	})
	l.web.CloseIdleConnections()
}

// abandon stops the clients of a cluster that cannot answer them.
func (l *load) abandon() {
	l.giveUp()
	l.clients.Wait()
}

// verify kills and starts every node, checks the history against what is stored, and runs fsck.
func (l *load) verify() {
	l.t.Helper()
	for _, n := range l.cluster.Nodes {
		n.Crash()
	}
	for _, n := range l.cluster.Nodes {
		n.Launch()
	}
	l.cluster.AwaitBalanced()
	for _, p := range partitions {
		began := l.history.Now()
		l.history.Add(historytest.Event{Began: began, Poll: l.readAll(p)})
	}
	for _, lookup := range l.lookUpOffsets() {
		l.history.Add(historytest.Event{Lookup: &lookup})
	}
	l.judge()
}

func (l *load) lookUpOffsets() (lookups []historytest.Lookup) {
	l.administer(func(ctx context.Context, admin *kadm.Client) {
		for _, group := range l.groups {
			offsets, err := admin.FetchOffsets(ctx, group)
			checktest.NoError(l.t, err)
			for _, p := range kept {
				at, found := offsets.Lookup(p.topic, p.index)
				if !found {
					at.At = -1
				}
				lookups = append(lookups, historytest.Lookup{Group: group, Partition: p.String(), Offset: at.At, Final: true})
			}
		}
	})
	return lookups
}

// judge checks a history that has its final reads, and runs fsck.
func (l *load) judge() {
	l.t.Helper()
	l.report(l.history.Check())
}

// report fails the test for each anomaly, and if the store does not pass fsck.
func (l *load) report(anomalies []historytest.Anomaly) {
	l.t.Helper()
	for _, anomaly := range anomalies {
		l.t.Error(anomaly)
	}
	l.t.Log(tally(l.history))
	harness.Run(l.t, l.cluster.Nodes[0].Command("fsck"))
}

func (l *load) finish() {
	l.t.Helper()
	l.end()
	l.verify()
}

func tally(h *historytest.History) string {
	sends, endings := map[historytest.Outcome]int{}, map[historytest.Outcome]int{}
	for _, e := range h.Events() {
		if e.Send != nil {
			sends[e.Send.Outcome]++
		} else if e.Ending != nil {
			endings[e.Ending.Outcome]++
		}
	}
	return fmt.Sprint("sends: ", sends, ", ends of transactions: ", endings)
}

func outcomeOf(err error) historytest.Outcome {
	if err != nil {
		return historytest.Unknown
	}
	return historytest.Done
}

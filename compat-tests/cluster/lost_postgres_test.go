package cluster

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/server/historytest"
)

func TestNothingIsLostWhenPostgresIsDestroyed(t *testing.T) {
	t.Parallel()
	for name, endNodes := range map[string]ending{"SIGTERM": terminateAll, "SIGKILL": killAllSoon} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, l := startLoaded(t, twoLanes)
			backup := c.Postgres.Dump()
			l.awaitProgress()
			l.losePostgres(twoLanes, endNodes)
			l.verifyRestored(twoLanes, backup)
		})
	}
}

// An ending ends nodes that have just lost their database.
type ending func(*testing.T, []*harness.Node)

// terminateAll takes any exit code, since a node cannot write its last checkpoint.
func terminateAll(t *testing.T, nodes []*harness.Node) {
	t.Log("Postgres is destroyed, and the nodes are stopped")
	for _, n := range nodes {
		checktest.NoError(t, n.AskToStop())
	}
	for _, n := range nodes {
		n.Wait()
	}
}

// killAllSoon leaves the nodes less time than their next regular copy of the log may take to fall due.
func killAllSoon(t *testing.T, nodes []*harness.Node) {
	t.Log("Postgres is destroyed, and the nodes are killed")
	time.Sleep(3 * time.Second)
	for _, n := range nodes {
		n.Crash()
	}
}

// losePostgres destroys Postgres while the clients are writing, and then ends the nodes and the clients.
func (l *load) losePostgres(form logForm, endNodes ending) {
	l.t.Helper()
	if form == twoLanes {
		l.awaitBothLanes()
	}
	l.history.Note("Postgres is destroyed")
	l.cluster.Postgres.Destroy()
	endNodes(l.t, l.cluster.Nodes)
	l.abandon()
}

// awaitBothLanes waits until each lane has carried more than one bulk request's bytes.
func (l *load) awaitBothLanes() {
	l.t.Helper()
	before := l.lanes.total()
	until(l.t, "both lanes are busy", func() bool {
		used := l.lanes.total().minus(before)
		return min(used.inline, used.staged) > bulkBytes
	})
}

// restoreInto follows the user docs, on a new Postgres in place of one that was destroyed.
func restoreInto(t *testing.T, c *harness.Cluster, backup string, flags ...string) {
	t.Helper()
	c.Postgres.Create()
	c.Postgres.Load("pico", backup)
	t.Log(harness.Run(t, c.Nodes[0].Command("restore", append(flags, "--node-timeout-sec=1")...)))
	for _, n := range c.Nodes {
		n.Launch()
	}
	c.AwaitBalanced()
}

// verifyRestored restores a backup, and checks the history against what is stored. It reads aborted records too, because
// a restore aborts a transaction in each partition that lacks its commit marker. Groups' offsets are as in the backup.
func (l *load) verifyRestored(form logForm, backup string) {
	l.t.Helper()
	var flags []string
	if form == inPostgres { // the logs that are newer than the backup are gone, and only their trailing copies are left
		flags = append(flags, "--abandon-logs")
	}
	restoreInto(l.t, l.cluster, backup, flags...)
	var reads []historytest.Event
	for _, p := range partitions {
		began, poll := l.history.Now(), l.readUncommitted(p)
		reads = append(reads, historytest.Event{Began: began, Ended: l.history.Now(), Poll: poll})
	}
	l.report(l.history.CheckRestored(reads))
}

// readUncommitted appends a record to mark the end, since a restore leaves a gap there.
func (l *load) readUncommitted(p partition) *historytest.Poll {
	l.t.Helper()
	from := map[string]map[int32]kgo.Offset{p.topic: {p.index: kgo.NewOffset().AtStart()}}
	client, ctx := newFranz(l.t, l.cluster.Seeds(), kgo.ConsumePartitions(from)), harness.Context(l.t)
	defer client.Close()
	end := &kgo.Record{Topic: p.topic, Partition: p.index, Key: []byte("end"), Value: []byte("end")}
	checktest.NoError(l.t, client.ProduceSync(ctx, end).FirstErr())

	all := &historytest.Poll{Partition: p.String(), Next: end.Offset, Uncommitted: true, Final: true}
	for {
		fetches := client.PollFetches(ctx)
		checktest.NoError(l.t, fetches.Err())
		for _, r := range fetches.Records() {
			if r.Offset < end.Offset {
				all.Records = append(all.Records, recordOf(r))
				continue
			}
			if _, expires := l.history.Retention[p.String()]; expires { // retention may have overtaken the read
				poll := l.readAll(p)
				all.From = poll.From
				all.Records = slices.DeleteFunc(all.Records, func(r historytest.Record) bool { return r.Offset < all.From })
				all.Next = max(all.Next, all.From)
			}
			return all
		}
	}
}

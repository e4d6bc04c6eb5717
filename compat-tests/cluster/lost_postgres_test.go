package cluster

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/server/historytest"
)

func TestNothingIsLostWhenPostgresIsDestroyed(t *testing.T) {
	t.Parallel()
	for _, end := range endings {
		t.Run(string(end), func(t *testing.T) {
			t.Parallel()
			_, l := startLoaded(t, twoLanes)
			l.awaitProgress()
			l.verifyRestored(twoLanes, l.losePostgres(twoLanes, end))
		})
	}
}

// An ending is what happens to the nodes when Postgres is destroyed.
type ending string

const (
	stopped ending = "SIGTERM"
	// killedSoon leaves the nodes less time than their next regular copy of the log may take to fall due.
	killedSoon ending = "SIGKILL soon"
	// killedToo is the only ending that may lose the last seconds.
	killedToo ending = "SIGKILL at once"
)

var endings = []ending{stopped, killedSoon, killedToo}

// losePostgres destroys Postgres while the clients are writing, and ends the nodes and the clients.
func (l *load) losePostgres(form logForm, end ending) historytest.Restore {
	l.t.Helper()
	l.t.Log("Postgres is destroyed, and the nodes get", end)
	l.define("lasting", false)
	l.define("doomed", false)
	if form == twoLanes {
		l.awaitBothLanes()
	}
	l.define("doomed", true)
	l.history.Note("Postgres is destroyed")
	loss, nodes := historytest.Restore{Lost: l.history.Now(), Killed: end == killedToo}, l.cluster.Nodes
	if end == killedToo {
		for _, n := range nodes {
			n.Crash()
		}
	}
	l.cluster.Postgres.Destroy()
	switch end {
	case stopped:
		for _, n := range nodes {
			checktest.NoError(l.t, n.AskToStop())
		}
		for _, n := range nodes {
			n.Wait() // with any exit code, since a node cannot write its last checkpoint
		}
	case killedSoon:
		time.Sleep(3 * time.Second)
		for _, n := range nodes {
			n.Crash()
		}
	case killedToo:
	}
	l.abandon()
	return loss
}

// define creates a topic, or deletes it.
func (l *load) define(topic string, removes bool) {
	l.t.Helper()
	status, method := http.StatusCreated, "PUT /"
	if removes {
		status, method = http.StatusNoContent, "DELETE /"
	}
	call(l.t, status, l.cluster.Nodes[0].HTTP, method+topic, "")
	l.history.Add(historytest.Event{Definition: &historytest.Definition{Name: topic, Removes: removes, Outcome: historytest.Done}})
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

// restoreInto follows the user docs, on an empty Postgres in place of one that was destroyed. It returns the report's JSON lines.
func restoreInto(t *testing.T, c *harness.Cluster, flags ...string) string {
	t.Helper()
	c.Postgres.Create()
	report := harness.RunWithin(t, 2*harness.Timeout, c.Nodes[0].Command("restore", append(flags, "--node-timeout-sec=1", "--json")...))
	t.Log(report)
	for _, n := range c.Nodes {
		n.Launch()
	}
	c.AwaitBalanced()
	return report
}

// verifyRestored restores the cluster, and checks the history against what is stored and what the restore has reported.
func (l *load) verifyRestored(form logForm, found historytest.Restore) {
	l.t.Helper()
	var flags []string
	if form == inPostgres { // only the logs' trailing copies are left
		flags = append(flags, "--abandon-logs")
	}
	for line := range strings.Lines(restoreInto(l.t, l.cluster, flags...)) {
		var loss struct {
			Loss, Topic string
			Partition   int32
			Start       int64 `json:"start_seq"`
		}
		checktest.NoError(l.t, json.Unmarshal([]byte(line), &loss))
		if name := (partition{loss.Topic, loss.Partition}).String(); loss.Loss == "partial" {
			found.Partial = append(found.Partial, name)
		} else if loss.Topic != "" {
			found.ReportFrom(name, loss.Start)
		}
	}
	for _, p := range partitions {
		began, poll := l.history.Now(), l.readAll(p)
		found.Reads = append(found.Reads, historytest.Event{Began: began, Ended: l.history.Now(), Poll: poll})
	}
	found.Lookups = l.lookUpOffsets()
	l.administer(func(ctx context.Context, admin *kadm.Client) {
		found.Defined = checktest.Must(admin.ListTopics(ctx)).Names()
	})
	l.report(l.history.CheckRestored(found))
}

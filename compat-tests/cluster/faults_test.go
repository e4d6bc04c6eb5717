package cluster

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const takingOver = "Taking over the log"

// busyFlags make checkpoints, upkeep and cold reads frequent.
var busyFlags = []string{
	"--node-timeout-sec=3", "--upkeep-interval=1s", "--delete-grace=1s", "--purge-after=20s", "--long-poll-timeout-sec=1",
	"--wal-cache-size=2MiB", "--block-cache-size=1MiB",
}

func startLoaded(t *testing.T, form logForm) (*harness.Cluster, *load) {
	c := harness.NewCluster(t)
	c.Start(3, slices.Concat(busyFlags, form.flags(c.Store.URL, c.Postgres.URL("pico")))...)
	return c, startLoad(t, c)
}

func TestNothingIsLostThroughFaults(t *testing.T) {
	t.Parallel()
	for _, form := range logForms {
		t.Run(string(form), func(t *testing.T) {
			t.Parallel()
			c, l := startLoaded(t, form)
			for _, fault := range []struct {
				name   string
				strike func(*testing.T, *harness.Cluster, *load)
			}{
				{"each node is killed", killEach},
				{"the node that is taking over is killed", killRescuer},
				{"a node is frozen", freeze},
				{"a node is frozen in a SQL transaction", freezeInTransaction},
				{"two processes have one id", startTwin},
				{"each node is restarted", restartEach},
				{"Postgres is restarted", restartPostgres},
			} {
				began := time.Now()
				t.Log(fault.name)
				fault.strike(t, c, l)
				c.AwaitBalanced()
				l.awaitProgress()
				t.Log("  took", time.Since(began).Round(time.Millisecond))
			}
			form.wantLanesUsed(t, l.lanes.total())
			l.finish()
		})
	}
}

// The two clusters sit the minute out together, because only a few tests run at a time.
func TestNothingIsLostWhileTheStoreIsAway(t *testing.T) {
	t.Parallel()
	loads := map[logForm]*load{}
	for _, form := range []logForm{twoLanes, inBucket} {
		c, l := startLoaded(t, form)
		c.MinIO.Kill()
		loads[form] = l
	}
	time.Sleep(time.Minute)
	for form, l := range loads {
		for _, n := range l.cluster.Nodes {
			if n.AskAdmin("/ready", new(struct{})) == nil {
				t.Errorf("%s: a node is ready with no store", form)
			}
		}
		l.cluster.MinIO.Start()
		l.finish()
	}
}

func killEach(_ *testing.T, c *harness.Cluster, l *load) {
	for _, n := range c.Nodes {
		n.Crash()
		c.AwaitBalanced()
		l.awaitProgress()
		n.Start()
		c.AwaitBalanced()
	}
}

// killRescuer stalls the takeover, which must store what the log had.
func killRescuer(t *testing.T, c *harness.Cluster, l *load) {
	first, others := c.Nodes[0], c.Nodes[1:]
	before := []int{strings.Count(others[0].Stderr(), takingOver), strings.Count(others[1].Stderr(), takingOver)}
	c.MinIO.Freeze(true)
	time.Sleep(300 * time.Millisecond)
	first.Crash()
	var rescuer *harness.Node
	until(t, "a node takes over", func() bool {
		for i, n := range others {
			if strings.Count(n.Stderr(), takingOver) > before[i] {
				rescuer = n
			}
		}
		return rescuer != nil
	})
	awaitRow(t, c, `SELECT FROM logs WHERE state = 'fenced'`)
	rescuer.Crash()
	c.MinIO.Freeze(false)
	c.AwaitBalanced()
	l.awaitProgress()
	first.Start()
	rescuer.Start()
}

func awaitRow(t *testing.T, c *harness.Cluster, query string) {
	t.Helper()
	conn := c.Postgres.Connect("pico")
	defer conn.Close(t.Context())
	until(t, "there is a row for "+query, func() bool {
		found, err := conn.Exec(t.Context(), query)
		checktest.NoError(t, err)
		return found.RowsAffected() > 0
	})
}

func freeze(_ *testing.T, c *harness.Cluster, l *load) {
	c.Nodes[1].Freeze(true)
	c.AwaitBalanced()
	l.awaitProgress()
	c.Nodes[1].Freeze(false)
}

// freezeInTransaction catches a checkpoint that has locked its log's row, which a takeover needs.
func freezeInTransaction(t *testing.T, c *harness.Cluster, l *load) {
	const sessions = `SELECT FROM pg_stat_activity WHERE application_name = 'node 3' AND `
	blocker := c.Postgres.Connect("pico")
	_, err := blocker.Exec(t.Context(), `BEGIN; LOCK TABLE extents IN SHARE MODE`)
	checktest.NoError(t, err)
	awaitRow(t, c, sessions+`wait_event = 'relation' AND backend_xid IS NOT NULL`)
	c.Nodes[2].Freeze(true)
	checktest.NoError(t, blocker.Close(t.Context()))
	awaitRow(t, c, sessions+`state = 'idle in transaction' AND backend_xid IS NOT NULL`)
	c.AwaitBalanced()
	l.awaitProgress()
	c.Nodes[2].Freeze(false)
}

// startTwin has the later of two processes win, each time.
func startTwin(t *testing.T, c *harness.Cluster, l *load) {
	const replaced = "another process has started with this node's id"
	first := c.Nodes[0]
	twin := c.NewNode(1)
	twin.Flags = slices.Clone(first.Flags)
	twin.Start()
	wantRefusal(t, first.Process, replaced)
	l.awaitProgress()
	first.Start()
	wantRefusal(t, twin.Process, replaced)
}

func restartEach(t *testing.T, c *harness.Cluster, l *load) {
	for _, n := range c.Nodes {
		n.Stop()
		if !strings.Contains(n.Stderr(), "Handed shards over") {
			t.Errorf("a node stopped without handing over:\n%s", n.Stderr())
		}
		n.Start()
		l.awaitProgress()
	}
}

// restartPostgres keeps it away for longer than a node may be silent, which is no reason to take one over.
func restartPostgres(t *testing.T, c *harness.Cluster, l *load) {
	logs := func() (numbers []int64) {
		var all struct{ Nodes []harness.NodeStatus }
		checktest.NoError(t, c.Nodes[0].AskAdmin("/admin/nodes", &all))
		for _, n := range all.Nodes {
			numbers = append(numbers, n.Log)
		}
		return numbers
	}
	before := logs()
	c.Postgres.Crash()
	time.Sleep(4 * time.Second)
	c.Postgres.Start()
	l.awaitProgress()
	checktest.Equal(t, "the nodes' logs", logs(), before)
}

package cluster

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// The forms of log in the catalog: objects in the bucket, objects in a --wal of their own, and two lanes.
const (
	objectsInBucket  = "objects"
	objectsElsewhere = "objects elsewhere"
	rowsWithLanes    = "rows"
)

// An upgrade is a loaded cluster that began on a release without two lanes. Three of its nodes are upgraded in turn, and
// the straggler is frozen meanwhile.
type upgrade struct {
	*harness.Cluster
	t         *testing.T
	load      *load
	straggler *harness.Node
}

func TestRollingUpgrade(t *testing.T) {
	t.Parallel()
	released := os.Getenv("PICO_RELEASED_BINARY")
	if released == "" {
		t.Skip("needs the last release's binary in PICO_RELEASED_BINARY; see docs/contributing/testing.md")
	}
	released = checktest.Must(filepath.Abs(released))

	t.Run("default", func(t *testing.T) {
		t.Parallel()
		u := startUpgrade(t, harness.NewCluster(t), released)
		u.upgradeThree(objectsInBucket)
		u.awaitLiveLogs(rowsWithLanes)
		u.load.awaitBothLanes()
		u.thawStraggler(rowsWithLanes)
		u.load.finish()
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		c := harness.NewCluster(t)
		wal := "--wal=" + c.Postgres.URL("pico")
		u := startUpgrade(t, c, released, wal)
		u.upgradeThree(objectsElsewhere)
		u.thawStraggler(objectsElsewhere)
		inPostgres.wantLanesUsed(t, u.load.lanes.total())

		for _, n := range u.Nodes {
			n.Flags = slices.DeleteFunc(n.Flags, func(flag string) bool { return flag == wal })
			n.Restart()
			u.settle()
		}
		u.awaitLiveLogs(rowsWithLanes)
		u.load.awaitBothLanes()
		u.load.finish()
	})
}

func startUpgrade(t *testing.T, c *harness.Cluster, released string, flags ...string) upgrade {
	for id := range 4 {
		n := c.NewNode(id+1, slices.Concat(busyFlags, flags)...)
		n.Binary, c.Nodes = released, append(c.Nodes, n)
		n.Launch()
	}
	c.AwaitBalanced()
	l := startLoad(t, c)
	l.addJava()
	return upgrade{Cluster: c, t: t, load: l, straggler: c.Nodes[3]}
}

func (u upgrade) settle() {
	u.t.Helper()
	u.AwaitBalanced()
	u.load.awaitProgress()
}

func (u upgrade) startNew(n *harness.Node) {
	u.t.Helper()
	n.Binary, n.Flags = "", append(n.Flags, smallBudget)
	n.Start()
	u.settle()
}

// upgradeThree wants every log to have the old form for as long as an old node runs.
func (u upgrade) upgradeThree(oldForm string) {
	first, second, last := u.Nodes[0], u.Nodes[1], u.Nodes[2]
	first.Stop()
	u.startNew(first)

	u.t.Log("the old nodes take over a new node's log")
	first.Crash()
	u.settle()
	first.Start()
	u.settle()

	u.t.Log("the straggler is frozen")
	u.straggler.Freeze(true)
	u.settle()
	second.Stop()
	u.startNew(second)

	checktest.Equal(u.t, "the forms of all logs while an old node runs", u.forms(`TRUE`), []string{oldForm})
	checktest.Equal(u.t, "the lanes while an old node runs", u.load.lanes.total().String(), laneBytes{}.String())
	u.t.Log("the last old node is upgraded")
	last.Stop()
	u.startNew(last)
	awaitRow(u.t, u.Cluster, `SELECT FROM cluster WHERE format = 2`)
}

// thawStraggler wants the database to refuse the old node a log, and the cluster to go on without it.
func (u upgrade) thawStraggler(form string) {
	u.t.Log("the straggler wakes")
	u.straggler.Freeze(false)
	until(u.t, "the straggler is refused a log", func() bool {
		return strings.Contains(u.straggler.Stderr(), "this_cluster_needs_a_newer_pico")
	})
	upgraded := *u.Cluster
	upgraded.Nodes = u.Nodes[:3]
	for range 3 {
		u.load.awaitProgress()
		upgraded.AwaitBalanced()
		checktest.Equal(u.t, "the straggler's live logs", len(u.forms(`state = 'live' AND node = 4`)), 0)
	}

	u.straggler.Kill()
	u.straggler.Launch()
	wantRefusal(u.t, u.straggler.Process, "newer")
	u.startNew(u.straggler)
	u.awaitLiveLogs(form)
}

func (u upgrade) awaitLiveLogs(form string) {
	u.t.Helper()
	until(u.t, "every live log has the form "+form, func() bool { return slices.Equal(u.forms(`state = 'live'`), []string{form}) })
}

// forms lists the distinct forms of the logs that meet an SQL condition.
func (u upgrade) forms(condition string) []string {
	u.t.Helper()
	conn := u.Postgres.Connect("pico")
	defer conn.Close(u.t.Context())
	rows, err := conn.Query(u.t.Context(), `
		SELECT DISTINCT form || CASE location WHEN '' THEN '' ELSE ' elsewhere' END FROM logs WHERE `+condition)
	checktest.NoError(u.t, err)
	forms, err := pgx.CollectRows(rows, pgx.RowTo[string])
	checktest.NoError(u.t, err)
	return forms
}

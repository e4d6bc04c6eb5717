package cluster

import (
	"regexp"
	"strings"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// The reasons that a node logs for a takeover: before the timeout, and after it.
const (
	died = "has died"
	gone = "has gone"
)

var takeoverReason = regexp.MustCompile(takingOver + ` of a node that (` + died + `|` + gone + `)`)

// watchedCluster is two nodes, of which the first takes the second over. The second has a link of its own to Postgres.
type watchedCluster struct {
	*harness.Cluster
	t                *testing.T
	survivor, victim *harness.Node
	// shared carries both nodes' connections, as a pooler does.
	shared, victimsLink *harness.Link
}

func startWatched(t *testing.T, pooled bool, flags ...string) watchedCluster {
	c := watchedCluster{Cluster: harness.NewCluster(t, "log_statement=all", "log_parameter_max_length=0"), t: t}
	server := c.Postgres.Address
	if pooled {
		server = c.Postgres.StartPgBouncer()
	}
	c.shared = harness.StartLink(t, server)
	c.victimsLink = harness.StartLink(t, c.shared.Address)
	for i, link := range []*harness.Link{c.shared, c.victimsLink} {
		node := c.NewNode(i+1, flags...)
		node.MetaURL = strings.Replace(node.MetaURL, c.Postgres.Address, link.Address, 1)
		node.Start()
		c.Nodes = append(c.Nodes, node)
	}
	c.survivor, c.victim = c.Nodes[0], c.Nodes[1]
	c.AwaitBalanced()
	c.awaitPresenceChecks()
	return c
}

// awaitPresenceChecks waits until the nodes have had several chances to see each other's locks.
func (c watchedCluster) awaitPresenceChecks() {
	count := func() int { return strings.Count(c.Postgres.Stderr(), "FROM pg_locks") }
	before := count()
	until(c.t, "the nodes have checked who is connected", func() bool { return count() >= before+12 })
}

// wantTakeover waits for the survivor's first takeover, and checks its reason.
func (c watchedCluster) wantTakeover(reason string) {
	c.t.Helper()
	until(c.t, "a log is taken over", func() bool { return strings.Contains(c.survivor.Stderr(), "Took over a log") })
	checktest.Equal(c.t, "the reason for the takeover", takeoverReason.FindStringSubmatch(c.survivor.Stderr())[1], reason)
}

func TestAKilledNodeIsTakenOverBeforeTheTimeout(t *testing.T) {
	t.Parallel()
	for name, pooled := range map[string]bool{"on Postgres": false, "on PgBouncer": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startWatched(t, pooled, "--node-timeout-sec=3600")
			call(t, 201, c.victim.HTTP, "PUT /t", "", "Pico-Partitions: 4")
			partitions := []string{"0", "1", "2", "3"}
			for _, partition := range partitions {
				call(t, 200, c.survivor.HTTP, "POST /t?partition="+partition, "before")
			}

			c.shared.Set(harness.Cut) // so that only new connections hold the locks
			c.shared.Set(harness.Clear)
			until(t, "the node is connected again", func() bool { return c.victimsLocks() >= 2 })
			c.awaitPresenceChecks()
			checktest.Equal(t, "a takeover after a restart of the pooler", strings.Contains(c.survivor.Stderr(), takingOver), false)

			c.victim.Crash()
			c.wantTakeover(died)
			c.AwaitBalanced()
			for _, partition := range partitions {
				call(t, 200, c.survivor.HTTP, "POST /t?partition="+partition, "after")
				read := call(t, 200, c.survivor.HTTP, "GET /t?format=lines&partition="+partition, "")
				checktest.Equal(t, "the records", read.body, "before\nafter\n")
			}
		})
	}
}

const victimsLockHolders = `FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND application_name = 'node 2'`

func (c watchedCluster) victimsLocks() (count int) {
	conn := c.Postgres.Connect("pico")
	defer conn.Close(c.t.Context())
	checktest.NoError(c.t, conn.QueryRow(c.t.Context(), `SELECT count(*) `+victimsLockHolders).Scan(&count))
	return count
}

// In most of these faults the node is frozen, so that it cannot clear itself by connecting again.
func TestANodeThatIsOnlySilentGetsTheWholeTimeout(t *testing.T) {
	t.Parallel()
	frozenWhile := func(fault func(watchedCluster)) func(watchedCluster) {
		return func(c watchedCluster) {
			c.victim.Freeze(true)
			fault(c)
		}
	}
	drop := func(which string) func(watchedCluster) {
		return frozenWhile(func(c watchedCluster) {
			awaitRow(c.t, c.Cluster, `SELECT pg_terminate_backend(pid) `+victimsLockHolders+` AND `+which)
		})
	}
	for name, fault := range map[string]func(watchedCluster){
		"it is frozen":                       frozenWhile(func(watchedCluster) {}),
		"it is cut off":                      func(c watchedCluster) { c.victimsLink.Set(harness.Stalled) },
		"its listener's connection is lost":  drop(`query = 'LISTEN pico'`),
		"all its other connections are lost": drop(`query <> 'LISTEN pico'`),
		"Postgres restarts": frozenWhile(func(c watchedCluster) {
			c.Postgres.Crash()
			c.Postgres.Start()
		}),
		"a pooler restarts": frozenWhile(func(c watchedCluster) {
			c.shared.Set(harness.Cut)
			c.shared.Set(harness.Clear)
		}),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startWatched(t, false, "--node-timeout-sec=3")
			fault(c)
			c.wantTakeover(gone)
			c.victim.Crash()
		})
	}
}

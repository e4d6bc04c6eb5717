package compat

import (
	"database/sql"
	"errors"
	"flag"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

var seed = flag.Uint64("seed", 1, "chooses the moments at which the crash test kills the node")

// moment is what a kill is aimed at.
type moment string

const (
	whileServing       moment = "serving"
	whileCheckpointing moment = "checkpointing"
	whileStarting      moment = "starting"
	whileRecovering    moment = "recovering"
)

// The node's database tells what it is in the middle of.
const (
	checkpointUnderWay = `SELECT count(*) > 0 FROM objects WHERE state = 'reserved'`
	latestLog          = `SELECT max(number) FROM logs`
	// An earlier kill may have left a log fenced, so the node must have opened its own.
	recoveryUnderWay = `SELECT count(*) > 0 FROM logs WHERE state = 'fenced' AND (` + latestLog + `) > ?`
)

// TestCrashes kills the node 50 times under load. A kill cannot drop the page
// cache, so what a power cut does is for the engine's own tests.
func TestCrashes(t *testing.T) {
	harness.OnEachStore(t, func(t *testing.T, store harness.Store) {
		random := rand.New(rand.NewPCG(*seed, 0))
		plan := slices.Concat(
			slices.Repeat([]moment{whileServing}, 20),
			slices.Repeat([]moment{whileCheckpointing}, 12),
			slices.Repeat([]moment{whileStarting}, 9),
			slices.Repeat([]moment{whileRecovering}, 9))
		// The first kill is of the node that the load began on.
		rest := plan[1:]
		random.Shuffle(len(rest), func(i, j int) { rest[i], rest[j] = rest[j], rest[i] })

		k := &killer{t: t, random: random, node: harness.NewNode(t, store, "--wal-cache-size", "4MiB")}
		k.start()
		k.load = startLoad(t, k.node, 0)
		hits := map[moment]int{}
		for _, aim := range plan {
			if k.kill(aim) {
				hits[aim]++
			}
		}
		k.start()
		k.load.awaitProgress(1)
		records := k.load.finish()

		t.Logf("seed %d: %d records, %d kills, of which on target %v; %d Produce requests cut",
			*seed, records, len(plan), hits, k.load.cutRequests.Load())
		for _, aim := range []moment{whileServing, whileCheckpointing, whileStarting, whileRecovering} {
			if hits[aim] == 0 {
				t.Errorf("no kill came while the node was %s", aim)
			}
		}
		if cut, want := k.load.cutRequests.Load(), hits[whileServing]+hits[whileCheckpointing]; cut < int64(want) {
			t.Errorf("%d kills under load cut only %d Produce requests", want, cut)
		}
	})
}

type killer struct {
	t       *testing.T
	random  *rand.Rand
	node    *harness.Node
	load    *load
	startUp time.Duration // of the latest start that was not cut short
}

func (k *killer) start() {
	harness.Binary(k.t) // building is not starting
	began := time.Now()
	k.node.Start()
	k.startUp = time.Since(began)
}

// kill runs the node until the moment, kills it, and reports whether it was
// really at that work when it died.
func (k *killer) kill(aim moment) bool {
	// Both are drawn for every kill, so that a seed always gives the same plan.
	records, fraction := 1+k.random.IntN(2000), k.random.Float64()
	killWithin := func(limit time.Duration) {
		time.Sleep(time.Duration(fraction * float64(limit)))
		k.node.Crash()
	}
	if aim == whileStarting {
		k.node.Launch()
		killWithin(k.startUp)
		return !k.node.Ready()
	}

	database := openDatabase(k.t, k.node)
	defer database.Close()
	if aim == whileRecovering {
		var earlierLog int64
		checktest.NoError(k.t, database.QueryRowContext(k.t.Context(), latestLog).Scan(&earlierLog))
		k.node.Launch()
		k.await(func() bool { return k.node.Ready() || k.ask(database, recoveryUnderWay, earlierLog) })
		killWithin(k.startUp / 4)
		return k.ask(database, recoveryUnderWay, earlierLog)
	}

	if !k.node.Running() {
		k.start()
	}
	k.load.awaitProgress(records)
	if aim == whileServing {
		killWithin(10 * time.Millisecond)
		return true
	}
	k.await(func() bool { return k.ask(database, checkpointUnderWay) })
	killWithin(5 * time.Millisecond)
	return k.ask(database, checkpointUnderWay)
}

func (k *killer) await(come func() bool) {
	k.node.Await(func() error {
		if !come() {
			return errors.New("the moment to kill has not come")
		}
		return nil
	})
}

func (k *killer) ask(database *sql.DB, query string, args ...any) (answer bool) {
	checktest.NoError(k.t, database.QueryRowContext(k.t.Context(), query, args...).Scan(&answer))
	return answer
}

// openDatabase opens a node's database for reading, as an operator may at any time.
func openDatabase(t *testing.T, node *harness.Node) *sql.DB {
	database, err := sql.Open("sqlite", "file:"+node.Database+"?mode=ro&_pragma=busy_timeout(10000)")
	checktest.NoError(t, err)
	return database
}

package simulation

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/propertytest"
	"github.com/pico/pico/meta/sqldb"
	"github.com/pico/pico/server/historytest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 20, "how many seeds to run")
	losses    = flag.Int("losses", 45, "the percentage of seeds that end with the loss of the database")
	keep      = flag.Bool("keep", false, "save the history of a seed that passes too")
)

const (
	faultsLast = 30 * time.Second
	// timeout is how long anything may take once the faults have ended.
	timeout = 2 * time.Minute
	// strayLogTimeout is how long nodes keep a log that was opened but never used, and the space that it has reserved.
	strayLogTimeout = 10 * time.Minute
)

// wallClockTimeout is the timeout for things that depend on a wall clock, which may have been set back.
func (w *world) wallClockTimeout() time.Duration {
	if w.jumped.Load() {
		return timeout + 2*longestSkew
	}
	return timeout
}

func TestSimulation(t *testing.T) {
	template := filepath.Join(t.TempDir(), "meta.db")
	db, err := sqldb.Open(t.Context(), "sqlite:"+template)
	checktest.NoError(t, err)
	checktest.NoError(t, db.Close())
	empty, err := os.ReadFile(template)
	checktest.NoError(t, err)
	defer debug.SetGCPercent(debug.SetGCPercent(800)) // the heap is small, and collecting it took a tenth of the time
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(2 << 30))
	totals, lanes, ran := map[string]int{}, laneUse{}, 0
	for seed := *firstSeed; seed < *firstSeed+propertytest.Seeds(*seeds); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			path, spare := filepath.Join(t.TempDir(), "meta.db"), filepath.Join(t.TempDir(), "meta.db")
			checktest.NoError(t, errors.Join(os.WriteFile(path, empty, 0o600), os.WriteFile(spare, empty, 0o600)))
			bubbletest.Run(t, func(t *testing.T) {
				w := simulate(t, seed, path, spare)
				for what, count := range w.faults.counts {
					totals[what] += count
				}
				lanes.add(w.lanes.use)
				ran++
			})
		})
	}
	for _, what := range slices.Sorted(maps.Keys(totals)) {
		t.Logf("%9d times %s", totals[what], what)
	}
	lanes.report(t, ran)
}

// A run is one seed's test of a world.
type run struct {
	*world
	t *testing.T
	// judge is the client that creates the topics and reads everything back.
	judge *client
}

// newRun starts the world's nodes.
func newRun(t *testing.T, w *world) run {
	r := run{w, t, w.newClient("", w.dice.fork())}
	r.judge.timeout = timeout
	for _, m := range w.machines {
		w.stragglers.Go(m.supervise)
	}
	synctest.Wait()
	return r
}

// simulate runs one seed on the empty database at path. A restore fills the one at spare. It must stop every goroutine, or
// synctest fails the test.
func simulate(t *testing.T, seed uint64, path, spare string) *world {
	db, err := openDatabase(path)
	checktest.NoError(t, err)
	w := newWorld(seed, db)
	w.history.Note("seed %d: %+v, with an inline budget of %d", seed, w.layout, w.config.InlineBudget)
	r := newRun(t, w)
	defer r.finish(seed)

	r.await("the start", timeout, r.ready)
	if !r.judge.createTopics() {
		t.Fatal("the topics were not created")
	}
	if w.dice.chance(0.3) {
		checktest.NoError(t, os.Remove(spare))
		checktest.NoError(t, db.backUp(t.Context(), spare))
	}
	goroutines := r.idleGoroutines()

	stopClients := w.startClients(w.faults.dice.fork(), "")
	defer stopClients()
	w.injectFaults(faultsLast)
	w.history.Add(historytest.Event{Healed: true})
	r.await("every client's progress", r.wallClockTimeout(), func() bool { return len(w.history.Stalled()) == 0 })
	stopClients()
	r.await("the last requests", timeout, func() bool { return w.connections.Load() == 0 })
	r.await("the end of spare goroutines", r.wallClockTimeout(), func() bool { return r.ready() && r.idleGoroutines() <= goroutines })

	r.testSustainedFault()
	r.readBack()
	for _, anomaly := range w.history.Check() {
		t.Error(anomaly)
	}
	r.fsck()
	switch ending := w.dice.IntN(100); {
	case ending < *losses:
		r.testLosingTheDatabase(spare)
	case ending%3 == 0:
		r.testRestoringAfterACleanStop(spare)
	default:
		r.testDeletingTheTopics()
	}
	return w
}

func (r run) await(what string, within time.Duration, done func() bool) {
	r.t.Helper()
	for began := time.Now(); !done(); time.Sleep(200*time.Millisecond + time.Since(began)/4) {
		if time.Since(began) > within {
			r.t.Fatalf("%s has not come after %v; stalled: %v", what, within, r.history.Stalled())
		}
	}
	r.history.Note("%s has come", what)
}

func (r run) ready() bool {
	return !slices.ContainsFunc(r.machines, func(m *machine) bool {
		return r.judge.request(m.id, adminProtocol, http.MethodGet, "/ready", nil, "").status != http.StatusOK
	})
}

// idleGoroutines is the least of a few counts, as a poll may be under way.
func (r run) idleGoroutines() int {
	r.judge.close()
	least := math.MaxInt
	for range 5 {
		time.Sleep(137 * time.Millisecond)
		synctest.Wait()
		least = min(least, runtime.NumGoroutine())
	}
	return least
}

// readBack reads every partition, either from the running nodes or, after a power cut, from what they stored.
func (r run) readBack() {
	if r.dice.chance(0.5) {
		for _, m := range r.machines {
			m.process().cutPower()
		}
	}
	r.await("readiness", timeout, r.ready)
	for _, p := range partitions {
		r.await(fmt.Sprint("the end of ", p), r.wallClockTimeout(), func() bool {
			began, all := r.history.Now(), r.judge.readAll(p, false)
			if all != nil {
				r.judge.record(began, historytest.Event{Poll: all})
			}
			return all != nil
		})
	}
	for _, group := range []coordinated{copyGroup, readerGroup} {
		r.await(fmt.Sprint("the offset of ", group), r.wallClockTimeout(), func() bool {
			_, found := r.judge.lookUp(group, kept, true)
			return found
		})
	}
}

// shutDown stops the nodes, and closes the database.
func (r run) shutDown() {
	r.judge.close()
	r.ending.Store(true)
	for _, m := range r.machines {
		m.process().stop()
	}
	r.stragglers.Wait()
	time.Sleep(timeout) // for what has outlived its caller
	if open := r.database.sessions.Load(); open > 0 {
		r.t.Errorf("%d connections to the database are left", open)
	}
	checktest.NoError(r.t, r.database.close())
}

func (r run) finish(seed uint64) {
	r.shutDown()
	if i := slices.IndexFunc(r.history.Events(), func(e historytest.Event) bool { return e.Unexpected != "" }); i >= 0 {
		r.t.Error("the first reportUnexpected:", r.history.Events()[i].Unexpected)
	}
	if r.t.Failed() || *keep {
		path, err := r.history.Save(fmt.Sprint("seed-", seed))
		checktest.NoError(r.t, err)
		r.t.Logf("%+v; the history is in %s", r.layout, path)
	}
}

package simulation

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/propertytest"
	"github.com/pico/pico/meta/sqldb"
	"github.com/pico/pico/server/historytest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 20, "how many seeds to run")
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
	totals := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+propertytest.Seeds(*seeds); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "meta.db")
			checktest.NoError(t, os.WriteFile(path, empty, 0o600))
			bubbletest.Run(t, func(t *testing.T) {
				for what, count := range simulate(t, seed, path).faults.counts {
					totals[what] += count
				}
			})
		})
	}
	for _, what := range slices.Sorted(maps.Keys(totals)) {
		t.Logf("%9d times %s", totals[what], what)
	}
}

// A run is one seed's test of a world.
type run struct {
	*world
	t *testing.T
	// judge is the client that creates the topics and reads everything back.
	judge *client
}

// simulate runs one seed. It must stop every goroutine, or synctest fails the test.
func simulate(t *testing.T, seed uint64, path string) *world {
	db, err := openDatabase(path)
	checktest.NoError(t, err)
	w := newWorld(seed, db)
	r := run{w, t, w.newClient("", w.dice.fork())}
	r.judge.timeout = timeout
	w.history.Note("seed %d: %+v", seed, w.layout)
	defer r.finish(seed)

	for _, m := range w.machines {
		w.stragglers.Go(m.supervise)
	}
	synctest.Wait()
	r.await("the start", timeout, r.ready)
	if !r.judge.createTopics() {
		t.Fatal("the topics were not created")
	}
	goroutines := r.idleGoroutines()

	stopClients := w.startClients(w.faults.dice.fork())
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
	r.checkStore()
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
			began, all := r.history.Now(), r.judge.readAll(p)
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

// checkStore runs fsck and then deletes every topic. Only the store's identity objects, probes, and one live log for
// each node may remain.
func (r run) checkStore() {
	outsider := &process{machine: &machine{world: r.world}, alive: context.Background()}
	db := sqldb.OpenConnector(connector{outsider}, time.Now)
	defer db.Close()
	stores := []storage.Store{r.bucket, r.logBucket, objstore.NewDir(r.machines[0].currentDisk(), "file:///disk")}
	if r.dataOnDisk {
		slices.Reverse(stores)
	}
	_, err := repair.Check(r.t.Context(), repair.CheckConfig{
		Store: stores[0], Catalog: db.Catalog(), Progress: func(int64, int64) {}, Found: func(f repair.Fault) { r.t.Errorf("fsck: %+v", f) },
	})
	checktest.NoError(r.t, err)

	deleted := ask[*kmsg.DeleteTopicsResponse](r.judge, r.judge.anyNode(), &kmsg.DeleteTopicsRequest{Version: 4, TopicNames: slices.Collect(maps.Keys(topicConfigs))})
	if deleted == nil || slices.ContainsFunc(deleted.Topics, func(t kmsg.DeleteTopicsResponseTopic) bool { return t.ErrorCode != 0 }) {
		r.t.Fatalf("the topics were not deleted: %+v", deleted)
	}
	var left []string
	defer func() {
		if len(left) > 0 {
			rows, err := runAlone(r.t.Context(), r.database.reader, call{query: `SELECT * FROM objects`, wantsRows: true})
			r.t.Errorf("left in the store: %q, with the rows %v: %v", left, rows, err)
		}
	}()
	r.await("an empty store", r.wallClockTimeout()+longestOutage+strayLogTimeout, func() bool {
		logs, err := db.Catalog().Logs(r.t.Context())
		checktest.NoError(r.t, err)
		if left = nil; len(logs) > len(r.machines) {
			left = []string{fmt.Sprintf("%+v", logs)}
		}
		for _, store := range stores {
			left = append(left, r.garbageIn(store, logs)...)
		}
		return len(left) == 0
	})
}

// garbageIn lists the objects that should have been deleted. It allows a PUT that landed late in a live log, and the
// keys of a log whose head object landed late.
func (r run) garbageIn(store storage.Store, logs []catalog.Log) (keys []string) {
	late := func(key string) bool {
		_, landed := r.landedLate.Load(key)
		return landed
	}
	for o, err := range store.List(r.t.Context(), "") {
		checktest.NoError(r.t, err)
		folder, name := path.Split(o.Key)
		entry, err := strconv.ParseInt(strings.TrimSuffix(name, ".seg"), 10, 64)
		switch i := slices.IndexFunc(logs, func(l catalog.Log) bool { return folder == "logs/"+l.ID+"/" && l.State == catalog.LogLive }); {
		case folder == "" || strings.HasPrefix(folder, "markers/") || strings.HasPrefix(name, "probe-"):
		case i >= 0 && (err != nil || entry > logs[i].Checkpoint || late(o.Key)):
		case late(o.Key) && (name == "elsewhere" || late(folder+"head")):
		default:
			keys = append(keys, o.Key)
		}
	}
	return keys
}

func (r run) finish(seed uint64) {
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
	if i := slices.IndexFunc(r.history.Events(), func(e historytest.Event) bool { return e.Unexpected != "" }); i >= 0 {
		r.t.Error("the first reportUnexpected:", r.history.Events()[i].Unexpected)
	}
	if r.t.Failed() || *keep {
		path, err := r.history.Save(fmt.Sprint("seed-", seed))
		checktest.NoError(r.t, err)
		r.t.Logf("%+v; the history is in %s", r.layout, path)
	}
	checktest.NoError(r.t, r.database.close())
}

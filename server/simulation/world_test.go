package simulation

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/vfstest"
	"github.com/pico/pico/server"
	"github.com/pico/pico/server/historytest"
)

// rootToken is what every client logs in with, in the seeds that require auth.
const rootToken = "cm9vdA.YSB0b2tlbiB0aGF0IGlzIG9ubHkgZm9yIHRlc3RzLi4"

// A layout is where the records and the log are, and how many nodes share them.
type layout struct {
	nodes                 int
	dataOnDisk, logOnDisk bool
	logInOwnBucket        bool
	// twoLanes is a log whose entries are rows of the database.
	twoLanes bool
	// alone is a node that keeps no heartbeats, as on SQLite.
	alone bool
}

// Seeds take the layouts in turn, so that even a short run has them all.
var layouts = []layout{
	{nodes: 1, alone: true, dataOnDisk: true},
	{nodes: 1, alone: true, dataOnDisk: true},
	{nodes: 1, alone: true},
	{nodes: 1, alone: true, logOnDisk: true},
	{nodes: 1, dataOnDisk: true},
	{nodes: 2, logInOwnBucket: true},
	{nodes: 3},
	{nodes: 1, twoLanes: true},
	{nodes: 2, twoLanes: true},
	{nodes: 2, twoLanes: true},
	{nodes: 3, twoLanes: true},
}

// hasTrail reports whether the log has a trailing copy in the bucket.
func (l layout) hasTrail() bool { return l.twoLanes || l.logOnDisk || l.logInOwnBucket }

// A world is one seed's nodes and their simulated environment.
type world struct {
	layout
	dice    dice
	history *historytest.History
	config  server.Config
	// padding is the most that is added to a value, and batchInterval the bucket's.
	padding       int
	batchInterval time.Duration

	bucket, logBucket storage.Store
	database          *database
	machines          []*machine
	hints             hints
	faults            faults
	lanes             laneWatch

	// values is the counter that makes values unique.
	values atomic.Int64
	// stragglers are the processes, connections and late requests that have yet to end.
	stragglers  sync.WaitGroup
	connections atomic.Int64
	// hungCalls counts the calls to a lost store that have yet to time out.
	hungCalls atomic.Int64
	// jumped is set once a node's clock has jumped.
	ending, jumped atomic.Bool
	// collected has the folders of the logs whose deletion has begun, and landedLate the keys
	// of the PUTs that came after that, or after their caller had given up.
	collected, landedLate sync.Map
}

func newWorld(seed uint64, db *database) *world {
	d := newDice(seed)
	w := &world{
		layout: layouts[seed%uint64(len(layouts))], dice: d.fork(), history: &historytest.History{}, database: db,
		padding: pick(d, 1, 1, 1, 2<<10, 64<<10), batchInterval: pick(d, 0, 0, 100*time.Millisecond),
		bucket: objstore.NewMemory(), logBucket: objstore.NewMemory(), hints: hints{listeners: map[*process]chan cluster.Hint{}},
		config: server.Config{
			Security: server.Security{AllowedHosts: []string{"*"}}, Slots: 1, Redirect: true, DefaultPartitions: 1,
			HeartbeatInterval: time.Second, NodeTimeout: 3 * time.Second, ShutdownTimeout: 10 * time.Second,
			LongPollTimeout: time.Second, SSEMaxDuration: time.Second, MaxRequestBytes: 1 << 20,
			UpkeepInterval: time.Duration(pick(d, 1, 2, 5)) * time.Second, PurgeAfter: 10 * time.Second,
			DeleteGrace:      pick(d, time.Millisecond, time.Second),
			OffsetsRetention: 24 * time.Hour, TransactionalIDRetention: 24 * time.Hour,
			Memory: server.Memory{
				LogCache: pick[int64](d, 64<<10, 2<<20, 2<<20, 2<<20, 32<<20, 32<<20, 32<<20, 32<<20), BlockCache: pick[int64](d, 16<<10, 1<<20),
				KeyMap: pick[int64](d, 256, 1<<20), Spare: pick[int64](d, 0, 1<<20), Chunks: pick[int64](d, 0, 2<<20), Layouts: pick[int64](d, 1<<10, 1<<20),
			},
		},
	}
	if w.config.Security.Required = d.chance(0.5); w.config.Security.Required {
		w.config.Security.Bootstrap = rootToken
	}
	w.faults.draw(d.fork())
	if w.twoLanes {
		w.config.InlineBudget = drawBudget(d, w.padding)
	}
	w.addMachines()
	return w
}

func (w *world) addMachines() {
	for id := range int32(w.nodes) {
		disk := vfstest.NewDisk()
		disk.SetSize(diskBytes)
		w.machines = append(w.machines, &machine{world: w, id: id + 1, disk: disk, outages: map[outage]time.Time{}})
	}
}

func (w *world) reportUnexpected(format string, args ...any) {
	w.history.Add(historytest.Event{Unexpected: fmt.Sprintf(format, args...)})
}

func (w *world) unique(name string) string { return fmt.Sprint(name, " ", w.values.Add(1)) }

// later runs a request after its sender has given up on it.
func (w *world) later(within time.Duration, run func()) {
	delay := w.dice.upTo(within)
	w.stragglers.Go(func() {
		time.Sleep(delay)
		run()
	})
}

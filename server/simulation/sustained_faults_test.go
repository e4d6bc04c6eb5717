package simulation

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/server/historytest"
)

// The random faults show that nothing is lost, and that clients make progress once the faults end. They cannot show
// that a node stops serving when it need not. So each seed also injects one sustained fault, of a kind that Pico must
// tolerate, and clients must make progress while it lasts.

const sustainedFaultLasts = 26 * time.Second

// probed are the partitions that have no retention and need no key.
var probed = []partition{kept, {"kept", 1}, matched}

func (r run) testSustainedFault() {
	r.awaitWorkingBucket()
	time.Sleep(2 * r.config.UpkeepInterval) // for the checkpoint of what the other clients wrote
	faults := []func(){r.testSilentFailover}
	switch {
	case r.dataOnDisk:
		faults = append(faults, r.testFullDisk, r.testFullDisk)
	case r.nodes > 1:
		faults = append(faults, r.testFailingBackgroundWork, r.testOneNodeLosingTheStore, r.testOneNodeLosingTheStore)
	default:
		faults = append(faults, r.testFailingBackgroundWork, r.testFailingBackgroundWork)
	}
	if r.twoLanes || r.logOnDisk {
		faults = append(faults, r.testEveryNodeLosingTheBucket, r.testEveryNodeLosingTheBucket)
	}
	pick(r.dice, faults...)()
}

// awaitWorkingBucket outlasts the calls that an earlier fault has left hanging.
func (r run) awaitWorkingBucket() {
	r.await("a working bucket", timeout, func() bool { return r.hungCalls.Load() == 0 && r.ready() })
}

func (r run) testSilentFailover() {
	r.failOverSilently()
	r.requireProgress("a silent failover of the database", 10*time.Second, appendTo)
}

// testFailingBackgroundWork fails, on all nodes, the store requests that no append waits for.
func (r run) testFailingBackgroundWork() {
	loss := drawStoreLoss(r.dice, "put data/", "put data/", "put markers/", "get ", "list ", "delete ")
	for _, m := range r.machines {
		m.process().loseStore(loss, sustainedFaultLasts)
	}
	r.requireProgress(fmt.Sprint("every node ", loss), 5*time.Second, appendTo)
}

// testEveryNodeLosingTheBucket is for a log that takes small writes without the bucket. The fault ends before the
// trailing copy is 30 s behind, which is when a node stops acknowledging.
func (r run) testEveryNodeLosingTheBucket() {
	r.faults.tally("small writes are checked while every node has lost the bucket")
	loss := drawStoreLoss(r.dice, "", "", "put ")
	for _, m := range r.machines {
		m.process().loseStore(loss, sustainedFaultLasts)
	}
	r.requireProgress(fmt.Sprint("every node ", loss), 5*time.Second, appendTo)
}

func (r run) testOneNodeLosingTheStore() {
	loss, victim := drawStoreLoss(r.dice, "", "put ", "put logs/", "put data/", "get "), pick(r.dice, r.machines...)
	r.judge.transfer(kept, victim.id)
	time.Sleep(2 * r.config.HeartbeatInterval)
	victim.process().loseStore(loss, sustainedFaultLasts)
	r.requireProgress(fmt.Sprint("one node ", loss), 15*time.Second, appendTo, readStart)
}

// testFullDisk fills a small disk from one topic. A node must then start, serve reads, and free the space when the topic is deleted.
func (r run) testFullDisk() {
	m := r.machines[0]
	restart := func() {
		m.process().kill()
		r.await("a read after a restart", 15*time.Second, func() bool { return readStart(r.judge, kept) })
	}
	m.currentDisk().FreeUp() // or an earlier fault's filling would count as used, and the small disk would have gigabytes
	space, err := m.currentDisk().Space()
	checktest.NoError(r.t, err)
	m.currentDisk().SetSize((space.Total-space.Free)*3/2 + 4<<20)
	defer func() {
		m.currentDisk().FreeUp()
		m.currentDisk().SetSize(diskBytes)
	}()
	restart()
	toFiller := func(method, body string) int {
		return r.judge.request(m.id, httpProtocol, method, "/filler", nil, body).status
	}
	toFiller(http.MethodPut, "")
	m.process().count("fills its own disk", 0)
	for body := strings.Repeat("x", 200<<10); toFiller(http.MethodPost, body) == http.StatusOK; {
		if r.dice.chance(0.2) { // so that the topics share objects
			appendTo(r.judge, kept)
		}
	}
	if r.dice.chance(0.5) {
		m.currentDisk().FillUp()
	}
	restart()
	if status := toFiller(http.MethodDelete, ""); status != http.StatusNoContent {
		r.t.Fatalf("on a full disk, the deletion of a topic got %d", status)
	}
	r.await("an append after the deletion", time.Minute, func() bool { return appendTo(r.judge, kept) })
}

func appendTo(c *client, p partition) bool {
	return c.post(p, historytest.Send{Value: c.unique("probe")}, "", nil).Outcome == historytest.Done
}

func readStart(c *client, p partition) bool {
	return c.request(c.anyNode(), httpProtocol, http.MethodGet, p.path()+"&count=1", nil, "").status == http.StatusOK
}

// requireProgress tries each call on each probed partition while a fault lasts. None may go without a success for longer than longestPause.
func (r run) requireProgress(fault string, longestPause time.Duration, calls ...func(*client, partition) bool) {
	r.faults.tally("progress is checked while a fault lasts")
	var probers sync.WaitGroup
	end := time.Now().Add(sustainedFaultLasts)
	for _, p := range probed {
		for i, call := range calls {
			c := r.newClient("", r.dice.fork())
			c.timeout = time.Second
			probers.Go(func() {
				for last := time.Now(); time.Now().Before(end); {
					switch {
					case call(c, p):
						last = time.Now()
						time.Sleep(2 * time.Second)
					case time.Since(last) > longestPause:
						r.t.Errorf("during %s, call %d on %v has had no success for %v", fault, i, p, time.Since(last))
						return
					default:
						time.Sleep(500 * time.Millisecond)
					}
				}
			})
		}
	}
	probers.Wait()
}

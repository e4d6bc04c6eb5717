package simulation

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/pico/pico/server/historytest"
)

// A fault affects single calls, with a probability that the seed chooses.
type fault string

const (
	storeRefuses    fault = "the store refuses a call"
	storeHangs      fault = "a call to the store hangs"
	storeIsSlow     fault = "a call to the store is slow"
	storeHides      fault = "a PUT or delete lands and reports failure"
	storeLandsLate  fault = "a PUT or delete lands late"
	readIsShort     fault = "a read is short"
	readIsFlipped   fault = "a read has a flipped bit"
	listIsPaged     fault = "a list has several pages"
	syncFails       fault = "a sync fails"
	diskFails       fault = "another call to the disk fails"
	connectionLost  fault = "a connection to the database is lost"
	commitHides     fault = "a commit lands and reports failure"
	commitLandsLate fault = "a commit lands late"
	writerStalls    fault = "a SQL transaction stalls"
	hintIsLost      fault = "a notification is lost"
	bytesAreLate    fault = "a request or an answer is late"
	clientIsCut     fault = "a client's connection is cut"
	clientNaps      fault = "a client stalls in a transaction"
)

// maxOdds has the highest probability of each fault, per call that it can affect.
var maxOdds = []struct {
	fault
	odds float64
}{
	{storeRefuses, 0.2}, {storeHangs, 0.01}, {storeIsSlow, 0.2}, {storeHides, 0.2}, {storeLandsLate, 0.2},
	{readIsShort, 0.1}, {readIsFlipped, 0.1}, {listIsPaged, 1}, {syncFails, 0.03}, {diskFails, 0.02},
	{connectionLost, 0.05}, {commitHides, 0.1}, {commitLandsLate, 0.02}, {writerStalls, 0.005}, {hintIsLost, 1},
	{bytesAreLate, 0.03}, {clientIsCut, 0.05}, {clientNaps, 0.05},
}

// An outage affects one machine for a period.
type outage string

const (
	noDatabase outage = "is cut off from the database"
	noClients  outage = "is cut off from its clients"
	overQuota  outage = "is over its quota on the disk"
)

// A storeLoss cuts a machine off from some or all of the store.
type storeLoss struct {
	// requests is a prefix of the names of the affected steps, such as "put data/". Empty means all.
	requests string
	manner   string
	until    time.Time
}

// The manners in which requests are lost.
const (
	refused    = "gets 503 for"
	hanging    = "hangs in"
	unanswered = "gets no answer to"
)

func (l storeLoss) String() string {
	return fmt.Sprintf("%s requests to the store like %q", l.manner, l.requests)
}

func drawStoreLoss(d dice, requests ...string) storeLoss {
	return storeLoss{requests: pick(d, requests...), manner: pick(d, refused, refused, hanging, unanswered)}
}

func drawAnyStoreLoss(d dice) storeLoss {
	return drawStoreLoss(d, "", "", "", "put ", "put logs/", "put data/", "put markers/", "put journal/", "get ", "list ", "delete ")
}

func (p *process) loseStore(loss storeLoss, lasts time.Duration) {
	p.count(loss.String(), lasts)
	p.mu.Lock()
	defer p.mu.Unlock()
	loss.until = time.Now().Add(lasts)
	p.storeLoss = loss
}

// loses returns the manner in which a step is lost, or "".
func (m *machine) loses(step string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if l := m.storeLoss; time.Now().Before(l.until) && strings.HasPrefix(step, l.requests) {
		return l.manner
	}
	return ""
}

// fillDisk has another program take all the free space for a time.
func (p *process) fillDisk(lasts time.Duration) {
	p.count("has its disk filled", lasts)
	p.currentDisk().FillUp()
	p.stragglers.Go(func() {
		time.Sleep(lasts)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.disk.FreeUp()
	})
}

// failOverSilently has every connection to the database hang. New ones work.
func (w *world) failOverSilently() {
	w.history.Note("the database fails over silently")
	w.faults.tally("the database fails over silently")
	w.database.failovers.Add(1)
}

// makeSnapshotDue has the last snapshot seem old, since a seed is too short for another to fall due.
func (w *world) makeSnapshotDue() {
	w.history.Note("a snapshot falls due")
	w.faults.tally("a snapshot falls due")
	if _, err := runAlone(context.Background(), w.database.writer, call{query: `UPDATE journal SET snapshot_began = 0`}); err != nil {
		w.reportUnexpected("the snapshot's record cannot be changed: %v", err)
	}
}

const (
	// longestSkew is how far a clock jumps, either way.
	longestSkew   = 10 * time.Minute
	longestOutage = 3 * time.Minute
)

// A trap's place is a part of a step's name, in which one * may stand for any text. A database step is named by its SQL.
var trapPlaces = []string{
	"", "put logs/", "put data/", "put markers/", "get logs/", "get data/", "list ", "delete ", "disk ", "disk sync", "disk link", "disk create",
	"SET confirmed", "SET checkpoint", "THEN 'fenced'", "INTO objects", "DELETE FROM extents", "DELETE FROM objects", "INTO logs",
	"epoch = epoch + 1", "owner = NULL", "UPDATE transactions", "DELETE FROM transaction_streams", "INTO pending_offsets", "SET start_offset",
	"put journal/", "put *.deltas", "put *.snapshot", "delete journal/", "INTO journal_deltas", "INTO commits",
}

// These places are only in a log with a trailing copy, and only in a log with two lanes.
var (
	trailPlaces = []string{"put *.trail", "list logs/", "delete *.trail"}
	lanePlaces  = []string{
		"INTO log_entries", "SELECT entry, frame", "DELETE FROM log_locks", "DELETE FROM log_entries", "UPDATE counters*'entry_table'",
		"put *.staged", "get *.staged", "delete *.staged",
	}
)

func isAt(step, place string) bool {
	first, second, _ := strings.Cut(place, "*")
	_, rest, found := strings.Cut(step, first)
	return found && strings.Contains(rest, second)
}

// A trap lets a number of steps with place in their names pass, and then disrupts the process that takes the next.
type trap struct {
	place   string
	skip    int
	disrupt func(*process)
}

type faults struct {
	dice dice

	mu     sync.Mutex
	odds   map[fault]float64
	active bool
	trap   *trap
	// until is when the last pause or outage ends.
	until time.Time
	// counts has how often each kind of failure was injected.
	counts map[string]int
}

// draw chooses the probabilities. It turns many faults off, because with all of them on, no operation would get far
// enough for two faults to combine.
func (f *faults) draw(d dice) {
	f.dice, f.odds, f.counts = d, map[fault]float64{}, map[string]int{}
	for _, worst := range maxOdds {
		f.odds[worst.fault] = worst.odds * pick(d, 0, 0, 0, 0.1, 0.3, 1)
	}
}

func (f *faults) change(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (w *world) happens(which fault) (strikes bool) {
	f := &w.faults
	f.change(func() {
		if strikes = f.active && w.dice.chance(f.odds[which]); strikes {
			f.counts[string(which)]++
		}
	})
	return strikes
}

// count records a disruption and its duration.
func (p *process) count(what string, lasts time.Duration) {
	p.note("%s (%v)", what, lasts)
	f := &p.faults
	f.change(func() {
		if f.counts["a node "+what]++; time.Until(f.until) < lasts {
			f.until = time.Now().Add(lasts)
		}
	})
}

func (p *process) checkTrap(step string) {
	var fired *trap
	f := &p.faults
	f.change(func() {
		if t := f.trap; t != nil && p.alive.Err() == nil && isAt(step, t.place) {
			if t.skip--; t.skip < 0 {
				fired, f.trap = t, nil
				f.counts[fmt.Sprintf("a trap fires at %q", t.place)]++
			}
		}
	})
	if fired != nil {
		p.note("is at %q", fired.place)
		fired.disrupt(p)
	}
}

func (p *process) startOutage(a outage, lasts time.Duration) {
	p.count(string(a), lasts)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.outages[a] = time.Now().Add(lasts)
}

// outageLeft returns how much longer an outage lasts.
func (m *machine) outageLeft(a outage) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return max(time.Until(m.outages[a]), 0)
}

// drawDisruption chooses something to do to a process. The returned function does not block.
func (w *world) drawDisruption(d dice) func(*process) {
	lasts, skew, a := d.upTo(time.Duration(pick(d, 2, 15))*time.Second), d.upTo(2*longestSkew)-longestSkew, pick(d, noDatabase, noClients, overQuota)
	loss := drawAnyStoreLoss(d)
	kill := func(p *process) { p.count("is killed", 0); p.kill() }
	cutPower := func(p *process) { p.count("loses power", 0); p.cutPower() }
	pause := func(p *process) { p.count("is paused", lasts); p.pause(lasts) }
	startOutage := func(p *process) { p.startOutage(a, lasts) }
	strikes := []func(*process){
		kill, cutPower, cutPower, pause, startOutage, startOutage,
		func(p *process) { p.loseStore(loss, lasts) },
		func(p *process) { p.count("is stopped", w.config.ShutdownTimeout); p.stop() },
		func(p *process) {
			p.count("has its clock jump", 0)
			p.history.Add(historytest.Event{ClockJumped: skew > 0, Note: fmt.Sprintf("node %d is %v ahead", p.id, skew)})
			p.jumped.Store(true)
			p.skew.Store(int64(skew))
		},
	}
	if w.dataOnDisk || w.logOnDisk {
		strikes = append(strikes, func(p *process) { p.fillDisk(lasts) }, func(p *process) { p.fillDisk(lasts); kill(p) })
	}
	if w.nodes > 1 {
		strikes = append(strikes, pause, pause, func(p *process) { p.count("gets a twin", 0); p.twinned.Store(true); pause(p); p.disown() })
	}
	return pick(d, strikes...)
}

// injectFaults injects random failures for a period, and returns when all of them have ended.
func (w *world) injectFaults(lasts time.Duration) {
	f, d := &w.faults, w.faults.dice
	operator, gap := w.newClient("operator", d.fork()), time.Duration(pick(d, 3, 8))*time.Second
	f.change(func() { f.active = true })
	for end := time.Now().Add(lasts); time.Now().Before(end); time.Sleep(d.upTo(gap)) {
		switch target, kind := pick(d, w.machines...).process(), d.IntN(100); {
		case kind < 30:
			w.drawDisruption(d)(target)
			if d.chance(0.5) { // so that its recovery is struck
				w.setTrap(d)
			}
		case kind < 70:
			w.setTrap(d)
		case kind < 78:
			outageLasts := d.upTo(pick(d, 10*time.Second, 10*time.Second, 10*time.Second, longestOutage))
			ofStore, loss := d.chance(0.6), drawAnyStoreLoss(d)
			for _, m := range pick(d, w.machines, w.machines, w.machines[:1]) {
				if ofStore {
					m.process().loseStore(loss, outageLasts)
				} else {
					m.process().startOutage(noDatabase, outageLasts)
				}
			}
		case kind < 81:
			w.failOverSilently()
		case kind < 85:
			w.history.Note("the database's clock jumps")
			w.database.skew.Store(int64(d.upTo(2*longestSkew) - longestSkew))
		case kind < 91:
			w.makeSnapshotDue()
		case w.nodes > 1:
			target.count("is given a shard", 0)
			operator.transfer(pick(d, partitions...), target.id)
		}
	}
	var until time.Time
	f.change(func() { f.active, f.trap, until = false, nil, f.until })
	time.Sleep(time.Until(until))
}

func (c *client) transfer(p partition, to int32) {
	c.request(c.anyNode(), adminProtocol, http.MethodPost, "/admin/transfer", nil, fmt.Sprintf(`{"stream":%q,"partition":%d,"toNode":%d}`, p.topic, p.index, to))
}

func (w *world) setTrap(d dice) {
	t := &trap{place: pick(d, trapPlaces...), skip: d.IntN(6), disrupt: w.drawDisruption(d)}
	switch {
	case w.twoLanes && d.chance(0.45):
		t.place, t.skip = pick(d, lanePlaces...), d.IntN(2)
	case w.hasTrail() && d.chance(0.2):
		t.place, t.skip = pick(d, trailPlaces...), d.IntN(2)
	}
	w.faults.arm(t)
}

// arm replaces the trap. t may be nil.
func (f *faults) arm(t *trap) { f.change(func() { f.trap = t }) }

func (f *faults) tally(what string) { f.change(func() { f.counts[what]++ }) }

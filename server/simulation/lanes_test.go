package simulation

import (
	"bytes"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
)

// drawBudget returns an inline budget that carries the workload's usual batches, but not its bursts or its ballast.
func drawBudget(d dice, padding int) int64 {
	return pick[int64](d, 4<<10, 16<<10, 24<<10, 32<<10) + int64(padding*pick(d, 4, 16))
}

// ballast is padding that makes an occasional record too large for the inline lane.
func (c *client) ballast() string {
	if !c.twoLanes || !c.dice.chance(0.08) {
		return ""
	}
	return strings.Repeat(".", c.dice.IntN(int(min(3*c.config.InlineBudget, 64<<10))))
}

type lane int

const (
	noLane lane = iota
	inline
	staged
)

// laneUse counts what took each lane. It counts only Kafka batches that were acknowledged.
type laneUse struct {
	inlineBytes, stagedBytes, inlineBatches, stagedBatches int
	// These count the batches that were pipelined straight after a batch in the other lane.
	inlineAfterStaged, stagedAfterInline int
	copies                               int
}

func (u *laneUse) add(more laneUse) {
	u.inlineBytes += more.inlineBytes
	u.stagedBytes += more.stagedBytes
	u.inlineBatches += more.inlineBatches
	u.stagedBatches += more.stagedBatches
	u.inlineAfterStaged += more.inlineAfterStaged
	u.stagedAfterInline += more.stagedAfterInline
	u.copies += more.copies
}

// report logs the counts, and fails the test if any is 0. A few seeds may all have layouts without lanes, so they are excused.
func (u *laneUse) report(t *testing.T, seeds int) {
	const enoughSeeds = 20
	show := func(count int, what string) {
		t.Logf("%9d %s", count, what)
		if count == 0 && seeds >= enoughSeeds {
			t.Errorf("%d seeds had no %s", seeds, what)
		}
	}
	show(u.inlineBytes, "inline bytes")
	show(u.stagedBytes, "staged bytes")
	show(u.inlineBatches, "inline batches")
	show(u.stagedBatches, "staged batches")
	show(u.inlineAfterStaged, "inline batches pipelined after a staged batch")
	show(u.stagedAfterInline, "staged batches pipelined after an inline batch")
	show(u.copies, "trailing copies")
}

// A laneWatch learns each batch's lane by finding the batch in what the nodes send to the database and the bucket.
// A node's own metrics would be lost in each crash.
type laneWatch struct {
	mu sync.Mutex
	// inFlight has the lane in which each batch was last seen, by the batch's fingerprint.
	inFlight map[string]lane
	use      laneUse
}

// fingerprint is the part of the header that begins with the checksum, which a node does not change.
func (b batch) fingerprint() string { return string(b.bytes[17:61]) }

func (l *laneWatch) watch(batches []batch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.inFlight == nil {
		l.inFlight = map[string]lane{}
	}
	for _, b := range batches {
		l.inFlight[b.fingerprint()] = noLane
	}
}

func (l *laneWatch) seeStatement(c call) {
	for _, arg := range c.args {
		if frame, isBytes := arg.Value.([]byte); isBytes && strings.Contains(c.query, "INTO log_entries") {
			l.see(inline, frame)
		}
	}
}

func (l *laneWatch) seePut(key string, parts [][]byte) {
	switch path.Ext(key) {
	case ".staged":
		l.see(staged, parts...)
	case ".trail":
		l.mu.Lock()
		defer l.mu.Unlock()
		l.use.copies++
	}
}

func (l *laneWatch) see(in lane, parts ...[]byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for fingerprint := range l.inFlight {
		if slices.ContainsFunc(parts, func(part []byte) bool { return bytes.Contains(part, []byte(fingerprint)) }) {
			l.inFlight[fingerprint] = in
		}
	}
}

// settle ends the watch on pipelined batches, and counts the first few, which were acknowledged.
func (l *laneWatch) settle(batches []batch, acknowledged int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	previous := noLane
	for _, b := range batches[:acknowledged] {
		taken := l.inFlight[b.fingerprint()]
		switch taken {
		case inline:
			l.use.inlineBytes += len(b.bytes)
			l.use.inlineBatches++
			if previous == staged {
				l.use.inlineAfterStaged++
			}
		case staged:
			l.use.stagedBytes += len(b.bytes)
			l.use.stagedBatches++
			if previous == inline {
				l.use.stagedAfterInline++
			}
		}
		previous = taken
	}
	for _, b := range batches {
		delete(l.inFlight, b.fingerprint())
	}
}

package historytest

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/anishathalye/porcupine"
)

// Kind is a kind of anomaly.
type Kind string

// The kinds.
const (
	TwoValues          Kind = "two values at one offset"
	TwoOffsets         Kind = "one value at two offsets"
	Invented           Kind = "a record that nobody sent"
	Lost               Kind = "a lost write"
	Unseen             Kind = "a write that was never seen"
	RejectedRead       Kind = "a rejected write was read"
	DirtyRead          Kind = "an open transaction was read"
	AbortedRead        Kind = "an aborted write was read"
	Torn               Kind = "a torn transaction"
	Resurrected        Kind = "a deleted record came back"
	PollSkips          Kind = "a poll skips"
	PollGoesBack       Kind = "a poll goes back"
	WrongReset         Kind = "a good offset was out of range"
	OutOfOrder         Kind = "sends are out of order"
	OffsetGoesBack     Kind = "a committed offset goes back"
	NotOnce            Kind = "input was not consumed exactly once"
	NotLinearizable    Kind = "conditional appends are not linearizable"
	Unreported         Kind = "a loss that a restore did not report"
	OffsetReused       Kind = "an offset can be given out twice"
	NoProgress         Kind = "no progress after the faults ended"
	UnexpectedResponse Kind = "a response that no fault explains"
)

// Anomaly is one violation of Pico's guarantees.
type Anomaly struct {
	Kind   Kind
	Detail string
}

func (a Anomaly) String() string { return string(a.Kind) + ": " + a.Detail }

// maxPerKind limits a report, because one bug can affect thousands of records.
const maxPerKind = 3

// never is a time after all others.
const never = math.MaxInt64

// A write is everything that the history says about one value.
type write struct {
	Send // the first attempt
	// possible is set if any attempt was not rejected, and seen if any poll returned the value.
	possible, acknowledged, seen bool
	// placed is set if Offset is known.
	placed bool
	// known is when a client was first told that it is stored.
	known int64
}

type partition struct {
	name      string
	compacted bool
	// sent has every write, in the order of sending. placed has the writes with known offsets, in offset order.
	sent, placed []*write
	at           map[int64]*write
	polls        []Event
	final        Event
	// lastOfKey is the highest offset at which each key may have a committed record.
	lastOfKey map[string]int64
	// trims has the trims that were not rejected.
	trims []Event
}

type checker struct {
	history      *History
	events       []Event
	writes       map[string]*write
	partitions   map[string]*partition
	transactions map[string]*transaction
	found        []Anomaly
	counts       map[Kind]int
	// clockJumped is when a node's clock first jumped ahead, or 0.
	clockJumped int64
}

func newChecker(h *History) *checker {
	c := &checker{
		history: h, events: h.Events(), counts: map[Kind]int{},
		writes: map[string]*write{}, partitions: map[string]*partition{}, transactions: map[string]*transaction{},
	}
	c.gatherWrites()
	c.gatherReads()
	return c
}

// Check returns the first few anomalies of each kind.
func (h *History) Check() []Anomaly {
	c := newChecker(h)
	for _, p := range c.partitions {
		c.sortWrites(p)
		c.checkOrder(p)
		c.checkPolls(p)
		c.checkFinal(p)
		c.checkConditions(p)
	}
	c.checkLookups()
	c.checkConsumption()
	if stalled := h.Stalled(); len(stalled) > 0 {
		c.report(NoProgress, "%s", strings.Join(stalled, ", "))
	}
	slices.SortStableFunc(c.found, func(a, b Anomaly) int { return cmp.Compare(a.Kind, b.Kind) })
	return c.found
}

func (c *checker) report(kind Kind, format string, args ...any) {
	c.counts[kind]++
	if c.counts[kind] <= maxPerKind {
		c.found = append(c.found, Anomaly{kind, fmt.Sprintf(format, args...)})
	}
}

func (c *checker) partition(name string) *partition {
	if c.partitions[name] == nil {
		c.partitions[name] = &partition{
			name: name, compacted: slices.Contains(c.history.Compacted, name),
			at: map[int64]*write{}, lastOfKey: map[string]int64{},
		}
	}
	return c.partitions[name]
}

func (c *checker) gatherWrites() {
	for _, e := range c.events {
		switch {
		case e.Send != nil:
			sent := *e.Send
			sent.Stamped = cmp.Or(sent.Stamped, e.Began)
			c.addSend(sent, e.Ended)
		case e.ClockJumped:
			c.clockJumped = cmp.Or(c.clockJumped, e.Began)
		case e.Ending != nil:
			c.addEnding(e)
		case e.Trim != nil && e.Trim.Outcome != Rejected:
			p := c.partition(e.Trim.Partition)
			p.trims = append(p.trims, e)
		case e.Unexpected != "":
			c.report(UnexpectedResponse, "%s", e.Unexpected)
		}
	}
}

func (c *checker) addSend(s Send, ended int64) {
	p, w := c.partition(s.Partition), c.writes[s.Value]
	if w == nil {
		w = &write{Send: s, known: never}
		c.writes[s.Value], p.sent = w, append(p.sent, w)
	}
	w.possible = w.possible || s.Outcome != Rejected
	if s.Outcome == Done {
		w.acknowledged, w.known = true, min(w.known, ended)
		c.place(p, w, s.Offset)
	}
}

func (c *checker) place(p *partition, w *write, offset int64) {
	switch other := p.at[offset]; {
	case other != nil && other != w:
		c.report(TwoValues, "%s has %q and %q at %d", p.name, other.Value, w.Value, offset)
	case w.placed && w.Offset != offset:
		c.report(TwoOffsets, "%s has %q at %d and %d", p.name, w.Value, w.Offset, offset)
	default:
		p.at[offset], w.Offset, w.placed = w, offset, true
	}
}

func (c *checker) gatherReads() {
	for _, e := range c.events {
		if e.Poll == nil {
			continue
		}
		p := c.partition(e.Poll.Partition)
		if e.Poll.Final {
			p.final = e
		} else {
			p.polls = append(p.polls, e)
		}
		for _, r := range e.Poll.Records {
			c.addRecord(p, r, e)
		}
	}
}

func (c *checker) addRecord(p *partition, r Record, read Event) {
	w := c.writes[r.Value]
	if w == nil || w.Partition != p.name {
		c.report(Invented, "%s has %q at %d", p.name, r.Value, r.Offset)
		return
	}
	if !w.possible && !w.seen {
		c.report(RejectedRead, "%s has %q at %d", p.name, r.Value, r.Offset)
	}
	w.seen, w.known = true, min(w.known, read.Ended)
	c.place(p, w, r.Offset)
	if w.Transaction != "" && !read.Poll.Uncommitted {
		t := c.transaction(w.Transaction)
		t.seen = cmp.Or(min(t.seen, read.Ended), read.Ended)
		if t.outcome == Rejected {
			c.report(AbortedRead, "%s has %q at %d", p.name, r.Value, r.Offset)
		} else if read.Ended < t.decided {
			c.report(DirtyRead, "%s had %q at %d, at %d", p.name, r.Value, r.Offset, read.Ended)
		}
	}
}

// checkOrder checks that each producer's records are in the order in which it sent them.
func (c *checker) checkOrder(p *partition) {
	last := map[string]*write{}
	for _, w := range p.sent {
		if !w.placed || w.Producer == "" {
			continue
		}
		if before := last[w.Producer]; before != nil && before.Offset > w.Offset {
			c.report(OutOfOrder, "%s has %q at %d, and %q at %d", p.name, before.Value, before.Offset, w.Value, w.Offset)
		}
		last[w.Producer] = w
	}
}

// An appendCall's offset is where the record was written or, if the condition failed, the end that the node reported.
type appendCall struct {
	match      *int64
	mismatched bool
	offset     int64
}

// endModel models a partition as its end offset.
var endModel = porcupine.Model{
	Init: func() any { return int64(0) },
	Step: func(state, input, _ any) (bool, any) {
		end, call := state.(int64), input.(appendCall)
		matches := call.match == nil || *call.match == end
		if call.mismatched {
			return !matches && call.offset == end, end
		}
		return matches && call.offset == end, end + 1
	},
}

// checkConditions checks that conditional appends are linearizable. It assumes that the partition keeps all its records,
// and that each was sent once, outside any transaction. An append of unknown outcome counts only if it was read.
func (c *checker) checkConditions(p *partition) {
	if !slices.ContainsFunc(p.sent, func(w *write) bool { return w.Match != nil }) {
		return
	}
	var calls []porcupine.Operation
	for _, e := range c.events {
		s := e.Send
		if s == nil || s.Partition != p.name {
			continue
		}
		switch w := c.writes[s.Value]; {
		case s.Mismatched || s.Outcome == Done:
			calls = append(calls, porcupine.Operation{Input: appendCall{s.Match, s.Mismatched, s.Offset}, Call: e.Began, Return: e.Ended})
		case w.placed:
			calls = append(calls, porcupine.Operation{Input: appendCall{s.Match, false, w.Offset}, Call: e.Began, Return: math.MaxInt64})
		}
	}
	if !porcupine.CheckOperations(endModel, calls) {
		c.report(NotLinearizable, "%s", p.name)
	}
}

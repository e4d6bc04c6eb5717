package historytest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Kind is a kind of breach.
type Kind string

// The kinds.
const (
	TwoValues       Kind = "two values at one offset"
	TwoOffsets      Kind = "one value at two offsets"
	Invented        Kind = "a record that nobody sent"
	Lost            Kind = "a lost write"
	Unseen          Kind = "a write that was never seen"
	RefusedRead     Kind = "a refused write was read"
	DirtyRead       Kind = "an open transaction was read"
	AbortedRead     Kind = "an aborted write was read"
	Torn            Kind = "a torn transaction"
	Resurrected     Kind = "a deleted record came back"
	PollSkips       Kind = "a poll skips"
	PollGoesBack    Kind = "a poll goes back"
	WrongReset      Kind = "a good offset was out of range"
	OutOfOrder      Kind = "sends are out of order"
	OffsetGoesBack  Kind = "a committed offset goes back"
	NotOnce         Kind = "input was not consumed exactly once"
	NotLinearizable Kind = "conditional appends are not linearizable"
	NoProgress      Kind = "no progress after the faults ended"
	Surprising      Kind = "an answer that no fault excuses"
)

// Anomaly is a breach.
type Anomaly struct {
	Kind   Kind
	Detail string
}

func (a Anomaly) String() string { return string(a.Kind) + ": " + a.Detail }

// mostOfAKind bounds a report, as one fault can touch thousands of records.
const mostOfAKind = 3

// A write is all that is known of one value.
type write struct {
	Send // its first
	// possible is set if any attempt was not refused, and seen if any poll had it.
	possible, acknowledged, seen bool
	// placed is set if Offset is known.
	placed bool
}

type partition struct {
	name      string
	compacted bool
	// sent is in the order of sending, and placed in that of offsets.
	sent, placed []*write
	at           map[int64]*write
	polls        []Event
	final        Event
	// lastOfKey is the highest offset at which a key may have been written for good.
	lastOfKey map[string]int64
	// trims has those that were not refused.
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
	// hurried is when a clock first jumped ahead, or 0.
	hurried int64
}

// Check returns the first few anomalies of each kind.
func (h *History) Check() []Anomaly {
	c := &checker{
		history: h, events: h.Events(), counts: map[Kind]int{},
		writes: map[string]*write{}, partitions: map[string]*partition{}, transactions: map[string]*transaction{},
	}
	c.gatherWrites()
	c.gatherReads()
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
	if c.counts[kind]++; c.counts[kind] <= mostOfAKind {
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
			c.takeSend(sent)
		case e.Hurried:
			c.hurried = cmp.Or(c.hurried, e.Began)
		case e.Ending != nil:
			c.takeEnding(e)
		case e.Trim != nil && e.Trim.Outcome != Refused:
			p := c.partition(e.Trim.Partition)
			p.trims = append(p.trims, e)
		case e.Surprise != "":
			c.report(Surprising, "%s", e.Surprise)
		}
	}
}

func (c *checker) takeSend(s Send) {
	p, w := c.partition(s.Partition), c.writes[s.Value]
	if w == nil {
		w = &write{Send: s}
		c.writes[s.Value], p.sent = w, append(p.sent, w)
	}
	if w.possible = w.possible || s.Outcome != Refused; s.Outcome == Done {
		w.acknowledged = true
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
			c.takeRecord(p, r, e)
		}
	}
}

func (c *checker) takeRecord(p *partition, r Record, read Event) {
	w := c.writes[r.Value]
	if w == nil || w.Partition != p.name {
		c.report(Invented, "%s has %q at %d", p.name, r.Value, r.Offset)
		return
	}
	if !w.possible && !w.seen {
		c.report(RefusedRead, "%s has %q at %d", p.name, r.Value, r.Offset)
	}
	w.seen = true
	if c.place(p, w, r.Offset); w.Transaction != "" && !read.Poll.Uncommitted {
		t := c.transaction(w.Transaction)
		if t.seen = true; t.outcome == Refused {
			c.report(AbortedRead, "%s has %q at %d", p.name, r.Value, r.Offset)
		} else if read.Ended < t.decided {
			c.report(DirtyRead, "%s had %q at %d, at %d", p.name, r.Value, r.Offset, read.Ended)
		}
	}
}

// checkOrder holds each producer to the order of its sends.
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

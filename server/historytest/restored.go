package historytest

import (
	"math"
	"slices"
	"time"
)

// These are how far the store may be behind: for records, commits and definitions, and for offsets that are committed outside transactions.
const longestTrail, longestOffsetTrail = 5 * time.Second, time.Minute

// A Restore is the loss of the database, and what a restore from the store alone has brought back.
type Restore struct {
	// Lost is when the database was lost. Killed is set if the nodes were killed then, so that their last calls may be undone.
	Lost   int64
	Killed bool
	// Reported has, for each partition, the lowest offset from which the restore has said that records may be missing or aborted.
	// Partial has the partitions in which it has said that a committed transaction may lack records.
	Reported map[string]int64
	Partial  []string

	// Reads has a read of each whole partition's committed records, and Lookups has the groups' offsets. Defined has the names
	// of the topics and tokens. All were asked for after every call in the history had ended.
	Reads   []Event
	Lookups []Lookup
	Defined []string
}

// ReportFrom adds to Reported.
func (r *Restore) ReportFrom(partition string, offset int64) {
	if r.Reported == nil {
		r.Reported = map[string]int64{}
	}
	if from, found := r.Reported[partition]; !found || offset < from {
		r.Reported[partition] = offset
	}
}

type restoreChecker struct {
	*checker
	Restore
	// safe is the time before which a call must have ended, for the store to have its result.
	safe int64
	// lacking has the committed transactions that have lost a record.
	lacking map[string]bool
}

// CheckRestored returns the first few anomalies of each kind. Each record that was acknowledged or read must be at its offset,
// unless a trim, retention or compaction may have removed it. Only a restore after a kill may lack any, and it must say so.
func (h *History) CheckRestored(r Restore) []Anomaly {
	c := restoreChecker{checker: newChecker(h), Restore: r, safe: never, lacking: map[string]bool{}}
	if r.Killed {
		c.safe = r.Lost - longestTrail.Microseconds()
	}
	for _, p := range c.partitions {
		p.final = Event{}
	}
	for _, e := range r.Reads {
		p := c.partition(e.Poll.Partition)
		p.final = e
		for _, record := range e.Poll.Records {
			c.addRecord(p, record, e)
			if w := c.writes[record.Value]; w != nil && w.Transaction != "" {
				c.transaction(w.Transaction).restored = true
			}
		}
	}
	for _, p := range c.partitions {
		if p.final.Poll == nil {
			c.report(Unseen, "%s was not read after the restore", p.name)
			continue
		}
		c.sortWrites(p)
		c.checkOrder(p)
		c.checkRising(p.final)
		c.checkRecords(p)
		c.checkEnds(p)
	}
	for _, l := range r.Lookups {
		c.checkOffset(l)
	}
	c.checkDefinitions()
	return c.found
}

func (c restoreChecker) checkRecords(p *partition) {
	from, isReported := c.Reported[p.name]
	for _, w := range absent(c.irremovable(p), p.final.Poll) {
		known := w.known
		if w.Transaction != "" {
			t := c.transaction(w.Transaction)
			known, c.lacking[w.Transaction] = t.known(), true
			if t.restored && !slices.Contains(c.Partial, p.name) {
				c.report(Torn, "after the restore, %s lacks %q at %d", p.name, w.Value, w.Offset)
			}
		}
		if known < c.safe {
			c.report(Lost, "after the restore, %s lacks %q at %d", p.name, w.Value, w.Offset)
		} else if !isReported || w.Offset < from {
			c.report(Unreported, "%s lacks %q at %d", p.name, w.Value, w.Offset)
		}
	}
}

// irremovable lists the writes that nothing can have removed by the end of the partition's final read.
func (c *checker) irremovable(p *partition) []*write {
	return c.required(p, c.highestStart(p, p.final.Ended), math.MaxInt64)
}

func (c restoreChecker) checkEnds(p *partition) {
	final := p.final.Poll
	if len(p.placed) > 0 && p.placed[len(p.placed)-1].Offset >= final.Next {
		c.report(OffsetReused, "%s ends at %d, and had a record at %d", p.name, final.Next, p.placed[len(p.placed)-1].Offset)
	}
	for _, e := range p.trims {
		if e.Trim.Outcome == Done && e.Ended < c.safe && final.From < e.Trim.Start {
			c.report(Resurrected, "after the restore, %s starts at %d, and was trimmed to %d", p.name, final.From, e.Trim.Start)
		}
	}
}

// checkOffset checks that a group's offset is that of a recent commit, or the partition's end if that commit is past the records. If the restore has
// reported a partial transaction, an offset that transactions commit may be any earlier one.
func (c restoreChecker) checkOffset(l Lookup) {
	commits, end := c.commits()[groupPartition{l.Group, l.Partition}], c.partition(l.Partition).final.Poll.Next
	lostFrom, mayLack := c.Reported[l.Partition]
	restoredAs := func(offset int64) bool {
		return l.Offset == min(offset, end) || l.Offset == end && mayLack && offset >= lostFrom
	}
	var latest Event
	for _, e := range commits {
		safe := c.Lost - longestOffsetTrail.Microseconds()
		if name := e.Commit.Transaction; name != "" {
			safe = c.safe
			if c.lacking[name] && l.Offset >= e.Commit.Offset && l.Offset < end {
				c.report(Torn, "%+v, and %s has lost records", l, name)
			}
			if len(c.Partial) > 0 {
				continue
			}
			e.Ended = c.transaction(name).known()
		}
		if e.Ended < safe {
			latest = e
		}
	}
	isRecent := latest.Commit == nil && l.Offset == -1 || slices.ContainsFunc(commits, func(e Event) bool {
		return restoredAs(e.Commit.Offset) && e.Ended >= latest.Began
	})
	if !isRecent || latest.Commit != nil && latest.Commit.Transaction != "" && l.Offset < latest.Commit.Offset {
		c.report(OffsetGoesBack, "after the restore, %+v, after %+v", l, latest.Commit)
	}
}

func (c restoreChecker) checkDefinitions() {
	last := map[string]Event{}
	for _, e := range c.events {
		if e.Definition != nil && e.Definition.Outcome != Rejected {
			last[e.Definition.Name] = e
		}
	}
	for name, e := range last {
		switch d, exists := e.Definition, slices.Contains(c.Defined, name); {
		case d.Outcome != Done || exists != d.Removes:
		case d.Removes && e.Ended < c.safe:
			c.report(Resurrected, "after the restore, %s exists", name)
		case !d.Removes && e.Ended < c.Lost-longestTrail.Microseconds():
			c.report(Lost, "after the restore, %s does not exist", name)
		}
	}
}

package historytest

import "math"

// CheckRestored checks what a restore from the store alone has brought back. reads has a read of each whole partition,
// with the records of all transactions, made after every call in the history has ended.
//
// Each record that was acknowledged or read must be at its offset, unless a trim, retention or compaction may have
// removed it. A restore may bring removed records back, and may abort a transaction whose markers were not all written.
func (h *History) CheckRestored(reads []Event) []Anomaly {
	c := newChecker(h)
	for _, p := range c.partitions {
		p.final = Event{}
	}
	for _, e := range reads {
		p := c.partition(e.Poll.Partition)
		p.final = e
		for _, r := range e.Poll.Records {
			c.addRecord(p, r, e)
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
		for _, w := range absent(c.irremovable(p), p.final.Poll) {
			c.report(Lost, "after the restore, %s lacks %q at %d", p.name, w.Value, w.Offset)
		}
	}
	return c.found
}

// irremovable lists the writes that nothing can have removed by the end of the partition's final read.
func (c *checker) irremovable(p *partition) (writes []*write) {
	start := c.highestStart(p, p.final.Ended)
	if !p.compacted {
		for _, w := range p.placed {
			if w.Offset >= start {
				writes = append(writes, w)
			}
		}
		return writes
	}
	return c.required(p, start, math.MaxInt64)
}

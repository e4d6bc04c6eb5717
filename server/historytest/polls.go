package historytest

import (
	"cmp"
	"math"
	"slices"
	"sort"
)

func (c *checker) sortWrites(p *partition) {
	unread := p.lastUnread()
	for _, w := range p.sent {
		switch {
		case w.placed:
			p.placed = append(p.placed, w)
			if c.committed(w.Transaction) {
				p.lastOfKey[w.Key] = max(p.lastOfKey[w.Key], w.Offset)
			}
		case w.Tombstone && w.possible && c.committed(w.Transaction):
			p.lastOfKey[w.Key] = math.MaxInt64 // it may have been written at any offset, and then compacted away
		case w.possible && c.committed(w.Transaction):
			p.lastOfKey[w.Key] = max(p.lastOfKey[w.Key], unread) // it may have been written, and then trimmed
		}
	}
	slices.SortFunc(p.placed, func(a, b *write) int { return cmp.Compare(a.Offset, b.Offset) })
}

// lastUnread is the highest offset before the final start that no write is known to have, or -1.
func (p *partition) lastUnread() int64 {
	if p.final.Poll == nil {
		return -1
	}
	offset := p.final.Poll.From - 1
	for p.at[offset] != nil {
		offset--
	}
	return offset
}

// between lists the committed writes from one offset up to another.
func (c *checker) between(p *partition, from, until int64) (writes []*write) {
	for _, w := range p.placed[sort.Search(len(p.placed), func(i int) bool { return p.placed[i].Offset >= from }):] {
		if w.Offset >= until {
			break
		}
		if c.committed(w.Transaction) {
			writes = append(writes, w)
		}
	}
	return writes
}

// required is between without the writes that compaction may have removed.
func (c *checker) required(p *partition, from, until int64) []*write {
	return slices.DeleteFunc(c.between(p, from, until), func(w *write) bool {
		return p.compacted && (w.Tombstone || w.Offset < p.lastOfKey[w.Key])
	})
}

// absent returns the writes that a poll did not return.
func absent(writes []*write, poll *Poll) []*write {
	had := make(map[string]bool, len(poll.Records))
	for _, r := range poll.Records {
		had[r.Value] = true
	}
	return slices.DeleteFunc(writes, func(w *write) bool { return had[w.Value] })
}

// highestStart is the highest start offset that trims and retention can have caused by the given time.
func (c *checker) highestStart(p *partition, at int64) (start int64) {
	for _, e := range p.trims {
		if e.Began < at {
			start = max(start, e.Trim.Start)
		}
	}
	retention, expires := c.history.Retention[p.name]
	if !expires {
		return start
	}
	const rounding = 2000 // of timestamps to milliseconds
	young := slices.IndexFunc(p.placed, func(w *write) bool { return w.Stamped+retention.Microseconds() > at+rounding })
	if young < 0 || c.clockJumped != 0 && c.clockJumped < at {
		return math.MaxInt64
	}
	return max(start, p.placed[young].Offset)
}

func (c *checker) checkPolls(p *partition) {
	for _, e := range p.polls {
		poll, from := e.Poll, e.Poll.From
		c.checkRising(e)
		if poll.Resets {
			from = max(from, c.highestStart(p, e.Ended))
		}
		if skipped := absent(c.required(p, from, poll.Next), poll); len(skipped) > 0 {
			c.report(PollSkips, "%s passed over %q at %d of %s, at %d", e.Client, skipped[0].Value, skipped[0].Offset, p.name, e.Began)
		}
		if poll.OutOfRange && poll.From >= c.highestStart(p, e.Ended) {
			c.report(WrongReset, "%s was refused %d of %s, at %d", e.Client, poll.From, p.name, e.Began)
		}
	}
}

func (c *checker) checkRising(e Event) {
	next := e.Poll.From
	for _, r := range append(slices.Clip(e.Poll.Records), Record{Offset: e.Poll.Next}) {
		if r.Offset < next {
			c.report(PollGoesBack, "%s went from %d to %d in %s, at %d", e.Client, next, r.Offset, e.Poll.Partition, e.Began)
		}
		next = r.Offset + 1
	}
}

// checkFinal checks that the final read has every record that was acknowledged or read, unless it may be deleted.
func (c *checker) checkFinal(p *partition) {
	final := p.final.Poll
	if final == nil {
		c.report(Unseen, "%s has no final read", p.name)
		return
	}
	c.checkRising(p.final)
	if most := c.highestStart(p, p.final.Ended); final.From > most {
		c.report(Lost, "%s starts at %d, and may start at %d at most", p.name, final.From, most)
	}
	for _, e := range p.trims {
		if e.Trim.Outcome == Done && final.From < e.Trim.Start {
			c.report(Resurrected, "%s starts at %d, and was trimmed to %d", p.name, final.From, e.Trim.Start)
		}
	}
	for _, w := range absent(c.required(p, final.From, math.MaxInt64), final) {
		kind := Lost
		switch {
		case w.Transaction != "" && c.transaction(w.Transaction).seen != 0:
			kind = Torn
		case w.Offset >= final.Next && !w.seen:
			kind = Unseen
		}
		c.report(kind, "%s lacks %q at %d", p.name, w.Value, w.Offset)
	}
	if p.compacted {
		c.checkTombstones(p)
	}
}

// checkTombstones checks that compaction removed a key's last tombstone only after the key's earlier records.
func (c *checker) checkTombstones(p *partition) {
	gone := map[string]*write{}
	for _, e := range append(p.polls, p.final) {
		for _, w := range absent(c.between(p, e.Poll.From, e.Poll.Next), e.Poll) {
			// Compaction continues during the final read, so only a tombstone that was gone before then counts.
			if w.Tombstone && w.Offset == p.lastOfKey[w.Key] && e.Ended < p.final.Began {
				gone[w.Key] = w
			}
		}
	}
	for _, r := range p.final.Poll.Records {
		if w := c.writes[r.Value]; w != nil && gone[w.Key] != nil && gone[w.Key] != w {
			c.report(Resurrected, "%s has %q at %d, and not its tombstone at %d", p.name, w.Value, r.Offset, gone[w.Key].Offset)
		}
	}
}

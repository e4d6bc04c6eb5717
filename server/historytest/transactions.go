package historytest

import (
	"cmp"
	"math"
	"slices"
)

// A transaction's outcome is that of its commit.
type transaction struct {
	outcome Outcome
	// decided is when its client first tried to end it, and ended when that was acknowledged, or 0.
	decided, ended int64
	// seen is when a read_committed reader first read one of the transaction's records, or 0.
	seen int64
	// restored is set if such a reader has read one of them after a restore.
	restored bool
}

// known is when a client was first told of the transaction's end.
func (t *transaction) known() int64 { return min(cmp.Or(t.ended, never), cmp.Or(t.seen, never)) }

func (c *checker) transaction(name string) *transaction {
	if c.transactions[name] == nil {
		c.transactions[name] = &transaction{outcome: Rejected}
	}
	return c.transactions[name]
}

func (c *checker) addEnding(e Event) {
	t, told := c.transaction(e.Ending.Transaction), e.Ending.Outcome
	t.decided = cmp.Or(t.decided, e.Began)
	switch commit := e.Ending.Commit; {
	case t.ended != 0:
		if told == Done && commit != (t.outcome == Done) {
			c.report(Torn, "%s was both committed and aborted", e.Ending.Transaction)
		}
	case told == Done && !commit:
		t.outcome, t.ended = Rejected, e.Ended
	case told == Done:
		t.outcome, t.ended = Done, e.Ended
	case told == Unknown && commit:
		t.outcome = Unknown
	}
}

// committed reports whether a transaction committed, and is true for "", which means no transaction. A transaction of
// unknown outcome counts as committed if one of its records was read, so each must write a record that is never deleted.
func (c *checker) committed(name string) bool {
	if name == "" {
		return true
	}
	t := c.transaction(name)
	return t.outcome == Done || t.outcome == Unknown && t.seen != 0
}

type groupPartition struct{ group, partition string }

// commits lists the offset commits that may have taken effect. It sets each one's Ended to the time by which it had
// certainly taken effect, or to [math.MaxInt64].
func (c *checker) commits() map[groupPartition][]Event {
	all := map[groupPartition][]Event{}
	for _, e := range c.events {
		if e.Commit == nil || e.Commit.Outcome == Rejected || !c.committed(e.Commit.Transaction) {
			continue
		}
		if name := e.Commit.Transaction; name != "" {
			e.Ended = cmp.Or(c.transaction(name).ended, math.MaxInt64)
		} else if e.Commit.Outcome == Unknown {
			e.Ended = math.MaxInt64
		}
		key := groupPartition{e.Commit.Group, e.Commit.Partition}
		all[key] = append(all[key], e)
	}
	return all
}

// checkLookups checks that each lookup returned a commit's offset that had not been replaced before the lookup began.
func (c *checker) checkLookups() {
	all := c.commits()
	for _, e := range c.events {
		if e.Lookup == nil {
			continue
		}
		commits := all[groupPartition{e.Lookup.Group, e.Lookup.Partition}]
		var latest Event
		for _, commit := range commits {
			if commit.Ended < e.Began {
				latest = commit
			}
		}
		sound := latest.Commit == nil && e.Lookup.Offset == -1 || slices.ContainsFunc(commits, func(commit Event) bool {
			return commit.Commit.Offset == e.Lookup.Offset && commit.Began <= e.Ended && commit.Ended >= latest.Began
		})
		if !sound {
			c.report(OffsetGoesBack, "%+v at %d, after %+v", *e.Lookup, e.Began, latest.Commit)
		}
	}
}

// checkConsumption checks that committed transactions consumed each record exactly once, up to the group's offset.
func (c *checker) checkConsumption() {
	reached := map[groupPartition]int64{}
	for key, commits := range c.commits() {
		commits = slices.DeleteFunc(commits, func(e Event) bool { return e.Commit.Transaction == "" })
		slices.SortFunc(commits, func(a, b Event) int { return cmp.Compare(a.Commit.From, b.Commit.From) })
		for _, e := range commits {
			if from := e.Commit.From; from < reached[key] || len(c.required(c.partition(key.partition), reached[key], from)) > 0 {
				c.report(NotOnce, "%+v, after offset %d", *e.Commit, reached[key])
			}
			reached[key] = e.Commit.Offset
		}
	}
	for _, e := range c.events {
		if l := e.Lookup; l != nil && l.Final {
			if want, consumes := reached[groupPartition{l.Group, l.Partition}]; consumes && l.Offset != want {
				c.report(Torn, "%+v, and its transactions went up to %d", *l, want)
			}
		}
	}
}

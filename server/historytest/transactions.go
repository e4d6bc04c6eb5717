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
	// seen is set if a reader of committed records has had one of its own.
	seen bool
}

func (c *checker) transaction(name string) *transaction {
	if c.transactions[name] == nil {
		c.transactions[name] = &transaction{outcome: Refused}
	}
	return c.transactions[name]
}

func (c *checker) takeEnding(e Event) {
	t, told := c.transaction(e.Ending.Transaction), e.Ending.Outcome
	t.decided = cmp.Or(t.decided, e.Began)
	switch commit := e.Ending.Commit; {
	case t.ended != 0:
		if told == Done && commit != (t.outcome == Done) {
			c.report(Torn, "%s was both committed and aborted", e.Ending.Transaction)
		}
	case told == Done && !commit:
		t.outcome, t.ended = Refused, e.Ended
	case told == Done:
		t.outcome, t.ended = Done, e.Ended
	case told == Unknown && commit:
		t.outcome = Unknown
	}
}

// committed is true of no transaction at all. One of unknown outcome is judged by its records, so
// each must have one that is kept.
func (c *checker) committed(name string) bool {
	if name == "" {
		return true
	}
	t := c.transaction(name)
	return t.outcome == Done || t.outcome == Unknown && t.seen
}

type groupPartition struct{ group, partition string }

// commits lists those that may have taken effect. One ends when it is known to have, if ever.
func (c *checker) commits() map[groupPartition][]Event {
	all := map[groupPartition][]Event{}
	for _, e := range c.events {
		if e.Commit == nil || e.Commit.Outcome == Refused || !c.committed(e.Commit.Transaction) {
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

// checkLookups allows each the offset of any commit that no other had replaced before it began.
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

// checkConsumption has the transactions that committed take each record once, up to the group's last offset.
func (c *checker) checkConsumption() {
	reached := map[groupPartition]int64{}
	for key, commits := range c.commits() {
		commits = slices.DeleteFunc(commits, func(e Event) bool { return e.Commit.Transaction == "" })
		slices.SortFunc(commits, func(a, b Event) int { return cmp.Compare(a.Commit.From, b.Commit.From) })
		for _, e := range commits {
			if from := e.Commit.From; from < reached[key] || len(c.owed(c.partition(key.partition), reached[key], from)) > 0 {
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

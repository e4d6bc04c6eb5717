package historytest

import (
	"slices"
	"testing"
)

// A restoreScript is [soundScript] with some definitions, and what a restore of it has found.
type restoreScript struct {
	before, after *script
	Restore
}

// soundRestore has lost nothing, and its loss comes long after the last call.
func soundRestore() *restoreScript {
	s := &restoreScript{before: soundScript(), after: &script{events: map[string]*Event{}}, Restore: Restore{
		Lost: 100e6, Defined: []string{"created"},
		Lookups: []Lookup{{Group: "copy", Partition: "kept", Offset: 2}, {Group: "g", Partition: "kept", Offset: 3}},
	}}
	s.before.add("created", Event{Definition: &Definition{Name: "created", Outcome: Done}})
	s.before.add("doomed", Event{Definition: &Definition{Name: "doomed", Outcome: Done}})
	s.before.add("removed", Event{Definition: &Definition{Name: "doomed", Removes: true, Outcome: Done}})
	s.after.final("kept", 0, 8, Record{0, "a"}, Record{1, "b"}, Record{4, "c"}, Record{5, "d"}, Record{7, "e"})
	s.after.final("keyed", 0, 5, Record{1, "y old"}, Record{2, "x new"})
	s.after.final("expiring", 1, 1)
	s.after.final("trimmed", 1, 1)
	s.after.final("matched", 0, 2, Record{0, "first"}, Record{1, "late"})
	return s
}

// kill moves the loss to just after the last call, and has the restore report that kept may lack records from an offset on.
func (s *restoreScript) kill(from int64) {
	s.Lost, s.Killed = 1000, true
	s.ReportFrom("kept", from)
}

func (s *restoreScript) check() []Anomaly {
	s.Reads = s.after.history().Events()
	for i := range s.Reads {
		s.Reads[i].Began, s.Reads[i].Ended = s.Lost+1, s.Lost+2
	}
	return s.before.history().CheckRestored(s.Restore)
}

func TestASoundRestoreHasNoAnomaly(t *testing.T) {
	for name, change := range map[string]func(*restoreScript){
		"with no loss":                 func(*restoreScript) {},
		"with a loss that is told":     func(s *restoreScript) { s.kill(7); s.after.drop("e", "kept") },
		"with a recent offset lost":    func(s *restoreScript) { s.Lost, s.Lookups[1].Offset = 1000, 1 },
		"with a recent removal undone": func(s *restoreScript) { s.kill(8); s.Defined = []string{"doomed"} },
		"with a partial transaction": func(s *restoreScript) {
			s.kill(5)
			s.after.drop("d", "kept")
			s.Partial, s.Lookups[0].Offset = []string{"kept"}, -1
		},
	} {
		s := soundRestore()
		change(s)
		if found := s.check(); len(found) > 0 {
			t.Errorf("%s: %v", name, found)
		}
	}
}

func TestEachFaultPlantedInARestoreIsFoundAndNoOther(t *testing.T) {
	for _, c := range []struct {
		want  Kind
		name  string
		plant func(*restoreScript)
	}{
		{Lost, "the newest", func(s *restoreScript) { s.after.drop("e", "kept") }},
		{Lost, "the oldest", func(s *restoreScript) { s.after.drop("a", "kept"); s.after.poll("kept").From = 1 }},
		{Lost, "read but never acknowledged", func(s *restoreScript) { s.after.drop("late", "matched") }},
		{Lost, "a key's last", func(s *restoreScript) { s.after.drop("x new", "keyed") }},
		{Lost, "told, but too old", func(s *restoreScript) { s.kill(7); s.Lost = 6e6; s.after.drop("e", "kept") }},
		{Lost, "a definition", func(s *restoreScript) { s.Defined = nil }},
		{Unreported, "before the offset that was told", func(s *restoreScript) { s.kill(8); s.after.drop("e", "kept") }},
		{OffsetReused, "no skip", func(s *restoreScript) { s.kill(7); s.after.drop("e", "kept"); s.after.poll("kept").Next = 7 }},
		{Torn, "a part of a transaction", func(s *restoreScript) { s.kill(5); s.after.drop("d", "kept"); s.Lookups = nil }},
		{Torn, "an offset without its records", func(s *restoreScript) { s.kill(4); s.after.drop("c", "kept"); s.after.drop("d", "kept") }},
		{AbortedRead, "aborted", func(s *restoreScript) { s.after.insert("kept", Record{2, "aborted"}) }},
		{TwoOffsets, "moved", func(s *restoreScript) { s.after.drop("e", "kept"); s.after.insert("kept", Record{8, "e"}) }},
		{RejectedRead, "rejected", func(s *restoreScript) { s.after.insert("kept", Record{8, "rejected"}) }},
		{Resurrected, "a trimmed record", func(s *restoreScript) { s.after.poll("trimmed").From = 0 }},
		{Resurrected, "a definition", func(s *restoreScript) { s.Defined = []string{"created", "doomed"} }},
		{OffsetGoesBack, "by more than a minute", func(s *restoreScript) { s.Lookups[1].Offset = 1 }},
		{OffsetGoesBack, "a transaction's", func(s *restoreScript) { s.Lost, s.Lookups[0].Offset = 1000, 1 }},
		{Unseen, "not read", func(s *restoreScript) { s.after.names = s.after.names[:4] }},
	} {
		s := soundRestore()
		c.plant(s)
		found := s.check()
		if len(found) == 0 || slices.ContainsFunc(found, func(a Anomaly) bool { return a.Kind != c.want }) {
			t.Errorf("%s, %s: found %v", c.want, c.name, found)
		}
	}
}

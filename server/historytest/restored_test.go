package historytest

import (
	"slices"
	"testing"
)

// soundRestore has what a restore of [soundScript] may find, in which a trimmed record and a deleted key have come back.
func soundRestore() *script {
	s := &script{events: map[string]*Event{}}
	s.final("kept", 0, 8, Record{0, "a"}, Record{1, "b"}, Record{2, "aborted"}, Record{4, "c"}, Record{5, "d"}, Record{7, "e"})
	s.final("keyed", 0, 5, Record{1, "y old"}, Record{2, "x new"})
	s.final("expiring", 1, 1)
	s.final("trimmed", 0, 1, Record{0, "cut"})
	s.final("matched", 0, 2, Record{0, "first"}, Record{1, "late"})
	for _, e := range s.events {
		e.Poll.Uncommitted, e.Began, e.Ended = true, e.Began+1000, e.Ended+1000
	}
	return s
}

func checkRestore(s *script) []Anomaly {
	return soundScript().history().CheckRestored(s.history().Events())
}

func TestASoundRestoreHasNoAnomaly(t *testing.T) {
	if found := checkRestore(soundRestore()); len(found) > 0 {
		t.Error(found)
	}
}

func TestEachFaultPlantedInARestoreIsFoundAndNoOther(t *testing.T) {
	for _, c := range []struct {
		want  Kind
		name  string
		plant func(*script)
	}{
		{Lost, "the newest", func(s *script) { s.drop("e", "kept"); s.poll("kept").Next = 7 }},
		{Lost, "the oldest", func(s *script) { s.drop("a", "kept"); s.poll("kept").From = 1 }},
		{Lost, "in a transaction", func(s *script) { s.drop("c", "kept") }},
		{Lost, "read but never acknowledged", func(s *script) { s.drop("late", "matched") }},
		{Lost, "a key's last", func(s *script) { s.drop("x new", "keyed") }},
		{TwoOffsets, "moved", func(s *script) { s.drop("e", "kept"); s.insert("kept", Record{8, "e"}) }},
		{RejectedRead, "rejected", func(s *script) { s.insert("kept", Record{8, "rejected"}) }},
		{Unseen, "not read", func(s *script) { s.names = s.names[1:] }},
	} {
		s := soundRestore()
		c.plant(s)
		found := checkRestore(s)
		if len(found) == 0 || slices.ContainsFunc(found, func(a Anomaly) bool { return a.Kind != c.want }) {
			t.Errorf("%s, %s: found %v", c.want, c.name, found)
		}
	}
}

package historytest

import (
	"bytes"
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"
)

// A script is a sound history with a name for each event, in which a test plants one fault.
type script struct {
	names  []string
	events map[string]*Event
}

func (s *script) add(name string, e Event) {
	s.names, s.events[name] = append(s.names, name), &e
	e.Began = int64(10 * len(s.names))
	e.Ended = e.Began + 5
}

func (s *script) send(send Send) { s.add(send.Value, Event{Send: &send}) }

func (s *script) final(partition string, from, next int64, records ...Record) {
	s.add(partition, Event{Poll: &Poll{Partition: partition, From: from, Next: next, Records: records, Final: true}})
}

func (s *script) poll(name string) *Poll { return s.events[name].Poll }

// drop takes a record out of polls, and insert puts one in.
func (s *script) drop(value string, polls ...string) {
	for _, name := range polls {
		s.poll(name).Records = slices.DeleteFunc(s.poll(name).Records, func(r Record) bool { return r.Value == value })
	}
}

func (s *script) insert(poll string, r Record) {
	p := s.poll(poll)
	p.Records, p.Next = append(p.Records, r), max(p.Next, r.Offset+1)
	slices.SortStableFunc(p.Records, func(a, b Record) int { return int(a.Offset - b.Offset) })
}

func (s *script) history() *History {
	h := &History{Compacted: []string{"keyed"}, Retention: map[string]time.Duration{"expiring": time.Second}}
	for _, name := range s.names {
		h.Add(*s.events[name])
	}
	return h
}

func soundScript() *script {
	s := &script{events: map[string]*Event{}}
	s.send(Send{Partition: "kept", Value: "a", Producer: "p", Outcome: Unknown})
	s.add("a again", Event{Send: &Send{Partition: "kept", Value: "a", Producer: "p", Outcome: Done}})
	s.send(Send{Partition: "kept", Value: "b", Producer: "p", Outcome: Done, Offset: 1})
	s.send(Send{Partition: "kept", Value: "rejected", Outcome: Rejected})
	s.send(Send{Partition: "kept", Value: "vanished", Outcome: Unknown})
	s.send(Send{Partition: "kept", Value: "aborted", Transaction: "t1", Outcome: Done, Offset: 2})
	s.add("t1 offset", Event{Commit: &Commit{Group: "copy", Partition: "kept", Offset: 2, Transaction: "t1", Outcome: Done}})
	s.add("t1", Event{Ending: &Ending{Transaction: "t1", Outcome: Done}})
	s.send(Send{Partition: "kept", Value: "c", Transaction: "t2", Outcome: Done, Offset: 4})
	s.send(Send{Partition: "kept", Value: "d", Transaction: "t2", Outcome: Done, Offset: 5})
	s.add("t2 offset", Event{Commit: &Commit{Group: "copy", Partition: "kept", Offset: 1, Transaction: "t2", Outcome: Done}})
	s.add("t2", Event{Ending: &Ending{Transaction: "t2", Commit: true, Outcome: Unknown}})
	s.add("t3 offset", Event{Commit: &Commit{Group: "copy", Partition: "kept", From: 1, Offset: 2, Transaction: "t3", Outcome: Done}})
	s.add("t3", Event{Ending: &Ending{Transaction: "t3", Commit: true, Outcome: Done}})

	s.send(Send{Partition: "keyed", Key: "x", Value: "x old", Outcome: Done})
	s.send(Send{Partition: "keyed", Key: "y", Value: "y old", Outcome: Done, Offset: 1})
	s.send(Send{Partition: "keyed", Key: "x", Value: "x new", Outcome: Done, Offset: 2})
	s.send(Send{Partition: "keyed", Key: "y", Value: "y gone", Tombstone: true, Outcome: Done, Offset: 3})
	s.send(Send{Partition: "keyed", Key: "x", Value: "x aborted", Transaction: "t1", Outcome: Done, Offset: 4})
	s.add("keyed poll", Event{Poll: &Poll{Partition: "keyed", Next: 5, Records: []Record{{2, "x new"}}}})
	s.send(Send{Partition: "expiring", Value: "expired", Stamped: -1e6, Outcome: Done})
	s.add("reset", Event{Poll: &Poll{Partition: "expiring", OutOfRange: true}})
	s.add("silent reset", Event{Poll: &Poll{Partition: "expiring", Next: 1, Resets: true}})
	s.send(Send{Partition: "trimmed", Value: "cut", Outcome: Done})
	s.add("trim", Event{Trim: &Trim{Partition: "trimmed", Start: 1, Outcome: Done}})
	s.add("trimmed away", Event{Poll: &Poll{Partition: "trimmed", OutOfRange: true}})

	s.send(Send{Partition: "matched", Value: "late", Match: new(int64(1)), Outcome: Unknown})
	s.send(Send{Partition: "matched", Value: "first", Match: new(int64(0)), Outcome: Done})
	s.send(Send{Partition: "matched", Value: "loser", Match: new(int64(1)), Mismatched: true, Outcome: Rejected, Offset: 2})

	s.add("no offset", Event{Lookup: &Lookup{Group: "g", Partition: "kept", Offset: -1}})
	s.add("commit 1", Event{Commit: &Commit{Group: "g", Partition: "kept", Offset: 1, Outcome: Done}})
	s.add("commit 2", Event{Commit: &Commit{Group: "g", Partition: "kept", Offset: 2, Outcome: Unknown}})
	s.add("commit 3", Event{Commit: &Commit{Group: "g", Partition: "kept", Offset: 3, Outcome: Done}})
	s.add("lookup", Event{Lookup: &Lookup{Group: "g", Partition: "kept", Offset: 2}})

	s.add("dirty poll", Event{Client: "reader", Poll: &Poll{Partition: "kept", From: 2, Next: 3, Uncommitted: true, Records: []Record{{2, "aborted"}}}})
	s.add("healed", Event{Healed: true})
	s.add("poll", Event{Client: "reader", Poll: &Poll{Partition: "kept", Next: 7, Records: []Record{{0, "a"}, {1, "b"}, {4, "c"}, {5, "d"}}}})
	s.send(Send{Partition: "kept", Value: "e", Outcome: Done, Offset: 7})
	s.final("kept", 0, 8, Record{0, "a"}, Record{1, "b"}, Record{4, "c"}, Record{5, "d"}, Record{7, "e"})
	s.final("keyed", 0, 5, Record{2, "x new"})
	s.final("expiring", 1, 1)
	s.final("trimmed", 1, 1)
	s.final("matched", 0, 2, Record{0, "first"}, Record{1, "late"})
	s.add("final lookup", Event{Lookup: &Lookup{Group: "copy", Partition: "kept", Offset: 2, Final: true}})
	return s
}

func TestASoundHistoryHasNoAnomaly(t *testing.T) {
	if found := soundScript().history().Check(); len(found) > 0 {
		t.Error(found)
	}
}

func TestEachPlantedFaultIsFoundAndNoOther(t *testing.T) {
	for _, c := range []struct {
		want  Kind
		name  string
		plant func(*script)
	}{
		{TwoValues, "read", func(s *script) { s.poll("dirty poll").Records[0].Value = "vanished" }},
		{TwoOffsets, "a retry", func(s *script) { s.insert("kept", Record{8, "a"}) }},
		{Invented, "unknown", func(s *script) { s.insert("kept", Record{8, "z"}) }},
		{Invented, "elsewhere", func(s *script) { s.insert("kept", Record{8, "cut"}) }},
		{Lost, "acknowledged", func(s *script) { s.drop("e", "kept") }},
		{Lost, "read once", func(s *script) {
			s.insert("dirty poll", Record{3, "vanished"})
			s.poll("poll").From = 4
			s.drop("a", "poll")
			s.drop("b", "poll")
		}},
		{Lost, "a key's last", func(s *script) { s.drop("x new", "keyed") }},
		{Lost, "never trimmed", func(s *script) { s.events["trim"].Trim.Outcome = Rejected; s.poll("trimmed away").OutOfRange = false }},
		{Lost, "too young to expire", func(s *script) {
			s.events["expired"].Send.Stamped = 0
			s.events["reset"].Poll, s.events["silent reset"].Poll = nil, nil
		}},
		{DirtyRead, "before its commit", func(s *script) { s.events["t2"].Began = s.events["poll"].Ended + 1 }},
		{WrongReset, "before the trim", func(s *script) { s.events["trim"].Began = s.events["trimmed away"].Ended + 1 }},
		{PollSkips, "to a wrong start", func(s *script) { s.poll("poll").Resets = true; s.drop("a", "poll") }},
		{Unseen, "past the end", func(s *script) { s.drop("e", "kept"); s.poll("kept").Next = 7 }},
		{Unseen, "no final read", func(s *script) { s.poll("trimmed").Final = false }},
		{RejectedRead, "rejected", func(s *script) { s.insert("kept", Record{8, "rejected"}) }},
		{AbortedRead, "aborted", func(s *script) { s.poll("dirty poll").Uncommitted = false }},
		{AbortedRead, "never ended", func(s *script) { s.events["t1"].Ending = nil; s.poll("dirty poll").Uncommitted = false }},
		{Torn, "half there", func(s *script) { s.drop("d", "kept") }},
		{Torn, "ended twice", func(s *script) {
			s.add("again", Event{Ending: &Ending{Transaction: "t1", Commit: true, Outcome: Done}})
		}},
		{Torn, "an offset of before", func(s *script) { s.events["final lookup"].Lookup.Offset = 1 }},
		{Resurrected, "a key", func(s *script) { s.insert("keyed", Record{1, "y old"}) }},
		{Resurrected, "a trim", func(s *script) { s.poll("trimmed").From = 0; s.insert("trimmed", Record{0, "cut"}) }},
		{PollSkips, "a record", func(s *script) { s.drop("b", "poll") }},
		{PollSkips, "a transaction", func(s *script) { s.drop("c", "poll"); s.drop("d", "poll") }},
		{PollSkips, "to the start", func(s *script) { s.poll("silent reset").Resets = false }},
		{PollGoesBack, "between polls", func(s *script) { s.poll("poll").From = 1 }},
		{PollGoesBack, "within one", func(s *script) { slices.Reverse(s.poll("poll").Records) }},
		{WrongReset, "at the end", func(s *script) { s.poll("trimmed away").From, s.poll("trimmed away").Next = 1, 1 }},
		{OutOfOrder, "swapped", func(s *script) { s.events["b"].Began = 1 }},
		{OffsetGoesBack, "to an earlier", func(s *script) { s.events["lookup"].Lookup.Offset = 1 }},
		{OffsetGoesBack, "to none", func(s *script) { s.events["lookup"].Lookup.Offset = -1 }},
		{OffsetGoesBack, "to a refused", func(s *script) { s.events["commit 2"].Commit.Outcome = Rejected }},
		{NotOnce, "twice", func(s *script) { s.events["t3 offset"].Commit.From = 0 }},
		{NotOnce, "never", func(s *script) { s.events["t2 offset"].Commit.Outcome = Rejected }},
		{NotLinearizable, "a stale end", func(s *script) { s.events["loser"].Send.Offset = 0 }},
		{NotLinearizable, "a condition ignored", func(s *script) { s.events["late"].Send.Match = new(int64(0)) }},
		{NotLinearizable, "an end from the future", func(s *script) { s.events["late"].Began = s.events["loser"].Ended + 1 }},
		{NoProgress, "only before", func(s *script) { s.events["poll"].Client = "" }},
		{UnexpectedResponse, "any", func(s *script) { s.add("odd", Event{Unexpected: "odd"}) }},
	} {
		s := soundScript()
		c.plant(s)
		found := s.history().Check()
		if len(found) == 0 || slices.ContainsFunc(found, func(a Anomaly) bool { return a.Kind != c.want }) {
			t.Errorf("%s, %s: found %v", c.want, c.name, found)
		}
	}
}

func TestAWriteThatWasTrimmedUnreadMayHaveReplacedItsKey(t *testing.T) {
	for trimmed, anomalies := range map[int64]int{1: 1, 2: 0} {
		s := &script{events: map[string]*Event{}}
		s.send(Send{Partition: "keyed", Key: "x", Value: "old", Outcome: Done})
		s.send(Send{Partition: "keyed", Key: "x", Value: "unread", Outcome: Unknown})
		s.add("poll", Event{Poll: &Poll{Partition: "keyed", Next: 1}})
		s.add("trim", Event{Trim: &Trim{Partition: "keyed", Start: trimmed, Outcome: Done}})
		s.final("keyed", trimmed, trimmed)
		if found := s.history().Check(); len(found) != anomalies {
			t.Errorf("trimmed to %d: found %v", trimmed, found)
		}
	}
}

func TestASavedHistoryReadsBack(t *testing.T) {
	h := soundScript().history()
	path, err := h.Save("test")
	if err != nil {
		t.Fatal(err)
	}
	defer os.Remove(path)
	text, err := os.ReadFile(path)
	var read []Event
	for line := range bytes.Lines(text) {
		read = append(read, Event{})
		err = json.Unmarshal(line, &read[len(read)-1])
	}
	if err != nil || !reflect.DeepEqual(read, h.Events()) {
		t.Errorf("read %v, %v", read, err)
	}
}

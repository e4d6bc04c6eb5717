// Package historytest records what clients were told, and checks that history against Pico's guarantees. It knows
// nothing about how nodes work. It is Pico's own, for tests only, and not a promised API.
//
// A workload must follow two rules. Every record has a unique value, so that a value identifies its write. And the
// history ends with a final read of each partition, after all other calls have ended and with no transaction open.
//
// [History.Check] first gives each value an offset, from acknowledgements and reads, and reports any conflict. It then
// works out which records each read had to return, allowing for aborts, trims, retention and compaction. A write whose
// outcome is unknown may be present or absent, but once any client has read it, it must stay.
// [History.CheckRestored] checks, in the same way, what is left after the loss of the database.
package historytest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"
)

// Outcome is what a client can know of a write.
type Outcome string

// The outcomes. Rejected guarantees that the write has not happened, and never will.
const (
	Done     Outcome = "done"
	Rejected Outcome = "rejected"
	Unknown  Outcome = "unknown"
)

// Event is one call by a client, or one note. Exactly one of the fields after Client is set.
type Event struct {
	// Began and Ended are Unix microseconds.
	Began, Ended int64
	Client       string `json:",omitzero"`

	Send   *Send   `json:",omitzero"`
	Ending *Ending `json:",omitzero"`
	Poll   *Poll   `json:",omitzero"`
	Trim   *Trim   `json:",omitzero"`
	Commit *Commit `json:",omitzero"`
	Lookup *Lookup `json:",omitzero"`
	// Definition matters only to [History.CheckRestored].
	Definition *Definition `json:",omitzero"`
	// Unexpected describes a response that no injected fault can explain.
	Unexpected string `json:",omitzero"`
	// Healed says that the faults have ended.
	Healed bool `json:",omitzero"`
	// ClockJumped says that a node's clock has jumped ahead, so any record may expire from then on.
	ClockJumped bool   `json:",omitzero"`
	Note        string `json:",omitzero"`
}

// Send is one attempt to write a record.
type Send struct {
	Partition, Value string
	Key              string `json:",omitzero"`
	Tombstone        bool   `json:",omitzero"`
	// Stamped is the record's time in Unix microseconds, if it is older than the attempt.
	Stamped int64 `json:",omitzero"`
	// Producer, if not empty, names a producer whose records must be stored in the order it first sent them.
	Producer    string `json:",omitzero"`
	Transaction string `json:",omitzero"`
	// Match is the offset that a conditional append asked for. If Mismatched is set, Offset is the partition's end.
	Match      *int64 `json:",omitzero"`
	Mismatched bool   `json:",omitzero"`
	Outcome    Outcome
	Offset     int64
}

// Ending is one attempt to commit or abort a transaction. A transaction with no attempt to commit counts as aborted.
type Ending struct {
	Transaction string
	Commit      bool
	Outcome     Outcome
}

// Poll is a read. It says that the partition has exactly these records from offset From up to Next.
type Poll struct {
	Partition  string
	From, Next int64
	Records    []Record `json:",omitzero"`
	// Uncommitted is set if the reader asked for the records of all transactions.
	Uncommitted bool `json:",omitzero"`
	// OutOfRange is set if the reader was told that From is out of range.
	OutOfRange bool `json:",omitzero"`
	// Resets is set for a reader that skips to the partition's start if From is before it.
	Resets bool `json:",omitzero"`
	// Final marks the last read, which goes from the partition's start to its end.
	Final bool `json:",omitzero"`
}

// Record is a value at an offset.
type Record struct {
	Offset int64
	Value  string
}

// Trim is an attempt to raise a partition's start.
type Trim struct {
	Partition string
	Start     int64
	Outcome   Outcome
}

// Commit is an attempt to store a group's offset. In a transaction it also claims to have consumed the records from
// From up to Offset, which no other committed transaction may consume.
type Commit struct {
	Group, Partition string
	From, Offset     int64
	Transaction      string `json:",omitzero"`
	Outcome          Outcome
}

// Lookup is a group's offset as it was read, or -1.
type Lookup struct {
	Group, Partition string
	Offset           int64
	Final            bool `json:",omitzero"`
}

// Definition is an attempt to create a topic or a token, or to remove it. No name is created twice.
type Definition struct {
	Name    string
	Removes bool `json:",omitzero"`
	Outcome Outcome
}

// History is safe for concurrent use.
type History struct {
	// Compacted names the compacted partitions. Retention has the retention time of each partition that has one.
	Compacted []string
	Retention map[string]time.Duration

	mu     sync.Mutex
	last   int64
	events []Event
}

// Now returns the time in Unix microseconds. Each result is later than the last, even if the clock stands still.
func (h *History) Now() int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.last = max(h.last+1, time.Now().UnixMicro())
	return h.last
}

// Add records an event. A missing Began or Ended is filled in with the current time.
func (h *History) Add(e Event) {
	if e.Ended == 0 {
		e.Ended = h.Now()
	}
	e.Began = cmp.Or(e.Began, e.Ended)
	h.mu.Lock()
	defer h.mu.Unlock()
	at := len(h.events)
	for at > 0 && h.events[at-1].Began > e.Began {
		at--
	}
	h.events = slices.Insert(h.events, at, e)
}

// Note adds a line for whoever reads the history.
func (h *History) Note(format string, args ...any) { h.Add(Event{Note: fmt.Sprintf(format, args...)}) }

// Events returns the events in the order in which they began.
func (h *History) Events() []Event {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.events)
}

// Save writes a line of JSON for each event to a new temporary file, and returns its path.
func (h *History) Save(name string) (string, error) {
	var text bytes.Buffer
	for _, e := range h.Events() {
		if err := json.NewEncoder(&text).Encode(e); err != nil {
			return "", err
		}
	}
	file, err := os.CreateTemp("", "pico-"+name+"-*.jsonl")
	if err != nil {
		return "", err
	}
	_, err = file.Write(text.Bytes())
	return file.Name(), cmp.Or(err, file.Close())
}

// Stalled lists the clients that have had no successful call begin since the faults last ended.
func (h *History) Stalled() (clients []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	progress, healed := map[string]int{}, len(h.events)
	for i, e := range h.events {
		if e.Healed {
			healed = i
		} else if _, known := progress[e.Client]; e.progresses() {
			progress[e.Client] = i
		} else if !known {
			progress[e.Client] = -1
		}
	}
	for client, last := range progress {
		if last < healed && client != "" {
			clients = append(clients, client)
		}
	}
	slices.Sort(clients)
	return clients
}

func (e Event) progresses() bool {
	switch {
	case e.Send != nil:
		return e.Send.Outcome == Done && e.Send.Transaction == ""
	case e.Ending != nil:
		return e.Ending.Outcome == Done && e.Ending.Commit
	case e.Poll != nil:
		return len(e.Poll.Records) > 0
	case e.Trim != nil:
		return e.Trim.Outcome == Done
	case e.Commit != nil:
		return e.Commit.Outcome == Done && e.Commit.Transaction == ""
	}
	return false
}

// Answered sets the outcome of an HTTP append from the response's status (0 if there was no response), Pico-Start-Seq
// header and body. It returns false for a status that no injected fault can explain.
func (s *Send) Answered(status int, start int64, body []byte) (expected bool) {
	s.Outcome = Rejected
	switch status {
	case http.StatusOK:
		s.Outcome, s.Offset = Done, start
	case 0, http.StatusGatewayTimeout:
		s.Outcome = Unknown
	case http.StatusPreconditionFailed:
		var refusal struct {
			End int64 `json:"next_seq"`
		}
		s.Mismatched = json.Unmarshal(body, &refusal) == nil
		s.Offset = refusal.End
	case http.StatusServiceUnavailable:
	default:
		return false
	}
	return true
}

// Package historytest records what clients were told, and finds each breach of Pico's promises in that.
//
// Every record has a value of its own. A history ends with a final read of each partition, after all
// else has ended and no transaction is open.
package historytest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"
)

// Outcome is what a client can know of a write.
type Outcome string

// The outcomes. Refused promises that the write has not happened, and never will.
const (
	Done    Outcome = "done"
	Refused Outcome = "refused"
	Unknown Outcome = "unknown"
)

// Event is one call by a client, or one note. It has one of the fields after Client.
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
	// Surprise is an answer that no fault can excuse.
	Surprise string `json:",omitzero"`
	// Healed says that the faults have ended.
	Healed bool `json:",omitzero"`
	// Hurried says that a node's clock has jumped ahead, so that from now on any record may expire.
	Hurried bool   `json:",omitzero"`
	Note    string `json:",omitzero"`
}

// Send is one attempt to write a record.
type Send struct {
	Partition, Value string
	Key              string `json:",omitzero"`
	Tombstone        bool   `json:",omitzero"`
	// Stamped is the record's time in Unix microseconds, if it is older than the attempt.
	Stamped int64 `json:",omitzero"`
	// Producer, unless empty, is owed the order in which it first sent its records.
	Producer    string `json:",omitzero"`
	Transaction string `json:",omitzero"`
	// Match is the offset that a conditional append asked for. If it was Mismatched, Offset is the end.
	Match      *int64 `json:",omitzero"`
	Mismatched bool   `json:",omitzero"`
	Outcome    Outcome
	Offset     int64
}

// Ending is one attempt to commit a transaction, or to abort it. One that nobody tries to commit is aborted.
type Ending struct {
	Transaction string
	Commit      bool
	Outcome     Outcome
}

// Poll says that a partition has these records from one offset up to another, and no others.
type Poll struct {
	Partition  string
	From, Next int64
	Records    []Record `json:",omitzero"`
	// Uncommitted is set if the reader asked for the records of all transactions.
	Uncommitted bool `json:",omitzero"`
	// OutOfRange is set if the reader was told to give up From.
	OutOfRange bool `json:",omitzero"`
	// Resets is set for a reader that passes over what is before the start.
	Resets bool `json:",omitzero"`
	// Final is the one from the partition's start to its end.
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

// Commit is an attempt to store a group's offset. In a transaction it also says that this consumes
// the offsets from From on, which no other may.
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

// History is safe for concurrent use.
type History struct {
	// Compacted names the partitions that may lose records to compaction, and Retention has that of those that have one.
	Compacted []string
	Retention map[string]time.Duration

	mu     sync.Mutex
	last   int64
	events []Event
}

// Now is later than any time that it has returned, even while the clock stands still.
func (h *History) Now() int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.last = max(h.last+1, time.Now().UnixMicro())
	return h.last
}

// Add takes an event. A time that it lacks is now.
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

// Events lists them in the order in which they began.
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

// Stalled lists the clients that have begun nothing since the faults last ended that then went well.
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

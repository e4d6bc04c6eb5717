package cluster

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"

	"github.com/pico/pico/server/historytest"
)

func (l *load) startHTTP() {
	for _, p := range kept {
		poster, getter := fmt.Sprint("poster ", p), fmt.Sprint("getter ", p)
		l.start(func() { l.postInSequence(poster, p) }, poster)
		l.start(func() { l.follow(getter, p) }, getter)
	}
	l.start(func() { l.postInBulk("bulk poster") }, "bulk poster")
	for _, name := range []string{"matcher1", "matcher2"} {
		l.start(func() { l.match(name) }, name)
	}
}

// ask goes to any node. With no answer the status is 0.
func (l *load) ask(method string, p partition, query, body string, headers ...string) answer {
	node := l.cluster.Nodes[rand.IntN(len(l.cluster.Nodes))]
	a, err := send(l.web, node.HTTP, fmt.Sprintf("%s /%s?partition=%d%s", method, p.topic, p.index, query), body, headers...)
	if err != nil {
		return answer{}
	}
	return a
}

func (a answer) number(header string) int64 {
	n, _ := strconv.ParseInt(a.header.Get(header), 10, 64)
	return n
}

// post returns the send with its outcome.
func (l *load) post(name string, p partition, s historytest.Send, padding int, headers ...string) historytest.Send {
	began := l.history.Now()
	a := l.ask(http.MethodPost, p, "", padded(s.Value, padding), headers...)
	if s.Partition = p.String(); !s.Answered(a.status, a.number("Pico-Start-Seq"), []byte(a.body)) {
		l.surprise("%s got %d %s", name, a.status, a.body)
	}
	l.history.Add(historytest.Event{Began: began, Client: name, Send: &s})
	return s
}

// postInSequence sends each record until it is acknowledged.
func (l *load) postInSequence(name string, p partition) {
	for sequence := 0; l.rest(); {
		s := historytest.Send{Value: fmt.Sprint(name, " ", sequence), Producer: name}
		if l.post(name, p, s, 0, "Pico-Producer-Id: poster", "Pico-Producer-Epoch: 0", fmt.Sprint("Pico-Producer-Seq: ", sequence)).Outcome == historytest.Done {
			sequence++
		}
	}
}

// postInBulk sends each record once.
func (l *load) postInBulk(name string) {
	for number := 0; l.restLong(); number++ {
		l.post(name, kept[rand.IntN(len(kept))], historytest.Send{Value: fmt.Sprint(name, " ", number)}, bulkBytes)
	}
}

// match appends where it believes the end to be.
func (l *load) match(name string) {
	for number, end := 0, int64(0); l.rest(); number++ {
		s := l.post(name, matched, historytest.Send{Value: fmt.Sprint(name, " ", number), Match: new(end)}, 0, fmt.Sprint("Pico-Match-Seq: ", end))
		if s.Mismatched {
			end = s.Offset
		} else if s.Outcome == historytest.Done {
			end = s.Offset + 1
		}
	}
}

// get returns nil if it must be tried again.
func (l *load) get(p partition, from int64, query string) (_ *historytest.Poll, atEnd bool) {
	a := l.ask(http.MethodGet, p, fmt.Sprint("&seq=", from, query), "")
	var records []struct {
		Seq     int64
		Body    string
		Headers struct{ Name string }
	}
	switch {
	case a.status == 0 || a.status == http.StatusServiceUnavailable || a.status == http.StatusNoContent:
		return nil, false
	case a.status != http.StatusOK || json.Unmarshal([]byte(a.body), &records) != nil:
		l.surprise("a read of %v from %d got %d %.200s", p, from, a.status, a.body)
		return nil, false
	}
	poll := &historytest.Poll{Partition: p.String(), From: max(from, a.number("Pico-Start-Seq")), Next: a.number("Pico-Next-Seq")}
	for _, r := range records {
		poll.Records = append(poll.Records, historytest.Record{Offset: r.Seq, Value: strings.Clone(strings.TrimSpace(r.Body)) + r.Headers.Name})
	}
	return poll, a.header.Get("Pico-Up-To-Date") == "true"
}

func (l *load) follow(name string, p partition) {
	for next := int64(0); l.rest(); {
		began := l.history.Now()
		if poll, _ := l.get(p, next, "&live=long-poll"); poll != nil {
			poll.From, next = next, poll.Next
			l.history.Add(historytest.Event{Began: began, Client: name, Poll: poll})
		}
	}
}

// readAll begins again if retention overtakes it.
func (l *load) readAll(p partition) *historytest.Poll {
	all := &historytest.Poll{Partition: p.String(), Final: true}
	until(l.t, fmt.Sprint(p, " is read"), func() bool {
		poll, atEnd := l.get(p, all.Next, "")
		if poll != nil {
			if poll.From > all.Next {
				all.From, all.Records = poll.From, nil
			}
			all.Next, all.Records = poll.Next, append(all.Records, poll.Records...)
		}
		return atEnd
	})
	return all
}

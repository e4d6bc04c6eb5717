package simulation

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"

	"github.com/pico/pico/server/historytest"
)

func (p partition) path() string { return fmt.Sprintf("/%s?partition=%d", p.topic, p.index) }

func (r reply) number(header string) int64 {
	n, _ := strconv.ParseInt(r.header.Get(header), 10, 64)
	return n
}

// post appends the send's value followed by ballast, and returns the send with its outcome.
func (c *client) post(p partition, s historytest.Send, ballast string, header http.Header) historytest.Send {
	began := c.history.Now()
	r := c.request(c.anyNode(), httpProtocol, http.MethodPost, p.path(), header, s.Value+ballast)
	if s.Partition = p.String(); !s.Answered(r.status, r.number("Pico-Start-Seq"), r.body) && r.status != http.StatusRequestTimeout {
		c.reportUnexpected("%s got %d %s", c.name, r.status, r.body)
	}
	c.record(began, historytest.Event{Send: &s})
	return s
}

// matcher makes conditional appends at the offset that it believes is the end, and sometimes plain appends.
func matcher(c *client) func() {
	var end int64
	return func() {
		s, header := historytest.Send{Value: c.unique(c.name)}, http.Header{}
		if c.dice.chance(0.8) {
			s.Match = new(end)
			header.Set("Pico-Match-Seq", fmt.Sprint(end))
		}
		if s = c.post(matched, s, c.ballast(), header); s.Mismatched {
			end = s.Offset
		} else if s.Outcome == historytest.Done {
			end = s.Offset + 1
		}
	}
}

// httpProducer sends each record until it is acknowledged.
func httpProducer(c *client) func() {
	sequence, ballast := 0, c.ballast()
	return func() {
		header := http.Header{"Pico-Producer-Id": {c.name}, "Pico-Producer-Epoch": {"0"}, "Pico-Producer-Seq": {fmt.Sprint(sequence)}}
		s := c.post(kept, historytest.Send{Value: fmt.Sprint(c.name, " ", sequence), Producer: c.name}, ballast, header)
		if s.Outcome == historytest.Done {
			sequence, ballast = sequence+1, c.ballast()
		}
	}
}

func httpReader(c *client) func() {
	positions := map[partition]int64{}
	return func() {
		p, began := pick(c.dice, partitions...), c.history.Now()
		r := c.request(c.anyNode(), httpProtocol, http.MethodGet, fmt.Sprint(p.path(), "&count=10&seq=", positions[p]), nil, "")
		var records []struct {
			Seq     int64
			Body    string
			Headers struct{ Name string }
		}
		poll := &historytest.Poll{Partition: p.String(), From: positions[p], Next: r.number("Pico-Next-Seq"), Resets: true}
		switch {
		case r.status == 0 || r.status == http.StatusServiceUnavailable:
			return
		case r.status != http.StatusOK || json.Unmarshal(r.body, &records) != nil:
			c.reportUnexpected("%s got %d %.200s for %v from %d", c.name, r.status, r.body, p, positions[p])
			return
		}
		for _, each := range records {
			poll.Records = append(poll.Records, historytest.Record{Offset: each.Seq, Value: unpadded(each.Body) + each.Headers.Name})
		}
		c.record(began, historytest.Event{Poll: poll})
		positions[p] = poll.Next
	}
}

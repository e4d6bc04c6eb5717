package native

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/topics"
	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/internal/duration"
)

var (
	jsonFormat  = topics.Format{Name: "json", ContentType: "application/json", Open: "[", Between: ",\n", Close: "]\n", Record: writeJSON}
	eventFormat = topics.Format{Open: "event: data\ndata: [", Between: ",", Close: "]\n", Record: writeJSON}

	formats = map[string]topics.Format{
		"":       jsonFormat,
		"json":   jsonFormat,
		"binary": binaryFormat("binary", false),
		"exact":  binaryFormat("exact", true),
		"raw":    {Name: "raw", Record: topics.WriteBody},
		"lines":  {Name: "lines", ContentType: "text/plain; charset=utf-8", Record: writeLine},
	}
)

func writeLine(w *bufio.Writer, record batch.Record) {
	topics.WriteBody(w, record)
	web.Put(w, "\n")
}

func (h handler) read(w http.ResponseWriter, r request) error {
	format, live, err := modeOf(r)
	if err != nil {
		return err
	}
	partition, err := h.openPartition(r, auth.Read)
	if err == nil {
		err = partition.Serve(w, r.routed(nil), func() error { return h.readLocal(w, r, partition, format, live) })
	}
	// An EventSource never reconnects after an error status, so ask it to retry in a successful response.
	if live == "sse" && errors.Is(err, core.ErrUnavailable) {
		web.SetEventHeaders(w)
		_, _ = io.WriteString(w, ": unavailable\nretry: 1000\n\n") // it fails only if the client has gone
		return nil
	}
	return err
}

func (h handler) readLocal(w http.ResponseWriter, r request, partition topics.Partition, format topics.Format, live string) error {
	w.Header().Set(topics.HeaderTopicID, partition.TopicID())
	want, fixed, err := h.rangeOf(r, partition)
	if err != nil {
		return err
	}
	// A cursor from an earlier topic is harmless if the reader has started over.
	cursor, err := checkTopicID(r.word("cursor"), partition)
	if err != nil && fixed && want.From > 0 {
		return err
	}
	read := h.service.Reader.Read
	if live == "long-poll" && r.Method != http.MethodHead {
		read = h.service.Reader.Poll
	}
	page, err := read(r.Context(), partition, want)
	if err != nil {
		return err
	}
	defer page.Release()
	// These formats are for programs that do not page, so they get everything in one response.
	if live == "" && want.MaxBytes == 0 && (format.Name == "lines" || format.Name == "raw") {
		if err := h.service.Reader.ExtendToEnd(r.Context(), partition, page, want.MaxRecords); err != nil {
			return err
		}
	}

	// An EventSource reconnects after every successful response except a 204.
	ended := page.Count == 0 && (live == "long-poll" || page.Final() && r.Header[headerLastEventID] != nil)
	if live == "sse" && !ended {
		h.service.Sender.Follow(w, r.Request, partition, page, want, eventWriter(partition))
		return nil
	}
	web.SetNumber(w, headerStartSeq, page.Start)
	web.SetNumber(w, headerNextSeq, page.Next)
	w.Header().Set(headerCursor, withTopicID(topics.Cursor(cursor), partition))
	names.DescribePage(w, page)
	if ended {
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	h.service.Sender.Send(w, r.Request, partition, page, format, fixed)
	return nil
}

// modeOf returns a read's format and live mode. The Accept header decides whichever no parameter gives.
func modeOf(r request) (format topics.Format, live string, _ error) {
	name, live, accepted := r.word("format"), r.word("live"), web.MediaType(r.Header.Get("Accept"))
	if live == "" && accepted == "text/event-stream" {
		live = "sse"
	}
	if name == "" && accepted == binaryBatchType {
		name = "binary"
	}
	format, known := formats[name]
	switch {
	case !known:
		return format, "", web.BadRequest("the format %.100q is not supported; use json, binary, exact, raw or lines", name)
	case r.has("format") && r.word("format") == "":
		return format, "", web.BadRequest("format must be json, binary, exact, raw or lines")
	case r.has("live") && r.word("live") == "", live != "" && live != "long-poll" && live != "sse":
		return format, "", web.BadRequest("live must be long-poll or sse, not %.100q", live)
	case live == "sse" && format.Name != "json":
		return format, "", web.BadRequest("live=sse sends JSON, so it cannot have format=%s", name)
	case live != "sse" && r.Header[headerLastEventID] != nil:
		return format, "", web.BadRequest("Last-Event-ID is for live=sse")
	}
	return format, live, nil
}

// rangeOf returns what to read, and whether the start is a fixed offset that does not depend on the time of the
// request.
func (h handler) rangeOf(r request, partition topics.Partition) (want topics.Range, fixed bool, err error) {
	want.MaxRecords, err = r.number("count", 1)
	if err != nil {
		return want, false, err
	}
	want.MaxBytes, err = r.number("bytes", 1)
	if err != nil {
		return want, false, err
	}
	switch {
	case r.has("seq") && r.has("since"), r.has("last") && (r.has("seq") || r.has("since")):
		err = web.BadRequest("give only one of seq, since and last")
	case r.Header[headerLastEventID] != nil:
		want.From, err = resumeAt("Last-Event-ID", r.Header.Get(headerLastEventID), partition)
	case r.has("since"):
		var since time.Time
		since, err = parseSince(r.word("since"))
		if err == nil {
			want.From, err = partition.Since(r.Context(), since)
		}
	case r.has("last"):
		var count int64
		count, err = r.number("last", 1)
		if err == nil {
			want.From, err = h.service.Reader.Last(r.Context(), partition, count)
		}
	case r.word("seq") == "now":
		info, err := partition.Stat(r.Context())
		want.From = info.End
		return want, false, err
	case strings.Contains(r.word("seq"), topicSeparator):
		want.From, err = resumeAt("seq", r.word("seq"), partition)
		fixed = true
	default:
		want.From, err = r.number("seq", 0)
		if err != nil {
			err = web.BadRequest("%w; or it may be now", err)
		}
		fixed = true
	}
	return want, fixed, err
}

// eventWriter writes a partition's pages as events. It reports trimmed records only to a reader that asked for a seq
// above 0, because 0 means "from the start".
func eventWriter(partition topics.Partition) func(*bufio.Writer, *topics.Page) error {
	return func(w *bufio.Writer, page *topics.Page) error {
		if asked := page.AskedFrom(); 0 < asked && asked < page.From {
			_, _ = fmt.Fprintf(w, "event: trimmed\ndata: {\"from_seq\":%d,\"start_seq\":%d}\n\n", asked, page.From)
		}
		id := withTopicID(page.Next, partition)
		if page.Count > 0 {
			if err := page.Write(w, eventFormat); err != nil {
				return err
			}
			_, _ = fmt.Fprintf(w, "id: %s\n\n", id)
		}
		_, err := fmt.Fprintf(w, "event: control\ndata: {\"next_seq\":%d,\"up_to_date\":%t,\"closed\":%t}\nid: %s\n\n",
			page.Next, page.UpToDate(), page.Final(), id)
		return err
	}
}

// An event id or a cursor is a number, topicSeparator, and the topic's id. When a reader sends one back, the node can
// tell if the topic has been deleted and recreated.
const topicSeparator = "@"

func withTopicID(number int64, partition topics.Partition) string {
	return strconv.FormatInt(number, 10) + topicSeparator + partition.TopicID()
}

// checkTopicID returns the number in an event id or a cursor. It also returns an error if the text came from a
// different topic. A plain number is valid for any topic.
func checkTopicID(text string, partition topics.Partition) (string, error) {
	number, topicID, named := strings.Cut(text, topicSeparator)
	if named && topicID != partition.TopicID() {
		return number, fmt.Errorf("%w, and its seqs have started over; read it from seq 0, with no cursor or Last-Event-ID", topics.ErrRecreated)
	}
	return number, nil
}

// resumeAt returns the seq in an event id. The name of the header or parameter is for the error message.
func resumeAt(name, eventID string, partition topics.Partition) (int64, error) {
	number, recreated := checkTopicID(eventID, partition)
	seq, err := web.ParseNumber(name, number, 0, math.MaxInt64)
	if err != nil {
		return 0, err
	}
	return seq, recreated
}

// timeLayouts also accept a fraction of a second. A time with no zone is in UTC.
var timeLayouts = []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}

// parseSince takes text in lower case.
func parseSince(text string) (time.Time, error) {
	// A smaller number is more likely seconds or a year, and a larger one microseconds or nanoseconds.
	const leastMillis, mostMillis = 1e11, 1e14
	if millis, err := strconv.ParseInt(text, 10, 64); err == nil && (millis == 0 || leastMillis <= millis && millis < mostMillis) {
		return time.UnixMilli(millis), nil
	}
	if age, ok := duration.Parse(strings.TrimSuffix(text, " ago")); ok && age >= 0 {
		return time.Now().Add(-age), nil
	}
	stamp := strings.ToUpper(strings.TrimSuffix(text, " utc"))
	if day := len(time.DateOnly); len(stamp) > day && stamp[day] == ' ' {
		stamp = stamp[:day] + "T" + stamp[day+1:]
	}
	for _, layout := range timeLayouts {
		// A plus sign that was not escaped has become a space.
		if when, err := time.Parse(layout, strings.ReplaceAll(stamp, " ", "+")); err == nil {
			return when, nil
		}
	}
	return time.Time{}, web.BadRequest(
		"since must be a time such as 2030-01-31T12:00:00Z, a date, Unix milliseconds, or an age such as 15m or 7d, not %.100q", text)
}

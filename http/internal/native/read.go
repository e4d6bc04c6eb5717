package native

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/streams"
	"github.com/pico/pico/internal/batch"
)

var (
	jsonFormat  = streams.Format{Name: "json", ContentType: "application/json", Open: "[", Between: ",\n", Close: "]\n", Record: writeJSON}
	eventFormat = streams.Format{Open: "event: data\ndata: [", Between: ",", Close: "]\n", Record: writeJSON}

	formats = map[string]streams.Format{
		"":       jsonFormat,
		"json":   jsonFormat,
		"binary": {Name: "binary", ContentType: binaryBatchType, Head: writeBinaryHead, Record: writeBinary},
		"exact":  {Name: "exact", ContentType: binaryBatchType, Head: writeBinaryHead, Record: writeExact},
		"raw":    {Name: "raw", Record: streams.WriteBody},
		"lines":  {Name: "lines", ContentType: "text/plain; charset=utf-8", Record: writeLine},
	}
)

func writeLine(w *bufio.Writer, record batch.Record) {
	streams.WriteBody(w, record)
	streams.Put(w, "\n")
}

func (h handler) read(w http.ResponseWriter, r request) error {
	format, live, err := modeOf(r)
	if err != nil {
		return err
	}
	partition, err := h.openPartition(r, auth.Read)
	if err == nil {
		err = partition.Serve(w, r.routed(nil), func() error { return readAs(w, r, partition, format, live) })
	}
	// An EventSource gives up for good at any status of error.
	if live == "sse" && errors.Is(err, core.ErrUnavailable) {
		streams.SetEventHeaders(w)
		_, _ = io.WriteString(w, ": unavailable\nretry: 1000\n\n") // it fails only if the client has gone
		return nil
	}
	return err
}

func readAs(w http.ResponseWriter, r request, partition streams.Partition, format streams.Format, live string) error {
	w.Header().Set(streams.HeaderStreamID, partition.TopicID())
	want, fixed, err := rangeOf(r, partition)
	if err != nil {
		return err
	}
	// A cursor from another stream does no harm to a reader that has started over.
	cursor, err := numberIn(r.word("cursor"), partition)
	if err != nil && fixed && want.From > 0 {
		return err
	}
	read := partition.Read
	if live == "long-poll" && r.Method != http.MethodHead {
		read = partition.Poll
	}
	page, err := read(r.Context(), want)
	if err != nil {
		return err
	}
	defer page.Release()
	// These formats are for programs that know nothing of pages.
	if live == "" && want.MaxBytes == 0 && (format.Name == "lines" || format.Name == "raw") {
		if err := partition.Lengthen(r.Context(), page, want.MaxRecords); err != nil {
			return err
		}
	}

	// An EventSource comes back after every response but a 204.
	ended := page.Count == 0 && (live == "long-poll" || page.Final() && r.Header[headerLastEventID] != nil)
	if live == "sse" && !ended {
		partition.Follow(w, r.Request, page, want, eventWriter(partition))
		return nil
	}
	streams.SetNumber(w, headerStartSeq, page.Start)
	streams.SetNumber(w, headerNextSeq, page.Next)
	w.Header().Set(headerCursor, inStream(streams.Cursor(cursor), partition))
	if words.DescribePage(w, page); ended {
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	partition.Send(w, r.Request, page, format, fixed)
	return nil
}

// modeOf lets Accept choose what no parameter has.
func modeOf(r request) (format streams.Format, live string, _ error) {
	name, live, accepted := r.word("format"), r.word("live"), streams.MediaType(r.Header.Get("Accept"))
	if live == "" && accepted == "text/event-stream" {
		live = "sse"
	}
	if name == "" && accepted == binaryBatchType {
		name = "binary"
	}
	format, known := formats[name]
	switch {
	case !known:
		return format, "", streams.BadRequest("the format %.100q is not supported; use json, binary, exact, raw or lines", name)
	case r.has("format") && r.word("format") == "":
		return format, "", streams.BadRequest("format must be json, binary, exact, raw or lines")
	case r.has("live") && r.word("live") == "", live != "" && live != "long-poll" && live != "sse":
		return format, "", streams.BadRequest("live must be long-poll or sse, not %.100q", live)
	case live == "sse" && format.Name != "json":
		return format, "", streams.BadRequest("live=sse sends JSON, so it cannot have format=%s", name)
	case live != "sse" && r.Header[headerLastEventID] != nil:
		return format, "", streams.BadRequest("Last-Event-ID is for live=sse")
	}
	return format, live, nil
}

// rangeOf also reports whether the start is the same whenever the request is made.
func rangeOf(r request, partition streams.Partition) (want streams.Range, fixed bool, err error) {
	if want.MaxRecords, err = r.number("count", 1); err != nil {
		return want, false, err
	}
	if want.MaxBytes, err = r.number("bytes", 1); err != nil {
		return want, false, err
	}
	switch {
	case r.has("seq") && r.has("since"), r.has("last") && (r.has("seq") || r.has("since")):
		err = streams.BadRequest("give only one of seq, since and last")
	case r.Header[headerLastEventID] != nil:
		want.From, err = resumeAt("Last-Event-ID", r.Header.Get(headerLastEventID), partition)
	case r.has("since"):
		var since time.Time
		if since, err = parseSince(r.word("since")); err == nil {
			want.From, err = partition.Since(r.Context(), since)
		}
	case r.has("last"):
		var count int64
		if count, err = r.number("last", 1); err == nil {
			want.From, err = partition.Last(r.Context(), count)
		}
	case r.word("seq") == "now":
		info, err := partition.Stat(r.Context())
		want.From = info.End
		return want, false, err
	case strings.Contains(r.word("seq"), streamSeparator):
		want.From, err = resumeAt("seq", r.word("seq"), partition)
		fixed = true
	default:
		if want.From, err = r.number("seq", 0); err != nil {
			err = streams.BadRequest("%w; or it may be now", err)
		}
		fixed = true
	}
	return want, fixed, err
}

// eventWriter writes a partition's pages as events. A reader that starts at seq 0 wants whatever
// there is, so only one that is further on is told of the records that it has missed.
func eventWriter(partition streams.Partition) func(*bufio.Writer, *streams.Page) error {
	return func(w *bufio.Writer, page *streams.Page) error {
		if asked := page.AskedFrom(); 0 < asked && asked < page.From {
			_, _ = fmt.Fprintf(w, "event: trimmed\ndata: {\"from_seq\":%d,\"start_seq\":%d}\n\n", asked, page.From)
		}
		id := inStream(page.Next, partition)
		if page.Count > 0 {
			if err := page.Write(w, eventFormat); err != nil {
				return err
			}
			_, _ = fmt.Fprintf(w, "id: %s\n\n", id)
		}
		_, err := fmt.Fprintf(w, "event: control\ndata: {\"next_seq\":%d,\"up_to_date\":%t,\"closed\":%t}\nid: %s\n\n", page.Next, page.UpToDate(), page.Final(), id)
		return err
	}
}

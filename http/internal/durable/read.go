package durable

import (
	"bufio"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/pico/pico/http/internal/topics"
	"github.com/pico/pico/http/internal/web"
)

func (h handler) read(w http.ResponseWriter, r *http.Request, t topics.Topic, partition topics.Partition) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return web.BadRequest("the query is malformed: %w", err)
	}
	live := query.Get("live")
	switch {
	case live != "" && live != "long-poll" && live != "sse":
		return web.BadRequest("live must be long-poll or sse, not %.100q", live)
	case live != "" && !query.Has("offset"):
		return web.BadRequest("a live read needs an offset: -1 for the start, or now")
	}
	w.Header().Set(topics.HeaderTopicID, partition.TopicID())
	want, err := rangeOf(r.Context(), query["offset"], partition)
	if err != nil {
		return err
	}
	readPage := h.service.Reader.Read
	if live == "long-poll" {
		readPage = h.service.Reader.Poll
	}
	page, err := readPage(r.Context(), partition, want)
	if err != nil {
		return err
	}
	defer page.Release()

	if live == "sse" {
		want.Exact = true
		h.service.Sender.Follow(w, r, partition, page, want, newEvents(w, t, query.Get("cursor")).write)
		return nil
	}
	names.DescribePage(w, page)
	w.Header().Set(headerNextOffset, formatOffset(page.Next))
	if live != "" {
		web.SetNumber(w, headerCursor, topics.Cursor(query.Get("cursor")))
	}
	if live != "" && page.Count == 0 {
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	h.service.Sender.Send(w, r, partition, page, formatOf(t), query.Get("offset") != "now")
	return nil
}

func rangeOf(ctx context.Context, offsets []string, partition topics.Partition) (topics.Range, error) {
	switch {
	case len(offsets) > 1:
		return topics.Range{}, web.BadRequest("the parameter offset is given more than once")
	case len(offsets) == 0 || offsets[0] == "-1":
		return topics.Range{}, nil
	case offsets[0] == "now":
		info, err := partition.Stat(ctx)
		return topics.Range{From: info.End}, err
	}
	from, err := parseOffset(offsets[0])
	return topics.Range{From: from, Exact: true}, err
}

// events writes pages as server-sent events.
type events struct {
	format topics.Format
	binary bool
	cursor int64
}

type control struct {
	NextOffset string `json:"streamNextOffset"`
	Cursor     int64  `json:"streamCursor,omitempty,string"`
	UpToDate   bool   `json:"upToDate,omitempty"`
	Closed     bool   `json:"streamClosed,omitempty"`
}

func newEvents(w http.ResponseWriter, t topics.Topic, lastCursor string) events {
	binary := !isJSON(t.ContentType) && !strings.HasPrefix(web.MediaType(t.ContentType), "text/")
	if binary {
		w.Header().Set(headerEncoding, "base64")
	}
	return events{format: formatOf(t), binary: binary, cursor: topics.Cursor(lastCursor)}
}

func (e events) write(w *bufio.Writer, page *topics.Page) error {
	if page.Count > 0 {
		web.Put(w, "event: data\ndata:")
		var data io.WriteCloser = &web.EventData{Out: w}
		if e.binary {
			data = base64.NewEncoder(base64.StdEncoding, w)
		}
		if err := web.Buffered(data, func(out *bufio.Writer) error { return page.Write(out, e.format) }); err != nil {
			return err
		}
		_ = data.Close() // a failure stays in w
		web.Put(w, "\n\n")
	}
	c := control{NextOffset: formatOffset(page.Next), UpToDate: page.UpToDate(), Closed: page.Final()}
	if !c.Closed {
		c.Cursor = max(e.cursor, topics.Cursor(""))
	}
	encoded, _ := json.Marshal(c) // it has nothing that could fail
	_, err := fmt.Fprintf(w, "event: control\ndata:%s\n\n", encoded)
	return err
}

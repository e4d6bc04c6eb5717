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
	"strconv"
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
		h.service.Sender.Follow(w, r, partition, page, want, eventWriter(w, t, topics.Cursor(query.Get("cursor"))))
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
	from, err := strconv.ParseUint(offsets[0], 10, 63)
	if err != nil {
		err = web.BadRequest("offset must be -1, now or a %s that this server gave, not %.100q", headerNextOffset, offsets[0])
	}
	return topics.Range{From: int64(from), Exact: true}, err
}

type control struct {
	NextOffset string `json:"streamNextOffset"`
	Cursor     int64  `json:"streamCursor,omitempty,string"`
	UpToDate   bool   `json:"upToDate,omitempty"`
	Closed     bool   `json:"streamClosed,omitempty"`
}

// eventWriter writes a topic's pages as server-sent events. It sets the header that gives their encoding.
func eventWriter(w http.ResponseWriter, t topics.Topic, cursor int64) func(*bufio.Writer, *topics.Page) error {
	binary := !isJSON(t.ContentType) && !strings.HasPrefix(web.MediaType(t.ContentType), "text/")
	if binary {
		w.Header().Set(headerEncoding, "base64")
	}
	return func(w *bufio.Writer, page *topics.Page) error {
		if page.Count > 0 {
			web.Put(w, "event: data\ndata:")
			var data io.WriteCloser = &web.EventData{Out: w}
			if binary {
				data = base64.NewEncoder(base64.StdEncoding, w)
			}
			if err := web.Buffered(data, func(out *bufio.Writer) error { return page.Write(out, formatOf(t)) }); err != nil {
				return err
			}
			_ = data.Close() // a failure stays in w
			web.Put(w, "\n\n")
		}
		c := control{NextOffset: formatOffset(page.Next), UpToDate: page.UpToDate(), Closed: page.Final()}
		if !c.Closed {
			c.Cursor = max(cursor, topics.Cursor(""))
		}
		encoded, _ := json.Marshal(c) // it has nothing that could fail
		_, err := fmt.Fprintf(w, "event: control\ndata:%s\n\n", encoded)
		return err
	}
}

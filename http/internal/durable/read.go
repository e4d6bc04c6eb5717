package durable

import (
	"context"
	"net/http"
	"net/url"

	"github.com/pico/pico/http/internal/streams"
)

func read(w http.ResponseWriter, r *http.Request, stream streams.Stream) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return streams.BadRequest("the query is malformed: %w", err)
	}
	live := query.Get("live")
	switch {
	case live != "" && live != "long-poll" && live != "sse":
		return streams.BadRequest("live must be long-poll or sse, not %.100q", live)
	case live != "" && !query.Has("offset"):
		return streams.BadRequest("a live read needs an offset: -1 for the start, or now")
	}
	partition, err := partitionOf(r, stream)
	if err != nil {
		return err
	}
	w.Header().Set(streams.HeaderStreamID, partition.TopicID())
	want, err := rangeOf(r.Context(), query["offset"], partition)
	if err != nil {
		return err
	}
	readPage := partition.Read
	if live == "long-poll" {
		readPage = partition.Poll
	}
	page, err := readPage(r.Context(), want)
	if err != nil {
		return err
	}
	defer page.Release()

	if live == "sse" {
		want.Exact = true
		partition.Follow(w, r, page, want, newEvents(w, stream, query.Get("cursor")).write)
		return nil
	}
	words.DescribePage(w, page)
	w.Header().Set(headerNextOffset, formatOffset(page.Next))
	if live != "" {
		streams.SetNumber(w, headerCursor, streams.Cursor(query.Get("cursor")))
	}
	if live != "" && page.Count == 0 {
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	partition.Send(w, r, page, formatOf(stream), query.Get("offset") != "now")
	return nil
}

func rangeOf(ctx context.Context, offsets []string, partition streams.Partition) (streams.Range, error) {
	switch {
	case len(offsets) > 1:
		return streams.Range{}, streams.BadRequest("the parameter offset is given more than once")
	case len(offsets) == 0 || offsets[0] == "-1":
		return streams.Range{}, nil
	case offsets[0] == "now":
		info, err := partition.Stat(ctx)
		return streams.Range{From: info.End}, err
	}
	from, err := parseOffset(offsets[0])
	return streams.Range{From: from, Exact: true}, err
}

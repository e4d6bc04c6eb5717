package native

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/streams"
)

const (
	maxListed       = 1000
	parallelLookUps = 16
)

type listBody struct {
	Streams []listed `json:"streams"`
	HasMore bool     `json:"has_more"`
}

// listed has no offsets and no closure if the topic has several partitions.
type listed struct {
	Name        string  `json:"name"`
	ContentType string  `json:"content_type"`
	Partitions  int     `json:"partitions"`
	StartSeq    *int64  `json:"start_seq"`
	NextSeq     *int64  `json:"next_seq"`
	Closed      *bool   `json:"closed"`
	TTL         *int64  `json:"ttl"`
	ExpiresAt   *string `json:"expires_at"`
}

func (h handler) list(w http.ResponseWriter, r request) error {
	limit, err := r.number("limit", 1)
	if err != nil {
		return err
	}
	prefix, after := r.query["prefix"], r.query["start_after"]
	if !utf8.ValidString(prefix) || !utf8.ValidString(after) || strings.ContainsRune(prefix+after, 0) {
		return streams.BadRequest("prefix and start_after must be UTF-8 with no NUL")
	}
	found, more, err := h.service.List(r.Context(), r.who, prefix, after, int(min(cmp.Or(limit, maxListed), maxListed)))
	if err != nil {
		return err
	}
	body := listBody{Streams: make([]listed, len(found)), HasMore: more}
	var lookUps errgroup.Group
	lookUps.SetLimit(parallelLookUps)
	for i, stream := range found {
		lookUps.Go(func() (err error) {
			// One that was deleted just now stays, or a page could have no name to go on from.
			if body.Streams[i], err = describeListed(r.Context(), stream); errors.Is(err, core.ErrNotFound) {
				return nil
			}
			return err
		})
	}
	if err := lookUps.Wait(); err != nil {
		return err
	}
	streams.SendJSON(w, http.StatusOK, body)
	return nil
}

func describeListed(ctx context.Context, stream streams.Stream) (listed, error) {
	entry := listed{Name: stream.Path, ContentType: stream.ContentType, Partitions: stream.Partitions}
	switch stream.Expiry.Kind {
	case topic.WhenIdle:
		entry.TTL = new(stream.Expiry.Millis / 1000)
	case topic.AtTime:
		entry.ExpiresAt = new(streams.FormatTime(stream.Expiry.Millis))
	}
	if stream.Partitions > 1 {
		return entry, nil
	}
	partition, err := stream.Partition(0)
	if err != nil {
		return entry, err
	}
	info, err := partition.StatAnywhere(ctx)
	if errors.Is(err, core.ErrUnavailable) || errors.Is(err, core.ErrNotOwner) { // one node must not hide all the names
		return entry, nil
	}
	entry.StartSeq, entry.NextSeq, entry.Closed = &info.Start, &info.End, &info.Closed
	return entry, err
}

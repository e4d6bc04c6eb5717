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
	"github.com/pico/pico/http/internal/topics"
	"github.com/pico/pico/http/internal/web"
)

const (
	maxListed       = 1000
	parallelLookUps = 16
)

type listBody struct {
	Streams []listed `json:"streams"`
	HasMore bool     `json:"has_more"`
}

// listed describes a topic. Its offsets and Closed are null if the topic has several partitions.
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
		return web.BadRequest("prefix and start_after must be UTF-8 with no NUL")
	}
	found, more, err := h.service.List(r.Context(), r.who, prefix, after, int(min(cmp.Or(limit, maxListed), maxListed)))
	if err != nil {
		return err
	}
	body := listBody{Streams: make([]listed, len(found)), HasMore: more}
	var lookUps errgroup.Group
	lookUps.SetLimit(parallelLookUps)
	for i, t := range found {
		lookUps.Go(func() (err error) {
			// A topic that has just been deleted stays in the list, or a page could have no last name to continue
			// from.
			body.Streams[i], err = describeListed(r.Context(), t)
			if errors.Is(err, core.ErrNotFound) {
				return nil
			}
			return err
		})
	}
	if err := lookUps.Wait(); err != nil {
		return err
	}
	web.SendJSON(w, http.StatusOK, body)
	return nil
}

func describeListed(ctx context.Context, t topics.Topic) (listed, error) {
	entry := listed{Name: t.Path, ContentType: t.ContentType, Partitions: t.Partitions}
	switch t.Expiry.Kind {
	case topic.WhenIdle:
		entry.TTL = new(t.Expiry.Millis / 1000)
	case topic.AtTime:
		entry.ExpiresAt = new(topics.FormatTime(t.Expiry.Millis))
	}
	if t.Partitions > 1 {
		return entry, nil
	}
	partition, err := t.Partition(0)
	if err != nil {
		return entry, err
	}
	info, err := partition.StatAnywhere(ctx)
	if errors.Is(err, core.ErrUnavailable) || errors.Is(err, core.ErrNotOwner) { // one node that is down must not fail the list
		return entry, nil
	}
	entry.StartSeq, entry.NextSeq, entry.Closed = &info.Start, &info.End, &info.Closed
	return entry, err
}

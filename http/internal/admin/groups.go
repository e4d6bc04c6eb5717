package admin

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/internal/adminapi"
	"github.com/pico/pico/internal/auth"
	"github.com/pico/pico/internal/group"
)

const maxListedGroups = 1000

func summarize(s group.Summary) adminapi.GroupSummary {
	return adminapi.GroupSummary{ID: s.ID, Type: string(s.Type), State: s.State}
}

// text is a parameter that the database can take.
func (c call) text(name string) (string, error) {
	value := c.URL.Query().Get(name)
	if !utf8.ValidString(value) || strings.ContainsRune(value, 0) {
		return "", fmt.Errorf("%w: %s must be UTF-8 with no NUL", errBadRequest, name)
	}
	return value, nil
}

func (c call) groups() (body adminapi.Groups, _ error) {
	limit, err := c.number("limit", maxListedGroups, 1, maxListedGroups)
	if err != nil {
		return body, err
	}
	after, err := c.text("after")
	if err != nil {
		return body, err
	}
	found, more, err := c.config.Groups().ListStored(c.Context(), c.who, after, limit)
	body = adminapi.Groups{Groups: []adminapi.GroupSummary{}, HasMore: more}
	for _, s := range found {
		body.Groups = append(body.Groups, summarize(s))
	}
	return body, err
}

func (c call) group() (body adminapi.Group, _ error) {
	id, err := c.text("id")
	if err != nil {
		return body, err
	}
	found, err := c.config.Groups().Inspect(c.Context(), c.who, id)
	if err != nil {
		return body, fmt.Errorf("group %q: %w", id, err)
	}
	body = adminapi.Group{GroupSummary: summarize(found.Summary), Members: []adminapi.Member{}, Offsets: []adminapi.Offset{}}
	for _, m := range found.Snapshot.Classic.Members {
		body.Members = append(body.Members, adminapi.Member{ID: string(m.ID), InstanceID: m.InstanceID, ClientID: m.ClientID, Host: m.ClientHost})
	}
	for _, m := range found.Snapshot.Consumer.Members {
		body.Members = append(body.Members, adminapi.Member{ID: string(m.ID), InstanceID: m.InstanceID, ClientID: m.ClientID, Host: m.ClientHost})
	}
	for _, o := range found.Offsets {
		if c.who.May(auth.Describe, auth.Topic(o.Topic)) {
			body.Offsets = append(body.Offsets, adminapi.Offset{Topic: o.Topic, Partition: o.Partition, Committed: o.Offset.Offset})
		}
	}
	offsets := body.Offsets
	c.statEach(len(offsets), func(i int) (string, int32) { return "/" + offsets[i].Topic, offsets[i].Partition }, func(i int, info engine.StreamInfo) {
		offsets[i].NextSeq, offsets[i].Lag = &info.End, new(max(info.End-max(offsets[i].Committed, info.Start), 0))
	})
	for _, o := range offsets {
		if o.Lag != nil {
			body.Lag += *o.Lag
		}
	}
	return body, nil
}

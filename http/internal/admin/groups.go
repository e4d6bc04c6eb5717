package admin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/client/adminapi"
	"github.com/pico/pico/engine/core"
)

const maxListedGroups = 1000

func summarize(s group.Summary) adminapi.GroupSummary {
	return adminapi.GroupSummary{ID: s.ID, Type: string(s.Type), State: s.State}
}

func listGroups(c call) (body adminapi.Groups, _ error) {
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

func describeGroup(c call) (body adminapi.Group, _ error) {
	id, err := c.text("id")
	if err != nil {
		return body, err
	}
	found, err := c.config.Groups().Inspect(c.Context(), c.who, id)
	if err != nil {
		return body, fmt.Errorf("group %q: %w", id, err)
	}
	body = adminapi.Group{GroupSummary: summarize(found.Summary), Members: []adminapi.Member{}, Offsets: []adminapi.Offset{}}
	for _, m := range found.Snapshot.Members() {
		member := adminapi.Member{ID: string(m.MemberID), InstanceID: m.InstanceID, ClientID: m.ClientID, Host: m.ClientHost}
		body.Members = append(body.Members, member)
	}
	positions, err := positionsOf(c, found)
	if err != nil {
		return body, fmt.Errorf("group %q: %w", id, err)
	}
	for _, p := range positions {
		if c.who.May(auth.Describe, auth.Topic(p.Topic)) {
			body.Offsets = append(body.Offsets, p)
		}
	}
	body.HiddenTopics = len(body.Offsets) < len(positions)
	measureLag(c, &body)
	return body, nil
}

// positionsOf lists the partitions that a group has committed in or is assigned, whether or not the caller may see them.
func positionsOf(c call, found group.Inspection) (positions []adminapi.Offset, _ error) {
	type partition struct {
		topic string
		index int32
	}
	committed := map[partition]bool{}
	for _, o := range found.Offsets {
		committed[partition{o.Topic, o.Partition}] = true
		positions = append(positions, adminapi.Offset{Topic: o.Topic, Partition: o.Partition, Committed: &o.Offset.Offset})
	}
	for name, indexes := range found.Snapshot.Assigned() {
		t, err := c.broker.Topics().Find(c.Context(), auth.Trusted(), auth.Describe, name)
		if errors.Is(err, broker.ErrNoTopic) {
			continue
		} else if err != nil {
			return nil, err
		}
		for _, index := range indexes {
			if index >= 0 && int(index) < t.Partitions && !committed[partition{name, index}] {
				positions = append(positions, adminapi.Offset{Topic: name, Partition: index})
			}
		}
	}
	slices.SortFunc(positions, func(a, b adminapi.Offset) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return positions, nil
}

// measureLag asks the partitions' owners where they end, and fills in each partition's lag and the group's.
func measureLag(c call, g *adminapi.Group) {
	partition := func(i int) (string, int32) { return "/" + g.Offsets[i].Topic, g.Offsets[i].Partition }
	statEach(c, len(g.Offsets), partition, func(i int, info core.StreamInfo) {
		o, committed := &g.Offsets[i], int64(adminapi.NoCommit)
		if o.Committed != nil {
			committed = *o.Committed
		}
		o.NextSeq, o.Lag = &info.End, new(adminapi.Lag(g.ID, committed, info.Start, info.End))
	})
	complete := !g.HiddenTopics
	for _, o := range g.Offsets {
		if o.Lag == nil {
			complete = false
		} else {
			g.KnownLag += *o.Lag
		}
	}
	if complete {
		g.Lag = new(g.KnownLag)
	}
}

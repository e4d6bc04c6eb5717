package cli

import (
	"cmp"
	"context"

	"github.com/pico/pico/client"
	"github.com/pico/pico/client/adminapi"
)

type groupsCommand struct{ jsonFlag }

func (*groupsCommand) Help() string { return "  pico admin groups" }

func (c *groupsCommand) Run(ctx context.Context, process Process, g *globals) error {
	return administer(process, g, c.JSON, func(node *client.Client) (adminapi.Groups, error) { return node.Groups(ctx) }, func(all adminapi.Groups) [][]string {
		rows := [][]string{{"GROUP", "TYPE", "STATE"}}
		for _, each := range all.Groups {
			rows = append(rows, row(each.ID, each.Type, each.State))
		}
		return rows
	})
}

type groupCommand struct {
	ID string `arg:"" help:"The group's id."`
	jsonFlag
}

func (*groupCommand) Help() string {
	return `A partition that is assigned and has no commit counts from its start. A dash is a figure that cannot be read now.

  pico admin group billing`
}

func (c *groupCommand) Run(ctx context.Context, process Process, g *globals) error {
	return administer(process, g, c.JSON, func(node *client.Client) (adminapi.Group, error) { return node.Group(ctx, c.ID) }, func(found adminapi.Group) [][]string {
		const unknown = "-"
		rows := [][]string{{"TOPIC", "PARTITION", "COMMITTED", "END", "LAG"}}
		for _, o := range found.Offsets {
			rows = append(rows, row(o.Topic, o.Partition, cmp.Or(shown(o.Committed), "none"), cmp.Or(shown(o.NextSeq), unknown), cmp.Or(shown(o.Lag), unknown)))
		}
		if found.HiddenTopics {
			process.say("The group also reads topics that this token may not describe, so its whole lag is unknown.")
		}
		if len(found.Members) > 0 {
			rows = append(rows, nil, row("MEMBER", "CLIENT", "HOST"))
		}
		for _, m := range found.Members {
			rows = append(rows, row(m.ID, m.ClientID, m.Host))
		}
		return rows
	})
}

package cli

import (
	"context"

	"github.com/pico/pico/internal/adminapi"
	"github.com/pico/pico/internal/client"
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

func (*groupCommand) Help() string { return "  pico admin group billing" }

func (c *groupCommand) Run(ctx context.Context, process Process, g *globals) error {
	return administer(process, g, c.JSON, func(node *client.Client) (adminapi.Group, error) { return node.Group(ctx, c.ID) }, func(found adminapi.Group) [][]string {
		rows := [][]string{{"TOPIC", "PARTITION", "COMMITTED", "END", "LAG"}}
		for _, o := range found.Offsets {
			if o.Lag == nil {
				rows = append(rows, row(o.Topic, o.Partition, o.Committed, "-", "-"))
			} else {
				rows = append(rows, row(o.Topic, o.Partition, o.Committed, *o.NextSeq, *o.Lag))
			}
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

package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pico/pico/client"
)

// parallelCloses is how many partitions are closed at once, so that they share a write to the log.
const parallelCloses = 32

type createCommand struct {
	topicArgument
	ContentType    string         `placeholder:"TYPE" help:"The records' media type. Default: application/octet-stream."`
	Partitions     int            `default:"1" help:"How many partitions."`
	TTL            *seconds       `placeholder:"SECONDS" xor:"expiry" help:"Delete the topic after this long without an append or a read, such as 3600 or 1h."`
	ExpiresAt      string         `placeholder:"TIME" xor:"expiry" help:"Delete the topic at this time, such as 2030-01-31T12:00:00Z."`
	Retention      *time.Duration `placeholder:"DURATION" help:"How long to keep records, such as 7d. 0s keeps them forever."`
	RetentionBytes *size          `placeholder:"SIZE" help:"How much of each partition to keep, such as 10GiB. 0 keeps everything."`
	jsonFlag
}

func (*createCommand) Help() string {
	return `It also succeeds if the topic already exists with the same settings.

  pico create /orders --content-type text/plain
  pico create /sessions/42 --ttl 3600`
}

func (c *createCommand) Run(ctx context.Context, process Process, g *globals) error {
	if c.Partitions < 1 {
		return usage("--partitions must be at least 1")
	}
	if c.Retention != nil && *c.Retention != 0 && *c.Retention < time.Millisecond {
		return usage("--retention must be 0s, or at least 1ms")
	}
	const unlimited = -1
	settings := client.Settings{ContentType: c.ContentType, Partitions: c.Partitions, TTLSeconds: (*int64)(c.TTL), ExpiresAt: c.ExpiresAt}
	if c.Retention != nil {
		settings.RetentionMs = new(cmp.Or(c.Retention.Milliseconds(), unlimited))
	}
	if c.RetentionBytes != nil {
		settings.RetentionBytes = new(cmp.Or(int64(*c.RetentionBytes), unlimited))
	}
	return g.withClient(c.Topic, func(node *client.Client) error {
		created, err := node.Create(ctx, string(c.Topic), settings)
		switch {
		case err != nil:
		case c.JSON:
			err = printJSON(process, struct {
				Name    topicPath `json:"name"`
				Created bool      `json:"created"`
			}{c.Topic, created})
		case created:
			process.say("Created %s.", c.Topic)
		default:
			process.say("%s already exists, with the same settings.", c.Topic)
		}
		return err
	})
}

type headCommand struct {
	partitionArguments
	jsonFlag
}

func (*headCommand) Help() string {
	return "  pico head /orders\n  pico head /orders --json | jq .next_seq"
}

func (c *headCommand) Run(ctx context.Context, process Process, g *globals) error {
	return g.withClient(c.Topic, func(node *client.Client) error {
		info, err := c.inspect(ctx, node)
		if err != nil {
			return err
		}
		if c.JSON {
			return printJSON(process, info)
		}
		return printTable(process, slices.DeleteFunc([][]string{
			{"name", info.Name}, {"content_type", info.ContentType}, {"partitions", strconv.Itoa(info.Partitions)},
			{"kafka_topic", info.KafkaTopic}, {"start_seq", shown(info.StartSeq)}, {"next_seq", shown(info.NextSeq)},
			{"next_offset", info.NextOffset}, {"closed", shown(info.Closed)}, {"ttl", shown(info.TTL)}, {"expires_at", info.ExpiresAt},
			{"retention_ms", shown(info.RetentionMs)}, {"retention_bytes", shown(info.RetentionBytes)},
		}, func(row []string) bool { return row[1] == "" }))
	})
}

type listCommand struct {
	Prefix string `placeholder:"PREFIX" help:"List only the topics with this prefix."`
	Long   bool   `short:"l" help:"Print a table, not only the names."`
	jsonFlag
}

func (*listCommand) Help() string { return "  pico ls --prefix /orders/ -l" }

func (c *listCommand) Run(ctx context.Context, process Process, g *globals) error {
	return connect(g.clientConfig, func(node *client.Client) error {
		for after, more := "", true; more; {
			page, hasMore, err := node.List(ctx, c.Prefix, after)
			if err != nil || len(page) == 0 {
				return err
			}
			if err := c.print(process, page, after == ""); err != nil {
				return err
			}
			after, more = page[len(page)-1].Name, hasMore
		}
		return nil
	})
}

func (c *listCommand) print(process Process, page []client.Info, first bool) error {
	var rows [][]string
	if first && c.Long && !c.JSON {
		rows = append(rows, []string{"NAME", "CONTENT TYPE", "PARTITIONS", "START", "NEXT", "CLOSED"})
	}
	for _, info := range page {
		switch {
		case c.JSON:
			if err := printJSON(process, info); err != nil {
				return err
			}
		case c.Long:
			rows = append(rows, []string{
				info.Name, info.ContentType, strconv.Itoa(info.Partitions),
				cmp.Or(shown(info.StartSeq), "-"), cmp.Or(shown(info.NextSeq), "-"), cmp.Or(shown(info.Closed), "-"),
			})
		default:
			rows = append(rows, []string{info.Name})
		}
	}
	return printTable(process, rows)
}

// reportChange says what a command has done to a topic. With --json it prints the topic's new description instead.
func (f jsonFlag) reportChange(ctx context.Context, process Process, node *client.Client, target client.Target, message string) error {
	if !f.JSON {
		process.say("%s", message)
		return nil
	}
	info, err := node.Inspect(ctx, target)
	if err != nil {
		return err
	}
	return printJSON(process, info)
}

type trimCommand struct {
	partitionArguments
	Seq int64 `required:"" placeholder:"N" help:"The offset of the first record to keep."`
	jsonFlag
}

func (*trimCommand) Help() string { return "  pico trim /orders --seq 500" }

func (c *trimCommand) Run(ctx context.Context, process Process, g *globals) error {
	return g.withClient(c.Topic, func(node *client.Client) error {
		if _, err := c.inspectOne(ctx, node); err != nil {
			return err
		}
		if err := node.Trim(ctx, c.target(), c.Seq); err != nil {
			return err
		}
		return c.reportChange(ctx, process, node, c.target(), fmt.Sprintf("%s has no records before %d.", c.Topic, c.Seq))
	})
}

type closeCommand struct {
	partitionArguments
	jsonFlag
}

func (*closeCommand) Help() string {
	return "Without --partition it closes every partition. Closing cannot be undone.\n\n  pico close /orders"
}

func (c *closeCommand) Run(ctx context.Context, process Process, g *globals) error {
	return g.withClient(c.Topic, func(node *client.Client) error {
		info, err := c.inspect(ctx, node)
		if err != nil {
			return err
		}
		var closes errgroup.Group
		closes.SetLimit(parallelCloses)
		if c.Partition != nil || info.Partitions == 1 {
			closes.Go(func() error { return node.Close(ctx, c.target()) })
		} else {
			for index := range info.Partitions {
				closes.Go(func() error { return node.Close(ctx, client.Target{Path: string(c.Topic), Partition: &index}) })
			}
		}
		if err := closes.Wait(); err != nil {
			return err
		}
		return c.reportChange(ctx, process, node, c.target(), fmt.Sprintf("Closed %s.", c.Topic))
	})
}

type deleteCommand struct {
	topicArgument
	jsonFlag
}

func (*deleteCommand) Help() string { return "  pico delete /orders" }

func (c *deleteCommand) Run(ctx context.Context, process Process, g *globals) error {
	return g.withClient(c.Topic, func(node *client.Client) error {
		if err := node.Delete(ctx, string(c.Topic)); err != nil {
			return err
		}
		if c.JSON {
			return printJSON(process, struct {
				Name    topicPath `json:"name"`
				Deleted bool      `json:"deleted"`
			}{c.Topic, true})
		}
		process.say("Deleted %s.", c.Topic)
		return nil
	})
}

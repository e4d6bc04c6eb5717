package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/pico/pico/client"
	"github.com/pico/pico/client/adminapi"
)

const (
	transferPoll    = 50 * time.Millisecond
	transferTimeout = time.Minute
)

type adminCommand struct {
	Ready    readyCommand     `cmd:"" help:"Succeed if the node accepts appends."`
	Cluster  clusterCommand   `cmd:"" help:"Describe the cluster."`
	Nodes    nodesCommand     `cmd:"" help:"List the nodes."`
	Stream   placementCommand `cmd:"" help:"Show which node owns each partition of a topic."`
	Groups   groupsCommand    `cmd:"" help:"List the consumer groups."`
	Group    groupCommand     `cmd:"" help:"Show a group's members, offsets and lag."`
	Transfer transferCommand  `cmd:"" help:"Move a partition's shard to another node."`
	SetSlots setSlotsCommand  `cmd:"" help:"Change a node's share of the shards."`
}

func (*adminCommand) Help() string {
	return "Any node answers for the whole cluster.\n\n  pico admin nodes\n  pico --admin-endpoint http://10.0.0.1:9090 admin cluster"
}

// runAdmin makes a call to the admin API and prints the result, as JSON or as a table of rows.
func runAdmin[T any](process Process, g *globals, asJSON bool, call func(*client.Client) (T, error), rows func(T) [][]string) error {
	return connect(g.adminConfig, func(node *client.Client) error {
		result, err := call(node)
		switch {
		case err != nil:
			return err
		case asJSON:
			return printJSON(process, result)
		}
		return printTable(process, rows(result))
	})
}

func row(cells ...any) (texts []string) {
	for _, cell := range cells {
		texts = append(texts, fmt.Sprint(cell))
	}
	return texts
}

type readyCommand struct{}

func (*readyCommand) Help() string {
	return `A health check for containers that have no curl. It checks this node only. It exits with 0 if the node is ready,
and otherwise prints the reason and exits with 5.

  pico admin ready`
}

func (*readyCommand) Run(ctx context.Context, g *globals) error {
	return connect(g.adminConfig, func(node *client.Client) error { return node.Ready(ctx) })
}

type clusterCommand struct{ jsonFlag }

func (*clusterCommand) Help() string { return "  pico admin cluster" }

func (c *clusterCommand) Run(ctx context.Context, process Process, g *globals) error {
	describe := func(node *client.Client) (adminapi.Cluster, error) { return node.Cluster(ctx) }
	return runAdmin(process, g, c.JSON, describe, func(c adminapi.Cluster) [][]string {
		return [][]string{
			row("cluster_id", c.ClusterID), row("nodes_up", c.NodesUp),
			row("shards", c.Shards), row("unowned_shards", c.UnownedShards), row("moving_shards", c.MovingShards),
		}
	})
}

type nodesCommand struct{ jsonFlag }

func (*nodesCommand) Help() string {
	return "If the node that you ask cannot reach the database, it shows the other nodes as unknown.\n\n  pico admin nodes"
}

func (c *nodesCommand) Run(ctx context.Context, process Process, g *globals) error {
	return runAdmin(process, g, c.JSON, func(node *client.Client) (adminapi.Nodes, error) { return node.Nodes(ctx) },
		func(all adminapi.Nodes) [][]string { return nodeRows(all.Nodes...) })
}

func nodeRows(nodes ...adminapi.Node) [][]string {
	rows := [][]string{{"NODE", "STATE", "SLOTS", "SHARDS", "KAFKA", "HTTP"}}
	for _, n := range nodes {
		rows = append(rows, row(n.NodeID, n.State, n.Slots, n.Shards, n.Kafka, cmp.Or(n.HTTP, n.Durable)))
	}
	return rows
}

type placementCommand struct {
	topicArgument
	jsonFlag
}

func (*placementCommand) Help() string { return "  pico admin stream /orders" }

func (c *placementCommand) Run(ctx context.Context, process Process, g *globals) error {
	placement := func(node *client.Client) (adminapi.Stream, error) { return node.Placement(ctx, string(c.Topic)) }
	return runAdmin(process, g, c.JSON, placement, func(s adminapi.Stream) [][]string {
		rows := [][]string{{"PARTITION", "SHARD", "EPOCH", "NODE", "MOVING TO"}}
		for _, p := range s.Partitions {
			rows = append(rows, row(p.Partition, p.Shard, p.Epoch, shown(p.NodeID), shown(p.ToNode)))
		}
		return rows
	})
}

type transferCommand struct {
	partitionArguments
	ToNode int32 `required:"" placeholder:"N" help:"The node to move the shard to."`
	Wait   bool  `help:"Wait until that node serves the shard."`
	jsonFlag
}

func (*transferCommand) Help() string {
	return `Every partition and consumer group in the shard moves with it. No data is copied. The shard stays there until
a node joins or leaves, or a node's slots change.

  pico admin transfer /orders --to-node 2 --wait`
}

func (c *transferCommand) Run(ctx context.Context, process Process, g *globals) error {
	return runAdmin(process, g, c.JSON, func(node *client.Client) (adminapi.Transferred, error) {
		moving, err := node.Transfer(ctx, adminapi.Transfer{Stream: string(c.Topic), Partition: c.Partition, ToNode: &c.ToNode})
		if err == nil && c.Wait {
			err = awaitTransfer(ctx, node, moving)
		}
		return moving, err
	}, func(t adminapi.Transferred) [][]string { return [][]string{{t.Message}} })
}

func awaitTransfer(ctx context.Context, node *client.Client, t adminapi.Transferred) error {
	for began := time.Now(); time.Since(began) < transferTimeout; time.Sleep(transferPoll) {
		placement, err := node.Placement(ctx, t.Stream)
		if err != nil {
			return err
		}
		if t.Partition >= len(placement.Partitions) || placement.Partitions[t.Partition].Shard != t.Shard {
			return client.ErrRecreated
		}
		switch p := placement.Partitions[t.Partition]; {
		case p.NodeID != nil && *p.NodeID == t.ToNode:
			return nil
		case p.ToNode == nil || *p.ToNode != t.ToNode:
			return fmt.Errorf("shard %d has since been assigned to another node", t.Shard)
		}
	}
	return fmt.Errorf("shard %d has not reached node %d after %v; the move may still finish", t.Shard, t.ToNode, transferTimeout)
}

type setSlotsCommand struct {
	Node  int32 `arg:"" help:"The node's id."`
	Slots int   `required:"" placeholder:"N" help:"The node's weight. With 0 it hands over all its shards."`
	jsonFlag
}

func (*setSlotsCommand) Help() string {
	return "The change lasts until the node is restarted with a different --slots than before.\n\n  pico admin set-slots 2 --slots 0"
}

func (c *setSlotsCommand) Run(ctx context.Context, process Process, g *globals) error {
	return runAdmin(process, g, c.JSON, func(node *client.Client) (adminapi.Node, error) { return node.SetSlots(ctx, c.Node, c.Slots) },
		func(n adminapi.Node) [][]string { return nodeRows(n) })
}

type groupsCommand struct{ jsonFlag }

func (*groupsCommand) Help() string { return "  pico admin groups" }

func (c *groupsCommand) Run(ctx context.Context, process Process, g *globals) error {
	list := func(node *client.Client) (adminapi.Groups, error) { return node.Groups(ctx) }
	return runAdmin(process, g, c.JSON, list, func(all adminapi.Groups) [][]string {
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
	return `In an assigned partition with no commit, lag counts from the partition's start. A dash means that the figure is unavailable.

  pico admin group billing`
}

func (c *groupCommand) Run(ctx context.Context, process Process, g *globals) error {
	describe := func(node *client.Client) (adminapi.Group, error) { return node.Group(ctx, c.ID) }
	return runAdmin(process, g, c.JSON, describe, func(found adminapi.Group) [][]string {
		const unknown = "-"
		rows := [][]string{{"TOPIC", "PARTITION", "COMMITTED", "END", "LAG"}}
		for _, o := range found.Offsets {
			rows = append(rows, row(o.Topic, o.Partition, cmp.Or(shown(o.Committed), "none"),
				cmp.Or(shown(o.NextSeq), unknown), cmp.Or(shown(o.Lag), unknown)))
		}
		if found.HiddenTopics {
			process.say("The group also reads topics that this token may not describe, so its total lag is unknown.")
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

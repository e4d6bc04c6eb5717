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
	transferPoll     = 50 * time.Millisecond
	transferPatience = time.Minute
)

type adminCommand struct {
	Ready    readyCommand     `cmd:"" help:"Succeed if the node serves appends."`
	Cluster  clusterCommand   `cmd:"" help:"Describe the cluster."`
	Nodes    nodesCommand     `cmd:"" help:"List the nodes."`
	Stream   placementCommand `cmd:"" help:"Show which node has each partition of a stream."`
	Groups   groupsCommand    `cmd:"" help:"List the consumer groups."`
	Group    groupCommand     `cmd:"" help:"Show a group's members, offsets and lag."`
	Transfer transferCommand  `cmd:"" help:"Move a stream's shard to a node."`
	SetSlots setSlotsCommand  `cmd:"" help:"Change a node's share of the shards."`
}

func (*adminCommand) Help() string {
	return "Any node answers for the whole cluster.\n\n  pico admin nodes\n  pico --admin-endpoint http://10.0.0.1:9090 admin cluster"
}

// administer prints what a call returns: as JSON, or as the rows that it makes.
func administer[T any](process Process, g *globals, asJSON bool, call func(*client.Client) (T, error), rows func(T) [][]string) error {
	config, err := g.adminConfig()
	if err != nil {
		return err
	}
	node := client.New(config)
	defer node.Disconnect()
	result, err := call(node)
	switch {
	case err != nil:
		return err
	case asJSON:
		return printJSON(process, result)
	}
	return printTable(process, rows(result))
}

func row(cells ...any) (texts []string) {
	for _, cell := range cells {
		texts = append(texts, fmt.Sprint(cell))
	}
	return texts
}

type readyCommand struct{}

func (*readyCommand) Help() string {
	return "A health check for where there is no curl. It is about this node only, and exits with 0, or with 5 and the reason.\n\n  pico admin ready"
}

func (*readyCommand) Run(ctx context.Context, g *globals) error {
	config, err := g.adminConfig()
	if err != nil {
		return err
	}
	node := client.New(config)
	defer node.Disconnect()
	return node.Ready(ctx)
}

type clusterCommand struct{ jsonFlag }

func (*clusterCommand) Help() string { return "  pico admin cluster" }

func (c *clusterCommand) Run(ctx context.Context, process Process, g *globals) error {
	return administer(process, g, c.JSON, func(node *client.Client) (adminapi.Cluster, error) { return node.Cluster(ctx) }, func(c adminapi.Cluster) [][]string {
		return [][]string{
			row("cluster_id", c.ClusterID), row("nodes_up", c.NodesUp),
			row("shards", c.Shards), row("unowned_shards", c.UnownedShards), row("moving_shards", c.MovingShards),
		}
	})
}

type nodesCommand struct{ jsonFlag }

func (*nodesCommand) Help() string {
	return "The other nodes are unknown while the one that answers cannot reach the database.\n\n  pico admin nodes"
}

func (c *nodesCommand) Run(ctx context.Context, process Process, g *globals) error {
	return administer(process, g, c.JSON, func(node *client.Client) (adminapi.Nodes, error) { return node.Nodes(ctx) },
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
	streamArgument
	jsonFlag
}

func (*placementCommand) Help() string { return "  pico admin stream /streams/orders" }

func (c *placementCommand) Run(ctx context.Context, process Process, g *globals) error {
	placement := func(node *client.Client) (adminapi.Stream, error) { return node.Placement(ctx, string(c.Stream)) }
	return administer(process, g, c.JSON, placement, func(s adminapi.Stream) [][]string {
		rows := [][]string{{"PARTITION", "SHARD", "EPOCH", "NODE", "MOVING TO"}}
		for _, p := range s.Partitions {
			rows = append(rows, row(p.Partition, p.Shard, p.Epoch, shown(p.NodeID), shown(p.ToNode)))
		}
		return rows
	})
}

type transferCommand struct {
	partitionArguments
	ToNode int32 `required:"" placeholder:"N" help:"The node that is to have it."`
	Wait   bool  `help:"Return only once that node serves it."`
	jsonFlag
}

func (*transferCommand) Help() string {
	return `All the streams and groups in the shard move with it, and no data is copied. It stays until nodes
next come or go, or their slots change.

  pico admin transfer /streams/orders --to-node 2 --wait`
}

func (c *transferCommand) Run(ctx context.Context, process Process, g *globals) error {
	return administer(process, g, c.JSON, func(node *client.Client) (adminapi.Transferred, error) {
		moving, err := node.Transfer(ctx, adminapi.Transfer{Stream: string(c.Stream), Partition: c.Partition, ToNode: &c.ToNode})
		if err == nil && c.Wait {
			err = awaitTransfer(ctx, node, moving)
		}
		return moving, err
	}, func(t adminapi.Transferred) [][]string { return [][]string{{t.Message}} })
}

func awaitTransfer(ctx context.Context, node *client.Client, t adminapi.Transferred) error {
	for began := time.Now(); time.Since(began) < transferPatience; time.Sleep(transferPoll) {
		stream, err := node.Placement(ctx, t.Stream)
		if err != nil {
			return err
		}
		if t.Partition >= len(stream.Partitions) || stream.Partitions[t.Partition].Shard != t.Shard {
			return errRecreated
		}
		switch p := stream.Partitions[t.Partition]; {
		case p.NodeID != nil && *p.NodeID == t.ToNode:
			return nil
		case p.ToNode == nil || *p.ToNode != t.ToNode:
			return fmt.Errorf("shard %d has since been placed elsewhere", t.Shard)
		}
	}
	return fmt.Errorf("shard %d has not reached node %d after %v; it still may", t.Shard, t.ToNode, transferPatience)
}

type setSlotsCommand struct {
	Node  int32 `arg:"" help:"The node's id."`
	Slots int   `required:"" placeholder:"N" help:"Its weight. With 0 it hands all its shards over."`
	jsonFlag
}

func (*setSlotsCommand) Help() string {
	return "It holds until the node is started with another --slots than before.\n\n  pico admin set-slots 2 --slots 0"
}

func (c *setSlotsCommand) Run(ctx context.Context, process Process, g *globals) error {
	return administer(process, g, c.JSON, func(node *client.Client) (adminapi.Node, error) { return node.SetSlots(ctx, c.Node, c.Slots) },
		func(n adminapi.Node) [][]string { return nodeRows(n) })
}

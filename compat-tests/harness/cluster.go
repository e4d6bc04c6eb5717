package harness

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"testing"
)

// Cluster is nodes on one Postgres and one bucket.
type Cluster struct {
	Postgres *Postgres
	MinIO    *MinIO // nil if the test has supplied the store
	Store    Store
	Nodes    []*Node // the first has id 1

	t testing.TB
}

// NewCluster starts the services, with Postgres's name=value settings, and no node yet.
func NewCluster(t testing.TB, settings ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, Postgres: StartPostgres(t, settings...), MinIO: StartMinIO(t)}
	c.Store = c.MinIO.CreateBucket("pico")
	return c
}

// NewClusterOn is [NewCluster] with a store in place of MinIO.
func NewClusterOn(t testing.TB, store Store) *Cluster {
	t.Helper()
	return &Cluster{t: t, Postgres: StartPostgres(t), Store: store}
}

// StartCluster starts that many nodes together, and waits until each owns its share of the shards.
func StartCluster(t testing.TB, nodes int, flags ...string) *Cluster {
	t.Helper()
	c := NewCluster(t)
	c.Start(nodes, flags...)
	return c
}

// Start adds nodes, starts them together, and waits until each owns its share of the shards.
func (c *Cluster) Start(nodes int, flags ...string) {
	c.t.Helper()
	for range nodes {
		n := c.NewNode(len(c.Nodes)+1, flags...)
		c.Nodes = append(c.Nodes, n)
		n.Launch()
	}
	for _, n := range c.Nodes {
		n.AwaitReady()
	}
	c.AwaitBalanced()
}

// NewNode describes a node without adding it to [Cluster.Nodes]. Its application_name in Postgres is "node ID".
func (c *Cluster) NewNode(id int, flags ...string) *Node {
	n := newNode(c.t, c.Store, append([]string{"--node-id", strconv.Itoa(id)}, flags...))
	n.MetaURL = fmt.Sprint(c.Postgres.URL("pico"), "&application_name=node%20", id)
	return n
}

// Seeds is the nodes' Kafka addresses.
func (c *Cluster) Seeds() (addresses []string) {
	for _, n := range c.Nodes {
		addresses = append(addresses, n.Kafka)
	}
	return addresses
}

// AwaitBalanced waits until the running nodes own all the shards, and no shard is moving.
func (c *Cluster) AwaitBalanced() {
	c.t.Helper()
	var running []*Node
	for _, n := range c.Nodes {
		if n.Running() && !n.frozen {
			running = append(running, n)
		}
	}
	for _, n := range running {
		n.Await(func() error {
			var all struct{ Nodes []NodeStatus }
			var status struct{ UnownedShards, MovingShards int }
			if err := n.AskAdmin("/admin/nodes", &all); err != nil {
				return err
			}
			var up, shards int
			for _, each := range all.Nodes {
				if each.State == "up" && (each.Shards > 0) == (each.Slots > 0) {
					up, shards = up+1, shards+each.Shards
				}
			}
			if err := n.AskAdmin("/admin/cluster", &status); err != nil || up != len(running) || shards != 1024 || status.UnownedShards+status.MovingShards > 0 {
				return fmt.Errorf("%d nodes run, and the cluster is %+v, %+v: %w", len(running), all, status, err)
			}
			return nil
		})
	}
}

// NodeStatus is a node in the admin API's list.
type NodeStatus struct {
	NodeID, Slots, Shards int
	State                 string
	Log                   int64
}

// AskAdmin sends a GET to the admin API and decodes the response.
func (n *Node) AskAdmin(path string, into any) error {
	request, err := http.NewRequest(http.MethodGet, "http://"+n.Admin+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+RootToken) // with auth off it is ignored
	response, err := (&http.Client{Timeout: Timeout}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", path, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(into)
}

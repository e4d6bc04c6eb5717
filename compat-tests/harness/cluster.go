package harness

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"testing"
)

// Cluster is nodes on one Postgres and one bucket of MinIO.
type Cluster struct {
	Postgres *Postgres
	MinIO    *MinIO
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

// StartCluster starts that many nodes together, and waits until each has its share.
func StartCluster(t testing.TB, nodes int, flags ...string) *Cluster {
	t.Helper()
	c := NewCluster(t)
	c.Start(nodes, flags...)
	return c
}

// Start adds nodes, which start together, and waits until each has its share.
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
	c.AwaitSettled()
}

// NewNode describes a node, which is not among [Cluster.Nodes]. Postgres knows it as "node ID".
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

// AwaitSettled waits until the nodes that run, and no others, serve all the shards, and none is moving.
func (c *Cluster) AwaitSettled() {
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

// AskAdmin decodes the admin API's answer to a GET.
func (n *Node) AskAdmin(path string, into any) error {
	request, err := http.NewRequest(http.MethodGet, "http://"+n.Admin+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+RootToken) // with auth off it is ignored
	response, err := (&http.Client{Timeout: Patience}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", path, response.Status)
	}
	return json.NewDecoder(response.Body).Decode(into)
}

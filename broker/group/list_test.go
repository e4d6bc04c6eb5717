package group_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/brokertest"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/bubbletest"
)

// evenShards is a node that owns every other shard.
func evenShards(b group.Broker) group.Broker {
	lease := b.Lease
	b.Lease = func(shard int) (catalog.Lease, error) {
		if shard%2 == 1 {
			return catalog.Lease{}, core.ErrNotOwner
		}
		return lease(shard)
	}
	return b
}

// storeGroups writes more groups than fit in two pages, each with one member.
func storeGroups(t *testing.T, node *brokertest.Node, state classic.State) (ids []string) {
	snapshot := &classic.Snapshot{State: state, Generation: 1}
	if state != classic.Empty {
		snapshot.Members = []classic.Member{{ID: "m", SessionTimeout: time.Minute}}
	}
	for i := range 2100 {
		ids = append(ids, fmt.Sprint("g", i))
		lease, err := node.Engine.Lease(cluster.ShardOf(ids[i]))
		if err == nil {
			err = node.DB.Groups().Write(t.Context(), lease, group.Change{GroupID: ids[i], Time: time.Now(), Snapshot: snapshot})
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return ids
}

func listStates(t *testing.T, c *group.Coordinator) map[string]string {
	states := map[string]string{}
	err := c.List(t.Context(), auth.Trusted(), func(g group.Summary) bool {
		states[g.ID] += g.State
		return true
	})
	if err != nil {
		t.Fatal(err)
	}
	return states
}

func TestListingLoadsNothingAndShowsOnlyOwnedShards(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		node := brokertest.Start(t, brokertest.Options{})
		ids := storeGroups(t, node, classic.Stable)
		c := group.New(group.Config{Store: neverLoads{node.DB.Groups(), t}, Broker: evenShards(group.BrokerOf(node.Broker))})
		defer c.Close()
		for _, state := range []string{"Stable", "Empty"} {
			states := listStates(t, c)
			for _, id := range ids {
				if want := []string{state, ""}[cluster.ShardOf(id)%2]; states[id] != want {
					t.Fatalf("%s is listed as %q, want %q", id, states[id], want)
				}
			}
			time.Sleep(time.Minute)
		}
	})
}

type neverLoads struct {
	group.Store
	t *testing.T
}

func (s neverLoads) Load(ctx context.Context, id string) (group.Snapshot, error) {
	s.t.Errorf("%s was loaded", id)
	return s.Store.Load(ctx, id)
}

func TestExpiryReachesEveryPage(t *testing.T) {
	node := brokertest.Start(t, brokertest.Options{})
	storeGroups(t, node, classic.Empty)
	c := group.New(group.Config{Store: node.DB.Groups(), Broker: group.BrokerOf(node.Broker)})
	defer c.Close()
	if err := c.ExpireOffsets(t.Context(), time.Now()); err != nil {
		t.Fatal(err)
	}
	if left := listStates(t, c); len(left) > 0 {
		t.Fatalf("%d groups are left", len(left))
	}
}

package kafka

import (
	"context"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/cluster"
)

// emptyCluster is for a node that must not be alone, because a single node gives no leader hints.
type emptyCluster struct{ cluster.Store }

func (emptyCluster) Join(context.Context, cluster.Node, string, func([]cluster.Node) error) (int64, error) {
	return 0, nil
}

func (emptyCluster) Survey(context.Context) (cluster.Survey, error) { return cluster.Survey{}, nil }

func TestALeaderHintHasTheLeaderEpochOfAMigratedTopic(t *testing.T) {
	c := startServer(t, setup{broker: func(config *broker.Config) {
		member, err := cluster.Join(t.Context(), config.Engine, cluster.Config{Self: cluster.Node{ID: config.Cluster.ID()}, Store: emptyCluster{}})
		if err != nil {
			t.Fatal(err)
		}
		config.Cluster = member
	}}).dial()

	req := c.createTopic("orders", 1, "pico.leader.epoch.base", "40").fetchRequest(0)
	req.Version, req.Topics[0].Partitions[0].CurrentLeaderEpoch = firstFetchWithHints, 39
	got := c.fetch(req)[0]
	wantCode(t, got.ErrorCode, kerr.FencedLeaderEpoch)
	wantEqual(t, "the leader's epoch", got.CurrentLeader.LeaderEpoch, 40)
}

package cluster

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func TestMonitorsSeeAllReplicasAndEveryCommitAcrossAFailover(t *testing.T) {
	t.Parallel()
	const offsetsTopic, groups = "__consumer_offsets", 8 // enough for each node to coordinate some
	c, ctx := harness.StartCluster(t, 2), harness.Context(t)
	admin := kadm.NewClient(newFranz(t, c.Seeds()))
	_, err := admin.CreateTopic(ctx, 4, 3, map[string]*string{"min.insync.replicas": new("2")}, "orders")
	checktest.NoError(t, err)
	wantReplicasOn := func(nodes ...int32) {
		t.Helper()
		harness.Eventually(t, func() error {
			topics, err := admin.ListTopics(ctx, "orders")
			for _, p := range topics["orders"].Partitions {
				if len(p.Replicas) != 3 || p.Replicas[0] != p.Leader || !slices.Equal(p.ISR, p.Replicas) ||
					!slices.Equal(slices.Compact(slices.Sorted(slices.Values(p.Replicas))), nodes) {
					return fmt.Errorf("the partition is %+v", p)
				}
			}
			return err
		})
	}
	commit := func(offset int64) {
		t.Helper()
		for group := range groups {
			harness.Eventually(t, func() error {
				return admin.CommitAllOffsets(ctx, fmt.Sprint("app", group), kadm.Offsets{"orders": {0: {Topic: "orders", At: offset}}})
			})
		}
	}
	monitor, seen := newFranz(t, c.Seeds(), kgo.ConsumeTopics(offsetsTopic)), map[string]int64{}
	await := func(want string, holds func(group string) bool) {
		t.Helper()
		for group := 0; group < groups; {
			if holds(fmt.Sprint("app", group)) {
				group++
				continue
			}
			for _, record := range monitor.PollFetches(ctx).Records() {
				var key kmsg.OffsetCommitKey
				var value kmsg.OffsetCommitValue
				if checktest.NoError(t, key.ReadFrom(record.Key)); record.Value == nil {
					delete(seen, key.Group)
					continue
				}
				checktest.NoError(t, value.ReadFrom(record.Value))
				seen[key.Group] = value.Offset
			}
			if ctx.Err() != nil {
				t.Fatalf("the monitor has %v, and waits for %s", seen, want)
			}
		}
	}

	wantReplicasOn(1, 2)
	commit(1)
	await("the first commits", func(group string) bool { return seen[group] == 1 })

	internal, err := admin.ListTopicsWithInternal(ctx, offsetsTopic)
	checktest.NoError(t, err)
	leader := internal[offsetsTopic].Partitions[0].Leader
	commit(2)
	c.Nodes[leader-1].Kill()
	await("the commits from just before the failover", func(group string) bool { return seen[group] == 2 })
	wantReplicasOn(3 - leader)

	_, err = admin.DeleteTopic(ctx, "orders")
	checktest.NoError(t, err)
	await("tombstones", func(group string) bool { return seen[group] == 0 })
}

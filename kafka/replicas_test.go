package kafka

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// reassignRequest gives partition 0 replicas.
func (t testTopic) reassignRequest(replicas ...int32) *kmsg.AlterPartitionAssignmentsRequest {
	return &kmsg.AlterPartitionAssignmentsRequest{Version: 1, AllowReplicationFactorChange: true, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic: t.name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}},
	}}}
}

func (t testTopic) moveRequest(dir string) *kmsg.AlterReplicaLogDirsRequest {
	return &kmsg.AlterReplicaLogDirsRequest{Version: 2, Dirs: []kmsg.AlterReplicaLogDirsRequestDir{{
		Dir: dir, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: t.name, Partitions: []int32{0}}},
	}}}
}

// wantReplicas checks how many each partition has, and how many in sync, by both APIs that tell.
func (c *client) wantReplicas(name string, replicas, inSync int) {
	c.t.Helper()
	for _, p := range ask[*kmsg.MetadataResponse](c, metadataRequest(12, name)).Topics[0].Partitions {
		wantEqual(c.t, name+" in Metadata", [3]int{int(p.Replicas[0]), len(p.Replicas), len(p.ISR)}, [3]int{int(p.Leader), replicas, inSync})
	}
	req := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 9, Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: name}}}
	p := ask[*kmsg.DescribeTopicPartitionsResponse](c, req).Topics[0].Partitions[0]
	wantEqual(c.t, name+" as described", [2]int{len(p.Replicas), len(p.ISR)}, [2]int{replicas, inSync})
}

func TestATopicShowsItsReplicationFactorAndIsNeverUnderItsMinimum(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		cases := []struct {
			name, minimum    string
			factor           int16
			replicas, inSync int
		}{
			{"usual", "2", 3, 3, 3}, {"wide", "1", 5, 5, 5}, {"single", "1", 1, 1, 1}, {"default", "1", -1, 1, 1},
			{"no-factor", "2", -1, 3, 3}, {"too-few", "2", 1, 1, 3}, {"absurd", "1", 32767, 32, 32},
		}
		for _, each := range cases {
			asked := newTopic(each.name, 2, "min.insync.replicas", each.minimum)
			asked.ReplicationFactor = each.factor
			wantEqual(t, each.name+" as created", int(ask[*kmsg.CreateTopicsResponse](c, createRequest(asked)).Topics[0].ReplicationFactor), each.replicas)
		}
		s.restart()
		c = s.dial()
		for _, each := range cases {
			c.wantReplicas(each.name, each.replicas, each.inSync)
		}
		c.wantReplicas("__consumer_offsets", 3, 3)
	})
}

func TestAMinimumForTheClusterRaisesTheReplicasOfTopicsWithNoFactor(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, _ *testServer, c *client) {
		c.createTopic("orders", 1)
		wantCode(t, ask[*kmsg.IncrementalAlterConfigsResponse](c, &kmsg.IncrementalAlterConfigsRequest{
			Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
				ResourceType: kmsg.ConfigResourceTypeBroker,
				Configs:      []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "min.insync.replicas", Value: new("2")}},
			}},
		}).Resources[0].ErrorCode, nil)
		c.wantReplicas("orders", 3, 3)
	})
}

func TestAReassignmentChangesTheFactorAndMovesNothing(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, _ *testServer, c *client) {
		orders := c.createTopic("orders", 2)
		reassign := func(req *kmsg.AlterPartitionAssignmentsRequest, want *kerr.Error) {
			t.Helper()
			wantCode(t, ask[*kmsg.AlterPartitionAssignmentsResponse](c, req).Topics[0].Partitions[0].ErrorCode, want)
		}
		reassign(orders.reassignRequest(1, 2, 3), nil)
		c.wantReplicas("orders", 3, 3)

		forbidden := orders.reassignRequest(1, 2)
		forbidden.AllowReplicationFactorChange = false
		reassign(forbidden, kerr.InvalidReplicationFactor)
		reassign(orders.reassignRequest(2, 1), kerr.InvalidReplicaAssignment)
		reassign(orders.reassignRequest(), kerr.NoReassignmentInProgress)
		reassign(testTopic{name: "missing"}.reassignRequest(1), kerr.UnknownTopicOrPartition)
		c.wantReplicas("orders", 3, 3)

		wantCode(t, ask[*kmsg.AlterReplicaLogDirsResponse](c, orders.moveRequest("/other")).Topics[0].Partitions[0].ErrorCode, kerr.LogDirNotFound)
	})
}

package oracle

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestListOffsets(t *testing.T) {
	atEachVersion(t, kmsg.ListOffsets, func(s *side, version int16) {
		orders := s.topic("orders", 2)
		s.produce(orders, 0, newBatch(2, 4, 6, 8).in(1), newBatch(30, 20, 30), newBatch(10), newBatch(30))
		for round := range 2 {
			for _, timestamp := range []int64{-7, -6, -5, -4, -3, -2, -1, 0, epoch + 2, epoch + 5, epoch + 9, epoch + 30, epoch + 31} {
				ask(s, version, orders.offsetsAt(0, timestamp))
				if round == 0 {
					ask(s, version, orders.offsetsAt(1, timestamp))
				}
			}
			ask(s, 2, orders.deletion(0, 3))
		}
		for _, req := range []*kmsg.ListOffsetsRequest{orders.offsetsAt(2, -1), orders.offsetsAt(-1, -1), s.missing().offsetsAt(0, -1), topic{}.offsetsAt(0, -1)} {
			ask(s, version, req)
		}
		for _, epoch := range []int32{0, 1, -2} {
			req := orders.offsetsAt(0, -1)
			req.IsolationLevel, req.Topics[0].Partitions[0].CurrentLeaderEpoch = 1, epoch
			ask(s, version, req)
		}
		req := orders.offsetsAt(0, -1)
		req.Topics = slices.Concat(req.Topics, orders.offsetsAt(1, -1).Topics, orders.offsetsAt(0, -2).Topics, []kmsg.ListOffsetsRequestTopic{{Topic: orders.name}})
		ask(s, version, req)
		ask(s, version, kmsg.NewPtrListOffsetsRequest())
	})
}

func (t topic) deletion(partition int32, before int64) *kmsg.DeleteRecordsRequest {
	return &kmsg.DeleteRecordsRequest{TimeoutMillis: timeoutMs, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: t.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: before}},
	}}}
}

func TestDeleteRecords(t *testing.T) {
	atEachVersion(t, kmsg.DeleteRecords, func(s *side, version int16) {
		for i, policy := range []string{"delete", "compact", "compact,delete", ""} {
			orders := s.topic(fmt.Sprint("orders", i), 2, "cleanup.policy="+policy)
			s.produce(orders, 0, newBatch(1, 2, 3), newBatch(4, 5))
			for _, before := range []int64{0, 2, 1, 6, -2, 4, -1} {
				ask(s, version, orders.deletion(0, before))
				ask(s, 12, fetchOf(orders.at(0, max(before, 0))))
				ask(s, 7, orders.offsetsAt(0, -2))
			}
			ask(s, 12, fetchOf(orders.at(0, 1)))
			s.produce(orders, 0, newBatch(6))
			twice := orders.deletion(0, 9)
			twice.Topics = slices.Concat(twice.Topics, orders.deletion(1, -1).Topics, orders.deletion(0, 6).Topics, orders.deletion(2, 0).Topics)
			ask(s, version, twice)
		}
		for _, t := range []topic{s.missing(), {}, {name: "__consumer_offsets"}} {
			ask(s, version, t.deletion(0, 0))
		}
		ask(s, version, &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: s.missing().name}}})
	})
}

func TestOffsetForLeaderEpoch(t *testing.T) {
	atEachVersion(t, kmsg.OffsetForLeaderEpoch, func(s *side, version int16) {
		orders := s.topic("orders", 2)
		s.produce(orders, 0, newBatch(1, 2))
		for _, name := range []string{orders.name, s.missing().name} {
			for _, asked := range [][3]int32{{0, -1, 0}, {0, 0, 0}, {1, 0, 0}, {0, 0, 1}, {0, 0, -1}, {0, 1, 0}, {0, -2, 0}, {2, 0, 0}} {
				p := kmsg.OffsetForLeaderEpochRequestTopicPartition{Partition: asked[0], CurrentLeaderEpoch: asked[1], LeaderEpoch: asked[2]}
				ask(s, version, &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
					{Topic: name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{p}},
				}})
			}
		}
		ask(s, version, &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1})
	})
}

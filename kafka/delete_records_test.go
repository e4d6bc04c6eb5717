package kafka

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestDeleteRecordsInEveryVersion(t *testing.T) {
	for _, version := range versionsOf(kmsg.DeleteRecords) {
		c := startServer(t, setup{}).dial()
		compacted := newTopic("compacted", 1)
		compacted.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "cleanup.policy", Value: new("compact")}}
		ask[*kmsg.CreateTopicsResponse](c, createRequest(newTopic("t", 1), compacted))
		c.produce(testTopic{name: "t"}, batchOf("a", "b", "c"))
		for _, step := range []struct {
			topic       string
			partition   int32
			offset, low int64
			want        *kerr.Error
		}{
			{"t", 0, 2, 2, nil}, {"t", 0, 1, 2, nil}, {"t", 0, 4, -1, kerr.OffsetOutOfRange}, {"t", 0, -2, -1, kerr.OffsetOutOfRange}, {"t", 0, -1, 3, nil},
			{"t", 1, 0, -1, kerr.UnknownTopicOrPartition}, {"missing", 0, 0, -1, kerr.UnknownTopicOrPartition},
			{"compacted", 0, 0, -1, kerr.PolicyViolation}, {"__consumer_offsets", 0, 0, -1, kerr.InvalidTopicException},
		} {
			got := ask[*kmsg.DeleteRecordsResponse](c, &kmsg.DeleteRecordsRequest{Version: version, Topics: []kmsg.DeleteRecordsRequestTopic{
				{Topic: step.topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: step.partition, Offset: step.offset}}},
			}}).Topics[0].Partitions[0]
			wantCode(t, got.ErrorCode, step.want)
			wantEqual(t, "low watermark", got.LowWatermark, step.low)
		}
	}
}

package kafka

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestRequestsAboutVeryManyPartitionsAreServed(t *testing.T) {
	const topics, committedTopics, each = 11, 5, 10_000
	inBubble(t, setup{}, func(t *testing.T, _ *testServer, c *client) {
		list, commit, fetch := testTopic{}.listRequest(7, -1), c.outsider().commitRequest(8, testTopic{}), testTopic{}.fetchRequest()
		list.Topics, commit.Topics, fetch.Topics, fetch.SessionEpoch = nil, nil, nil, noSession
		for i := range topics {
			wide := c.createTopic(fmt.Sprint("wide", i), each)
			asked := kmsg.ListOffsetsRequestTopic{Topic: wide.name}
			for index := range int32(each) {
				asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: index, CurrentLeaderEpoch: -1, Timestamp: -1})
			}
			list.Topics = append(list.Topics, asked)
			if i < committedTopics {
				commit.Topics = append(commit.Topics, c.outsider().commitRequest(8, wide, make([]int64, each)...).Topics...)
			}
			fetch.Topics = append(fetch.Topics, wide.fetchRequest(make([]int64, each)...).Topics...)
		}
		var listed, committed, fetched int
		count := func(total *int, code int16) {
			wantCode(t, code, nil)
			*total++
		}
		for _, answered := range ask[*kmsg.ListOffsetsResponse](c, list).Topics {
			for _, p := range answered.Partitions {
				count(&listed, p.ErrorCode)
			}
		}
		for _, answered := range ask[*kmsg.OffsetCommitResponse](c, commit).Topics {
			for _, p := range answered.Partitions {
				count(&committed, p.ErrorCode)
			}
		}
		for _, answered := range ask[*kmsg.FetchResponse](c, fetch).Topics {
			for _, p := range answered.Partitions {
				count(&fetched, p.ErrorCode)
			}
		}
		wantEqual(t, "partitions answered", [3]int{listed, committed, fetched}, [3]int{topics * each, committedTopics * each, topics * each})
	})
}

func TestRequestsThatNameVeryManyTopicsAreServed(t *testing.T) {
	const count = 6000
	inBubble(t, setup{}, func(t *testing.T, _ *testServer, c *client) {
		orders := c.createTopic(strings.Repeat("o", 200), 1, "retention.ms", "5")
		metadata, configs := metadataRequest(12), &kmsg.DescribeConfigsRequest{Version: 4}
		for i := range count {
			metadata.Topics = append(metadata.Topics, kmsg.MetadataRequestTopic{Topic: new(fmt.Sprint(orders.name, i))})
			configs.Resources = append(configs.Resources, describeRequest(kmsg.ConfigResourceTypeTopic, orders.name).Resources...)
		}
		metadata.AllowAutoTopicCreation = false
		wantEqual(t, "topics answered", len(ask[*kmsg.MetadataResponse](c, metadata).Topics), count)
		described := ask[*kmsg.DescribeConfigsResponse](c, configs).Resources
		wantCode(t, described[count-1].ErrorCode, nil)
		wantEqual(t, "the last description", described[count-1], described[0])
	})
}

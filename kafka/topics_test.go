package kafka

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
)

// partitionsOf is 0 for a topic that does not exist.
func (c *client) partitionsOf(name string) int {
	c.t.Helper()
	return len(ask[*kmsg.MetadataResponse](c, metadataRequest(12, name)).Topics[0].Partitions)
}

func TestCreateAndDeleteTopicsInEveryVersion(t *testing.T) {
	c := startServer(t, setup{}).dial()
	deleteVersions := versionsOf(kmsg.DeleteTopics)
	for i, version := range versionsOf(kmsg.CreateTopics) {
		create := createRequest(newTopic("orders", 2))
		create.Version = version
		wantCode(t, ask[*kmsg.CreateTopicsResponse](c, create).Topics[0].ErrorCode, nil)
		wantCode(t, ask[*kmsg.CreateTopicsResponse](c, create).Topics[0].ErrorCode, kerr.TopicAlreadyExists)
		wantEqual(t, "partitions", c.partitionsOf("orders"), 2)
		wantEqual(t, "a new topic's first offset", c.produce(testTopic{name: "orders"}, batchOf("a")), 0)

		remove := &kmsg.DeleteTopicsRequest{Version: deleteVersions[i], TopicNames: []string{"orders"}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new("orders")}}}
		wantCode(t, ask[*kmsg.DeleteTopicsResponse](c, remove).Topics[0].ErrorCode, nil)
		wantCode(t, ask[*kmsg.DeleteTopicsResponse](c, remove).Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
		wantEqual(t, "partitions", c.partitionsOf("orders"), 0)
	}
}

func TestCreateTopicsChecksWhatIsAsked(t *testing.T) {
	type request = kmsg.CreateTopicsRequestTopic
	assigned := func(count int32, partitions ...int32) request {
		asked := request{NumPartitions: count, ReplicationFactor: -1}
		for _, p := range partitions {
			asked.ReplicaAssignment = append(asked.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: p, Replicas: []int32{7, 8}})
		}
		return asked
	}
	c := startServer(t, setup{broker: func(c *broker.Config) { c.DefaultPartitions = 4 }}).dial()
	for name, test := range map[string]struct {
		asked      request
		partitions int
		want       *kerr.Error
	}{
		"defaults":            {newTopic("", -1), 4, nil},
		"three-replicas":      {request{NumPartitions: 1, ReplicationFactor: 3}, 1, nil},
		"assigned":            {assigned(-1, 1, 0), 2, nil},
		"__debezium":          {newTopic("", 1, "retention.ms", "9223372036854775807", "min.insync.replicas", "2"), 1, nil},
		"no-partitions":       {newTopic("", 0), 0, kerr.InvalidPartitions},
		"too-many-partitions": {newTopic("", 10_001), 0, kerr.PolicyViolation},
		"no-replicas":         {request{NumPartitions: 1}, 0, kerr.InvalidReplicationFactor},
		"assigned-and-count":  {assigned(1, 0), 0, kerr.InvalidRequest},
		"assigned-with-gap":   {assigned(-1, 0, 2), 0, kerr.InvalidReplicaAssignment},
		"assigned-twice":      {assigned(-1, 0, 0), 0, kerr.InvalidReplicaAssignment},
		"bad name":            {newTopic("", 1), 0, kerr.InvalidTopicException},
		"unknown-config":      {newTopic("", 1, "colour", "red"), 0, kerr.InvalidConfig},
		"bad-config":          {newTopic("", 1, "retention.ms", strings.Repeat("9", 30_000)), 0, kerr.InvalidConfig},
		"null-config": {
			request{NumPartitions: 1, ReplicationFactor: 1, Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms"}}}, 0, kerr.InvalidConfig,
		},
	} {
		for _, validateOnly := range []bool{true, false} {
			t.Logf("%s, validate only: %v", name, validateOnly)
			test.asked.Topic = name
			req := createRequest(test.asked)
			req.ValidateOnly = validateOnly
			result := ask[*kmsg.CreateTopicsResponse](c, req).Topics[0]
			wantCode(t, result.ErrorCode, test.want)
			wantEqual(t, "has a message", result.ErrorMessage != nil, test.want != nil)
			wantEqual(t, "partitions answered", int(max(result.NumPartitions, 0)), test.partitions)
			wantEqual(t, "exists", c.partitionsOf(name) > 0, test.want == nil && !validateOnly)
		}
	}
}

func TestCreateTopicsAnswersWithConfigs(t *testing.T) {
	c := startServer(t, setup{}).dial()
	result := ask[*kmsg.CreateTopicsResponse](c, createRequest(newTopic("orders", 1, "cleanup.policy", "compact"))).Topics[0]
	got := map[string]string{}
	for _, config := range result.Configs {
		got[config.Name] = fmt.Sprint(*config.Value, " ", kmsg.ConfigSource(config.Source))
	}
	wantEqual(t, "a config that is set", got["cleanup.policy"], "compact DYNAMIC_TOPIC_CONFIG")
	wantEqual(t, "one that is not", got["max.message.bytes"], "1048588 DEFAULT_CONFIG")
}

func TestCreateTopicsRefusesANameGivenTwice(t *testing.T) {
	c := startServer(t, setup{}).dial()
	results := ask[*kmsg.CreateTopicsResponse](c, createRequest(newTopic("a", 1), newTopic("b", 1), newTopic("a", 1))).Topics
	wantEqual(t, "results", len(results), 2)
	wantCode(t, results[0].ErrorCode, kerr.InvalidRequest)
	wantEqual(t, "partitions", []int{c.partitionsOf("a"), c.partitionsOf("b")}, []int{0, 1})
}

func TestDeleteTopicsByNameAndByID(t *testing.T) {
	c := startServer(t, setup{}).dial()
	gone, kept := c.createTopic("gone", 1), c.createTopic("kept", 1)
	results := ask[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{
		{TopicID: gone.id}, {TopicID: [16]byte{1}}, {}, {Topic: &kept.name, TopicID: kept.id},
		{Topic: &kept.name}, {Topic: &kept.name}, {Topic: new("__consumer_offsets")},
	}}).Topics
	want := []*kerr.Error{nil, kerr.UnknownTopicID, kerr.InvalidRequest, kerr.InvalidRequest, kerr.InvalidRequest, kerr.InvalidTopicException}
	wantEqual(t, "results", len(results), len(want))
	for i := range want {
		wantCode(t, results[i].ErrorCode, want[i])
	}
	wantEqual(t, "the name of the id", results[0].Topic, new("gone"))
	wantEqual(t, "partitions", []int{c.partitionsOf("gone"), c.partitionsOf("kept")}, []int{0, 1})
}

func TestADryRunShowsTheDefaultRetention(t *testing.T) {
	c := startServer(t, setup{broker: func(c *broker.Config) { c.DefaultRetention = time.Hour }}).dial()
	req := createRequest(newTopic("orders", 1))
	req.ValidateOnly = true
	shown := map[string]string{}
	for _, config := range ask[*kmsg.CreateTopicsResponse](c, req).Topics[0].Configs {
		shown[config.Name] = *config.Value
	}
	wantEqual(t, "the retention", shown["retention.ms"], "3600000")
}

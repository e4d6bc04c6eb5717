package clients

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pico/pico/internal/checktest"
)

// TestTopics takes a topic through its life with each client's admin calls.
func TestTopics(t *testing.T) {
	t.Parallel()
	onEachClient(t, func(t *testing.T, c client) {
		const topic, retention = "orders", "retention.ms"
		node := startNode(t)
		admin := connect(t, c, node.Kafka)
		// Where the client lacks a call, the reference client makes it, so that the story goes on.
		by := func(call call) connection {
			if c.has(call) {
				return admin
			}
			return referenceClient(t, node)
		}
		do := func(r request) answer { t.Helper(); return by(r.Call).do(r) }
		refused := func(r request, want *kerr.Error) { t.Helper(); by(r.Call).refused(r, want) }
		create := request{Call: createTopic, Topic: topic, Count: 2, Config: retention, Value: "3600000"}
		describe := request{Call: describeTopic, Topic: topic}
		config := request{Call: describeConfig, Topic: topic, Config: retention}

		checktest.Equal(t, "brokers", do(request{Call: listBrokers}).Names, []string{node.Kafka})
		do(create)
		refused(create, kerr.TopicAlreadyExists)
		refused(request{Call: createTopic, Topic: "a/b", Count: 1, Config: retention, Value: "1"}, kerr.InvalidTopicException)
		checktest.Equal(t, "topics", userTopics(by(listTopics)), []string{topic})
		checktest.Equal(t, "leaders", do(describe).Leaders, []int32{1, 1})

		do(request{Call: addPartitions, Topic: topic, Count: 3})
		refused(request{Call: addPartitions, Topic: topic, Count: 2}, kerr.InvalidPartitions)
		checktest.Equal(t, "leaders with one more", do(describe).Leaders, []int32{1, 1, 1})

		checktest.Equal(t, "the config as created", do(config).Value, "3600000")
		do(request{Call: alterConfig, Topic: topic, Config: retention, Value: "7200000"})
		refused(request{Call: alterConfig, Topic: topic, Config: retention, Value: "soon"}, kerr.InvalidConfig)
		checktest.Equal(t, "the config as altered", do(config).Value, "7200000")
		checktest.Equal(t, "a default", do(request{Call: describeConfig, Topic: topic, Config: "cleanup.policy"}).Value, "delete")

		fill(t, node, topic, 3, 10)
		do(request{Call: deleteRecords, Topic: topic, Offset: 4})
		checktest.Equal(t, "the start offset", startOffset(t, node, topic), 4)

		do(request{Call: deleteTopic, Topic: topic})
		checktest.Equal(t, "topics left", userTopics(referenceClient(t, node)), nil)
		refused(request{Call: deleteTopic, Topic: topic}, kerr.UnknownTopicOrPartition)
	})
}

// userTopics leaves out the internal topic, which only some clients list.
func userTopics(c connection) (names []string) {
	c.t.Helper()
	for _, name := range c.do(request{Call: listTopics}).Names {
		if name != "__consumer_offsets" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

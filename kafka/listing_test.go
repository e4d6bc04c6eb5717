package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/logtest"
)

func (s *testServer) createOverHTTP(name string) {
	s.t.Helper()
	spec := topic.Spec{Name: name, Path: "/" + name, Origin: topic.OriginHTTP, Partitions: 1}
	if _, err := s.node.Broker.Topics().Create(context.Background(), auth.Trusted(), spec); err != nil {
		s.t.Fatal(err)
	}
}

func (c *client) listedTopics() []string {
	c.t.Helper()
	return topicNames(ask[*kmsg.MetadataResponse](c, metadataRequest(12)))
}

// joinConsumers returns how many topics the only member of a new group gets.
func (c *client) joinConsumers(group string, pattern *string, names []string) int {
	c.t.Helper()
	response := ask[*kmsg.ConsumerGroupHeartbeatResponse](c, &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: group, MemberID: "only", RebalanceTimeoutMillis: 1000, SubscribedTopicRegex: pattern, SubscribedTopicNames: names,
		Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	})
	wantCode(c.t, response.ErrorCode, nil)
	return len(response.Assignment.Topics)
}

func TestATopicStaysListedAmongManyMadeOverHTTP(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		s.createOverHTTP("orders.eu")
		var others []string
		for i := range 10_001 {
			others = append(others, fmt.Sprint("other.", i))
			s.createOverHTTP(others[i])
		}
		wantEqual(t, "topics listed", len(c.listedTopics()), 1+1+len(others))
		for _, described := range ask[*kmsg.MetadataResponse](c, metadataRequest(12, others...)).Topics {
			wantEqual(t, "the partitions of "+*described.Topic, len(described.Partitions), 1)
		}
		wantEqual(t, "topics of a pattern", c.joinConsumers("pattern", new(`^orders\..*`), nil), 1)
		wantEqual(t, "topics of many names", c.joinConsumers("names", nil, append(others[:3000], "missing")), 3000)
	})
}

// crowdedCatalog pretends that the topics t1 to t110000 were made over HTTP, in that order.
// Kafka cannot spell the first one's name.
type crowdedCatalog struct{ broker.Catalog }

func crowdName(number int64) string {
	if number == 1 {
		return "t 1"
	}
	return fmt.Sprint("t", number)
}

func (crowdedCatalog) TopicNames(_ context.Context, after int64, limit int) (names []broker.TopicName, _ error) {
	for number := after + 1; number <= 110_000 && len(names) < limit; number++ {
		names = append(names, broker.TopicName{Number: number, Name: crowdName(number), Origin: topic.OriginHTTP})
	}
	return names, nil
}

func (crowdedCatalog) TopicsByNumber(_ context.Context, numbers []int64) (topics []*broker.Topic, _ error) {
	for _, number := range numbers {
		t := &broker.Topic{Spec: topic.Spec{Name: crowdName(number), Partitions: 1}, Streams: []core.StreamID{core.StreamID(number)}}
		copy(t.ID[:], t.Name)
		topics = append(topics, t)
	}
	return topics, nil
}

func TestAFullListLeavesOutOnlyTheNewestTopicsMadeOverHTTP(t *testing.T) {
	var log logtest.Buffer
	crowded := setup{broker: func(c *broker.Config) {
		c.Catalog, c.Logger = crowdedCatalog{c.Catalog}, slog.New(slog.NewTextHandler(&log, nil))
	}}
	whenSecured(t, crowded, func(t *testing.T, s *testServer, root *client) {
		root.createTopic("newest", 1)
		listed := root.listedTopics()
		for name, want := range map[string]bool{"t 1": false, "t2": true, "t100001": true, "t100002": false, "newest": true} {
			wantEqual(t, name+" is listed", slices.Contains(listed, name), want)
		}
		team := s.newUser("team", right{auth.Describe, auth.Topic("t2")}, right{auth.Describe, auth.Topic("t110000")})
		wantEqual(t, "the list of a client that sees few", team.listedTopics(), []string{"t110000", "t2"})
		wantEqual(t, "topics of a pattern", root.joinConsumers("app", new("t2|t110000"), nil), 2)
		wantEqual(t, "warnings", strings.Count(log.String(), "first_left_out=t100002"), 1)
	})
}

package kafka

import (
	"context"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/brokertest"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/kafka/internal/wire"
)

func apiVersionsRequest(version int16) *kmsg.ApiVersionsRequest {
	return &kmsg.ApiVersionsRequest{Version: version, ClientSoftwareName: "test", ClientSoftwareVersion: "1.0"}
}

func TestApiVersionsListsKafkasRanges(t *testing.T) {
	c := startServer(t, setup{}).dial()
	want := map[kmsg.Key][2]int16{
		kmsg.Produce: {0, 13}, kmsg.Fetch: {4, 18}, kmsg.ListOffsets: {1, 11}, kmsg.Metadata: {0, 13}, kmsg.ApiVersions: {0, 4},
		kmsg.CreateTopics: {2, 7}, kmsg.DeleteTopics: {1, 6}, kmsg.InitProducerID: {0, 5}, kmsg.OffsetForLeaderEpoch: {2, 4},
	}
	for _, version := range versionsOf(kmsg.ApiVersions) {
		response := ask[*kmsg.ApiVersionsResponse](c, apiVersionsRequest(version))
		wantCode(t, response.ErrorCode, nil)
		got := map[kmsg.Key][2]int16{}
		for _, api := range response.ApiKeys {
			got[kmsg.Key(api.ApiKey)] = [2]int16{api.MinVersion, api.MaxVersion}
		}
		wantEqual(t, "distinct APIs", len(got), len(slices.DeleteFunc(routes(), func(r wire.Route) bool { return r.Unlisted })))
		for key, versions := range want {
			wantEqual(t, key.Name(), got[key], versions)
		}
	}
}

func TestApiVersionsV99GetsAV0AnswerAndKeepsTheConnection(t *testing.T) {
	c := startServer(t, setup{}).dial()
	c.send(apiVersionsRequest(99))
	response := receive[*kmsg.ApiVersionsResponse](c, apiVersionsRequest(0))
	wantCode(t, response.ErrorCode, kerr.UnsupportedVersion)
	wantEqual(t, "APIs", response.ApiKeys, []kmsg.ApiVersionsResponseApiKey{{ApiKey: 18, MinVersion: 0, MaxVersion: 4}})
	wantCode(t, ask[*kmsg.ApiVersionsResponse](c, apiVersionsRequest(4)).ErrorCode, nil)
}

func TestApiVersionsRefusesANamelessClient(t *testing.T) {
	c := startServer(t, setup{}).dial()
	wantCode(t, ask[*kmsg.ApiVersionsResponse](c, &kmsg.ApiVersionsRequest{Version: 3}).ErrorCode, kerr.InvalidRequest)
}

func TestMetadataV9AsTheFirstRequest(t *testing.T) {
	s := startServer(t, setup{})
	response := ask[*kmsg.MetadataResponse](s.dial(), metadataRequest(9))
	port := int32(s.listener.Addr().(*net.TCPAddr).Port)
	wantEqual(t, "brokers", response.Brokers, []kmsg.MetadataResponseBroker{{NodeID: brokertest.NodeID, Host: "127.0.0.1", Port: port}})
	wantEqual(t, "controller", response.ControllerID, brokertest.NodeID)
	wantEqual(t, "cluster", *response.ClusterID, s.node.Engine.ClusterID())
}

func TestMetadataGivesTheAdvertisedAddress(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, _ *testServer, c *client) {
		node := ask[*kmsg.MetadataResponse](c, metadataRequest(12)).Brokers[0]
		wantEqual(t, "node", node, kmsg.MetadataResponseBroker{NodeID: brokertest.NodeID, Host: "127.0.0.1", Port: 9092})
	})
}

func TestServeRefusesABadAdvertisedAddress(t *testing.T) {
	node := brokertest.Start(t, brokertest.Options{})
	for _, address := range []string{"pico", ":9092", "pico:0", "pico:70000", "PLAINTEXT://pico:9092"} {
		err := Serve(t.Context(), Listeners{Public: newPipeListener()}, Config{Broker: node.Broker, Advertise: address})
		if err == nil || !strings.Contains(err.Error(), address) {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestMetadataInEveryVersion(t *testing.T) {
	c := startServer(t, setup{}).dial()
	orders := c.createTopic("orders", 3)
	for _, version := range versionsOf(kmsg.Metadata) {
		topics := ask[*kmsg.MetadataResponse](c, metadataRequest(version, "orders", "orders")).Topics
		wantEqual(t, "topics", len(topics), 1)
		wantCode(t, topics[0].ErrorCode, nil)
		wantEqual(t, "has its id", topics[0].TopicID == orders.id, version >= 10)
		wantEqual(t, "partitions", len(topics[0].Partitions), 3)
		for i, p := range topics[0].Partitions {
			wantEqual(t, "partition, leader, replicas, in sync", slices.Concat([]int32{p.Partition, p.Leader}, p.Replicas, p.ISR), []int32{int32(i), 1, 1, 1})
			wantEqual(t, "has an epoch", p.LeaderEpoch >= 0, version >= 7)
		}
	}
}

func topicNames(response *kmsg.MetadataResponse) (names []string) {
	for _, t := range response.Topics {
		names = append(names, *t.Topic)
	}
	slices.Sort(names)
	return names
}

func TestMetadataListsAllTopicsThatKafkaCanSpell(t *testing.T) {
	s := startServer(t, setup{})
	c := s.dial()
	c.createTopic("orders", 1)
	for _, name := range []string{"web", "größe"} {
		spec := broker.KafkaSpec(name, 1, nil)
		spec.Origin = topic.OriginHTTP
		if _, err := s.node.Broker.Topics().Create(context.Background(), auth.Trusted(), spec); err != nil {
			t.Fatal(err)
		}
	}
	for _, version := range versionsOf(kmsg.Metadata) {
		response := ask[*kmsg.MetadataResponse](c, metadataRequest(version))
		wantEqual(t, "all topics", topicNames(response), []string{"__consumer_offsets", "orders", "web"})
		for _, listed := range response.Topics {
			wantEqual(t, "internal", listed.IsInternal, version >= 1 && *listed.Topic == "__consumer_offsets")
		}
	}
	none := &kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{}}
	wantEqual(t, "an empty list", topicNames(ask[*kmsg.MetadataResponse](c, none)), nil)
	wantCode(t, c.tryProduce(testTopic{name: "größe"}.produceRequest(batchOf("a"))).ErrorCode, kerr.UnknownTopicOrPartition)
}

func TestMetadataCreatesATopicOnlyIfBothSidesAllow(t *testing.T) {
	for _, test := range []struct {
		name         string
		version      int16
		node, client bool
		want         *kerr.Error
	}{
		{"both", 12, true, true, nil},
		{"too-old-to-decline", 3, true, false, nil},
		{"client-declines", 12, true, false, kerr.UnknownTopicOrPartition},
		{"node-declines", 12, false, true, kerr.UnknownTopicOrPartition},
		{"bad name", 12, true, true, kerr.InvalidTopicException},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := startServer(t, setup{broker: func(c *broker.Config) { c.AutoCreateTopics, c.DefaultPartitions = test.node, 2 }}).dial()
			req := metadataRequest(test.version, test.name)
			req.AllowAutoTopicCreation = test.client
			described := ask[*kmsg.MetadataResponse](c, req).Topics[0]
			wantCode(t, described.ErrorCode, test.want)
			wantEqual(t, "has two partitions", len(described.Partitions) == 2, test.want == nil)
		})
	}
}

func TestMetadataByID(t *testing.T) {
	c := startServer(t, setup{}).dial()
	orders := c.createTopic("orders", 1)
	req := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: orders.id}, {TopicID: [16]byte{1}}, {Topic: new("ignored")}}}
	topics := ask[*kmsg.MetadataResponse](c, req).Topics
	wantEqual(t, "topics", len(topics), 2)
	wantEqual(t, "names", []*string{topics[0].Topic, topics[1].Topic}, []*string{new("orders"), nil})
	wantCode(t, topics[1].ErrorCode, kerr.UnknownTopicID)

	req.Version = 11
	wantCode(t, ask[*kmsg.MetadataResponse](c, req).Topics[0].ErrorCode, kerr.InvalidRequest)
}

func TestMetadataAllowsEveryOperation(t *testing.T) {
	c := startServer(t, setup{}).dial()
	req := metadataRequest(10)
	req.IncludeClusterAuthorizedOperations, req.IncludeTopicAuthorizedOperations = true, true
	response := ask[*kmsg.MetadataResponse](c, req)
	wantEqual(t, "Kafka's bits", []int32{response.AuthorizedOperations, response.Topics[0].AuthorizedOperations}, []int32{8096, 3576})
}

func TestMetadataAcrossARestart(t *testing.T) {
	inBubble(t, setup{}, func(t *testing.T, s *testServer, c *client) {
		orders := c.createTopic("orders", 1)
		epoch := c.leaderEpoch(orders)
		if orders.id == [16]byte{} || epoch < 0 {
			t.Fatalf("id %x, epoch %d", orders.id, epoch)
		}
		for _, restart := range []func(){s.restart, s.crash} {
			restart()
			described := ask[*kmsg.MetadataResponse](s.dial(), metadataRequest(12, "orders")).Topics[0]
			wantEqual(t, "id", described.TopicID, orders.id)
			wantEqual(t, "the epoch rose", described.Partitions[0].LeaderEpoch > epoch, true)
			epoch = described.Partitions[0].LeaderEpoch
		}
	})
}

func TestListenersWithOnePortAreToldApart(t *testing.T) {
	s, listeners := startServer(t, setup{pipes: true}), Listeners{newPipeListener(), newPipeListener()}
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() {
		served <- Serve(ctx, listeners, Config{Broker: s.node.Broker, Advertise: "outside:9092", InternalAdvertise: "inside:9092"})
	}()
	for host, listener := range map[string]net.Listener{"outside": listeners.Public, "inside": listeners.Internal} {
		s.listener = listener
		wantEqual(t, "the broker", ask[*kmsg.MetadataResponse](s.dial(), metadataRequest(12)).Brokers[0].Host, host)
	}
	stop()
	wantEqual(t, "the end", <-served, nil)
}

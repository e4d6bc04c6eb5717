package oracle

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestApiVersions(t *testing.T) {
	atEachVersion(t, kmsg.ApiVersions, func(s *side, version int16) {
		// What is left must be the same, once each range ends where Pico's does.
		picos := func(r *kmsg.ApiVersionsResponse) {
			r.ApiKeys = only(r.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool { return advertisement(api.ApiKey) != nil })
			for i, api := range r.ApiKeys {
				r.ApiKeys[i].MaxVersion = min(api.MaxVersion, advertisement(api.ApiKey).MaxVersion)
			}
			shared := []string{"group.version", "transaction.version"}
			r.SupportedFeatures = only(r.SupportedFeatures, func(f kmsg.ApiVersionsResponseSupportedFeature) bool { return slices.Contains(shared, f.Name) })
			r.FinalizedFeatures = only(r.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool { return slices.Contains(shared, f.Name) })
			r.FinalizedFeaturesEpoch = min(r.FinalizedFeaturesEpoch, 0)
		}
		for _, name := range []string{"oracle", "", "-a", "a b"} {
			askAbout(s, version, &kmsg.ApiVersionsRequest{ClientSoftwareName: name, ClientSoftwareVersion: "1.0"}, picos)
		}
		askAbout(s, 99, &kmsg.ApiVersionsRequest{}, picos)
		s.differs("apis", func() { ask(s, version, &kmsg.ApiVersionsRequest{ClientSoftwareName: "a", ClientSoftwareVersion: "1"}) })
	})
}

func TestDescribeCluster(t *testing.T) {
	atEachVersion(t, kmsg.DescribeCluster, func(s *side, version int16) {
		for _, endpoint := range []int8{1, 2, 0, 3} {
			ask(s, version, &kmsg.DescribeClusterRequest{EndpointType: endpoint})
			ask(s, version, &kmsg.DescribeClusterRequest{EndpointType: endpoint, IncludeClusterAuthorizedOperations: true, IncludeFencedBrokers: true})
		}
	})
}

func TestDescribeLogDirs(t *testing.T) {
	atEachVersion(t, kmsg.DescribeLogDirs, func(s *side, version int16) {
		orders := s.topic("orders", 3)
		s.produce(orders, 0, newBatch(1), newBatch(1, 2, 3).in(1))
		s.produce(orders, 2, newBatch(1))
		for _, topics := range [][]kmsg.DescribeLogDirsRequestTopic{
			nil, {}, {{Topic: orders.name}}, {{Topic: s.missing().name, Partitions: []int32{0}}},
			{{Topic: orders.name, Partitions: []int32{0, 0, 7, -1}}, {Topic: orders.name, Partitions: []int32{1}}},
		} {
			askAbout(s, version, &kmsg.DescribeLogDirsRequest{Topics: topics}, func(r *kmsg.DescribeLogDirsResponse) {
				for i, dir := range r.Dirs {
					r.Dirs[i].Topics = only(dir.Topics, func(t kmsg.DescribeLogDirsResponseDirTopic) bool { return s.owns(t.Topic) })
				}
			})
		}
	})
}

func TestDescribeProducers(t *testing.T) {
	atEachVersion(t, kmsg.DescribeProducers, func(s *side, version int16) {
		orders, id, other := s.topic("orders", 2), s.newProducer(), s.newProducer()
		s.produce(orders, 0, newBatch(1), newBatch(5, 9, 7).from(id, 0, 0), newBatch(4).from(other, 2, 0), newBatch(3).from(id, 0, 3))
		ask(s, version, &kmsg.DescribeProducersRequest{})
		ask(s, version, &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{
			{Topic: orders.name, Partitions: []int32{0, 1, 0, 2, -1}}, {Topic: orders.name},
			{Topic: s.missing().name, Partitions: []int32{0}}, {Topic: "a/b", Partitions: []int32{0}},
		}})
	})
}

func TestElectLeaders(t *testing.T) {
	atEachVersion(t, kmsg.ElectLeaders, func(s *side, version int16) {
		orders := s.topic("orders", 2)
		for _, kind := range []int8{0, 1, 2} {
			for _, topics := range [][]kmsg.ElectLeadersRequestTopic{
				nil, {}, {{Topic: orders.name}}, {{Topic: orders.name, Partitions: []int32{0, 0, 2, -1}}, {Topic: s.missing().name, Partitions: []int32{0}}},
			} {
				askAbout(s, version, &kmsg.ElectLeadersRequest{ElectionType: kind, Topics: topics, TimeoutMillis: timeoutMs}, func(r *kmsg.ElectLeadersResponse) {
					r.Topics = only(r.Topics, func(t kmsg.ElectLeadersResponseTopic) bool { return s.owns(t.Topic) })
				})
			}
		}
	})
}

func TestListPartitionReassignments(t *testing.T) {
	atEachVersion(t, kmsg.ListPartitionReassignments, func(s *side, version int16) {
		for _, topics := range [][]kmsg.ListPartitionReassignmentsRequestTopic{
			nil, {}, {{Topic: s.topic("orders", 1).name, Partitions: []int32{0, 5}}, {Topic: s.missing().name, Partitions: []int32{0}}},
		} {
			ask(s, version, &kmsg.ListPartitionReassignmentsRequest{Topics: topics, TimeoutMillis: timeoutMs})
		}
	})
}

package oracle

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func (t topic) reassignment(partition int32, replicas []int32) *kmsg.AlterPartitionAssignmentsRequest {
	return &kmsg.AlterPartitionAssignmentsRequest{TimeoutMillis: timeoutMs, AllowReplicationFactorChange: true, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic: t.name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}},
	}}}
}

func (t topic) move(dir string) *kmsg.AlterReplicaLogDirsRequest {
	return &kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{{
		Dir: dir, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: t.name, Partitions: []int32{0}}},
	}}}
}

func quorumOf(name string, partition int32) *kmsg.DescribeQuorumRequest {
	return &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{
		Topic: name, Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{Partition: partition}},
	}}}
}

func featureUpdate(name string, level int16) *kmsg.UpdateFeaturesRequest {
	return &kmsg.UpdateFeaturesRequest{TimeoutMillis: timeoutMs, FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{{
		Feature: name, MaxVersionLevel: level, UpgradeType: 1,
	}}}
}

func newVoter() *kmsg.AddRaftVoterRequest {
	return &kmsg.AddRaftVoterRequest{
		TimeoutMillis: timeoutMs, VoterID: 7, VoterDirectoryID: [16]byte{7, 7}, AckWhenCommitted: true,
		Listeners: []kmsg.AddRaftVoterRequestListener{{Name: "CONTROLLER", Host: "127.0.0.1", Port: 1}},
	}
}

func TestAlterPartitionReassignments(t *testing.T) {
	atEachVersion(t, kmsg.AlterPartitionAssignments, func(s *side, version int16) {
		orders := s.topic("orders", 1)
		for _, replicas := range [][]int32{{1}, nil, {}, {7}} {
			ask(s, version, orders.reassignment(0, replicas))
		}
		ask(s, version, orders.reassignment(1, []int32{1}))
		ask(s, version, s.missing().reassignment(0, []int32{1}))
		s.differs("replicas", func() { ask(s, version, orders.reassignment(0, []int32{1, 2, 3})) })
	})
}

func TestAlterReplicaLogDirs(t *testing.T) {
	atEachVersion(t, kmsg.AlterReplicaLogDirs, func(s *side, version int16) {
		orders := s.topic("orders", 1)
		own := peek(s, 4, &kmsg.DescribeLogDirsRequest{}).Dirs[0].Dir
		ask(s, version, orders.move(own))
		ask(s, version, orders.move("/no/such/directory"))
		ask(s, version, s.missing().move(own))
	})
}

func TestDescribeQuorum(t *testing.T) {
	atEachVersion(t, kmsg.DescribeQuorum, func(s *side, version int16) {
		ask(s, version, quorumOf("__cluster_metadata", 1))
		ask(s, version, quorumOf("other", 0))
		var quorum kmsg.DescribeQuorumResponseTopicPartition
		s.differs("quorum", func() { quorum = ask(s, version, quorumOf("__cluster_metadata", 0)).Topics[0].Partitions[0] })
		note(s, "the error, the leader and the voter", []int32{int32(quorum.ErrorCode), quorum.LeaderID, quorum.CurrentVoters[0].ReplicaID})
	})
}

func TestAddRaftVoter(t *testing.T) {
	atEachVersion(t, kmsg.AddRaftVoter, func(s *side, version int16) { ask(s, version, newVoter()) })
}

func TestRemoveRaftVoter(t *testing.T) {
	atEachVersion(t, kmsg.RemoveRaftVoter, func(s *side, version int16) {
		ask(s, version, &kmsg.RemoveRaftVoterRequest{VoterID: 7, VoterDirectoryID: [16]byte{7, 7}})
	})
}

func TestUnregisterBroker(t *testing.T) {
	atEachVersion(t, kmsg.UnregisterBroker, func(s *side, version int16) { ask(s, version, &kmsg.UnregisterBrokerRequest{BrokerID: 7}) })
}

func TestUpdateFeatures(t *testing.T) {
	atEachVersion(t, kmsg.UpdateFeatures, func(s *side, version int16) {
		ask(s, version, featureUpdate("transaction.version", 2))
		ask(s, version, featureUpdate("transaction.version", 99))
		ask(s, version, featureUpdate("no.such.version", 1))
	})
}

func TestDelegationTokens(t *testing.T) {
	secured(t, func(s *side) {
		for _, version := range versionsOf(s, kmsg.CreateDelegationToken) {
			ask(s, version, &kmsg.CreateDelegationTokenRequest{MaxLifetimeMillis: -1})
			ask(s, version, &kmsg.DescribeDelegationTokenRequest{})
		}
		for _, version := range versionsOf(s, kmsg.RenewDelegationToken) {
			ask(s, version, &kmsg.RenewDelegationTokenRequest{HMAC: []byte("none")})
			ask(s, version, &kmsg.ExpireDelegationTokenRequest{HMAC: []byte("none")})
		}
	})
}

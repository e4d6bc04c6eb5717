package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/txn"
)

// A guarded is a request, and the rights that it takes.
type guarded struct {
	request kmsg.Request
	needs   []right
	// instead is another right that would do.
	instead []right
	// lists is a name that a listing leaves out, in place of a refusal.
	lists string
	// yet is what a client with the rights is told, if the request cannot succeed.
	yet *kerr.Error
	// version is the only one to which the row applies, if not 0.
	version int16
}

// guardedRequests has a row for each API but the open ones. They go to a node with the topic t,
// the empty group "app", and the transactional id "tx" of the producer p.
func guardedRequests(t testTopic, p *kmsg.InitProducerIDResponse) []guarded {
	onTopic := func(o auth.Operation) []right { return []right{{o, auth.Topic(t.name)}} }
	onCluster := func(o auth.Operation) []right { return []right{{o, auth.Cluster()}} }
	onGroup := func(o auth.Operation, more ...right) []right { return append(more, right{o, auth.Group("app")}) }
	inTxn := func(o auth.Operation, more ...right) []right {
		return append(more, right{o, auth.TransactionalID("tx")})
	}
	first, outsider := []int32{0}, &groupMember{generation: -1}
	stranger := &groupMember{id: "nobody", generation: 1}
	config := []kmsg.AlterConfigsRequestResourceConfig{{Name: "retention.ms", Value: new("5")}}
	edit := []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "consumer.session.timeout.ms", Value: new("50000")}}
	anyACL := kmsg.DeleteACLsRequestFilter{ResourceType: 1, ResourceName: new("none"), ResourcePatternType: 1, Operation: 1, PermissionType: 1}
	return []guarded{
		{request: t.produceRequest(batchOf("a")), needs: onTopic(auth.Write)},
		{request: (&transactor{Producer: producerIn(p), id: "tx"}).produceRequest(t, 0, "a"), needs: inTxn(auth.Write, onTopic(auth.Write)...), version: 12},
		{request: t.fetchRequest(0), needs: onTopic(auth.Read)},
		{request: t.listRequest(0, -1), needs: onTopic(auth.Describe)},
		{request: metadataRequest(0, t.name), needs: onTopic(auth.Describe)},
		{request: metadataRequest(0), needs: onTopic(auth.Describe), lists: t.name},
		{request: metadataRequest(0, "new"), needs: []right{{auth.Describe, auth.Topic("new")}, {auth.Create, auth.Topic("new")}}, version: 3},
		{request: &kmsg.OffsetForLeaderEpochRequest{Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: t.name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1}}},
		}}, needs: onTopic(auth.Describe)},

		{request: createRequest(newTopic(t.name, 1)), needs: onTopic(auth.Create), yet: kerr.TopicAlreadyExists},
		{request: &kmsg.DeleteTopicsRequest{TopicNames: []string{t.name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &t.name}}}, needs: onTopic(auth.Delete)},
		{request: &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: t.name, Count: 2}}}, needs: onTopic(auth.Alter)},
		{request: &kmsg.DeleteRecordsRequest{TimeoutMillis: 30_000, Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: t.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}}},
		}}, needs: onTopic(auth.Delete)},
		{request: describeRequest(kmsg.ConfigResourceTypeTopic, t.name), needs: onTopic(auth.DescribeConfigs)},
		{request: describeRequest(kmsg.ConfigResourceTypeGroupConfig, "app"), needs: onGroup(auth.DescribeConfigs)},
		{request: describeRequest(kmsg.ConfigResourceTypeBroker, "1"), needs: onCluster(auth.DescribeConfigs)},
		{request: &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name, Configs: config},
		}}, needs: onTopic(auth.AlterConfigs)},
		{request: &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker}}}, needs: onCluster(auth.AlterConfigs)},
		{request: &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "app", Configs: edit},
		}}, needs: onGroup(auth.AlterConfigs)},
		{request: &kmsg.ListConfigResourcesRequest{}, needs: onCluster(auth.DescribeConfigs)},
		{request: &kmsg.DescribeClusterRequest{EndpointType: 1}},
		{request: &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 9, Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: t.name}}}, needs: onTopic(auth.Describe)},
		{request: &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 9}, needs: onTopic(auth.Describe), lists: t.name},
		{request: &kmsg.DescribeLogDirsRequest{}, needs: onCluster(auth.Describe), version: 4},
		{request: &kmsg.DescribeLogDirsRequest{}, needs: onCluster(auth.Describe), lists: t.name},
		{request: &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: t.name, Partitions: first}}}, needs: onTopic(auth.Read)},
		{request: &kmsg.ElectLeadersRequest{Topics: []kmsg.ElectLeadersRequestTopic{{Topic: t.name, Partitions: first}}}, needs: onCluster(auth.Alter), yet: kerr.ElectionNotNeeded},
		{request: t.reassignRequest(1, 1, 1), needs: onCluster(auth.Alter)},
		{request: t.moveRequest("/pico"), needs: onCluster(auth.Alter)},
		{request: quorumRequest(0), needs: onCluster(auth.Describe)},
		{request: &kmsg.AddRaftVoterRequest{}, needs: onCluster(auth.Alter), yet: kerr.UnsupportedVersion},
		{request: &kmsg.RemoveRaftVoterRequest{}, needs: onCluster(auth.Alter), yet: kerr.UnsupportedVersion},
		{request: &kmsg.UnregisterBrokerRequest{BrokerID: 7}, needs: onCluster(auth.Alter), yet: kerr.BrokerIDNotRegistered},
		{request: &kmsg.UpdateFeaturesRequest{}, needs: onCluster(auth.Alter)},
		{request: &kmsg.ListPartitionReassignmentsRequest{}, needs: onCluster(auth.Describe)},

		{request: &kmsg.FindCoordinatorRequest{CoordinatorKey: "app", CoordinatorKeys: []string{"app"}}, needs: onGroup(auth.Describe)},
		{request: &kmsg.FindCoordinatorRequest{CoordinatorType: 1, CoordinatorKeys: []string{"tx"}}, needs: inTxn(auth.Describe), version: 4},
		{request: stranger.joinRequest(0), needs: onGroup(auth.Read), yet: kerr.UnknownMemberID},
		{request: stranger.syncRequest(0), needs: onGroup(auth.Read), yet: kerr.UnknownMemberID},
		{request: &kmsg.HeartbeatRequest{Group: "app", MemberID: "nobody"}, needs: onGroup(auth.Read), yet: kerr.UnknownMemberID},
		{request: &kmsg.LeaveGroupRequest{Group: "app", MemberID: "nobody", Members: []kmsg.LeaveGroupRequestMember{{MemberID: "nobody"}}}, needs: onGroup(auth.Read), yet: kerr.UnknownMemberID},
		{request: &kmsg.ConsumerGroupHeartbeatRequest{
			Group: "app", MemberID: "new", RebalanceTimeoutMillis: 1000, SubscribedTopicNames: []string{t.name}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
		}, needs: onGroup(auth.Read, onTopic(auth.Describe)...)},
		{request: outsider.commitRequest(0, t, 1), needs: onGroup(auth.Read, onTopic(auth.Read)...)},
		{request: &kmsg.OffsetFetchRequest{
			Group: "app", Topics: []kmsg.OffsetFetchRequestTopic{{Topic: t.name, Partitions: first}},
			Groups: []kmsg.OffsetFetchRequestGroup{{Group: "app", MemberEpoch: -1, Topics: t.partitions(0)}},
		}, needs: onGroup(auth.Describe, onTopic(auth.Describe)...)},
		{request: &kmsg.OffsetFetchRequest{Group: "app"}, needs: onGroup(auth.Describe, onTopic(auth.Describe)...), lists: t.name, version: 7},
		{request: &kmsg.OffsetDeleteRequest{Group: "app", Topics: []kmsg.OffsetDeleteRequestTopic{
			{Topic: t.name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}},
		}}, needs: onGroup(auth.Delete, onTopic(auth.Read)...)},
		{request: &kmsg.ListGroupsRequest{}, needs: onGroup(auth.Describe), lists: "app"},
		{request: &kmsg.DescribeGroupsRequest{Groups: []string{"app"}}, needs: onGroup(auth.Describe)},
		{request: &kmsg.ConsumerGroupDescribeRequest{Groups: []string{"app"}}, needs: onGroup(auth.Describe), yet: kerr.GroupIDNotFound},
		{request: &kmsg.DeleteGroupsRequest{Groups: []string{"app"}}, needs: onGroup(auth.Delete)},

		{request: kmsg.NewPtrInitProducerIDRequest(), needs: onCluster(auth.IdempotentWrite), instead: []right{{auth.Write, auth.Topic(auth.Wildcard)}}},
		{request: initRequest("tx"), needs: inTxn(auth.Write)},
		{request: &kmsg.AddPartitionsToTxnRequest{
			TransactionalID: "tx", ProducerID: p.ProducerID, ProducerEpoch: p.ProducerEpoch, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: t.name, Partitions: first}},
		}, needs: inTxn(auth.Write, onTopic(auth.Write)...), version: 3},
		{request: &kmsg.AddPartitionsToTxnRequest{}, needs: onCluster(auth.ClusterAction), version: 4},
		{request: &kmsg.AddOffsetsToTxnRequest{TransactionalID: "tx", ProducerID: p.ProducerID, ProducerEpoch: p.ProducerEpoch, Group: "app"}, needs: inTxn(auth.Write, onGroup(auth.Read)...)},
		{request: &kmsg.TxnOffsetCommitRequest{
			TransactionalID: "tx", ProducerID: p.ProducerID, ProducerEpoch: p.ProducerEpoch, Group: "app", Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: t.name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{}}}},
		}, needs: inTxn(auth.Write, onGroup(auth.Read, onTopic(auth.Read)...)...), version: 5},
		{request: &kmsg.EndTxnRequest{TransactionalID: "tx", ProducerID: p.ProducerID + 1}, needs: inTxn(auth.Write), yet: kerr.InvalidProducerIDMapping},
		{request: &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{"tx"}}, needs: inTxn(auth.Describe)},
		{request: kmsg.NewPtrListTransactionsRequest(), needs: inTxn(auth.Describe), lists: "tx"},
		{request: &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{
			{ProducerID: p.ProducerID, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: t.name, Partitions: first}}},
		}}, needs: onCluster(auth.Alter), instead: onCluster(auth.ClusterAction)},

		{request: &kmsg.DescribeACLsRequest{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1}, needs: onCluster(auth.Describe)},
		{request: &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{
			{ResourceType: 2, ResourceName: "x", ResourcePatternType: 3, Principal: "User:x", Host: "*", Operation: 3, PermissionType: 3},
		}}, needs: onCluster(auth.Alter)},
		{request: &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{anyACL}}, needs: onCluster(auth.Alter)},
		{request: &kmsg.DescribeUserSCRAMCredentialsRequest{}, needs: onCluster(auth.Describe)},
		{request: &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
			{Name: "x", Mechanism: 1, Iterations: 4096, Salt: []byte("salt"), SaltedPassword: saltedPassword},
		}}, needs: onCluster(auth.Alter)},
		{request: &kmsg.DescribeClientQuotasRequest{}, needs: onCluster(auth.DescribeConfigs)},
		{request: quotaRequest("x", auth.ProducerByteRate, 1), needs: onCluster(auth.AlterConfigs)},
	}
}

func initRequest(id string) *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{Version: 4, TransactionalID: &id, TransactionTimeoutMillis: txnTimeoutMillis, ProducerID: -1, ProducerEpoch: -1}
}

func producerIn(r *kmsg.InitProducerIDResponse) txn.Producer {
	return txn.Producer{ID: r.ProducerID, Epoch: r.ProducerEpoch}
}

func describeRequest(kind kmsg.ConfigResourceType, name string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name}}}
}

func quotaRequest(user, key string, value float64) *kmsg.AlterClientQuotasRequest {
	return &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user", Name: &user}}, Ops: []kmsg.AlterClientQuotasRequestEntryOp{{Key: key, Value: value}},
	}}}
}

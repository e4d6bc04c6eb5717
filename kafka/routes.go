package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/kafka/internal/configs"
	"github.com/pico/pico/kafka/internal/fetch"
	"github.com/pico/pico/kafka/internal/groups"
	"github.com/pico/pico/kafka/internal/nodes"
	"github.com/pico/pico/kafka/internal/produce"
	"github.com/pico/pico/kafka/internal/security"
	"github.com/pico/pico/kafka/internal/topics"
	"github.com/pico/pico/kafka/internal/txns"
	"github.com/pico/pico/kafka/internal/unsupported"
	"github.com/pico/pico/kafka/internal/wire"
)

// routes is the only list of APIs. Dispatch and ApiVersions both read it.
//
// A row gives the range of versions and the handler, and then the options of [wire.Route]: the size limit, the
// timeout, and the error code that makes clients retry. A row with no timeout has a handler that either sets its own
// timeouts, or waits for as long as the connection is open.
func (s *server) routes(config Config) []wire.Route {
	b := config.Broker
	var (
		offsets    = fetch.Offsets{Broker: b}
		topic      = topics.Handler{Broker: b}
		settings   = configs.Handler{Broker: b, Logger: config.Logger}
		cluster    = nodes.Handler{Broker: b}
		members    = groups.Members{Groups: config.Groups}
		groupAdmin = groups.Admin{Broker: b, Groups: config.Groups}
		commits    = groups.Offsets{Broker: b, Groups: config.Groups, Transactions: config.Transactions}
		txn        = txns.Handler{Broker: b, Transactions: config.Transactions}
		access     = security.Admin{Guard: b.Guard()}
		versions   = nodes.Versions{Routes: func() []wire.Route { return s.Routes }}
	)
	// Besides asking for a retry, notWritten says that nothing was written, and timedOut that a change may have been made.
	notWritten, timedOut := kerr.NotEnoughReplicas, kerr.RequestTimedOut
	storageError, noLeader := kerr.KafkaStorageError, kerr.LeaderNotAvailable
	return append([]wire.Route{
		// Unless Produce v0 is advertised, librdkafka will not compress.
		wire.HandleEarly(3, 13, s.producer.Produce).CountedBy(produce.Layout).UpTo(wire.MaxFrameBytes).
			Overlaps().AdvertisedFrom(0).RetryOn(notWritten),
		wire.Handle(4, 18, s.fetcher.Fetch).CountedBy(fetch.Layout).Parks().RetryOn(storageError),
		wire.Handle(1, 11, offsets.ListOffsets).CountedBy(fetch.ListOffsetsLayout).ScaledTimeout().RetryOn(storageError),
		wire.Handle(2, 4, offsets.OffsetForLeaderEpoch).CountedBy(fetch.LeaderEpochLayout).ScaledTimeout().RetryOn(storageError),

		wire.Handle(0, 13, topic.Metadata).CountedBy(topics.MetadataLayout).ScaledTimeout().RetryOn(noLeader),
		wire.Handle(2, 7, topic.CreateTopics).CountedBy(topics.CreateLayout).RetryOn(timedOut),
		wire.Handle(1, 6, topic.DeleteTopics).CountedBy(topics.DeleteLayout).RetryOn(timedOut),
		wire.Handle(0, 3, topic.CreatePartitions).CountedBy(topics.CreatePartitionsLayout).RetryOn(timedOut),
		wire.Handle(0, 2, topic.DeleteRecords).CountedBy(topics.DeleteRecordsLayout).ScaledTimeout().RetryOn(storageError),
		wire.Handle(0, 0, topic.DescribeTopicPartitions).CountedBy(topics.DescribePartitionsLayout).ScaledTimeout().RetryOn(noLeader),
		wire.Handle(1, 4, topic.DescribeLogDirs).CountedBy(topics.DescribeLogDirsLayout).RetryOn(storageError),
		wire.Handle(0, 2, topic.ElectLeaders).CountedBy(topics.ElectLeadersLayout).ScaledTimeout().RetryOn(timedOut),
		wire.Handle(0, 0, topics.ListPartitionReassignments).CountedBy(topics.ListReassignmentsLayout),
		wire.Handle(0, 1, topic.AlterPartitionReassignments).CountedBy(topics.AlterReassignmentsLayout).RetryOn(timedOut),
		wire.Handle(1, 2, topic.AlterReplicaLogDirs).CountedBy(topics.AlterReplicaLogDirsLayout).ScaledTimeout().RetryOn(storageError),

		wire.Handle(1, 4, settings.DescribeConfigs).CountedBy(configs.DescribeLayout).ScaledTimeout().RetryOn(timedOut),
		wire.Handle(0, 2, settings.AlterConfigs).CountedBy(configs.AlterLayout).
			FixedTimeout(wire.DefaultTimeout).RetryOn(timedOut),
		wire.Handle(0, 1, settings.IncrementalAlterConfigs).CountedBy(configs.IncrementalAlterLayout).
			FixedTimeout(wire.DefaultTimeout).RetryOn(timedOut),
		wire.Handle(0, 1, settings.ListConfigResources).UpTo(wire.MaxSmallBytes).ScaledTimeout().RetryOn(timedOut),

		wire.Handle(0, 4, versions.APIVersions).UpTo(wire.MaxSmallBytes).NeedsNoLogin().Negotiates(versions.Unsupported),
		wire.Handle(0, 2, cluster.DescribeCluster).UpTo(wire.MaxSmallBytes).FixedTimeout(wire.StoreTimeout),
		wire.Handle(0, 2, cluster.DescribeQuorum).UpTo(wire.MaxSmallBytes).FixedTimeout(wire.StoreTimeout).RetryOn(timedOut),
		wire.Handle(0, 0, cluster.UnregisterBroker).UpTo(wire.MaxSmallBytes),
		wire.Handle(0, 2, nodes.UpdateFeatures).UpTo(wire.MaxSmallBytes),
		wire.Handle(0, 6, cluster.FindCoordinator).CountedBy(nodes.FindCoordinatorLayout),
		wire.Handle(0, 1, unsupported.AddRaftVoter).UpTo(wire.MaxSmallBytes),
		wire.Handle(0, 0, unsupported.RemoveRaftVoter).UpTo(wire.MaxSmallBytes),

		wire.Handle(0, 9, members.JoinGroup).CountedBy(groups.JoinGroupLayout).Parks(),
		wire.Handle(0, 5, members.SyncGroup).CountedBy(groups.SyncGroupLayout).Parks(),
		wire.Handle(0, 4, members.Heartbeat).UpTo(wire.MaxSmallBytes),
		wire.Handle(0, 5, members.LeaveGroup).CountedBy(groups.LeaveGroupLayout),
		wire.Handle(2, 10, commits.OffsetCommit).CountedBy(groups.OffsetCommitLayout),
		wire.Handle(1, 10, commits.OffsetFetch).CountedBy(groups.OffsetFetchLayout).ScaledTimeout(),
		wire.Handle(0, 0, commits.OffsetDelete).CountedBy(groups.OffsetDeleteLayout).ScaledTimeout(),
		wire.Handle(0, 5, groupAdmin.ListGroups).UpTo(wire.MaxSmallBytes).FixedTimeout(wire.StoreTimeout),
		wire.Handle(0, 6, groupAdmin.DescribeGroups).CountedBy(groups.DescribeGroupsLayout),
		wire.Handle(0, 2, groupAdmin.DeleteGroups).CountedBy(groups.DeleteGroupsLayout),
		wire.Handle(0, 1, members.ConsumerGroupHeartbeat).CountedBy(groups.ConsumerHeartbeatLayout),
		wire.Handle(0, 1, groupAdmin.ConsumerGroupDescribe).CountedBy(groups.ConsumerDescribeLayout),
		wire.Handle(0, 5, commits.TxnOffsetCommit).CountedBy(groups.TxnOffsetCommitLayout),

		wire.Handle(0, 0, txn.DescribeProducers).CountedBy(txns.DescribeProducersLayout).ScaledTimeout().RetryOn(storageError),
		wire.Handle(0, 5, txn.InitProducerID).UpTo(wire.MaxSmallBytes).ScaledTimeout(),
		wire.Handle(0, 5, txn.AddPartitionsToTxn).CountedBy(txns.AddPartitionsToTxnLayout).ScaledTimeout(),
		wire.Handle(0, 4, txn.AddOffsetsToTxn).UpTo(wire.MaxSmallBytes).ScaledTimeout(),
		wire.Handle(0, 5, txn.EndTxn).UpTo(wire.MaxSmallBytes).ScaledTimeout(),
		wire.Handle(1, 2, txn.WriteTxnMarkers).FixedTimeout(wire.DefaultTimeout).RetryOn(timedOut),
		wire.Handle(0, 0, txn.DescribeTransactions).CountedBy(txns.DescribeTransactionsLayout).ScaledTimeout(),
		wire.Handle(0, 2, txn.ListTransactions).FixedTimeout(wire.DefaultTimeout),

		wire.HandleEarly(0, 1, security.SASLHandshake).UpTo(wire.MaxLoginBytes).NeedsNoLogin(),
		wire.HandleEarly(0, 2, security.SASLAuthenticate).UpTo(wire.MaxLoginBytes).NeedsNoLogin(),
		wire.Handle(1, 3, access.DescribeACLs).UpTo(wire.MaxSmallBytes),
		wire.Handle(1, 3, access.CreateACLs).CountedBy(security.CreateACLsLayout).RetryOn(timedOut),
		wire.Handle(1, 3, access.DeleteACLs).RetryOn(timedOut),
		wire.Handle(0, 0, access.DescribeUsers).CountedBy(security.DescribeUsersLayout),
		wire.Handle(0, 0, access.AlterUsers).CountedBy(security.AlterUsersLayout).RetryOn(timedOut),
		wire.Handle(0, 1, access.DescribeQuotas).UpTo(wire.MaxSmallBytes),
		wire.Handle(0, 1, access.AlterQuotas).CountedBy(security.AlterQuotasLayout).RetryOn(timedOut),
	}, unsupportedRoutes()...)
}

// unsupportedRoutes answers the APIs of features that Pico lacks. A client that reads ApiVersions never sends
// the hidden ones, and would be misled if they were listed.
func unsupportedRoutes() []wire.Route {
	return []wire.Route{
		wire.Handle(1, 3, unsupported.CreateDelegationToken),
		unsupported.Refuse[*kmsg.RenewDelegationTokenRequest](1, 2, unsupported.ErrDelegationTokens),
		unsupported.Refuse[*kmsg.ExpireDelegationTokenRequest](1, 2, unsupported.ErrDelegationTokens),
		unsupported.Refuse[*kmsg.DescribeDelegationTokenRequest](1, 3, unsupported.ErrDelegationTokens),
		unsupported.Refuse[*kmsg.GetTelemetrySubscriptionsRequest](0, 0, unsupported.ErrTelemetry).Hidden(),
		unsupported.Refuse[*kmsg.PushTelemetryRequest](0, 0, unsupported.ErrTelemetry).Hidden(),
		unsupported.Refuse[*kmsg.UnregisterControllerRequest](0, 0, unsupported.ErrControllers).Hidden(),

		unsupported.Refuse[*kmsg.ShareGroupHeartbeatRequest](0, 1, unsupported.ErrShareGroups).Hidden(),
		unsupported.Refuse[*kmsg.ShareFetchRequest](0, 2, unsupported.ErrShareGroups).Hidden(),
		unsupported.Refuse[*kmsg.ShareAcknowledgeRequest](0, 2, unsupported.ErrShareGroups).Hidden(),
		unsupported.Refuse[*kmsg.AlterShareGroupOffsetsRequest](0, 0, unsupported.ErrShareGroups).Hidden(),
		unsupported.Refuse[*kmsg.DeleteShareGroupOffsetsRequest](0, 0, unsupported.ErrShareGroups).Hidden(),
		wire.Handle(0, 1, unsupported.ShareGroupDescribe).Hidden(),
		wire.Handle(0, 1, unsupported.DescribeShareGroupOffsets).Hidden(),

		unsupported.Refuse[*kmsg.StreamsGroupHeartbeatRequest](0, 1, unsupported.ErrStreamsGroups).Hidden(),
		wire.Handle(0, 1, unsupported.StreamsGroupDescribe).Hidden(),
	}
}

package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"cmp"
	"log/slog"

	producing "github.com/pico/pico/broker/produce"
	"github.com/pico/pico/kafka/internal/codes"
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
	"github.com/pico/pico/metrics"
)

// server is a wire server, and the handlers that have state of their own.
type server struct {
	*wire.Server
	logins   *security.Logins
	producer *produce.Handler
	fetcher  *fetch.Handler
}

func newServer(config Config) *server {
	if config.Metrics == nil {
		config.Metrics = metrics.New()
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	b, throttle := config.Broker, security.NewThrottle(config.Broker.Guard())
	s := &server{
		Server: wire.NewServer(cmp.Or(config.MaxConnections, defaultMaxConnections), config.Metrics.Kafka, config.Logger),
		logins: &security.Logins{
			Guard: b.Guard(), CertificateName: config.CertificateName, MaxSession: config.SASLMaxSession, FailureDelay: security.FailedLoginDelay,
		},
		producer: &produce.Handler{Broker: b, Service: producing.New(b, config.Transactions, codes.Retriable), Throttle: throttle.Spend},
		fetcher:  fetch.NewHandler(b, throttle, config.Metrics.CountSent),
	}
	s.NewLogin, s.Routes = s.logins.New, s.routes(config)
	config.Metrics.WatchSpools("kafka", s.Memory.Spools.Used)
	return s
}

// routes is the only list of APIs. Dispatch and ApiVersions both read it.
func (s *server) routes(config Config) []wire.Route {
	b := config.Broker
	var (
		offsets    = fetch.Offsets{Broker: b}
		metadata   = topics.Describer{Broker: b}
		admin      = topics.Admin{Broker: b}
		replicas   = topics.Replicas{Broker: b}
		settings   = configs.Handler{Broker: b, Logger: config.Logger}
		cluster    = nodes.Handler{Broker: b}
		members    = groups.Members{Groups: config.Groups}
		groupAdmin = groups.Admin{Broker: b, Groups: config.Groups}
		commits    = groups.Offsets{Broker: b, Groups: config.Groups, Transactions: config.Transactions}
		txn        = txns.Handler{Broker: b, Transactions: config.Transactions}
		access     = security.Admin{Guard: b.Guard()}
		versions   = nodes.Versions{Routes: func() []wire.Route { return s.Routes }}
	)
	const small, short, long = wire.MaxSmallBytes, wire.StoreTimeout, wire.DefaultTimeout
	// Besides asking for a retry, notWritten says that nothing was written, and timedOut that a change may have been made.
	notWritten, timedOut := kerr.NotEnoughReplicas, kerr.RequestTimedOut
	storageError, noLeader := kerr.KafkaStorageError, kerr.LeaderNotAvailable
	return append([]wire.Route{
		// Unless Produce v0 is advertised, librdkafka will not compress.
		wire.HandleEarly(3, 13, s.producer.Produce).CountedBy(produce.Layout).UpTo(wire.MaxFrameBytes).
			Overlaps().AdvertisedFrom(0).RetryOn(notWritten),
		wire.Handle(4, 18, s.fetcher.Fetch).CountedBy(fetch.Layout).Parks().RetryOn(storageError),
		wire.Handle(1, 11, offsets.ListOffsets).CountedBy(fetch.ListOffsetsLayout).Timed().RetryOn(storageError),
		wire.Handle(2, 4, offsets.OffsetForLeaderEpoch).CountedBy(fetch.LeaderEpochLayout).Timed().RetryOn(storageError),

		wire.Handle(0, 13, metadata.Metadata).CountedBy(topics.MetadataLayout).Timed().RetryOn(noLeader),
		wire.Handle(2, 7, admin.CreateTopics).CountedBy(topics.CreateLayout).RetryOn(timedOut),
		wire.Handle(1, 6, admin.DeleteTopics).CountedBy(topics.DeleteLayout).RetryOn(timedOut),
		wire.Handle(0, 3, admin.CreatePartitions).CountedBy(topics.CreatePartitionsLayout).RetryOn(timedOut),
		wire.Handle(0, 2, admin.DeleteRecords).CountedBy(topics.DeleteRecordsLayout).Timed().RetryOn(storageError),
		wire.Handle(0, 0, metadata.DescribeTopicPartitions).CountedBy(topics.DescribePartitionsLayout).Timed().RetryOn(noLeader),
		wire.Handle(1, 4, replicas.DescribeLogDirs).CountedBy(topics.DescribeLogDirsLayout).RetryOn(storageError),
		wire.Handle(0, 2, replicas.ElectLeaders).CountedBy(topics.ElectLeadersLayout).Timed().RetryOn(timedOut),
		wire.Handle(0, 0, topics.ListPartitionReassignments).CountedBy(topics.ListReassignmentsLayout),
		wire.Handle(0, 1, replicas.AlterPartitionReassignments).CountedBy(topics.AlterReassignmentsLayout).RetryOn(timedOut),
		wire.Handle(1, 2, replicas.AlterReplicaLogDirs).CountedBy(topics.AlterReplicaLogDirsLayout).Timed().RetryOn(storageError),

		wire.Handle(1, 4, settings.DescribeConfigs).CountedBy(configs.DescribeLayout).Timed().RetryOn(timedOut),
		wire.Handle(0, 2, settings.AlterConfigs).CountedBy(configs.AlterLayout).Within(long).RetryOn(timedOut),
		wire.Handle(0, 1, settings.IncrementalAlterConfigs).CountedBy(configs.IncrementalAlterLayout).Within(long).RetryOn(timedOut),
		wire.Handle(0, 1, settings.ListConfigResources).UpTo(small).Timed().RetryOn(timedOut),

		wire.Handle(0, 4, versions.APIVersions).UpTo(small).NeedsNoLogin().Negotiates(versions.Unsupported),
		wire.Handle(0, 2, cluster.DescribeCluster).UpTo(small).Within(short),
		wire.Handle(0, 2, cluster.DescribeQuorum).UpTo(small).Within(short).RetryOn(timedOut),
		wire.Handle(0, 0, cluster.UnregisterBroker).UpTo(small),
		wire.Handle(0, 2, nodes.UpdateFeatures).UpTo(small),
		wire.Handle(0, 6, cluster.FindCoordinator).CountedBy(nodes.FindCoordinatorLayout),
		wire.Handle(0, 1, unsupported.AddRaftVoter).UpTo(small),
		wire.Handle(0, 0, unsupported.RemoveRaftVoter).UpTo(small),

		wire.Handle(0, 9, members.JoinGroup).CountedBy(groups.JoinGroupLayout).Parks(),
		wire.Handle(0, 5, members.SyncGroup).CountedBy(groups.SyncGroupLayout).Parks(),
		wire.Handle(0, 4, members.Heartbeat).UpTo(small),
		wire.Handle(0, 5, members.LeaveGroup).CountedBy(groups.LeaveGroupLayout),
		wire.Handle(2, 10, commits.OffsetCommit).CountedBy(groups.OffsetCommitLayout),
		wire.Handle(1, 10, commits.OffsetFetch).CountedBy(groups.OffsetFetchLayout).Timed(),
		wire.Handle(0, 0, commits.OffsetDelete).CountedBy(groups.OffsetDeleteLayout).Timed(),
		wire.Handle(0, 5, groupAdmin.ListGroups).UpTo(small).Within(short),
		wire.Handle(0, 6, groupAdmin.DescribeGroups).CountedBy(groups.DescribeGroupsLayout),
		wire.Handle(0, 2, groupAdmin.DeleteGroups).CountedBy(groups.DeleteGroupsLayout),
		wire.Handle(0, 1, members.ConsumerGroupHeartbeat).CountedBy(groups.ConsumerHeartbeatLayout),
		wire.Handle(0, 1, groupAdmin.ConsumerGroupDescribe).CountedBy(groups.ConsumerDescribeLayout),
		wire.Handle(0, 5, commits.TxnOffsetCommit).CountedBy(groups.TxnOffsetCommitLayout),

		wire.Handle(0, 0, txn.DescribeProducers).CountedBy(txns.DescribeProducersLayout).Timed().RetryOn(storageError),
		wire.Handle(0, 5, txn.InitProducerID).UpTo(small).Timed(),
		wire.Handle(0, 5, txn.AddPartitionsToTxn).CountedBy(txns.AddPartitionsToTxnLayout).Timed(),
		wire.Handle(0, 4, txn.AddOffsetsToTxn).UpTo(small).Timed(),
		wire.Handle(0, 5, txn.EndTxn).UpTo(small).Timed(),
		wire.Handle(1, 2, txn.WriteTxnMarkers).Within(long).RetryOn(timedOut),
		wire.Handle(0, 0, txn.DescribeTransactions).CountedBy(txns.DescribeTransactionsLayout).Timed(),
		wire.Handle(0, 2, txn.ListTransactions).Within(long),

		wire.HandleEarly(0, 1, security.SASLHandshake).UpTo(wire.MaxLoginBytes).NeedsNoLogin(),
		wire.HandleEarly(0, 2, security.SASLAuthenticate).UpTo(wire.MaxLoginBytes).NeedsNoLogin(),
		wire.Handle(1, 3, access.DescribeACLs).UpTo(small),
		wire.Handle(1, 3, access.CreateACLs).CountedBy(security.CreateACLsLayout).RetryOn(timedOut),
		wire.Handle(1, 3, access.DeleteACLs).RetryOn(timedOut),
		wire.Handle(0, 0, access.DescribeUsers).CountedBy(security.DescribeUsersLayout),
		wire.Handle(0, 0, access.AlterUsers).CountedBy(security.AlterUsersLayout).RetryOn(timedOut),
		wire.Handle(0, 1, access.DescribeQuotas).UpTo(small),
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

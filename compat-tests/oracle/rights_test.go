package oracle

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
)

// A scene is what a user of few rights finds: a topic with a record, a group that has committed, and a transactional id.
type scene struct {
	*side
	user     sasl.Mechanism
	orders   topic
	group    *member
	producer *transactor
}

func newScene(s *side) scene {
	c := scene{side: s, user: s.user(), orders: s.topic("orders", 1), producer: s.transactor("tx")}
	s.produce(c.orders, 0, newBatch(1))
	c.group = s.member(s.name("group"))
	c.group.commit(8, c.orders, 0, 0)
	return c
}

func (c scene) nameOf(kind kmsg.ACLResourceType) string {
	return map[kmsg.ACLResourceType]string{
		kmsg.ACLResourceTypeTopic: c.orders.name, kmsg.ACLResourceTypeGroup: c.group.group, kmsg.ACLResourceTypeTransactionalId: c.producer.txnID,
	}[kind]
}

// probes has a request or two for each API that takes a right. None changes what another finds.
func (c scene) probes() []kmsg.Request {
	t, gone, first, group := c.orders, c.missing(), []int32{0}, c.group.group
	stranger, zombie := but(c.group, func(m *member) { m.id, m.generation = "chosen-stranger", 5 }), but(c.producer, func(p *transactor) { p.id = 1 << 40 })
	configs := []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name, ConfigNames: []string{"flush.ms"}},
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: gone.name},
		{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group, ConfigNames: []string{"none"}},
		{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1", ConfigNames: []string{"none"}},
	}
	replace, edit := &kmsg.AlterConfigsRequest{ValidateOnly: true}, &kmsg.IncrementalAlterConfigsRequest{ValidateOnly: true}
	for _, r := range configs[:3] {
		replace.Resources = append(replace.Resources, kmsg.AlterConfigsRequestResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName})
		edit.Resources = append(edit.Resources, kmsg.IncrementalAlterConfigsRequestResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName})
	}
	return []kmsg.Request{
		t.production(0, newBatch(1).encode()), gone.production(0, newBatch(1).encode()), zombie.writing(t, 0, newBatch(1)),
		fetchOf(t.at(0, 0), gone.at(0, 0)), t.offsetsAt(0, -1), gone.offsetsAt(0, -1),
		&kmsg.MetadataRequest{Topics: named(t.name), IncludeTopicAuthorizedOperations: true, IncludeClusterAuthorizedOperations: true},
		&kmsg.MetadataRequest{},
		&kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: t.name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1}}},
		}},
		creation(newTopic(t.name, 1)),
		&kmsg.DeleteTopicsRequest{TimeoutMillis: timeoutMs, TopicNames: []string{gone.name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &gone.name}, {TopicID: gone.id}}},
		&kmsg.CreatePartitionsRequest{TimeoutMillis: timeoutMs, ValidateOnly: true, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: t.name, Count: 2}, {Topic: gone.name, Count: 2}}},
		&kmsg.DeleteRecordsRequest{TimeoutMillis: timeoutMs, Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: t.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{}}}}},
		&kmsg.DescribeConfigsRequest{Resources: configs}, replace, edit,
		&kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{int8(kmsg.ConfigResourceTypeBroker)}},
		&kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true},
		&kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 9, Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: t.name}, {Topic: gone.name}}},
		&kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: t.name, Partitions: first}}},
		&kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: t.name, Partitions: first}, {Topic: gone.name, Partitions: first}}},
		&kmsg.ElectLeadersRequest{TimeoutMillis: timeoutMs, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: t.name, Partitions: first}}},
		&kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: timeoutMs}, t.reassignment(0, nil), t.move("/no/such/directory"),
		quorumOf("other", 0), newVoter(), &kmsg.RemoveRaftVoterRequest{VoterID: 7, VoterDirectoryID: [16]byte{7, 7}},
		&kmsg.UnregisterBrokerRequest{BrokerID: 7}, featureUpdate("no.such.version", 1),

		&kmsg.FindCoordinatorRequest{CoordinatorKey: group, CoordinatorKeys: []string{group}},
		&kmsg.FindCoordinatorRequest{CoordinatorType: 1, CoordinatorKey: zombie.txnID, CoordinatorKeys: []string{zombie.txnID}},
		stranger.joining(), stranger.syncing(), stranger.leaving(), &kmsg.HeartbeatRequest{Group: group, MemberID: stranger.id},
		(&consumer{member: *stranger, topics: []string{t.name}}).everything(),
		c.group.committing(t, 0, 0), c.group.committing(gone, 0, 0), offsetsOf(group, first, t, gone), offsetsOf(group, nil),
		&kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: gone.name, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}}}},
		&kmsg.ListGroupsRequest{}, &kmsg.DescribeGroupsRequest{Groups: []string{group}, IncludeAuthorizedOperations: true},
		&kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}}, &kmsg.DeleteGroupsRequest{Groups: []string{group + "-missing"}},

		kmsg.NewPtrInitProducerIDRequest(), zombie.initialization(-1), zombie.adding(t, 0),
		&kmsg.AddOffsetsToTxnRequest{TransactionalID: zombie.txnID, ProducerID: zombie.id, Group: group},
		&kmsg.TxnOffsetCommitRequest{TransactionalID: zombie.txnID, ProducerID: zombie.id, Group: group, Generation: -1, Topics: []kmsg.TxnOffsetCommitRequestTopic{
			{Topic: gone.name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{}}},
		}},
		&kmsg.EndTxnRequest{TransactionalID: zombie.txnID, ProducerID: zombie.id},
		&kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{zombie.txnID}}, kmsg.NewPtrListTransactionsRequest(),
		&kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{ProducerID: zombie.id, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: gone.name, Partitions: first}}}}},

		describing(c.ownACLs()), &kmsg.CreateACLsRequest{Creations: []acl{c.allowing(kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, c.name("aside"))}},
		deleting(*but(new(c.ownACLs()), func(f *kmsg.DeleteACLsRequestFilter) { f.Host = new("none") })),
		&kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: c.name("user")}}},
		upserting(upsertion(c.name("other"), 1, 4096)),
		quotasOf(c.name("user")), but(settingQuota(entity("user", c.name("user")), "producer_byte_rate", 1), func(r *kmsg.AlterClientQuotasRequest) { r.ValidateOnly = true }),
	}
}

// try has the user send every probe, at the versions that are chosen from those of its API.
func (c scene) try(acls []acl, choose func([]int16) []int16) {
	if len(acls) > 0 {
		ask(c.side, 3, &kmsg.CreateACLsRequest{Creations: acls})
	}
	c.as(c.user, func() {
		for _, req := range c.probes() {
			for _, version := range choose(versionsOf(c, kmsg.Key(req.Key()))) {
				if version >= oldestFor(req) {
					response, answered := c.exchange(version, req)
					c.narrow(response)
					c.noteAnswer(req, response, answered)
				}
			}
		}
	})
	c.awaitMetadata()
	ask(c.side, 3, deleting(c.ownACLs()))
}

// oldestFor is the first version that can say what a probe does.
func oldestFor(req kmsg.Request) int16 {
	switch req := req.(type) {
	case *kmsg.ProduceRequest:
		return 3
	case *kmsg.FindCoordinatorRequest:
		return int16(req.CoordinatorType)
	case *kmsg.OffsetFetchRequest:
		return 2
	case *kmsg.ListConfigResourcesRequest:
		return 1
	}
	return 0
}

// narrow leaves in a listing only what is the scenario's own.
func (c scene) narrow(response kmsg.Response) {
	switch r := response.(type) {
	case *kmsg.MetadataResponse:
		r.Topics = slices.DeleteFunc(r.Topics, func(t kmsg.MetadataResponseTopic) bool { return !c.owns(*t.Topic) })
	case *kmsg.ListGroupsResponse:
		r.Groups = slices.DeleteFunc(append(r.Groups, kmsg.ListGroupsResponseGroup{}), func(g kmsg.ListGroupsResponseGroup) bool { return !c.owns(g.Group) })
	case *kmsg.ListTransactionsResponse:
		r.TransactionStates = slices.DeleteFunc(append(r.TransactionStates, kmsg.ListTransactionsResponseTransactionState{}),
			func(t kmsg.ListTransactionsResponseTransactionState) bool { return !c.owns(t.TransactionalID) })
	}
}

func newest(versions []int16) []int16 { return versions[len(versions)-1:] }

var (
	guardedKinds = []kmsg.ACLResourceType{kmsg.ACLResourceTypeTopic, kmsg.ACLResourceTypeGroup, kmsg.ACLResourceTypeCluster, kmsg.ACLResourceTypeTransactionalId}
	operations   = []kmsg.ACLOperation{
		kmsg.ACLOperationAll, kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter,
		kmsg.ACLOperationDescribe, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs, kmsg.ACLOperationIdempotentWrite,
	}
)

func TestRightsOfNone(t *testing.T) {
	secured(t, func(s *side) { newScene(s).try(nil, slices.Clone) })
}

func TestRightsOneAtATime(t *testing.T) {
	t.Parallel()
	for _, kind := range guardedKinds {
		t.Run(kind.String(), func(t *testing.T) {
			secured(t, func(s *side) {
				c := newScene(s)
				for _, operation := range operations {
					c.try([]acl{s.allowing(operation, kind, c.nameOf(kind))}, newest)
				}
			})
		})
	}
}

func TestRightsAtRandom(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			secured(t, func(s *side) {
				c, random := newScene(s), rand.New(rand.NewPCG(seed, 0))
				for range 5 {
					acls := make([]acl, 1+random.IntN(25))
					for i := range acls {
						acls[i] = c.randomACL(random)
					}
					c.try(acls, func(versions []int16) []int16 { return []int16{pick(random, versions...)} })
				}
			})
		})
	}
}

func (c scene) randomACL(random *rand.Rand) acl {
	kind := pick(random, guardedKinds...)
	a := c.allowing(pick(random, operations...), kind, pick(random, c.nameOf(kind), c.nameOf(kind), c.name(""), c.name("missing"), "*"))
	if kind != kmsg.ACLResourceTypeCluster && a.ResourceName != "*" && random.IntN(2) == 0 {
		a.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed
	}
	if random.IntN(5) == 0 {
		a.PermissionType = kmsg.ACLPermissionTypeDeny
	}
	a.Host = pick(random, "*", "*", "127.0.0.1", "192.0.2.1")
	return a
}

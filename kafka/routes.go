package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// decodedPerByte is how many times its size a request can cost to decode.
const decodedPerByte = 96

// The largest request of each kind. Only those whose entries are counted before
// they are decoded are allowed much.
const (
	maxProduceBytes   = 100 << 20 // Kafka's socket.request.max.bytes
	maxRequestBytes   = 32 << 20
	maxUncountedBytes = 1 << 20
	maxSmallBytes     = 64 << 10
)

// routes is the only list of APIs: dispatch and ApiVersions both read it.
func routes() []route {
	return slices.Concat([]route{
		// Unless Produce 0 is advertised, librdkafka will not compress.
		handle(3, 13, (*conn).produce).advertisedFrom(0).upTo(maxProduceBytes).weighedBy(weighProduce),
		handle(4, 18, inTurn((*conn).fetch)).countedBy(fetchLayout).parks(),
		handle(1, 11, inTurn((*conn).listOffsets)).countedBy(listOffsetsLayout),
		handle(0, 13, inTurn((*conn).metadata)).countedBy(metadataLayout),
		handle(0, 4, inTurn((*conn).apiVersions)).upTo(maxSmallBytes).needsNoLogin(),
		handle(2, 4, inTurn((*conn).offsetForLeaderEpoch)).countedBy(offsetForLeaderEpochLayout),
	}, adminRoutes(), groupRoutes(), transactionRoutes(), accessRoutes(), unsupportedRoutes())
}

func adminRoutes() []route {
	return []route{
		handle(2, 7, inTurn((*conn).createTopics)).countedBy(createTopicsLayout),
		handle(1, 6, inTurn((*conn).deleteTopics)).countedBy(deleteTopicsLayout),
		handle(0, 3, inTurn((*conn).createPartitions)).countedBy(createPartitionsLayout),
		handle(0, 2, inTurn((*conn).deleteRecords)).countedBy(deleteRecordsLayout),
		handle(1, 4, inTurn((*conn).describeConfigs)).countedBy(describeConfigsLayout),
		handle(0, 2, inTurn((*conn).alterConfigs)).countedBy(alterConfigsLayout),
		handle(0, 1, inTurn((*conn).incrementalAlterConfigs)).countedBy(incrementalAlterConfigsLayout),
		handle(0, 1, inTurn((*conn).listConfigResources)).upTo(maxSmallBytes),
		handle(0, 2, inTurn((*conn).describeCluster)).upTo(maxSmallBytes),
		handle(0, 0, inTurn((*conn).describeTopicPartitions)).countedBy(describeTopicPartitionsLayout),
		handle(1, 4, inTurn((*conn).describeLogDirs)).countedBy(partitionsLayout),
		handle(0, 0, inTurn((*conn).describeProducers)).countedBy(partitionsLayout),
		handle(0, 2, inTurn((*conn).electLeaders)).countedBy(electLeadersLayout),
		handle(0, 0, inTurn((*conn).listPartitionReassignments)).countedBy(listReassignmentsLayout),
		handle(0, 1, inTurn((*conn).alterPartitionReassignments)).countedBy(alterReassignmentsLayout),
		handle(1, 2, inTurn((*conn).alterReplicaLogDirs)).countedBy(alterReplicaLogDirsLayout),
		handle(0, 2, inTurn((*conn).describeQuorum)).upTo(maxSmallBytes),
		handle(0, 1, inTurn((*conn).addRaftVoter)).upTo(maxSmallBytes),
		handle(0, 0, inTurn((*conn).removeRaftVoter)).upTo(maxSmallBytes),
		handle(0, 0, inTurn((*conn).unregisterBroker)).upTo(maxSmallBytes),
		handle(0, 2, inTurn((*conn).updateFeatures)).upTo(maxSmallBytes),
	}
}

func groupRoutes() []route {
	return []route{
		handle(0, 6, inTurn((*conn).findCoordinator)).countedBy(findCoordinatorLayout),
		handle(0, 9, inTurn((*conn).joinGroup)).countedBy(joinGroupLayout).parks(),
		handle(0, 5, inTurn((*conn).syncGroup)).countedBy(syncGroupLayout).parks(),
		handle(0, 4, inTurn((*conn).heartbeat)).upTo(maxSmallBytes),
		handle(0, 5, inTurn((*conn).leaveGroup)).countedBy(leaveGroupLayout),
		handle(2, 10, inTurn((*conn).offsetCommit)).countedBy(offsetCommitLayout),
		handle(1, 10, inTurn((*conn).offsetFetch)).countedBy(offsetFetchLayout),
		handle(0, 0, inTurn((*conn).offsetDelete)).countedBy(offsetDeleteLayout),
		handle(0, 5, inTurn((*conn).listGroups)).upTo(maxSmallBytes),
		handle(0, 6, inTurn((*conn).describeGroups)).countedBy(describeGroupsLayout),
		handle(0, 2, inTurn((*conn).deleteGroups)).countedBy(namesLayout),
		handle(0, 1, inTurn((*conn).consumerGroupHeartbeat)).countedBy(consumerGroupHeartbeatLayout),
		handle(0, 1, inTurn((*conn).consumerGroupDescribe)).countedBy(consumerGroupDescribeLayout),
	}
}

func transactionRoutes() []route {
	return []route{
		handle(0, 5, inTurn((*conn).initProducerID)).upTo(maxSmallBytes),
		handle(0, 5, inTurn((*conn).addPartitionsToTxn)).countedBy(addPartitionsToTxnLayout),
		handle(0, 4, inTurn((*conn).addOffsetsToTxn)).upTo(maxSmallBytes),
		handle(0, 5, inTurn((*conn).txnOffsetCommit)).countedBy(txnOffsetCommitLayout),
		handle(0, 5, inTurn((*conn).endTxn)).upTo(maxSmallBytes),
		handle(1, 2, inTurn((*conn).writeTxnMarkers)),
		handle(0, 0, inTurn((*conn).describeTransactions)).countedBy(namesLayout),
		handle(0, 2, inTurn((*conn).listTransactions)),
	}
}

func accessRoutes() []route {
	return []route{
		handle(0, 1, (*conn).saslHandshake).upTo(maxLoginBytes).needsNoLogin(),
		handle(0, 2, (*conn).saslAuthenticate).upTo(maxLoginBytes).needsNoLogin(),
		handle(1, 3, inTurn((*conn).describeACLs)).upTo(maxSmallBytes),
		handle(1, 3, inTurn((*conn).createACLs)).countedBy(createACLsLayout),
		handle(1, 3, inTurn((*conn).deleteACLs)),
		handle(0, 0, inTurn((*conn).describeUsers)).countedBy(describeUsersLayout),
		handle(0, 0, inTurn((*conn).alterUsers)).countedBy(alterUsersLayout),
		handle(0, 1, inTurn((*conn).describeQuotas)).upTo(maxSmallBytes),
		handle(0, 1, inTurn((*conn).alterQuotas)).countedBy(alterQuotasLayout),
	}
}

// handler is the first phase of a request. It runs on the connection's reader,
// perhaps before earlier requests have been answered, so only Produce and SASL
// do any work in it.
type handler[R kmsg.Request] = func(c *conn, ctx context.Context, req R) reply

// reply is the second phase. It runs on the connection's writer, once every
// earlier request has been answered. The writer sets the response's version, and
// sends nothing for nil.
type reply func(ctx context.Context) kmsg.Response

// inTurn makes a handler that does all its work in the second phase.
func inTurn[R kmsg.Request](answer func(*conn, context.Context, R) kmsg.Response) handler[R] {
	return func(c *conn, _ context.Context, req R) reply {
		return func(ctx context.Context) kmsg.Response { return answer(c, ctx, req) }
	}
}

// route is one API.
type route struct {
	key                    kmsg.Key
	minVersion, maxVersion int16
	minAdvertised          int16
	maxBytes               int
	weigh                  func(body []byte, version int16) (bytes int, err error)
	parked, beforeLogin    bool
	unlisted               bool
	admit                  handler[kmsg.Request]
}

// handle routes a range of versions of the request that admit takes.
func handle[R kmsg.Request](minVersion, maxVersion int16, admit handler[R]) route {
	var none R
	return route{
		key:        kmsg.Key(none.Key()),
		minVersion: minVersion, maxVersion: maxVersion, minAdvertised: minVersion,
		maxBytes: maxUncountedBytes,
		weigh:    func(body []byte, _ int16) (int, error) { return decodedPerByte * len(body), nil },
		admit: func(c *conn, ctx context.Context, req kmsg.Request) reply {
			return admit(c, ctx, req.(R))
		},
	}
}

// advertisedFrom lists older versions than are served, as Kafka does.
func (r route) advertisedFrom(version int16) route {
	r.minAdvertised = version
	return r
}

// upTo sets the size of the largest request.
func (r route) upTo(bytes int) route {
	r.maxBytes = bytes
	return r
}

// weighedBy estimates a request's memory from its entries, and perhaps refuses it,
// before it is decoded. Without it, the worst is assumed.
func (r route) weighedBy(weigh func(body []byte, version int16) (int, error)) route {
	r.weigh = weigh
	return r
}

// countedBy weighs a request by the entries of its layout, and so lets it be large.
func (r route) countedBy(fields layout) route {
	firstFlexible := r.key.Request()
	for !firstFlexible.IsFlexible() && firstFlexible.GetVersion() <= r.maxVersion {
		firstFlexible.SetVersion(firstFlexible.GetVersion() + 1)
	}
	return r.upTo(maxRequestBytes).weighedBy(func(body []byte, version int16) (int, error) {
		in := scanner{rest: body, flexible: version >= firstFlexible.GetVersion()}
		fields(&in, version)
		return in.weight(len(body))
	})
}

// hidden keeps an API out of ApiVersions. It is answered only so that its sender is told why it fails.
func (r route) hidden() route {
	r.unlisted = true
	return r
}

// parks marks a request that waits for other clients, and changes no topic. Its
// reply's context ends as soon as the client leaves or the server drains, and a
// later Produce does not wait for it.
func (r route) parks() route {
	r.parked = true
	return r
}

// needsNoLogin marks a request that needs no principal. Any other is read only once the connection has one.
func (r route) needsNoLogin() route {
	r.beforeLogin = true
	return r
}

func (r *route) serves(version int16) bool { return r.minVersion <= version && version <= r.maxVersion }

// route returns nil for an API that is not served.
func (s *server) route(key kmsg.Key) *route {
	for i := range s.routes {
		if s.routes[i].key == key {
			return &s.routes[i]
		}
	}
	return nil
}

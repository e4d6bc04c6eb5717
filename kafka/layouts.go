package kafka

import "math"

// A layout steps over one field of a request, or over a whole request, and counts its entries. That
// tells what a request will cost before it is decoded, so a request that has one may be large.
type layout func(in *scanner, version int16)

// fixed is so many bytes of numbers, ids and flags.
func fixed(bytes int) layout { return func(in *scanner, _ int16) { in.take(bytes) } }

func text(in *scanner, _ int16) { in.string() }

func blob(in *scanner, _ int16) { in.take(in.length()) }

func since(first int16, field layout) layout { return between(first, math.MaxInt16, field) }

func between(first, last int16, field layout) layout {
	return func(in *scanner, version int16) {
		if first <= version && version <= last {
			field(in, version)
		}
	}
}

// object is fields, and the tagged fields that follow them.
func object(fields ...layout) layout {
	return func(in *scanner, version int16) {
		for _, field := range fields {
			field(in, version)
		}
		in.skipTags()
	}
}

func optional(field layout) layout {
	return func(in *scanner, version int16) {
		if present := in.take(1); present != nil && int8(present[0]) != -1 {
			field(in, version)
		}
	}
}

func listOf(element layout) layout {
	return func(in *scanner, version int16) {
		for range in.array() {
			element(in, version)
		}
	}
}

func objects(fields ...layout) layout { return listOf(object(fields...)) }

// topicByIDSince is a topic's name, or from a version on its id.
func topicByIDSince(first int16) layout {
	return func(in *scanner, version int16) { in.skipTopic(version >= first) }
}

// nodeIDs is a list of replicas. They get no answer of their own, and so do not count as entries.
func nodeIDs(in *scanner, _ int16) { in.take(4 * in.length()) }

var (
	texts            = listOf(text)
	indexes          = listOf(fixed(4))
	topicsAndIndexes = objects(text, indexes)
)

// The layouts of the requests that grow with a cluster's topics, partitions, groups or users. They
// follow the fields of kmsg's types, and hold only for the versions that are served.
var (
	fetchLayout = object(
		between(0, 14, fixed(4)), fixed(13), since(7, fixed(8)),
		objects(topicByIDSince(13), objects(fixed(16), since(5, fixed(8)), since(9, fixed(4)), since(12, fixed(4)))),
		since(7, objects(topicByIDSince(13), indexes)), since(11, text))
	listOffsetsLayout          = object(fixed(4), since(2, fixed(1)), objects(text, objects(fixed(12), since(4, fixed(4)))), since(10, fixed(4)))
	metadataLayout             = object(objects(since(10, fixed(16)), text), since(4, fixed(1)), between(8, 10, fixed(1)), since(8, fixed(1)))
	offsetForLeaderEpochLayout = object(since(3, fixed(4)), objects(text, objects(fixed(12))))

	createTopicsLayout            = object(objects(text, fixed(6), objects(fixed(4), nodeIDs), objects(text, text)), fixed(5))
	deleteTopicsLayout            = object(between(0, 5, texts), since(6, objects(text, fixed(16))), fixed(4))
	createPartitionsLayout        = object(objects(text, fixed(4), objects(nodeIDs)), fixed(5))
	deleteRecordsLayout           = object(objects(text, objects(fixed(12))), fixed(4))
	describeConfigsLayout         = object(objects(fixed(1), text, texts), fixed(1), since(3, fixed(1)))
	alterConfigsLayout            = object(objects(fixed(1), text, objects(text, text)), fixed(1))
	incrementalAlterConfigsLayout = object(objects(fixed(1), text, objects(text, fixed(1), text)), fixed(1))
	describeTopicPartitionsLayout = object(objects(text), fixed(4), optional(object(text, fixed(4))))
	partitionsLayout              = object(topicsAndIndexes)
	electLeadersLayout            = object(since(1, fixed(1)), topicsAndIndexes, fixed(4))
	listReassignmentsLayout       = object(fixed(4), topicsAndIndexes)
	alterReassignmentsLayout      = object(fixed(4), since(1, fixed(1)), objects(text, objects(fixed(4), nodeIDs)))
	alterReplicaLogDirsLayout     = object(objects(text, topicsAndIndexes))

	findCoordinatorLayout = object(between(0, 3, text), since(1, fixed(1)), since(4, texts))
	joinGroupLayout       = object(text, fixed(4), since(1, fixed(4)), text, since(5, text), text, objects(text, blob), since(8, text))
	syncGroupLayout       = object(text, fixed(4), text, since(3, text), since(5, text), since(5, text), objects(text, blob))
	leaveGroupLayout      = object(text, between(0, 2, text), since(3, objects(text, text, since(5, text))))
	offsetCommitLayout    = object(
		text, fixed(4), text, since(7, text), between(2, 4, fixed(8)),
		objects(topicByIDSince(10), objects(fixed(12), since(6, fixed(4)), text)))
	offsetFetchLayout = object(
		between(0, 7, text), between(0, 7, topicsAndIndexes),
		since(8, objects(text, since(9, text), since(9, fixed(4)), objects(topicByIDSince(10), indexes))), since(7, fixed(1)))
	offsetDeleteLayout           = object(text, objects(text, objects(fixed(4))))
	describeGroupsLayout         = object(texts, since(3, fixed(1)))
	namesLayout                  = object(texts)
	consumerGroupHeartbeatLayout = object(text, text, fixed(4), text, text, fixed(4), texts, since(1, text), text, objects(fixed(16), indexes))
	consumerGroupDescribeLayout  = object(texts, fixed(1))

	addPartitionsToTxnLayout = object(
		between(0, 3, text), between(0, 3, fixed(10)), between(0, 3, topicsAndIndexes),
		since(4, objects(text, fixed(11), topicsAndIndexes)))
	txnOffsetCommitLayout = object(
		text, text, fixed(10), since(3, fixed(4)), since(3, text), since(3, text),
		objects(text, objects(fixed(12), since(2, fixed(4)), text)))

	createACLsLayout    = object(objects(fixed(1), text, fixed(1), text, text, fixed(2)))
	describeUsersLayout = object(objects(text))
	alterUsersLayout    = object(objects(text, fixed(1)), objects(text, fixed(5), blob, blob))
	alterQuotasLayout   = object(objects(objects(text, text), objects(text, fixed(9))), fixed(1))
)

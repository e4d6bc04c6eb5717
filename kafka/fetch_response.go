package kafka

import (
	"encoding/binary"
	"net"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"
)

// fetchResponse is a Fetch response whose records stay in the engine's buffers
// until the kernel takes them. kmsg would copy them, so this encodes itself.
type fetchResponse struct {
	kmsg.FetchResponse
	// records has the batches of each partition, in the response's order.
	records [][][]byte
	// leaders has those that its partitions name.
	leaders []endpoint

	budget *semaphore.Weighted
	pinned int
}

// release is called once the response's records are no longer needed. Like pinAll and
// inDemand, it takes nil for a response of another API.
func (r *fetchResponse) release() {
	if r != nil && r.pinned > 0 {
		r.budget.Release(int64(r.pinned))
	}
}

// pinAll charges the budget for all the records, and reports whether it had room. Those from the
// tails are free at first, but the engine soon drops them, and then only this response keeps them in memory.
func (r *fetchResponse) pinAll() bool {
	if r == nil {
		return true
	}
	unpaid := -r.pinned
	for _, batches := range r.records {
		unpaid += totalBytes(batches)
	}
	if unpaid <= ownBytes {
		return true
	}
	if !r.budget.TryAcquire(int64(unpaid)) {
		return false
	}
	r.pinned += unpaid
	return true
}

// inDemand reports whether the response holds room that another Fetch would have to wait for.
func (r *fetchResponse) inDemand() bool {
	if r == nil || r.pinned == 0 {
		return false
	}
	if !r.budget.TryAcquire(coldUnitBytes) {
		return true
	}
	r.budget.Release(coldUnitBytes)
	return false
}

// splice appends all but the records to dst. The pieces are that, cut where the
// records belong, with the records between. Its only tagged fields are those of a referral.
func (r *fetchResponse) splice(dst []byte) (encoded []byte, pieces net.Buffers) {
	dst = appendInt32(dst, r.ThrottleMillis)
	if r.Version >= 7 {
		dst = appendInt32(appendInt16(dst, r.ErrorCode), r.SessionID)
	}
	records, cutAt := r.records, 0
	dst = r.appendLength(dst, len(r.Topics))
	for i := range r.Topics {
		t := &r.Topics[i]
		dst = r.appendLength(r.appendTopic(dst, t), len(t.Partitions))
		for j := range t.Partitions {
			dst = r.appendLength(r.appendPartition(dst, &t.Partitions[j]), totalBytes(records[j]))
			if len(records[j]) > 0 {
				pieces = append(append(pieces, dst[cutAt:]), records[j]...)
				cutAt = len(dst)
			}
			dst = r.appendLeader(dst, &t.Partitions[j])
		}
		records = records[len(t.Partitions):]
		dst = r.appendTags(dst)
	}
	if dst = r.appendEndpoints(dst); cutAt < len(dst) {
		pieces = append(pieces, dst[cutAt:])
	}
	return dst, pieces
}

func (r *fetchResponse) appendTopic(dst []byte, t *kmsg.FetchResponseTopic) []byte {
	switch {
	case r.Version >= 13:
		return append(dst, t.TopicID[:]...)
	case r.IsFlexible():
		return append(r.appendLength(dst, len(t.Topic)), t.Topic...)
	default:
		return append(appendInt16(dst, int16(len(t.Topic))), t.Topic...)
	}
}

// appendPartition appends the fields that come before the records.
func (r *fetchResponse) appendPartition(dst []byte, p *kmsg.FetchResponseTopicPartition) []byte {
	dst = appendInt16(appendInt32(dst, p.Partition), p.ErrorCode)
	dst = appendInt64(appendInt64(dst, p.HighWatermark), p.LastStableOffset)
	if r.Version >= 5 {
		dst = appendInt64(dst, p.LogStartOffset)
	}
	if p.AbortedTransactions == nil {
		dst = r.appendLength(dst, -1)
	} else {
		dst = r.appendLength(dst, len(p.AbortedTransactions))
	}
	for _, aborted := range p.AbortedTransactions {
		dst = r.appendTags(appendInt64(appendInt64(dst, aborted.ProducerID), aborted.FirstOffset))
	}
	if r.Version >= 11 {
		dst = appendInt32(dst, p.PreferredReadReplica)
	}
	return dst
}

// appendLeader appends a partition's tags.
func (r *fetchResponse) appendLeader(dst []byte, p *kmsg.FetchResponseTopicPartition) []byte {
	const currentLeaderTag = 1
	if len(r.leaders) == 0 || p.CurrentLeader.LeaderID < 0 {
		return r.appendTags(dst)
	}
	return appendOnlyTag(dst, currentLeaderTag, r.appendTags(appendInt32(appendInt32(nil, p.CurrentLeader.LeaderID), p.CurrentLeader.LeaderEpoch)))
}

// appendEndpoints appends the response's tags.
func (r *fetchResponse) appendEndpoints(dst []byte) []byte {
	const endpointsTag, noRack = 0, -1
	if len(r.leaders) == 0 {
		return r.appendTags(dst)
	}
	field := r.appendLength(nil, len(r.leaders))
	for _, e := range r.leaders {
		field = append(r.appendLength(appendInt32(field, e.node), len(e.host)), e.host...)
		field = r.appendTags(r.appendLength(appendInt32(field, e.port), noRack))
	}
	return appendOnlyTag(dst, endpointsTag, field)
}

func appendOnlyTag(dst []byte, tag byte, field []byte) []byte {
	return append(binary.AppendUvarint(append(dst, 1, tag), uint64(len(field))), field...)
}

// appendLength takes -1 for null.
func (r *fetchResponse) appendLength(dst []byte, length int) []byte {
	if r.IsFlexible() {
		return binary.AppendUvarint(dst, uint64(length+1))
	}
	return appendInt32(dst, int32(length))
}

func (r *fetchResponse) appendTags(dst []byte) []byte {
	if r.IsFlexible() {
		return append(dst, noTags)
	}
	return dst
}

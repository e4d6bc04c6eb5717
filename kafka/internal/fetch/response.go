package fetch

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/piece"
	"github.com/pico/pico/kafka/internal/lookup"
	"github.com/pico/pico/kafka/internal/wire"
)

// splicedResponse is a Fetch response whose records stay in the engine's buffers and files
// until the kernel takes them. kmsg would copy them, so this encodes itself.
type splicedResponse struct {
	kmsg.FetchResponse
	// records has the batches of each partition, in the response's order.
	records []piece.List
	// leaders has the nodes that its leader hints name.
	leaders []lookup.Endpoint

	budget *semaphore.Weighted
	pinned int
	loan   *core.Loan
}

// Release returns the pinned bytes and the files.
func (r *splicedResponse) Release(unreadable bool) {
	r.loan.Return(unreadable)
	if r.pinned > 0 {
		r.budget.Release(int64(r.pinned))
	}
}

// Retain pins all the records, and reports whether there was room. Records from the tails cost nothing at first, but
// the engine soon drops them, and then only this response keeps them in memory.
func (r *splicedResponse) Retain() bool {
	unpaid := -r.pinned
	for _, batches := range r.records {
		unpaid += batches.InMemory()
	}
	if unpaid <= wire.OwnBytes {
		return true
	}
	if !r.budget.TryAcquire(int64(unpaid)) {
		return false
	}
	r.pinned += unpaid
	return true
}

// InDemand reports whether the response holds room that another Fetch would have to wait for.
func (r *splicedResponse) InDemand() bool {
	if r.pinned == 0 {
		return false
	}
	if !r.budget.TryAcquire(coldUnitBytes) {
		return true
	}
	r.budget.Release(coldUnitBytes)
	return false
}

// Splice implements [wire.Spliced]. The only tagged fields that it writes are leader hints.
func (r *splicedResponse) Splice(dst []byte) (encoded []byte, pieces piece.List) {
	dst = appendInt32(dst, r.ThrottleMillis)
	if r.Version >= 7 {
		dst = appendInt32(appendInt16(dst, r.ErrorCode), r.SessionID)
	}
	records, cutAt, count := r.records, 0, 1
	for _, batches := range records {
		count += len(batches) + min(len(batches), 1)
	}
	pieces = make(piece.List, 0, count)
	dst = r.appendLength(dst, len(r.Topics))
	for i := range r.Topics {
		t := &r.Topics[i]
		dst = r.appendLength(r.appendTopic(dst, t), len(t.Partitions))
		for j := range t.Partitions {
			dst = r.appendLength(r.appendPartition(dst, &t.Partitions[j]), records[j].Size())
			if len(records[j]) > 0 {
				pieces = append(append(pieces, piece.Piece{Bytes: dst[cutAt:]}), records[j]...)
				cutAt = len(dst)
			}
			dst = r.appendLeader(dst, &t.Partitions[j])
		}
		records = records[len(t.Partitions):]
		dst = r.appendTags(dst)
	}
	dst = r.appendEndpoints(dst)
	if cutAt < len(dst) {
		pieces = append(pieces, piece.Piece{Bytes: dst[cutAt:]})
	}
	return dst, pieces
}

func (r *splicedResponse) appendTopic(dst []byte, t *kmsg.FetchResponseTopic) []byte {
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
func (r *splicedResponse) appendPartition(dst []byte, p *kmsg.FetchResponseTopicPartition) []byte {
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
func (r *splicedResponse) appendLeader(dst []byte, p *kmsg.FetchResponseTopicPartition) []byte {
	const currentLeaderTag = 1
	if len(r.leaders) == 0 || p.CurrentLeader.LeaderID < 0 {
		return r.appendTags(dst)
	}
	leader := appendInt32(appendInt32(nil, p.CurrentLeader.LeaderID), p.CurrentLeader.LeaderEpoch)
	return appendOnlyTag(dst, currentLeaderTag, r.appendTags(leader))
}

// appendEndpoints appends the response's tags.
func (r *splicedResponse) appendEndpoints(dst []byte) []byte {
	const endpointsTag, noRack = 0, -1
	if len(r.leaders) == 0 {
		return r.appendTags(dst)
	}
	field := r.appendLength(nil, len(r.leaders))
	for _, e := range r.leaders {
		field = append(r.appendLength(appendInt32(field, e.Node), len(e.Host)), e.Host...)
		field = r.appendTags(r.appendLength(appendInt32(field, e.Port), noRack))
	}
	return appendOnlyTag(dst, endpointsTag, field)
}

func appendOnlyTag(dst []byte, tag byte, field []byte) []byte {
	return append(binary.AppendUvarint(append(dst, 1, tag), uint64(len(field))), field...)
}

// appendLength takes -1 for null.
func (r *splicedResponse) appendLength(dst []byte, length int) []byte {
	if r.IsFlexible() {
		return binary.AppendUvarint(dst, uint64(length+1))
	}
	return appendInt32(dst, int32(length))
}

func (r *splicedResponse) appendTags(dst []byte) []byte {
	if r.IsFlexible() {
		return append(dst, 0) // no tagged fields
	}
	return dst
}

func appendInt16(dst []byte, v int16) []byte { return binary.BigEndian.AppendUint16(dst, uint16(v)) }
func appendInt32(dst []byte, v int32) []byte { return binary.BigEndian.AppendUint32(dst, uint32(v)) }
func appendInt64(dst []byte, v int64) []byte { return binary.BigEndian.AppendUint64(dst, uint64(v)) }

package group

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/engine/core"
)

// The versions of the records of __consumer_offsets. Kafka 4.1 began to write
// version 4 of an offset's value, which many lag monitors cannot read.
const (
	offsetKeyVersion, offsetValueVersion = 1, 3
	groupKeyVersion, groupValueVersion   = 2, 3
)

const (
	offsetsPerPage = 2000
	groupsPerPage  = 200
	// maxGroupRecordBytes is well within what a batch can hold.
	maxGroupRecordBytes = 16 << 20
)

// records is the [broker.OffsetsSource]: the offsets of all groups, whichever node coordinates
// them, and the members of the classic ones, in Kafka's encoding.
func (c *Coordinator) records(ctx context.Context, visit func([]core.Record) error) error {
	err := eachPage(ctx, groupsPerPage, c.store.ClassicGroups, func(g Stored) string { return g.ID }, groupRecord, visit)
	if err != nil {
		return err
	}
	return eachPage(ctx, offsetsPerPage, c.store.Commits, func(o Committed) CommitKey { return CommitKey{o.GroupID, o.Stream} }, offsetRecord, visit)
}

// eachPage reads a table in pages, with one more row each time to tell where the next begins.
func eachPage[Row any, Key comparable](
	ctx context.Context, length int, read func(ctx context.Context, from Key, limit int) ([]Row, error),
	keyOf func(Row) Key, encode func(Row) core.Record, visit func([]core.Record) error,
) error {
	for from := *new(Key); ; {
		reading, cancel := context.WithTimeout(ctx, storeTimeout)
		rows, err := read(reading, from, length+1)
		if cancel(); err != nil {
			return publicError(err)
		}
		records := make([]core.Record, min(len(rows), length))
		for i := range records {
			records[i] = encode(rows[i])
		}
		if err := visit(records); err != nil || len(rows) <= length {
			return err
		}
		from = keyOf(rows[length])
	}
}

func offsetRecord(o Committed) core.Record {
	key := kmsg.OffsetCommitKey{Version: offsetKeyVersion, Group: o.GroupID, Topic: o.Topic, Partition: o.Partition}
	value := kmsg.OffsetCommitValue{
		Version: offsetValueVersion, Offset: o.Offset.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: o.Metadata, CommitTimestamp: o.Millis,
	}
	return core.Record{Timestamp: o.Millis, Key: key.AppendTo(nil), Value: value.AppendTo(nil)}
}

// groupRecord has no value during a rebalance, as Kafka writes a group only once that has ended.
func groupRecord(g Stored) core.Record {
	key := kmsg.GroupMetadataKey{Version: groupKeyVersion, Group: g.ID}
	record := core.Record{Timestamp: g.Millis, Key: key.AppendTo(nil)}
	if g.State != classic.Stable && g.State != classic.Empty {
		return record
	}
	value := kmsg.GroupMetadataValue{
		Version: groupValueVersion, ProtocolType: g.ProtocolType, Generation: g.Generation,
		Protocol: nullIfEmpty(g.Protocol), Leader: nullIfEmpty(string(g.Leader)), CurrentStateTimestamp: g.Millis,
	}
	for _, m := range g.Members {
		member := kmsg.GroupMetadataValueMember{
			MemberID: string(m.ID), InstanceID: nullIfEmpty(m.InstanceID), ClientID: m.ClientID, ClientHost: "/" + m.ClientHost,
			RebalanceTimeoutMillis: int32(m.RebalanceTimeout / time.Millisecond), SessionTimeoutMillis: int32(m.SessionTimeout / time.Millisecond),
			Assignment: m.Assignment,
		}
		for _, p := range m.Protocols {
			member.Subscription = p.Metadata
		}
		value.Members = append(value.Members, member)
	}
	if record.Value = value.AppendTo(nil); len(record.Value) > maxGroupRecordBytes {
		record.Value = nil
	}
	return record
}

func nullIfEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

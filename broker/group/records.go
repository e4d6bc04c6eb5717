package group

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/engine/core"
)

const (
	// The versions of the records of __consumer_offsets. Kafka 4.1 began to write version 4 of an offset's value, which
	// many lag monitors cannot read.
	offsetKeyVersion, offsetValueVersion = 1, 3
	groupKeyVersion, groupValueVersion   = 2, 3

	offsetsPerPage, groupsPerPage = 2000, 200
	maxGroupRecordBytes           = 16 << 20 // well within what a batch can hold
)

// offsetsSource supplies the records of __consumer_offsets, in Kafka's encoding: the members of the classic groups and
// the offsets of all groups, whichever node coordinates them.
func offsetsSource(store Store) broker.OffsetsSource {
	return func(ctx context.Context, visit func([]core.Record) error) error {
		groupKey := func(g Stored) string { return g.ID }
		if err := visitRecords(ctx, groupsPerPage, store.ClassicGroups, groupKey, groupRecord, visit); err != nil {
			return err
		}
		commitKey := func(o Committed) CommitKey { return CommitKey{o.GroupID, o.Stream} }
		return visitRecords(ctx, offsetsPerPage, store.Commits, commitKey, offsetRecord, visit)
	}
}

// visitRecords passes visit each page of a listing, encoded as records.
func visitRecords[Row, Key any](
	ctx context.Context, length int, read func(context.Context, Key, int) ([]Row, error),
	keyOf func(Row) Key, encode func(Row) core.Record, visit func([]core.Record) error,
) error {
	readInTime := func(ctx context.Context, from Key, limit int) ([]Row, error) {
		ctx, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		return read(ctx, from, limit)
	}
	for rows, err := range pages(ctx, length, *new(Key), readInTime, keyOf) {
		if err != nil {
			return publicError(err)
		}
		records := make([]core.Record, len(rows))
		for i, row := range rows {
			records[i] = encode(row)
		}
		if err := visit(records); err != nil {
			return err
		}
	}
	return nil
}

func offsetRecord(o Committed) core.Record {
	key := kmsg.OffsetCommitKey{Version: offsetKeyVersion, Group: o.GroupID, Topic: o.Topic, Partition: o.Partition}
	value := kmsg.OffsetCommitValue{
		Version: offsetValueVersion, Offset: o.Offset.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: o.Metadata, CommitTimestamp: o.Millis,
	}
	return core.Record{Timestamp: o.Millis, Key: key.AppendTo(nil), Value: value.AppendTo(nil)}
}

// groupRecord has no value during a rebalance, as Kafka writes a group only when its rebalance has ended.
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
	if encoded := value.AppendTo(nil); len(encoded) <= maxGroupRecordBytes {
		record.Value = encoded
	}
	return record
}

func nullIfEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

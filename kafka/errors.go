package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

// errorTable is the only place where Pico's errors become Kafka's. The first row
// that matches counts. What has no row is a fault of the node's, and gets the
// code of [tryAgain]: never -1, after which clients give up or duplicate.
var errorTable = []struct {
	err  error
	code *kerr.Error
}{
	{core.ErrUnknownOutcome, kerr.RequestTimedOut},
	{core.ErrNotOwner, kerr.NotLeaderForPartition},
	{core.ErrNotFound, kerr.UnknownTopicOrPartition},
	{core.ErrOutOfRange, kerr.OffsetOutOfRange},
	{core.ErrMismatch, kerr.OffsetOutOfRange},
	{core.ErrInvalid, kerr.InvalidRecord},
	{core.ErrClosed, kerr.PolicyViolation},
	{core.ErrSequence, kerr.OutOfOrderSequenceNumber},
	{core.ErrStaleProducer, kerr.InvalidProducerEpoch},
	{core.ErrTransaction, kerr.InvalidTxnState},

	{batch.ErrCorrupt, kerr.CorruptMessage},
	{batch.ErrTimestamp, kerr.InvalidTimestamp},
	{batch.ErrInvalid, kerr.InvalidRecord},
	{batch.ErrTooLarge, kerr.MessageTooLarge},

	{topic.ErrInvalidName, kerr.InvalidTopicException},
	{topic.ErrInvalidPartitions, kerr.InvalidPartitions},
	{config.ErrInvalid, kerr.InvalidConfig},

	{broker.ErrNoTopic, kerr.UnknownTopicOrPartition},
	{broker.ErrNoPartition, kerr.UnknownTopicOrPartition},
	{broker.ErrTopicExists, kerr.TopicAlreadyExists},
	{broker.ErrInternalTopic, kerr.InvalidTopicException},
	{broker.ErrCompacted, kerr.PolicyViolation},
	{broker.ErrMirroring, kerr.PolicyViolation},
	{broker.ErrNotMirroring, kerr.PolicyViolation},
	{broker.ErrBatchTooLarge, kerr.MessageTooLarge},

	{auth.ErrUnauthenticated, kerr.SaslAuthenticationFailed},
	{auth.ErrAuthOff, kerr.SecurityDisabled},
	{auth.ErrInvalid, kerr.InvalidRequest},
	{auth.ErrLimit, kerr.PolicyViolation},
	{auth.ErrNotFound, kerr.ResourceNotFound},
	{auth.ErrMechanism, kerr.UnsupportedSaslMechanism},
	{auth.ErrUnacceptable, kerr.UnacceptableCredential},
	{auth.ErrDuplicateUser, kerr.DuplicateResource},

	{txn.ErrInvalidID, kerr.InvalidRequest},
	{txn.ErrTimeout, kerr.InvalidTransactionTimeout},
	{txn.ErrUnknownID, kerr.TransactionalIDNotFound},
	{txn.ErrOtherProducer, kerr.InvalidProducerIDMapping},
	{txn.ErrFenced, kerr.ProducerFenced},
	{txn.ErrEnding, kerr.ConcurrentTransactions},
	{txn.ErrState, kerr.InvalidTxnState},
	{txn.ErrNotIncluded, kerr.TransactionAbortable},
	{txn.ErrTooLarge, kerr.PolicyViolation},

	{group.ErrNotCoordinator, kerr.NotCoordinator},
	{group.ErrInvalidID, kerr.InvalidGroupID},
	{group.ErrNoGroup, kerr.GroupIDNotFound},
	{group.ErrOtherType, kerr.GroupIDNotFound},
	{group.ErrNotEmpty, kerr.NonEmptyGroup},
	{group.ErrSubscribed, kerr.GroupSubscribedToTopic},
	{group.ErrOverLimit, kerr.InvalidRequest},
	{group.ErrMetadataTooLarge, kerr.OffsetMetadataTooLarge},

	{classic.ErrUnknownMember, kerr.UnknownMemberID},
	{classic.ErrMemberIDRequired, kerr.MemberIDRequired},
	{classic.ErrFencedInstance, kerr.FencedInstanceID},
	{classic.ErrIllegalGeneration, kerr.IllegalGeneration},
	{classic.ErrRebalancing, kerr.RebalanceInProgress},
	{classic.ErrInconsistentProtocol, kerr.InconsistentGroupProtocol},
	{classic.ErrInvalidSessionTimeout, kerr.InvalidSessionTimeout},
	{classic.ErrGroupFull, kerr.GroupMaxSizeReached},

	{consumer.ErrFencedEpoch, kerr.FencedMemberEpoch},
	{consumer.ErrStaleEpoch, kerr.StaleMemberEpoch},
	{consumer.ErrUnreleasedInstance, kerr.UnreleasedInstanceID},
	{consumer.ErrUnknownAssignor, kerr.UnsupportedAssignor},
	{consumer.ErrInvalidPattern, kerr.InvalidRegularExpression},
	{consumer.ErrOldVersion, kerr.UnsupportedVersion},
	{consumer.ErrCannotUpgrade, kerr.GroupIDNotFound},
}

// denials has the code for an [auth.Denied], by what was asked for.
var denials = map[auth.Kind]*kerr.Error{
	auth.KindTopic: kerr.TopicAuthorizationFailed, auth.KindGroup: kerr.GroupAuthorizationFailed,
	auth.KindCluster: kerr.ClusterAuthorizationFailed, auth.KindTransactionalID: kerr.TransactionalIDAuthorizationFailed,
}

// tryAgain is the code on which every client repeats a request of that API.
func tryAgain(key kmsg.Key) *kerr.Error {
	switch key {
	case kmsg.Produce:
		return kerr.NotEnoughReplicas // which also tells that nothing was written
	case kmsg.Fetch, kmsg.ListOffsets, kmsg.OffsetForLeaderEpoch, kmsg.DeleteRecords, kmsg.DescribeLogDirs, kmsg.AlterReplicaLogDirs, kmsg.DescribeProducers:
		return kerr.KafkaStorageError
	case kmsg.Metadata, kmsg.DescribeTopicPartitions:
		return kerr.LeaderNotAvailable
	case kmsg.CreateTopics, kmsg.DeleteTopics, kmsg.CreatePartitions, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs, kmsg.DescribeConfigs,
		kmsg.ListConfigResources, kmsg.ElectLeaders, kmsg.WriteTxnMarkers, kmsg.CreateACLs, kmsg.DeleteACLs, kmsg.AlterUserSCRAMCredentials, kmsg.AlterClientQuotas,
		kmsg.AlterPartitionAssignments, kmsg.DescribeQuorum:
		return kerr.RequestTimedOut // which also tells that it may have been done
	default:
		return kerr.CoordinatorNotAvailable
	}
}

// refusal is the breach of a rule that only Kafka's protocol has.
type refusal struct {
	code    *kerr.Error
	message string
}

func (r *refusal) Error() string { return r.message }

// listedError is Kafka's error for err, or nil if err is a fault of the node's.
func listedError(err error) *kerr.Error {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused.code
	}
	if denied, ok := errors.AsType[*auth.Denied](err); ok {
		return denials[denied.Kind]
	}
	// Stored bytes that cannot be decoded are not the client's doing.
	if errors.Is(err, core.ErrDamaged) {
		return nil
	}
	for _, row := range errorTable {
		if errors.Is(err, row.err) {
			return row.code
		}
	}
	return nil
}

// errorCode is the code that reports err in a response of that API: 0 for nil.
// It logs the node's own faults, whose details no client is told.
func (c *conn) errorCode(key kmsg.Key, err error) int16 {
	if err == nil {
		return 0
	}
	if errors.Is(err, auth.ErrDenied) && c.denials.Allow() {
		c.logger.Info("refused a Kafka request", "client", c.socket.RemoteAddr(), "api", key.Name(), "error", err)
	}
	listed := listedError(err)
	if listed == nil && c.listening.Err() == nil {
		c.complain(slog.LevelWarn, "a Kafka request failed, and its client will try again", fmt.Errorf("%s: %w", key.Name(), err))
	}
	return c.counted(key, cmp.Or(listed, tryAgain(key)))
}

// counted is [conn.errorCode] for a code that stands for no error of Pico's.
func (c *conn) counted(key kmsg.Key, code *kerr.Error) int16 {
	c.metrics.Kafka.CountError(key.Name(), code.Message)
	return code.Code
}

// errorMessage goes with [conn.errorCode], in the responses that have room.
func errorMessage(err error) *string {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, core.ErrUnknownOutcome):
		return new("the storage has not confirmed the write, which may still take effect")
	case listedError(err) == nil:
		return new("the storage is unavailable; the server's log says why")
	default:
		return new(fmt.Sprintf("%.1000s", err))
	}
}

// eachOr is the errors of a call's parts, or if the whole has failed that error for each.
func eachOr(errs []error, whole error, parts int) []error {
	if whole != nil {
		return slices.Repeat([]error{whole}, parts)
	}
	return errs
}

// Package codes turns Pico's errors into Kafka's error codes and messages. The handler packages share it.
// It imports the layers below only for their errors.
package codes

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/group/classic"
	"github.com/pico/pico/broker/group/consumer"
	"github.com/pico/pico/broker/produce"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
	"github.com/pico/pico/kafka/internal/wire"
)

// table is the only place where Pico's errors become Kafka's. The first row that matches is used. An error with
// no row is a failure of the node, and gets the route's retry code. It never gets UNKNOWN_SERVER_ERROR, after
// which clients give up or write duplicates.
var table = []struct {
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

	{produce.ErrHeldBack, kerr.NotEnoughReplicas},
	{produce.ErrUnknownProducer, kerr.NotEnoughReplicas},
	{produce.ErrNoTransactionalID, kerr.TransactionalIDAuthorizationFailed},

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

// denials has the code for an [auth.Denied], by the kind of resource.
var denials = map[auth.Kind]*kerr.Error{
	auth.KindTopic: kerr.TopicAuthorizationFailed, auth.KindGroup: kerr.GroupAuthorizationFailed,
	auth.KindCluster: kerr.ClusterAuthorizationFailed, auth.KindTransactionalID: kerr.TransactionalIDAuthorizationFailed,
}

// ErrResponseTooLarge is for a small request that asks for the same large thing too many times.
var ErrResponseTooLarge = New(kerr.InvalidRequest, "the response would be too large")

type protocolError struct {
	code    *kerr.Error
	message string
}

func (e *protocolError) Error() string { return e.message }

// New returns an error that carries its own code. It is for rules that only Kafka's protocol has.
func New(code *kerr.Error, message string) error { return &protocolError{code, message} }

// Listed returns Kafka's error for err, or nil if err is a failure of the node.
func Listed(err error) *kerr.Error {
	if own, ok := errors.AsType[*protocolError](err); ok {
		return own.code
	}
	if denied, ok := errors.AsType[*auth.Denied](err); ok {
		return denials[denied.Kind]
	}
	if errors.Is(err, core.ErrDamaged) { // it may wrap a batch error, but damaged stored bytes are not the client's fault
		return nil
	}
	for _, row := range table {
		if errors.Is(err, row.err) {
			return row.code
		}
	}
	return nil
}

// Of returns the code that reports err in a call's response, or 0 for nil, and counts it in the metrics.
// It logs denials, and failures of the node, whose details no client is told.
func Of(c *wire.Call, err error) int16 {
	if err == nil {
		return 0
	}
	if errors.Is(err, auth.ErrDenied) {
		c.LogDenial(err)
	}
	listed := Listed(err)
	if listed == nil && c.Listening().Err() == nil {
		c.Log(slog.LevelWarn, "a Kafka request failed, and its client will try again", fmt.Errorf("%s: %w", c.Key.Name(), err))
	}
	return c.Count(cmp.Or(listed, c.RetryCode()))
}

// Message returns the text that goes with err's code, or nil for nil.
func Message(err error) *string {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, core.ErrUnknownOutcome):
		return new("the storage has not confirmed the write, which may still take effect")
	case Listed(err) == nil:
		return new("the storage is unavailable; the server's log says why")
	default:
		return new(fmt.Sprintf("%.1000s", err))
	}
}

// WithMessage returns both [Of] and [Message].
func WithMessage(c *wire.Call, err error) (int16, *string) { return Of(c, err), Message(err) }

// Retriable reports whether a producer sends its batch again after it is told of err.
func Retriable(err error) bool {
	listed := Listed(err)
	return listed == nil || listed.Retriable || errors.Is(listed, kerr.ConcurrentTransactions)
}

// ForTransactionalWrite recodes the coordinator's refusal of records or offsets, as Kafka does when it passes one on.
func ForTransactionalWrite(err error, knowsAbortable bool) error {
	switch {
	case errors.Is(err, txn.ErrFenced):
		return New(kerr.InvalidProducerEpoch, err.Error())
	case errors.Is(err, txn.ErrNotIncluded) && !knowsAbortable:
		return New(kerr.InvalidTxnState, err.Error())
	}
	return err
}

// EachOr returns the errors of a request's parts. If the whole request failed, it returns that error for each part.
func EachOr(errs []error, whole error, parts int) []error {
	if whole != nil {
		return slices.Repeat([]error{whole}, parts)
	}
	return errs
}

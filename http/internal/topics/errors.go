package topics

import (
	"errors"
	"log/slog"
	"net/http"
	"strings"

	"golang.org/x/time/rate"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/http/internal/proxy"
	"github.com/pico/pico/http/internal/web"
	"github.com/pico/pico/internal/batch"
)

// This package's own errors. The broker's errors pass through it unchanged.
var (
	ErrConflict = errors.New("the topic exists with other settings")
	// ErrRecreated means that a reader's position is in an earlier topic of the same name.
	ErrRecreated = errors.New("the topic has been deleted and recreated")

	errTrimmed        = errors.New("the records have been trimmed")
	errSequenceReused = errors.New("the producer has already stored a different request with this sequence")
	errSequenceTooOld = errors.New(
		"the producer has already stored a request with this sequence, whose records are gone or too far back to compare")
	errPartitionChanged = errors.New("the topic has gained partitions, and this request may already be in its former partition")
)

// endError is an error whose response also tells the client where the partition ends.
type endError struct {
	error
	end int64
}

func (e endError) Unwrap() error { return e.error }

func pastEnd(offset, end int64) error {
	return endError{web.BadRequest("%d is past the end of the partition, which is at %d", offset, end), end}
}

// errorTable serves both dialects. An unknown outcome comes first, because every other row means "not written".
var errorTable = web.ErrorTable{
	web.Row(http.StatusGatewayTimeout, "timeout", core.ErrUnknownOutcome),
	web.Row(http.StatusInternalServerError, "durability", core.ErrDamaged),
	web.Row(http.StatusServiceUnavailable, "unavailable", core.ErrUnavailable, core.ErrNotOwner, web.ErrBusy),
	web.Row(http.StatusMisdirectedRequest, "unavailable", proxy.ErrMisdirected),
	web.Row(http.StatusBadRequest, "bad_request", web.ErrBadRequest, topic.ErrInvalidName, topic.ErrInvalidPartitions, config.ErrInvalid,
		core.ErrOutOfRange, batch.ErrInvalid, core.ErrInvalid),
	web.Row(http.StatusUnauthorized, "unauthenticated", auth.ErrUnauthenticated),
	web.Row(http.StatusForbidden, "permission_denied", auth.ErrDenied, web.ErrHost, web.ErrCrossOrigin, broker.ErrInternalTopic),
	web.Row(http.StatusForbidden, "fenced", core.ErrStaleProducer),
	web.Row(http.StatusNotFound, "not_found", broker.ErrNoTopic, core.ErrNotFound),
	web.Row(http.StatusMethodNotAllowed, "method_not_allowed", web.ErrMethod),
	web.Row(http.StatusRequestTimeout, "too_slow", web.ErrTooSlow),
	web.Row(http.StatusConflict, "conflict", ErrConflict, broker.ErrMirroring, broker.ErrCompacted, core.ErrOrder),
	web.Row(http.StatusConflict, "closed", core.ErrClosed),
	web.Row(http.StatusConflict, "sequence_gap", core.ErrSequence),
	web.Row(http.StatusConflict, "sequence_reused", errSequenceReused),
	web.Row(http.StatusConflict, "sequence_too_old", errSequenceTooOld),
	web.Row(http.StatusConflict, "partition_changed", errPartitionChanged),
	web.Row(http.StatusGone, "recreated", ErrRecreated),
	web.Row(http.StatusGone, "gone", errTrimmed),
	web.Row(http.StatusPreconditionFailed, "match_failed", core.ErrMismatch),
	web.Row(http.StatusRequestEntityTooLarge, "too_large", web.ErrTooLarge, broker.ErrBatchTooLarge),
	web.Row(http.StatusNotImplemented, "not_implemented", web.ErrNotImplemented),
}

// userWording rewords the engine's errors, which call a partition a stream.
var userWording = strings.NewReplacer(
	core.ErrClosed.Error(), "the partition is closed",
	core.ErrMismatch.Error(), "the partition ends at a different offset",
	core.ErrNotOwner.Error(), "this node does not own the partition",
)

type errorBody struct {
	Error   string `json:"error"`
	Message string `json:"message"`
	NextSeq *int64 `json:"next_seq,omitempty"`
}

// Errors turns errors into responses, and logs those that are the node's fault.
type Errors struct {
	guard    *auth.Guard
	logger   *slog.Logger
	warnings rate.Sometimes
}

// Handle adapts a handler that returns an error.
func (e *Errors) Handle(serve func(http.ResponseWriter, *http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := serve(w, r); err != nil {
			e.Fail(w, r, err)
		}
	})
}

// Fail responds to a request with an error.
func (e *Errors) Fail(w http.ResponseWriter, r *http.Request, err error) {
	who := web.Caller(e.guard, r)
	if who.Ended() && r.Method == http.MethodGet || who.Anonymous() && errors.Is(err, auth.ErrDenied) {
		err = auth.ErrUnauthenticated
	}
	status, code, found := errorTable.Find(err)
	if !found {
		status, code = http.StatusInternalServerError, "internal"
	}
	body := errorBody{Error: code, Message: userWording.Replace(err.Error())}
	if status >= http.StatusInternalServerError && status != http.StatusNotImplemented {
		body.Message = e.FaultMessage(who, err)
	}
	if withEnd, ok := errors.AsType[endError](err); ok {
		body.NextSeq = &withEnd.end
	}
	switch status {
	case http.StatusUnauthorized:
		web.Challenge(w)
		body.Message += "; send a token as Authorization: Bearer TOKEN"
	case http.StatusNotFound:
		body.Message = "no such topic"
		if r.Method != http.MethodDelete {
			body.Message += "; create it with PUT " + strings.TrimPrefix(r.URL.EscapedPath(), "/_streams")
		}
	case http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		w.Header().Set("Retry-After", "1")
	case http.StatusInternalServerError:
		logFailure(e.logger, r, err)
	}
	web.SendJSON(w, status, body)
}

func logFailure(logger *slog.Logger, r *http.Request, err error) {
	logger.Error("an HTTP request failed", "method", r.Method, "path", r.URL.Path, "error", err)
}

// FaultMessage returns what to tell a client about a failure inside the node. The error may name a database user, a
// bucket or an address, so only a caller who may describe the cluster gets it. For other callers it goes to the log.
func (e *Errors) FaultMessage(who auth.Principal, err error) string {
	if errors.Is(err, web.ErrBusy) || who.May(auth.Describe, auth.Cluster()) {
		return auth.WithoutSecrets(userWording.Replace(err.Error()))
	}
	e.warnings.Do(func() { e.logger.Warn("An HTTP request failed", "error", err) })
	for _, kind := range []error{core.ErrUnknownOutcome, core.ErrDamaged} {
		if errors.Is(err, kind) {
			return kind.Error() + "; the node's log says why"
		}
	}
	return core.ErrUnavailable.Error() + "; the node's log says why"
}

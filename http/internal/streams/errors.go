package streams

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/config"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/batch"
)

// Errors of this package's own. Those of the broker pass through it.
var (
	// ErrBadRequest means that the request is malformed.
	ErrBadRequest = errors.New("bad request")
	// ErrCrossOrigin means that a page of an origin that is not allowed asked for a change.
	ErrCrossOrigin = errors.New("a web page from another origin may not change topics; see --cors-origin")
	// ErrHost means that a request names a host that could be a web page's, rebound to this node.
	ErrHost = errors.New("this node asks for no credentials, so it answers only to its own host names; add this one with --allowed-host")
	// ErrBusy means that the node has as many connections or reads as it may.
	ErrBusy = errors.New("the node has reached its --max-connections")
	// ErrMethod means that the path does not take the method.
	ErrMethod = errors.New("the method is not allowed")
	// errTooLarge means that an append is over a limit.
	errTooLarge = errors.New("the append is too large")
	// errTooSlow means that the body did not arrive in time.
	errTooSlow = errors.New("the body came too slowly")
	// ErrConflict means that the request does not fit the topic's settings.
	ErrConflict = errors.New("the topic exists with other settings")
	// errTrimmed means that a read starts at records that are gone.
	errTrimmed = errors.New("the records have been trimmed")
	// ErrRecreated means that a reader's position is in an earlier topic of the same name.
	ErrRecreated = errors.New("the topic has been deleted and made again")
	// errSequenceReused means that a request has the sequence of an earlier one of its producer, and other content.
	errSequenceReused = errors.New("the producer has already stored a different request with this sequence")
	// errSequenceTooOld means that a request has the sequence of an earlier one, with which it can no longer be compared.
	errSequenceTooOld = errors.New("the producer has already stored a request with this sequence, whose records are gone or too far back to compare")
	// ErrNotImplemented means that Pico lacks a part of a dialect.
	ErrNotImplemented = errors.New("not implemented")
)

// refusal is a bad request whose message needs no preface.
type refusal struct{ error }

func (refusal) Is(target error) bool { return target == ErrBadRequest }

// BadRequest makes an error that matches [ErrBadRequest].
func BadRequest(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// endError is a refusal that is easier to act on for knowing where the partition ends.
type endError struct {
	Cause error
	End   int64
}

func (e endError) Error() string { return e.Cause.Error() }
func (e endError) Unwrap() error { return e.Cause }

func pastEnd(offset, end int64) error {
	return endError{BadRequest("%d is past the end of the stream, which is at %d", offset, end), end}
}

// errorTable is the one table of errors. The first row that matches wins, and an
// unknown outcome comes first, since every other row says "not written".
var errorTable = []struct {
	cause  error
	status int
	code   string
}{
	{core.ErrUnknownOutcome, http.StatusGatewayTimeout, "timeout"},
	{core.ErrDamaged, http.StatusInternalServerError, "durability"},
	{core.ErrUnavailable, http.StatusServiceUnavailable, "unavailable"},
	{core.ErrNotOwner, http.StatusServiceUnavailable, "unavailable"},
	{ErrBusy, http.StatusServiceUnavailable, "unavailable"},
	{errMisdirected, http.StatusMisdirectedRequest, "unavailable"},
	{ErrBadRequest, http.StatusBadRequest, "bad_request"},
	{topic.ErrInvalidName, http.StatusBadRequest, "bad_request"},
	{topic.ErrInvalidPartitions, http.StatusBadRequest, "bad_request"},
	{config.ErrInvalid, http.StatusBadRequest, "bad_request"},
	{core.ErrOutOfRange, http.StatusBadRequest, "bad_request"},
	{batch.ErrInvalid, http.StatusBadRequest, "bad_request"},
	{core.ErrInvalid, http.StatusBadRequest, "bad_request"},
	{auth.ErrUnauthenticated, http.StatusUnauthorized, "unauthenticated"},
	{auth.ErrDenied, http.StatusForbidden, "permission_denied"},
	{ErrHost, http.StatusForbidden, "permission_denied"},
	{ErrCrossOrigin, http.StatusForbidden, "permission_denied"},
	{broker.ErrInternalTopic, http.StatusForbidden, "permission_denied"},
	{core.ErrStaleProducer, http.StatusForbidden, "fenced"},
	{broker.ErrNoTopic, http.StatusNotFound, "not_found"},
	{core.ErrNotFound, http.StatusNotFound, "not_found"},
	{ErrMethod, http.StatusMethodNotAllowed, "method_not_allowed"},
	{errTooSlow, http.StatusRequestTimeout, "too_slow"},
	{ErrConflict, http.StatusConflict, "conflict"},
	{broker.ErrMirroring, http.StatusConflict, "conflict"},
	{broker.ErrCompacted, http.StatusConflict, "conflict"},
	{core.ErrOrder, http.StatusConflict, "conflict"},
	{core.ErrClosed, http.StatusConflict, "closed"},
	{core.ErrSequence, http.StatusConflict, "sequence_gap"},
	{errSequenceReused, http.StatusConflict, "sequence_reused"},
	{errSequenceTooOld, http.StatusConflict, "sequence_too_old"},
	{ErrRecreated, http.StatusGone, "recreated"},
	{errTrimmed, http.StatusGone, "gone"},
	{core.ErrMismatch, http.StatusPreconditionFailed, "match_failed"},
	{errTooLarge, http.StatusRequestEntityTooLarge, "too_large"},
	{broker.ErrBatchTooLarge, http.StatusRequestEntityTooLarge, "too_large"},
	{ErrNotImplemented, http.StatusNotImplemented, "not_implemented"},
}

type errorBody struct {
	Error   string `json:"error"`
	Message string `json:"message"`
	NextSeq *int64 `json:"next_seq,omitempty"`
}

// Fail answers a request with an error.
func (s *Service) Fail(w http.ResponseWriter, r *http.Request, err error) {
	if who := s.Caller(r); who.Ended() && r.Method == http.MethodGet || who.Anonymous() && errors.Is(err, auth.ErrDenied) {
		err = auth.ErrUnauthenticated
	}
	status, body := http.StatusInternalServerError, errorBody{Error: "internal", Message: err.Error()}
	for _, row := range errorTable {
		if errors.Is(err, row.cause) {
			status, body.Error = row.status, row.code
			break
		}
	}
	if status >= http.StatusInternalServerError && status != http.StatusNotImplemented {
		body.Message = s.FaultMessage(s.Caller(r), err)
	}
	if withEnd, ok := errors.AsType[endError](err); ok {
		body.NextSeq = &withEnd.End
	}
	switch status {
	case http.StatusUnauthorized:
		Challenge(w)
		body.Message += "; send a token as Authorization: Bearer TOKEN"
	case http.StatusNotFound:
		body.Message = "no such topic"
		if r.Method != http.MethodDelete {
			body.Message += "; create it with PUT " + strings.TrimPrefix(r.URL.EscapedPath(), "/_streams")
		}
	case http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		w.Header().Set("Retry-After", "1")
	case http.StatusInternalServerError:
		s.logFailure(r, err)
	}
	SendJSON(w, status, body)
}

func (s *Service) logFailure(r *http.Request, err error) {
	s.config.Logger.Error("an HTTP request failed", "method", r.Method, "path", r.URL.Path, "error", err)
}

// SendJSON answers with a small document.
func SendJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	encoder := json.NewEncoder(PacedWriter(w))
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(body) // it fails only if the client has gone
}

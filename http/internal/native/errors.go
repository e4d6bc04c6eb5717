package native

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/pico/pico/engine"
	"github.com/pico/pico/http/internal/streams"
	"github.com/pico/pico/internal/broker"
	"github.com/pico/pico/internal/topic"
)

var (
	errMethod      = errors.New("the method is not allowed")
	errCrossOrigin = errors.New("a web page from another origin may not change topics")
)

// refusal is a bad request whose message needs no preface.
type refusal struct{ error }

func (refusal) Is(target error) bool { return target == streams.ErrBadRequest }

func badRequest(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

func unsupported(format string, args ...any) error {
	return badRequest(format+" is not supported", args...)
}

// statusOf is the one table of errors. The first row that matches wins, and an
// unknown outcome comes first, since every other row says "not written".
func statusOf(err error) (status int, code string) {
	for _, row := range []struct {
		cause  error
		status int
		code   string
	}{
		{engine.ErrUnknownOutcome, http.StatusGatewayTimeout, "timeout"},
		{engine.ErrDamaged, http.StatusInternalServerError, "durability"},
		{engine.ErrUnavailable, http.StatusServiceUnavailable, "unavailable"},
		{engine.ErrNotOwner, http.StatusServiceUnavailable, "unavailable"},
		{streams.ErrBadRequest, http.StatusBadRequest, "bad_request"},
		{topic.ErrInvalidName, http.StatusBadRequest, "bad_request"},
		{engine.ErrOutOfRange, http.StatusBadRequest, "bad_request"},
		{errCrossOrigin, http.StatusForbidden, "permission_denied"},
		{broker.ErrInternalTopic, http.StatusForbidden, "permission_denied"},
		{broker.ErrNoTopic, http.StatusNotFound, "not_found"},
		{engine.ErrNotFound, http.StatusNotFound, "not_found"},
		{errMethod, http.StatusMethodNotAllowed, "method_not_allowed"},
		{streams.ErrTooSlow, http.StatusRequestTimeout, "too_slow"},
		{streams.ErrConflict, http.StatusConflict, "conflict"},
		{engine.ErrClosed, http.StatusConflict, "closed"},
		{streams.ErrTooLarge, http.StatusRequestEntityTooLarge, "too_large"},
		{broker.ErrBatchTooLarge, http.StatusRequestEntityTooLarge, "too_large"},
	} {
		if errors.Is(err, row.cause) {
			return row.status, row.code
		}
	}
	return http.StatusInternalServerError, "internal"
}

type errorBody struct {
	Error   string `json:"error"`
	Message string `json:"message"`
	NextSeq *int64 `json:"next_seq,omitempty"`
}

func (h *handler) fail(w http.ResponseWriter, r *http.Request, err error) {
	status, code := statusOf(err)
	body := errorBody{Error: code, Message: err.Error()}
	if pastEnd, ok := errors.AsType[streams.PastEndError](err); ok {
		body.NextSeq = &pastEnd.End
	}
	switch status {
	case http.StatusNotFound:
		body.Message = "no such topic"
		if r.Method != http.MethodDelete {
			body.Message += "; create it with PUT " + r.URL.EscapedPath()
		}
	case http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		w.Header().Set("Retry-After", "1")
	case http.StatusInternalServerError:
		h.logFailure(r, err)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(body) // it fails only if the client has gone
}

func (h *handler) logFailure(r *http.Request, err error) {
	h.logger.Error("an HTTP request failed", "method", r.Method, "path", r.URL.Path, "error", err)
}

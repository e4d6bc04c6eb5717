// Package web is HTTP plumbing that knows nothing of topics: the server and its limits, callers, CORS, request
// bodies, response writing, server-sent events and error responses. It may import the broker's auth package, and
// no other part of the broker.
//
// # Memory and slow clients
//
// Two invariants hold. The bytes of requests and responses are charged to a [Memory] budget, apart from one small
// buffer each. And a slow client does not decide how long another client waits for that budget.
//
// A body is charged as it arrives, so a Content-Length that is only declared costs nothing. A client counts as slow
// once the node has waited [SlowTime] in total for it. The bytes then move to a spool, which is outside the budget
// and overflows to disk, and the budget is released. If no spool has room, the request keeps its memory. A client
// that falls below a minimum pace is disconnected, so neither is held forever.
package web

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
)

// Errors that any handler may return.
var (
	ErrBadRequest     = errors.New("bad request")
	ErrMethod         = errors.New("the method is not allowed")
	ErrNotImplemented = errors.New("not implemented")
	ErrTooLarge       = errors.New("the append is too large")
	ErrTooSlow        = errors.New("the body arrived too slowly")
	ErrBusy           = errors.New("the node has reached its --max-connections")
	ErrCrossOrigin    = errors.New("a web page from another origin may not change topics; see --cors-origin")
	ErrHost           = errors.New("auth is off, so this node answers only to its own host names; add this name with --allowed-host")
)

// badRequest matches [ErrBadRequest] without adding that error's text to the message.
type badRequest struct{ error }

func (badRequest) Is(target error) bool { return target == ErrBadRequest }

// BadRequest makes an error that matches [ErrBadRequest].
func BadRequest(format string, args ...any) error { return badRequest{fmt.Errorf(format, args...)} }

// ErrorTable maps errors to a response's status and error code. The first row that matches wins.
type ErrorTable []ErrorRow

// ErrorRow is a row of an [ErrorTable].
type ErrorRow struct {
	status int
	code   string
	causes []error
}

// Row returns the row for errors that match any of the causes.
func Row(status int, code string, causes ...error) ErrorRow { return ErrorRow{status, code, causes} }

// Find returns the status and the code for err.
func (t ErrorTable) Find(err error) (status int, code string, found bool) {
	for _, row := range t {
		if slices.ContainsFunc(row.causes, func(cause error) bool { return errors.Is(err, cause) }) {
			return row.status, row.code, true
		}
	}
	return 0, "", false
}

// FailFunc responds to a request with an error.
type FailFunc func(http.ResponseWriter, *http.Request, error)

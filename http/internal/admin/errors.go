package admin

import (
	"errors"
	"net/http"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/group"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/client/adminapi"
	"github.com/pico/pico/http/internal/streams"
)

var (
	errBadRequest = errors.New("bad request")
	errStarting   = errors.New("the node is starting")
	errNoProfile  = errors.New("no such profile")
)

// errorTable leaves all else to be tried again.
var errorTable = []struct {
	cause  error
	status int
	code   string
}{
	{errBadRequest, http.StatusBadRequest, "bad_request"},
	{topic.ErrInvalidName, http.StatusBadRequest, "bad_request"},
	{auth.ErrInvalid, http.StatusBadRequest, "bad_request"},
	{auth.ErrUnauthenticated, http.StatusUnauthorized, "unauthenticated"},
	{auth.ErrDenied, http.StatusForbidden, "permission_denied"},
	{streams.ErrHost, http.StatusForbidden, "permission_denied"},
	{auth.ErrNotFound, http.StatusNotFound, "not_found"},
	{auth.ErrAuthOff, http.StatusConflict, "conflict"},
	{auth.ErrNameTaken, http.StatusConflict, "conflict"},
	{auth.ErrLimit, http.StatusConflict, "conflict"},
	{group.ErrInvalidID, http.StatusBadRequest, "bad_request"},
	{group.ErrNoGroup, http.StatusNotFound, "not_found"},
	{errNoProfile, http.StatusNotFound, "not_found"},
	{broker.ErrNoTopic, http.StatusNotFound, "not_found"},
	{cluster.ErrNoNode, http.StatusNotFound, "not_found"},
	{cluster.ErrNotUp, http.StatusConflict, "conflict"},
	{cluster.ErrAlone, http.StatusConflict, "conflict"},
}

// fail answers with an error. One that is not in the table is the node's fault, and gets the message that explain gives it.
func fail(w http.ResponseWriter, err error, explain func(error) string) {
	if errors.Is(err, auth.ErrUnauthenticated) {
		streams.Challenge(w)
	}
	for _, row := range errorTable {
		if errors.Is(err, row.cause) {
			streams.SendJSON(w, row.status, adminapi.Error{Error: row.code, Message: auth.WithoutSecrets(err.Error())})
			return
		}
	}
	w.Header().Set("Retry-After", "1")
	streams.SendJSON(w, http.StatusServiceUnavailable, adminapi.Error{Error: "unavailable", Message: explain(err)})
}

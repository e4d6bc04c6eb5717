package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/pico/pico/client"
	"github.com/pico/pico/engine/core"
)

// The exit codes other than success.
const (
	ExitFailure     = 1
	exitUsage       = 2
	exitNotFound    = 3
	exitConflict    = 4
	exitUnavailable = 5
	exitDamaged     = 6
	exitDenied      = 7
	exitInterrupted = 130
)

var (
	errInterrupted = errors.New("interrupted")
	errRecreated   = client.ErrRecreated
	errOutput      = errors.New("write the output")
)

// usageError is a mistake in the arguments that the parser could not see.
type usageError struct{ error }

func usage(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func exitCode(err error) int {
	_, misused := errors.AsType[usageError](err)
	switch status := client.Status(err); {
	case errors.Is(err, errInterrupted), errors.Is(err, context.Canceled):
		return exitInterrupted
	case misused, errors.Is(err, client.ErrNotInProtocol), status == http.StatusBadRequest, status == http.StatusMethodNotAllowed:
		return exitUsage
	case status == http.StatusNotFound, errors.Is(err, errNoProfile), errors.Is(err, errRecreated):
		return exitNotFound
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return exitDenied
	case status == http.StatusConflict:
		return exitConflict
	case errors.Is(err, core.ErrDamaged):
		return exitDamaged
	case client.Passing(err):
		return exitUnavailable
	}
	return ExitFailure
}

package server

import (
	"errors"
	"fmt"
	"log/slog"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"github.com/pico/pico/engine/core"
)

// These are all that /ready says of a failure, as anyone may ask it.
var (
	errNotServing = fmt.Errorf("%w: the database or the storage is failing; the node's log says why", core.ErrUnavailable)
	errDiskFull   = fmt.Errorf("%w: a disk is full; delete topics or other files", core.ErrUnavailable)
)

// withoutDetail logs the error of a check, which may name the database's user, a bucket or an address.
func withoutDetail(check func() error, logger *slog.Logger) func() error {
	warnings := &rate.Sometimes{Interval: 10 * time.Second}
	return func() error {
		err := check()
		if err == nil {
			return nil
		}
		warnings.Do(func() { logger.Warn("The node is not ready", "error", err) })
		if errors.Is(err, syscall.ENOSPC) {
			return errDiskFull
		}
		return errNotServing
	}
}

package streams

import (
	"errors"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
)

// FaultMessage is what a client is told of a fault of the node's. The error may name the database's
// user, a bucket or an address. Those are only for a caller who may describe the cluster, and for the log.
func (s *Service) FaultMessage(who auth.Principal, err error) string {
	if errors.Is(err, ErrBusy) || who.May(auth.Describe, auth.Cluster()) {
		return auth.WithoutSecrets(err.Error())
	}
	s.faults.Do(func() { s.config.Logger.Warn("An HTTP request failed", "error", err) })
	for _, kind := range []error{core.ErrUnknownOutcome, core.ErrDamaged} {
		if errors.Is(err, kind) {
			return kind.Error() + "; the node's log says why"
		}
	}
	return core.ErrUnavailable.Error() + "; the node's log says why"
}

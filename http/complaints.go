package http

import (
	"log"
	"log/slog"
	"strings"

	"golang.org/x/time/rate"
)

// complaints is the server's own log, in which any client can cause a line by failing a handshake.
type complaints struct {
	logger  *slog.Logger
	limiter *rate.Limiter
}

func newComplaints(logger *slog.Logger) *log.Logger {
	const perSecond, burst = 1, 10
	return log.New(complaints{logger, rate.NewLimiter(perSecond, burst)}, "", 0)
}

func (c complaints) Write(line []byte) (int, error) {
	if c.limiter.Allow() {
		c.logger.Warn("An HTTP connection failed", "error", strings.TrimSpace(string(line)))
	}
	return len(line), nil
}

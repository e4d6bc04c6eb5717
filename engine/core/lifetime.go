package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/internal/work"
)

// errFinished ends a term whose last checkpoint has committed.
var errFinished = errors.New("the engine has closed")

// A lifetime is what all the parts of a term share: which log it has, and whether it has ended.
type lifetime struct {
	log     int64
	catalog catalog.Catalog
	retrier *work.Retrier

	// ctx and end are set when the term begins to serve. Any part may end the term.
	ctx     context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup
}

// start runs a worker. If the worker returns an error, the term ends.
func (l *lifetime) start(worker func() error) {
	l.workers.Go(func() {
		if err := worker(); err != nil {
			l.end(err)
		}
	})
}

// join returns a context that ends when ctx does, or when the term does.
func (l *lifetime) join(ctx context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(l.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// ended returns nil while the term lasts, and afterwards the error to give its callers.
func (l *lifetime) ended() error {
	if l.ctx.Err() == nil {
		return nil
	}
	cause := context.Cause(l.ctx)
	if errors.Is(cause, ErrFenced) || errors.Is(cause, errFinished) || errors.Is(cause, context.Canceled) {
		return fmt.Errorf("%w: %w", ErrNotOwner, cause)
	}
	return work.Unavailable(cause)
}

// checkLive asks the catalog whether the log has been taken over, and if so ends the term.
func (l *lifetime) checkLive(ctx context.Context) error {
	logs, err := l.catalog.Logs(ctx)
	if err != nil {
		return work.Unavailable(err)
	}
	if !slices.ContainsFunc(logs, func(row catalog.Log) bool { return row.Number == l.log && row.State == catalog.LogLive }) {
		l.end(ErrFenced)
	}
	return l.ended()
}

// outOfRange refuses an offset. A consumer that gets this error gives up its position, and an owner that has been
// replaced without noticing does not know the true end. So an offset past the end is refused only if the log is still live.
func (l *lifetime) outOfRange(ctx context.Context, offset int64, info StreamInfo) error {
	if offset > info.End {
		if err := l.checkLive(ctx); err != nil {
			return err
		}
	}
	return fmt.Errorf("%w: %d is not from %d to %d", ErrOutOfRange, offset, info.Start, info.End)
}

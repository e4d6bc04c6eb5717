package streams

import (
	"bufio"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/engine/core"
)

// Poll is [Partition.Read], but waits for a record until the long poll's timeout.
func (p Partition) Poll(ctx context.Context, want Range) (*Page, error) {
	waiting, cancel := p.service.waitingFor(ctx, p.service.config.LongPollTimeout)
	defer cancel()
	page, err := p.readNext(ctx, waiting, want)
	if ended := context.Cause(ctx); errors.Is(ended, auth.ErrUnauthenticated) {
		if err == nil {
			page.Release()
		}
		return nil, ended
	}
	return page, err
}

// waitingFor is a context for waits alone: a read that has begun goes on without it.
func (s *Service) waitingFor(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	waiting, cancel := context.WithTimeout(ctx, limit)
	stop := context.AfterFunc(s.serving, cancel)
	return waiting, func() {
		stop()
		cancel()
	}
}

// readNext returns a page with no records only at a final end, or once waiting is over.
func (p Partition) readNext(ctx, waiting context.Context, want Range) (*Page, error) {
	for {
		page, err := p.Read(ctx, want)
		if err != nil || page.Count > 0 || page.Final() {
			return page, err
		}
		page.Release()
		if want.From = page.Next; !p.await(waiting, want.From) {
			return page, nil
		}
	}
}

// await reports whether it is worth reading again from an offset. That read meets
// any error for itself.
func (p Partition) await(waiting context.Context, from int64) bool {
	changed := make(chan struct{}, 1)
	if stop, err := p.handle.Watch(waiting, changed); err == nil {
		defer stop()
		if info, err := p.handle.Stat(waiting); err == nil && info.Stable <= from && (!info.Closed || info.End > from) {
			patience := time.NewTimer(p.handle.MaxReadWait(time.Hour))
			defer patience.Stop()
			select {
			case <-changed:
			case <-patience.C:
			case <-waiting.Done():
			}
		}
	}
	return waiting.Err() == nil
}

// Follow answers with server-sent events, which write makes of each page from the
// first, and releases them all. It ends at a final end, after the longest that such
// a response may last, or at an error, which the client meets when it comes back.
func (p Partition) Follow(w http.ResponseWriter, r *http.Request, page *Page, want Range, write func(*bufio.Writer, *Page) error) {
	waiting, cancel := p.service.waitingFor(r.Context(), p.service.config.SSEMaxDuration)
	defer cancel()
	if SetEventHeaders(w); r.Method == http.MethodHead {
		page.Release()
		return
	}
	for {
		if err := p.service.sendEvents(w, page, write); err != nil {
			p.service.breakOff(r, err)
		}
		if want.From = page.Next; page.Final() || waiting.Err() != nil {
			return
		}
		var err error
		if page, err = p.readNext(r.Context(), waiting, want); errors.Is(err, core.ErrDamaged) {
			p.service.breakOff(r, err)
		}
		if err != nil || page.Count == 0 && !page.Final() {
			return
		}
	}
}

// SetEventHeaders begins a response of server-sent events.
func SetEventHeaders(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-cache, no-store")
	w.Header().Set("X-Accel-Buffering", "no") // or nginx holds the events back
}

func (s *Service) sendEvents(w http.ResponseWriter, page *Page, write func(*bufio.Writer, *Page) error) error {
	control := http.NewResponseController(w)
	if err := s.deliver(PacedWriter(w), page, write); err != nil {
		return err
	}
	// The wait for the next record is not the client's fault.
	return errors.Join(control.Flush(), control.SetWriteDeadline(time.Time{}))
}

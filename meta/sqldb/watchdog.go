package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
)

// After a silent failover, or behind a proxy that has lost its server, a connection stays open and
// never answers. TCP cannot tell that from a slow statement, so the watchdog asks the server.
//
// When a statement has had no answer for a while, the watchdog opens a new connection and looks for
// the statement there. If the server is at work on it, the wait goes on. Otherwise the watchdog cuts the
// connection, and all the older idle connections are replaced before their next use. A cut is a
// lost connection like any other: the outcome of a commit that was under way is unknown.
//
// The server cannot vouch for a statement that is still on its way over a slow link, and the question
// itself can fail. So a call that follows soon after a cut may be silent for twice as long.
const (
	basePatience = 2 * time.Second
	// retryWindow is how soon after a cut a call counts as its retry.
	retryWindow  = 3 * time.Second
	probeTimeout = 3 * time.Second

	// backendName identifies a row of pg_stat_activity among all servers.
	backendName = `pid || ' ' || extract(epoch FROM pg_postmaster_start_time())`
)

var errHung = errors.New("the connection to the database has stopped answering")

// A watchdog looks after all the connections to one server.
type watchdog struct {
	sql    *sql.DB
	probes singleflight.Group
	// onCut, if set, is called for each connection that is cut.
	onCut func()

	mutex sync.Mutex
	// lastCut is when a connection was last cut, and lastPatience how long it had been allowed to be silent.
	lastCut      time.Time
	lastPatience time.Duration
}

// A wait is the time that a session has been expecting an answer. A nil wait records nothing.
type wait struct {
	since atomic.Pointer[time.Time]
}

func (w *wait) begin() {
	if w != nil {
		w.since.Store(new(time.Now()))
	}
}

func (w *wait) end() {
	if w != nil {
		w.since.Store(nil)
	}
}

// suspects reports whether a connection is older than the last cut.
func (d *watchdog) suspects(opened time.Time) bool {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return opened.Before(d.lastCut)
}

// patience is how long a call that begins now may go without an answer.
func (d *watchdog) patience() time.Duration {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if time.Since(d.lastCut) < retryWindow {
		return min(2*d.lastPatience, longestLoan)
	}
	return basePatience
}

// guard runs work on a session that is connected, and returns [errHung] if it had to cut the connection.
func (d *watchdog) guard(ctx context.Context, s *session, work func(*session) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	w, patience, backend := &wait{}, d.patience(), s.backend.name
	defer time.AfterFunc(basePatience, func() {
		if d.awaitHang(ctx, w, backend, patience) {
			d.mutex.Lock()
			d.lastCut, d.lastPatience = time.Now(), patience
			d.mutex.Unlock()
			if d.onCut != nil {
				d.onCut()
			}
			cancel(errHung)
		}
	}).Stop()
	s.ctx, s.wait = ctx, w
	err := work(s)
	if err != nil && errors.Is(context.Cause(ctx), errHung) {
		return errHung
	}
	return err
}

// awaitHang reports false if ctx ends first.
func (d *watchdog) awaitHang(ctx context.Context, w *wait, backend string, patience time.Duration) bool {
	for {
		pause := basePatience
		switch since := w.since.Load(); {
		case since == nil:
		case time.Since(*since) < patience:
			pause = patience - time.Since(*since)
		case !d.isAtWork(backend) && w.since.Load() == since && ctx.Err() == nil:
			return true
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return false
		}
	}
}

// isAtWork reports whether a new connection finds the backend running a statement, or just done with one.
// Callers that ask together share the connection. Only Postgres has backends to ask about.
func (d *watchdog) isAtWork(backend string) bool {
	if backend == "" {
		return false
	}
	answer, _, _ := d.probes.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		defer cancel()
		s := &session{statements: map[string]*sql.Stmt{}}
		if err := s.connect(ctx, d.sql); err != nil {
			return nil, err
		}
		defer s.abandon()
		return collect(s, scanValue[string], `
			SELECT `+backendName+` FROM pg_stat_activity WHERE usename = session_user
				AND (state = 'active' AND wait_event_type IS DISTINCT FROM 'Client' OR state_change > clock_timestamp() - INTERVAL '1 second')`)
	})
	working, _ := answer.([]string)
	return slices.Contains(working, backend)
}

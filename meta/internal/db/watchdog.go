package db

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/pico/pico/internal/retry"
	"github.com/pico/pico/meta/internal/postgres"
)

// After a silent failover, or behind a proxy that has lost its server, a connection stays open and never responds. TCP
// cannot tell that from a slow statement, so the watchdog asks the server.
//
// The watchdog does not cut a statement that the server reports it is running. A cut is like any lost connection: the
// outcome of a commit in progress is unknown.
//
// When a statement has had no response for baseTimeout, the watchdog opens a new connection and looks for the
// statement in pg_stat_activity. If it is not running, the watchdog cuts its connection, and every older idle
// connection is replaced before its next use. A statement may only be delayed on a slow link, and the probe itself can
// fail, so a call that soon follows a cut gets twice the timeout.
const (
	baseTimeout = 2 * time.Second
	// retryWindow is how soon after a cut a call counts as its retry.
	retryWindow  = 3 * time.Second
	probeTimeout = 3 * time.Second
)

// endStalledBlockers ends the sessions of nodes that have stopped between a statement and the message that commits it,
// if they block another node. No timeout of the server's runs there, so such a node would block its own takeover.
const endStalledBlockers = `
	WITH nodes AS (SELECT * FROM pg_stat_activity WHERE usename = session_user AND datname = current_database())
	SELECT pg_terminate_backend(pid) FROM nodes
	WHERE state = 'active' AND wait_event = 'ClientRead' AND query_start < clock_timestamp() - INTERVAL '3 seconds'
		AND pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM nodes WHERE wait_event_type = 'Lock')`

var errHung = errors.New("the connection to the database has stopped answering")

// A watchdog guards all the connections to one server.
type watchdog struct {
	sql    *sql.DB
	probes singleflight.Group
	// onCut, if set, is called for each connection that is cut.
	onCut func()

	mutex sync.Mutex
	// lastCut is when a connection was last cut, and lastTimeout is the timeout that it had.
	lastCut     time.Time
	lastTimeout time.Duration
}

// A wait records since when a session has expected a response. A nil wait records nothing.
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

// timeout returns how long a call that begins now may go without a response.
func (d *watchdog) timeout() time.Duration {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if time.Since(d.lastCut) < retryWindow {
		return min(2*d.lastTimeout, callTimeout)
	}
	return baseTimeout
}

// guard runs work on a session that is connected, and returns [errHung] if it had to cut the connection.
func (d *watchdog) guard(ctx context.Context, s *Session, work Work) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	w, limit, process := &wait{}, d.timeout(), s.server.Name
	defer time.AfterFunc(baseTimeout, func() {
		if d.awaitHang(ctx, w, process, limit) {
			d.mutex.Lock()
			d.lastCut, d.lastTimeout = time.Now(), limit
			d.mutex.Unlock()
			if d.onCut != nil {
				d.onCut()
			}
			cancel(errHung)
		}
	}).Stop()
	s.ctx, s.wait = ctx, w
	err := s.run(work)
	if err != nil && errors.Is(context.Cause(ctx), errHung) {
		return errHung
	}
	return err
}

// awaitHang returns true when the connection has hung, or false when ctx ends.
func (d *watchdog) awaitHang(ctx context.Context, w *wait, process string, limit time.Duration) bool {
	for {
		pause := baseTimeout
		switch since := w.since.Load(); {
		case since == nil:
		case time.Since(*since) < limit:
			pause = limit - time.Since(*since)
		case !d.isAtWork(process) && w.since.Load() == since && ctx.Err() == nil:
			return true
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return false
		}
	}
}

// isAtWork reports whether a new connection finds the server process running a statement, or just finished with one.
// Concurrent callers share the probe. The process is empty for any server but Postgres.
func (d *watchdog) isAtWork(process string) bool {
	if process == "" {
		return false
	}
	// A probe that fails finds no process at work.
	answer, _, _ := d.probes.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		defer cancel()
		s := &Session{statements: map[string]*sql.Stmt{}}
		if err := s.connect(ctx, d.sql); err != nil {
			return nil, err
		}
		defer s.abandon()
		working := Collect(s, ScanValue[string], `
			SELECT `+postgres.BackendName+` FROM pg_stat_activity WHERE usename = session_user
				AND (state = 'active' AND wait_event_type IS DISTINCT FROM 'Client' OR state_change > clock_timestamp() - INTERVAL '1 second')`)
		s.Exec(endStalledBlockers) // if this fails, the next probe tries again
		return working, nil
	})
	working, _ := answer.([]string)
	return slices.Contains(working, process)
}

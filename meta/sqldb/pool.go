package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

const (
	// longestLoan ends any call to a server, even one that the server is at work on.
	longestLoan = 2 * time.Minute
	// loanGrace lets a call whose caller has gone finish, as cutting it off costs the connection.
	loanGrace = time.Second
)

var errClosed = errors.New("the database is closed")

// A pool lends sessions, and opens each when it is first needed.
type pool struct {
	sql  *sql.DB
	idle chan *session
	// remote is set if the database is a server, whose connections can be lost.
	remote   bool
	watchdog *watchdog
}

// newPool's sessions are like the one given.
func newPool(handle *sql.DB, size int, like session) *pool {
	p := &pool{sql: handle, idle: make(chan *session, size)}
	for range size {
		like.statements = map[string]*sql.Stmt{}
		p.idle <- new(like)
	}
	return p
}

func newSQLitePool(handle *sql.DB, size int) *pool {
	return newPool(handle, size, session{now: time.Now})
}

func newRemotePool(d *watchdog, size int, like session) *pool {
	p := newPool(d.sql, size, like)
	p.remote, p.watchdog = true, d
	return p
}

func (db *DB) openRemotePools(connections int, like session) {
	d := &watchdog{sql: db.sql, onCut: func() {
		if calls := db.calls.Load(); calls != nil {
			calls.CountError("hung")
		}
	}}
	db.readers, db.confirmers, db.watchers = newRemotePool(d, connections, like), newRemotePool(d, 1, like), newRemotePool(d, 1, like)
	db.writers = db.readers
}

func (p *pool) use(ctx context.Context, work func(*session) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var s *session
	select {
	case s = <-p.idle:
	case <-ctx.Done():
		return ctx.Err()
	}
	if s == nil {
		return errClosed
	}
	defer func() { p.idle <- s }()
	if p.remote {
		return p.runRemotely(ctx, s, work)
	}
	// SQLite's statements are not interrupted: they are short, and its driver discards a
	// connection after that, which in memory is the whole database.
	if s.conn == nil {
		if err := s.connect(context.Background(), p.sql); err != nil {
			return err
		}
	}
	return work(s)
}

// runRemotely replaces a connection that is lost. It runs work again if that has had no answer at
// all, from a connection that has hung or had died while idle.
func (p *pool) runRemotely(caller context.Context, s *session, work func(*session) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(caller), longestLoan)
	defer cancel()
	defer context.AfterFunc(caller, func() { time.AfterFunc(loanGrace, cancel) })()
	for {
		if p.watchdog.suspects(s.opened) {
			s.abandon()
		}
		wasIdle := s.conn != nil
		if !wasIdle {
			if err := s.connect(ctx, p.sql); err != nil {
				return err
			}
		}
		s.answered = false
		err := p.watchdog.guard(ctx, s, work)
		if s.backend.unreplicated {
			s.abandon()
			return errNotReplicated
		}
		hung := errors.Is(err, errHung)
		if err == nil || !hung && isUsable(s.conn) {
			return err
		}
		if s.abandon(); !wasIdle && !hung || s.answered || caller.Err() != nil {
			return err
		}
	}
}

// close waits for every session to come back.
func (p *pool) close() {
	for range cap(p.idle) {
		if s := <-p.idle; p.remote {
			s.abandon()
		} else {
			s.disconnect()
		}
	}
	close(p.idle)
}

package meta

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

const (
	// longestLoan ends a call to a Postgres that has gone silent.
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
	remote bool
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

func newRemotePool(handle *sql.DB, size int, like session) *pool {
	p := newPool(handle, size, like)
	p.remote = true
	return p
}

func (db *DB) openRemotePools(connections int, like session) {
	db.readers, db.confirmers, db.watchers = newRemotePool(db.sql, connections, like), newRemotePool(db.sql, 1, like), newRemotePool(db.sql, 1, like)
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
	return p.run(context.Background(), s, work)
}

func (p *pool) run(ctx context.Context, s *session, work func(*session) error) (err error) {
	if s.ctx, s.answered = ctx, false; s.conn == nil {
		if s.conn, err = p.sql.Conn(ctx); err != nil {
			return err
		}
	}
	return work(s)
}

// runRemotely replaces a connection that is lost. If that had died while idle, it runs work again.
func (p *pool) runRemotely(caller context.Context, s *session, work func(*session) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(caller), longestLoan)
	defer cancel()
	defer context.AfterFunc(caller, func() { time.AfterFunc(loanGrace, cancel) })()
	for {
		wasIdle := s.conn != nil
		err := p.run(ctx, s, work)
		if err == nil || s.conn == nil || isUsable(s.conn) {
			return err
		}
		if s.disconnect(); !wasIdle || s.answered || caller.Err() != nil {
			return err
		}
	}
}

// close waits for every session to come back.
func (p *pool) close() {
	for range cap(p.idle) {
		(<-p.idle).disconnect()
	}
	close(p.idle)
}

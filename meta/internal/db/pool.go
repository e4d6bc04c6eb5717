package db

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"time"

	"github.com/pico/pico/meta/internal/postgres"
)

const (
	// callTimeout ends any call to a server, even one that the server is still working on.
	callTimeout = 2 * time.Minute
	// cancelGrace lets a cancelled call finish, because interrupting it would cost the connection.
	cancelGrace = time.Second
	// maxRaces is how many times a write that loses a race runs again.
	maxRaces = 5
)

var errClosed = errors.New("the database is closed")

var errNotReplicated = errors.New("the commit's wait for the synchronous standby was cancelled, so the standby may lack it")

// Pool lends sessions, and connects each one when it is first needed.
type Pool struct {
	sql  *sql.DB
	idle chan *Session
	// watchdog is nil unless the database is a server, whose connections can be lost.
	watchdog  *watchdog
	closeOnce sync.Once
}

// newPool returns a pool whose sessions are copies of like.
func newPool(handle *sql.DB, guard *watchdog, size int, like Session) *Pool {
	p := &Pool{sql: handle, watchdog: guard, idle: make(chan *Session, size)}
	for range size {
		like.statements, like.expanded = map[string]*sql.Stmt{}, map[string]string{}
		p.idle <- new(like)
	}
	return p
}

// NewPostgresPool returns a pool with a watchdog of its own, for tables that are outside the schema.
func NewPostgresPool(handle *sql.DB, size int) *Pool {
	return newPool(handle, &watchdog{sql: handle}, size, Session{Postgres: true})
}

// Use waits for a free session, and runs work on it outside a transaction.
func (p *Pool) Use(ctx context.Context, work Work) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var s *Session
	select {
	case s = <-p.idle:
	case <-ctx.Done():
		return ctx.Err()
	}
	if s == nil {
		return errClosed
	}
	defer func() { p.idle <- s }()
	if p.watchdog != nil {
		return p.runRemotely(ctx, s, work)
	}
	// SQLite's statements are never interrupted. They are short, and the driver discards an interrupted connection,
	// which would lose the whole of an in-memory database.
	if s.conn == nil {
		if err := s.connect(context.Background(), p.sql); err != nil {
			return err
		}
	}
	return s.run(work)
}

// write runs work as a transaction on a server, and runs it again if it loses a race with another transaction.
func (p *Pool) write(ctx context.Context, work Work) error {
	return p.Use(ctx, func(s *Session) {
		err := s.transact(`BEGIN`, work)
		for races := 0; postgres.LostRace(err) && races < maxRaces; races++ {
			err = s.transact(`BEGIN`, work)
		}
		s.Fail(err)
	})
}

// runRemotely replaces a lost connection. It runs work again only if work has had no response at all, and the
// connection either hung or had died while idle.
func (p *Pool) runRemotely(caller context.Context, s *Session, work Work) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(caller), callTimeout)
	defer cancel()
	defer context.AfterFunc(caller, func() { time.AfterFunc(cancelGrace, cancel) })()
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
		if s.server.Unreplicated {
			s.abandon()
			return errNotReplicated
		}
		hung := errors.Is(err, errHung)
		if err == nil || !hung && postgres.IsUsable(s.conn) {
			return err
		}
		s.abandon()
		if !wasIdle && !hung || s.answered || caller.Err() != nil {
			return err
		}
	}
}

// Close waits for every session to be returned. Later calls to Use fail.
func (p *Pool) Close() {
	p.closeOnce.Do(func() {
		for range cap(p.idle) {
			if s := <-p.idle; p.watchdog != nil {
				s.abandon()
			} else {
				s.disconnect()
			}
		}
		close(p.idle)
	})
}

package db

import (
	"context"
	"database/sql/driver"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pico/pico/meta/internal/postgres"

	"github.com/pico/pico/internal/bubbletest"
)

// A fakeServer runs statements that are durations, each for that long. Its connections hang after a failover.
type fakeServer struct {
	driver.Connector
	failovers atomic.Int64
}

type fakeConn struct {
	driver.Conn
	server    *fakeServer
	failovers int64
}

type fakeStatement struct {
	driver.Stmt
	conn  fakeConn
	takes time.Duration
}

func (s *fakeServer) Connect(context.Context) (driver.Conn, error) {
	return fakeConn{server: s, failovers: s.failovers.Load()}, nil
}

func (c fakeConn) Close() error { return nil }

func (c fakeConn) Prepare(query string) (driver.Stmt, error) {
	takes, err := time.ParseDuration(query)
	return fakeStatement{conn: c, takes: takes}, err
}

func (fakeStatement) NumInput() int { return 0 }

func (s fakeStatement) ExecContext(ctx context.Context, _ []driver.NamedValue) (driver.Result, error) {
	answer := time.After(s.takes)
	if s.conn.failovers != s.conn.server.failovers.Load() {
		answer = nil
	}
	select {
	case <-answer:
		return driver.RowsAffected(1), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func runOn(ctx context.Context, p *Pool, statements ...string) error {
	return p.Use(ctx, func(s *Session) {
		for _, statement := range statements {
			s.Exec(statement)
		}
	})
}

func TestAFailoverCostsAllThePoolsOneWait(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		server := &fakeServer{}
		db := OpenDriver(server, nil)
		defer db.Close()
		for range 5 {
			began := time.Now()
			for range postgres.DefaultConnections {
				for _, p := range []*Pool{db.confirms, db.heartbeats, db.main} {
					if err := runOn(t.Context(), p, "1ms"); err != nil {
						t.Fatal(err)
					}
				}
			}
			if took := time.Since(began); took > 3*time.Second {
				t.Fatalf("the calls took %v", took)
			}
			time.Sleep(5 * time.Second)
			server.failovers.Add(1)
		}
	})
}

func TestASlowStatementThatTheServerCannotConfirmGetsThrough(t *testing.T) {
	bubbletest.Run(t, func(t *testing.T) {
		db := OpenDriver(&fakeServer{}, nil)
		defer db.Close()
		if err := runOn(t.Context(), db.main, "25s"); err != nil {
			t.Fatal(err)
		}
		// After a first answer it is the caller that tries again.
		for attempt := 1; ; attempt++ {
			err := runOn(t.Context(), db.main, "1ms", "25s")
			if err == nil {
				break
			}
			if !errors.Is(err, errHung) || attempt == 5 {
				t.Fatalf("attempt %d: %v", attempt, err)
			}
			time.Sleep(time.Second)
		}
	})
}

package simulation

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/pico/pico/internal/retry"
)

// idleLimit is Postgres's idle_in_transaction_session_timeout, as Pico sets it.
const idleLimit = 3 * time.Second

var errConnectionLost = errors.New("the connection to the database is lost")

// A connector is the database as one process reaches it.
type connector struct{ *process }

func (connector) Driver() driver.Driver { return nil }

func (c connector) Connect(context.Context) (driver.Conn, error) {
	c.database.sessions.Add(1)
	return &session{process: c.process, failovers: c.database.failovers.Load()}, nil
}

// A session is a database connection. Faults are injected only where a transaction begins and ends, since a failure in
// between has the same effect.
type session struct {
	*process
	lost bool
	// failovers is the database's count when the session began.
	failovers int64
	// in has the open transaction, if any, and queries its SQL.
	in      *backend
	queries []string
}

func (s *session) Begin() (driver.Tx, error) { return nil, errors.ErrUnsupported }
func (s *session) Prepare(query string) (driver.Stmt, error) {
	return statement{s: s, query: query}, nil
}

func (s *session) Close() error {
	s.database.sessions.Add(-1)
	return s.rollBack()
}

func (s *session) rollBack() (err error) {
	if s.in != nil {
		err, s.in = s.in.end("ROLLBACK"), nil
	}
	return err
}

func (s *session) lose() error {
	s.lost = true
	return errors.Join(errConnectionLost, s.rollBack())
}

// travel takes a request to the server, or an answer back.
func (s *session) travel(ctx context.Context, what string) error {
	if cmp.Or(retry.Sleep(ctx, s.dice.upTo(2*time.Millisecond)), s.step(what)) != nil {
		return s.lose()
	}
	destroyed := s.database.destroyed.Load()
	if destroyed && !s.database.silent.Load() {
		return s.lose()
	}
	if destroyed || s.failovers < s.database.failovers.Load() {
		select {
		case <-ctx.Done():
		case <-s.alive.Done():
		}
		return s.lose()
	}
	if left := s.outageLeft(noDatabase); left > 0 {
		_ = retry.Sleep(ctx, s.dice.upTo(left))
		return s.lose()
	}
	return nil
}

func (s *session) run(ctx context.Context, c call) (*answer, error) {
	done := &answer{Result: driver.RowsAffected(0)}
	switch verb := strings.TrimSpace(c.query); {
	case s.lost:
		return nil, errConnectionLost
	case verb == "ROLLBACK" || verb == "COMMIT" && s.in == s.database.reader:
		return done, s.rollBack()
	case verb == "COMMIT":
		return done, s.commit(ctx)
	case s.in != nil:
		if !slices.Contains(s.queries, c.query) {
			s.queries = append(s.queries, c.query)
		}
		return s.in.run(c)
	case s.travel(ctx, c.query) != nil || s.happens(connectionLost):
		return nil, s.lose()
	case verb == "BEGIN":
		return done, s.begin(ctx, s.database.writer)
	case strings.HasPrefix(verb, "BEGIN"):
		return done, s.begin(ctx, s.database.reader)
	case strings.HasPrefix(verb, "INSERT") || strings.HasPrefix(verb, "UPDATE") || strings.HasPrefix(verb, "DELETE"):
		return s.write(ctx, c)
	}
	a, err := runAlone(ctx, s.database.reader, c)
	return a, cmp.Or(s.travel(ctx, c.query), err)
}

func runAlone(ctx context.Context, b *backend, c call) (*answer, error) {
	if err := b.acquire(ctx); err != nil {
		return nil, err
	}
	defer b.release()
	return b.run(c)
}

// write runs a statement outside any transaction. It holds no lock in transit, so later statements can overtake it.
func (s *session) write(ctx context.Context, c call) (*answer, error) {
	s.lanes.seeStatement(c)
	if s.happens(commitLandsLate) {
		c.args = slices.Clone(c.args)
		s.later(longestDelay, func() { _, _ = runAlone(context.Background(), s.database.writer, c) })
		return nil, s.lose()
	}
	a, err := runAlone(ctx, s.database.writer, c)
	if s.happens(commitHides) {
		return nil, s.lose()
	}
	return a, cmp.Or(s.travel(ctx, c.query), err)
}

func (s *session) begin(ctx context.Context, b *backend) error {
	if b.acquire(ctx) != nil {
		return s.lose()
	}
	s.in, s.queries = b, nil
	_, err := b.run(call{query: "BEGIN"})
	return err
}

// commit may be delayed. The transaction then keeps its locks, and plain reads do not see its writes yet.
func (s *session) commit(ctx context.Context) error {
	what, b := strings.Join(s.queries, "; "), s.in
	s.in = nil
	idle := time.AfterFunc(idleLimit, func() { _ = b.end("ROLLBACK") })
	if s.happens(writerStalls) {
		time.Sleep(s.dice.upTo(2 * idleLimit))
	}
	switch err := s.travel(ctx, what); {
	case !idle.Stop():
		return s.lose()
	case err != nil || s.happens(connectionLost):
		s.in = b
		return s.lose()
	case s.happens(commitLandsLate):
		s.later(pick(s.dice, 100*time.Millisecond, 2*idleLimit), func() { _ = b.end("COMMIT") })
		return s.lose()
	}
	if err := b.end("COMMIT"); err != nil || s.happens(commitHides) {
		return errors.Join(err, s.lose())
	}
	return s.travel(ctx, what)
}

type statement struct {
	driver.Stmt // for the methods that take no context, which nobody calls
	s           *session
	query       string
}

func (statement) Close() error  { return nil }
func (statement) NumInput() int { return -1 }

func (st statement) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return st.s.run(ctx, call{query: st.query, args: args})
}

func (st statement) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return st.s.run(ctx, call{query: st.query, args: args, wantsRows: true})
}

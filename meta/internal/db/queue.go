package db

import (
	"iter"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

// maxQueuedBytes keeps the statements that travel together within one network packet. Neither of the session's
// timeouts runs while Postgres waits for the rest of a batch, so a node that was cut off in the middle of a longer
// batch would keep its locks.
const maxQueuedBytes = 1200

// queue holds the statements of a transaction on Postgres that have not been sent yet.
type queue struct {
	statements []queuedStatement
	bytes      int
}

type queuedStatement struct {
	visit func(Row) error
	query string
	args  []any
}

// Queue is [Session.Query] for a statement whose result the work does not need yet. visit may be nil.
//
// In a transaction on Postgres, consecutive queued statements share one round trip, together with BEGIN if they come
// first and with COMMIT if they come last. They run in order, each with its own snapshot, by the time of the next
// [Session.Flush] or of the next statement that is not queued. Anywhere else the statement runs at once.
//
// COMMIT may have been sent when visit runs, so visit must only scan. Work that queues all its statements must be safe
// to repeat, because it runs again if its only round trip gets no response.
func (s *Session) Queue(visit func(Row) error, query string, args ...any) {
	switch {
	case s.queue != nil:
		size := statementBytes + argumentBytes(args)
		if s.queue.bytes+size > maxQueuedBytes {
			s.Flush()
		}
		s.queue.statements = append(s.queue.statements, queuedStatement{visit, query, args})
		s.queue.bytes += size
	case visit == nil:
		s.Exec(query, args...)
	default:
		s.Query(visit, query, args...)
	}
}

// QueueAll queues statements that return no rows.
func (s *Session) QueueAll(statements iter.Seq2[string, []any]) {
	for query, args := range statements {
		s.Queue(nil, query, args...)
	}
}

// Flush runs the queued statements, or drops them if the work has failed.
func (s *Session) Flush() {
	if s.queue == nil || len(s.queue.statements) == 0 {
		return
	}
	statements := s.queue.statements
	*s.queue = queue{}
	if s.Failed() {
		return
	}
	var batch pgx.Batch
	for _, statement := range statements {
		batch.Queue(statement.query, statement.args...).Query(func(rows pgx.Rows) error { return s.receive(rows, statement.visit) })
	}
	s.wait.begin()
	defer s.wait.end()
	s.note(s.conn.Raw(func(driverConn any) error { return driverConn.(*stdlib.Conn).Conn().SendBatch(s.ctx, &batch).Close() }))
}

// receive reads the result of one statement of a batch.
func (s *Session) receive(rows pgx.Rows, visit func(Row) error) error {
	for rows.Next() {
		s.answered = true
		s.wait.begin()
		if visit == nil {
			continue
		}
		if err := visit(rows); err != nil {
			return err
		}
	}
	s.answered = s.answered || rows.Err() == nil
	return rows.Err()
}

// These bound the size of Postgres's messages for a prepared statement, and for each value besides its own bytes.
const statementBytes, valueBytes = 100, 16

func argumentBytes(args []any) (size int) {
	for _, argument := range args {
		size += valueBytes
		switch value := argument.(type) {
		case string:
			size += len(value)
		case []byte:
			size += len(value)
		case []int64:
			size += valueBytes * (1 + len(value))
		case []any:
			size += valueBytes + argumentBytes(value)
		}
	}
	return size
}

package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

const (
	// maxSharedWrites bounds the writes that share one commit.
	maxSharedWrites = 256
	maxRaces        = 5
	// followUp is how soon a connection that is behind makes its next write.
	followUp = 3 * time.Millisecond
)

// read runs queries, each of which sees one snapshot.
func (db *DB) read(ctx context.Context, work func(*session) error) error {
	return db.counted("read", work, func(work func(*session) error) error { return db.readers.use(ctx, work) })
}

// snapshot runs queries that all see the same snapshot.
func (db *DB) snapshot(ctx context.Context, work func(*session) error) error {
	begin := `BEGIN`
	if db.writers.remote {
		begin = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`
	}
	return db.read(ctx, func(s *session) error { return s.transact(begin, work) })
}

type write struct {
	work func(*session) error
	err  error
	done chan struct{}
}

// write runs work as a transaction of its own would: all of it is durable when
// write returns nil, and none of it happens if work fails. On SQLite the writes
// that gather during one commit share the next, and so one sync.
//
// On Postgres writes run side by side, and work may be run again. Each first locks the rows
// that guard it, in the order: log, shard, transaction, groups, the counter of streams, topic, streams,
// objects, the counter of changes. Rows of one table are locked in the order of their keys.
func (db *DB) write(ctx context.Context, work func(*session) error) error {
	return db.counted("write", work, func(work func(*session) error) error { return db.writeIn(ctx, db.writes, work) })
}

// writeIfRoom is write for rows that clients can add without end. It refuses work that would
// make a SQLite file grow on a disk that is nearly full.
func (db *DB) writeIfRoom(ctx context.Context, work func(*session) error) error {
	return db.write(ctx, func(s *session) error { return db.disk.ifRoom(s, work) })
}

// writeMany is write for work on thousands of rows. On SQLite it has a commit to itself, and
// the other writes go between any two, so that none of those waits for more than one.
func (db *DB) writeMany(ctx context.Context, work func(*session) error) error {
	return db.counted("bulk_write", work, func(work func(*session) error) error { return db.writeIn(ctx, db.longWrites, work) })
}

func (db *DB) writeIn(ctx context.Context, queue chan<- *write, work func(*session) error) error {
	if db.writers.remote {
		return db.writers.use(ctx, func(s *session) error {
			for races := 0; ; races++ {
				if err := s.transact(`BEGIN`, work); !lostRace(err) || races == maxRaces {
					return err
				}
			}
		})
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	w := &write{work: work, done: make(chan struct{})}
	select {
	case queue <- w:
		<-w.done
		return w.err
	case <-db.closing:
		return errClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (db *DB) commitWrites() {
	defer close(db.closed)
	for {
		select {
		case first := <-db.writes:
			db.commit(db.gather(first))
		case long := <-db.longWrites:
			began := time.Now()
			db.commit([]*write{long})
			db.catchUp(time.Since(began))
		case <-db.closing:
			return
		}
	}
}

// catchUp commits the writes that a long one has held up, for at most as long as that took. A
// connection makes its writes one after another, so some of them are yet to come.
func (db *DB) catchUp(within time.Duration) {
	waiting := db.gather()
	for began := time.Now(); len(waiting) > 0; {
		if db.commit(waiting); time.Since(began) >= within {
			return
		}
		select {
		case next := <-db.writes:
			waiting = db.gather(next)
		case <-time.After(followUp):
			return
		}
	}
}

func (db *DB) gather(writes ...*write) []*write {
	for len(writes) < maxSharedWrites {
		select {
		case w := <-db.writes:
			writes = append(writes, w)
		default:
			return writes
		}
	}
	return writes
}

func (db *DB) commit(writes []*write) {
	err := db.writers.use(context.Background(), func(s *session) error {
		db.disk.prepare(s)
		if len(writes) == 1 {
			return s.transact(`BEGIN IMMEDIATE`, writes[0].work)
		}
		return s.transact(`BEGIN IMMEDIATE`, func(s *session) error {
			for _, w := range writes {
				if err := s.isolate(w); err != nil {
					return err
				}
			}
			return nil
		})
	})
	for _, w := range writes {
		// A refusal may rest on another write in the commit, so it falls with that too.
		if err != nil {
			w.err = err
		}
		close(w.done)
	}
}

func (s *session) transact(begin string, work func(*session) error) error {
	if _, err := s.exec(begin); err != nil {
		return err
	}
	err := work(s)
	if err == nil {
		_, err = s.exec(`COMMIT`)
	}
	if err != nil {
		_, _ = s.exec(`ROLLBACK`) // some errors have rolled back already
	}
	return err
}

// isolate runs w so that its failure undoes only its own changes. It returns an
// error if the whole transaction is lost.
func (s *session) isolate(w *write) error {
	if _, err := s.exec(`SAVEPOINT one_write`); err != nil {
		return err
	}
	if w.err = w.work(s); w.err != nil {
		if _, err := s.exec(`ROLLBACK TO SAVEPOINT one_write`); err != nil {
			// Only quoted: the others must not take this write's refusal for their own.
			return errors.New("a write in the same commit failed: " + w.err.Error())
		}
	}
	_, err := s.exec(`RELEASE SAVEPOINT one_write`)
	return err
}

// orElse turns the result of a statement that changed no row into an error.
func orElse(changed int64, err, none error) error {
	if err == nil && changed == 0 {
		return none
	}
	return err
}

// ifNoRow turns the result of a query that found no row into an error.
func ifNoRow(err, none error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return none
	}
	return err
}

// nextNumbers gives out count numbers of a kind, and returns the first.
func nextNumbers(s *session, kind string, count int64) (first int64, err error) {
	var last int64
	err = s.row(`UPDATE counters SET last = last + $2 WHERE name = $1 RETURNING last`, kind, count).Scan(&last)
	return last - count + 1, err
}

package db

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/pico/pico/meta/internal/sqlite"
)

const (
	// maxSharedWrites bounds the writes that share one commit.
	maxSharedWrites = 256
	// followUp is how long a delayed client connection takes to make its next write.
	followUp = 3 * time.Millisecond
)

// A writer makes all the writes to a SQLite database, with group commit.
//
// No caller hears a result before its commit has ended, and a write that fails does not affect the others in its
// commit.
//
// One goroutine takes every short write that is waiting, runs each in a savepoint, and commits them together with one
// sync. A long write gets a commit to itself. Afterwards short writes have priority for as long as it took.
type writer struct {
	pool        *Pool
	disk        *sqlite.Disk
	short, long chan *write
	deferred    deferred
	// closing stops the goroutine, which then closes closed.
	closing, closed chan struct{}
}

type write struct {
	work Work
	// note, unless nil, is what to write. The work then only checks its lease.
	note *Note
	err  error
	done chan struct{}
}

func startWriter(p *Pool, d *sqlite.Disk) *writer {
	w := &writer{pool: p, disk: d, short: make(chan *write), long: make(chan *write)}
	w.closing, w.closed = make(chan struct{}), make(chan struct{})
	go w.run()
	return w
}

func (w *writer) close() {
	close(w.closing)
	<-w.closed
	w.pool.Close()
}

func (w *writer) write(ctx context.Context, work Work) error {
	return w.submit(ctx, w.short, &write{work: work})
}

func (w *writer) writeLong(ctx context.Context, work Work) error {
	return w.submit(ctx, w.long, &write{work: work})
}

func (w *writer) submit(ctx context.Context, queue chan<- *write, next *write) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	next.done = make(chan struct{})
	select {
	case queue <- next:
		<-next.done
		return next.err
	case <-w.closing:
		return errClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (w *writer) run() {
	defer close(w.closed)
	for {
		select {
		case first := <-w.short:
			w.commit(w.gather(first))
		case long := <-w.long:
			began := time.Now()
			w.commit([]*write{long})
			w.catchUp(time.Since(began))
		case <-w.closing:
			return
		}
	}
}

// catchUp commits the short writes that a long one has delayed. A client's connection makes its writes one after
// another, so catchUp also waits briefly for more.
func (w *writer) catchUp(within time.Duration) {
	waiting := w.gather()
	for began := time.Now(); len(waiting) > 0; {
		w.commit(waiting)
		if time.Since(began) >= within {
			return
		}
		select {
		case next := <-w.short:
			waiting = w.gather(next)
		case <-time.After(followUp):
			return
		}
	}
}

func (w *writer) gather(writes ...*write) []*write {
	for len(writes) < maxSharedWrites {
		select {
		case next := <-w.short:
			writes = append(writes, next)
		default:
			return writes
		}
	}
	return writes
}

func (w *writer) commit(writes []*write) {
	var wasNearlyFull, noneDeferred bool
	err := w.pool.Use(context.Background(), func(s *Session) {
		wasNearlyFull = w.checkDisk(s)
		s.Fail(s.transact(`BEGIN IMMEDIATE`, func(s *Session) { noneDeferred = w.runAll(s, writes) }))
	})
	if err != nil {
		w.deferred.rolledBack()
	} else if noneDeferred {
		w.deferred.pending.Store(false)
	}
	for _, one := range writes {
		// A write's own rejection may depend on another write in the commit, so a failed commit overrides it.
		one.err = cmp.Or(err, one.err)
		close(one.done)
	}
	if wasNearlyFull {
		_ = w.pool.Use(context.Background(), w.shrink) // the next commit tries again
	}
}

// runAll runs the ordinary writes, and then adds the notes. It reports whether it has left no write deferred.
func (w *writer) runAll(s *Session, writes []*write) (noneDeferred bool) {
	var notes []*write
	mustDrain := w.deferred.pending.Load()
	for _, one := range writes {
		if one.note != nil {
			notes = append(notes, one)
			continue
		}
		if mustDrain {
			w.deferred.drain(s)
		}
		mustDrain, w.deferred.current = false, nil
		if len(writes) == 1 {
			one.work(s)
		} else {
			one.isolate(s)
		}
	}
	if len(notes) == 0 {
		return true
	}
	tooMany := w.deferred.add(s, notes)
	diskIsTight := w.disk != nil && w.disk.HasLessFree(farFromFull)
	if !tooMany && !diskIsTight {
		return false
	}
	w.deferred.drain(s)
	return true
}

// shrink gives the space of deleted rows back to a nearly full disk. Deleting rows makes the journal grow, so without
// this, deleting topics could leave a disk fuller than before.
func (w *writer) shrink(s *Session) {
	var used, unused int64
	s.Row(`
		SELECT (page_count - freelist_count) * page_size, freelist_count * page_size
		FROM pragma_page_count, pragma_freelist_count, pragma_page_size`).Scan(&used, &unused)
	if !s.Failed() && w.disk.ShouldVacuum(used, unused) {
		w.checkDisk(s)
		s.Fail(s.runStatement(`VACUUM`))
		w.checkDisk(s)
	}
}

// isolate runs the write in a savepoint, so that its failure undoes only its own changes. It fails the session only if
// the whole transaction is lost.
func (w *write) isolate(s *Session) {
	s.Exec(`SAVEPOINT one_write`)
	if s.Failed() {
		return
	}
	w.err = s.run(w.work)
	if w.err != nil {
		if err := s.runStatement(`ROLLBACK TO SAVEPOINT one_write`); err != nil {
			// The error is not wrapped, or the other writes would mistake it for their own.
			s.Fail(errors.New("another write in the same commit failed: " + w.err.Error()))
		}
	}
	s.Exec(`RELEASE SAVEPOINT one_write`)
}

// writeWithoutCascades bypasses the queues, because foreign keys cannot be turned off inside a transaction.
func (w *writer) writeWithoutCascades(ctx context.Context, work Work) error {
	return w.pool.Use(ctx, func(s *Session) {
		w.checkDisk(s)
		if _, err := s.conn.ExecContext(s.ctx, `PRAGMA foreign_keys = OFF`); err != nil {
			s.Fail(err)
			return
		}
		err := s.transact(`BEGIN IMMEDIATE`, work)
		_, restoreErr := s.conn.ExecContext(s.ctx, `PRAGMA foreign_keys = ON`)
		s.Fail(errors.Join(err, restoreErr))
	})
}

// checkDisk runs before each commit. On a nearly full disk it copies SQLite's write-ahead log into the database, so
// that the commit overwrites that log instead of extending it.
func (w *writer) checkDisk(s *Session) (wasNearlyFull bool) {
	if w.disk == nil {
		return false
	}
	w.disk.Measure()
	if !w.disk.HasLessFree(2) {
		return false
	}
	_ = s.runStatement(`PRAGMA wal_checkpoint(PASSIVE)`) // if this fails, the commit may still fit
	w.disk.Measure()
	return true
}

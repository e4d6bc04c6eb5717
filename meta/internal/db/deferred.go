package db

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/pico/pico/engine/catalog"
)

// The deferred writes are applied once their notes have this many bytes, or may change this many rows.
const maxDeferredBytes, maxDeferredRows = 1 << 20, 4096

// A Note describes a write that overwrites rows which were written moments ago, and probably soon will be again.
type Note struct {
	// Bytes is for [Options.ApplyNotes], which gets notes end to end.
	Bytes []byte
	// The notes with one Key change no more than Rows rows between them.
	Key  string
	Rows int
	// Lease is all that the write depends on.
	Lease catalog.Lease
}

// deferred is the writes whose notes are durable in SQLite and not yet applied. One row holds all the notes of a commit, and
// only the last note for each row needs applying, so a note costs far less than the write that it stands for.
//
// No read or write sees that a write has been put off. Every ordinary write applies the notes first, and a read of the rows
// that notes change begins with such a write ([Reader.ApplyDeferred]). After a crash, the first write applies what is left.
//
// Only the writer's goroutine uses it, apart from pending.
type deferred struct {
	apply func(s *Session, notes []byte)
	// pending is set while the table may have rows.
	pending atomic.Bool

	bytes, rows int
	rowsByKey   map[string]int
	// current has the leases that have been checked since the last ordinary write.
	current map[catalog.Lease]bool
}

// WriteDeferred makes a note durable, unless checkLease fails. It is only for SQLite.
func (d *Database) WriteDeferred(ctx context.Context, n Note, checkLease Work) error {
	return d.followed(ctx, "write", func(ctx context.Context, work Work) error {
		return d.writer.submit(ctx, d.writer.short, &write{work: work, note: &n})
	}, checkLease)
}

// ApplyDeferred implements [Reader].
func (d *Database) ApplyDeferred(ctx context.Context) error {
	if d.Remote() || !d.writer.deferred.pending.Load() {
		return nil
	}
	return d.Write(ctx, func(*Session) {})
}

// drain applies the notes, and empties their table.
func (d *deferred) drain(s *Session) {
	if rows := Collect(s, ScanValue[[]byte], `SELECT notes FROM deferred_writes ORDER BY number`); len(rows) > 0 {
		d.apply(s, slices.Concat(rows...))
		s.Exec(`DELETE FROM deferred_writes`)
	}
	d.bytes, d.rows, d.rowsByKey = 0, 0, nil
}

// add stores the notes of the writes whose leases are current, and reports whether they are then too many.
func (d *deferred) add(s *Session, writes []*write) (full bool) {
	if d.current == nil {
		d.current = map[catalog.Lease]bool{}
	}
	if d.rowsByKey == nil {
		d.rowsByKey = map[string]int{}
	}
	var notes []byte
	for _, w := range writes {
		n := w.note
		if !d.current[n.Lease] {
			if w.isolate(s); w.err != nil || s.Failed() {
				continue
			}
			d.current[n.Lease] = true
		}
		notes = append(notes, n.Bytes...)
		if more := n.Rows - d.rowsByKey[n.Key]; more > 0 {
			d.rowsByKey[n.Key], d.rows = n.Rows, d.rows+more
		}
	}
	if len(notes) > 0 {
		d.pending.Store(true)
		s.Exec(`INSERT INTO deferred_writes (notes) VALUES ($1)`, notes)
	}
	d.bytes += len(notes)
	return d.bytes >= maxDeferredBytes || d.rows >= maxDeferredRows
}

// rolledBack is called after a failed commit, which may have undone a drain. The next note therefore drains again.
func (d *deferred) rolledBack() { d.current, d.bytes = nil, maxDeferredBytes }

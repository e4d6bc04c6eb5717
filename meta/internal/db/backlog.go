package db

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/pico/pico/engine/catalog"
)

// The backlog is applied once it has this many bytes, or may change this many rows.
const maxBacklogBytes, maxBacklogRows = 1 << 20, 4096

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

// A backlog is the notes that are durable in SQLite and not yet applied. One row holds all the notes of a commit, and
// only the last note for each row needs applying, so a note costs far less than the write that it stands for.
//
// Nobody can tell that the write has been put off. Every other write applies the backlog first, and so does a read of
// the rows that notes change ([Reader.ApplyBacklog]). After a crash, the first write applies what is left.
//
// Only the writer's goroutine uses it, apart from pending.
type backlog struct {
	apply func(s *Session, notes []byte)
	// pending is set while the table may have rows.
	pending atomic.Bool

	bytes, rows int
	rowsByKey   map[string]int
	// current has the leases that have been checked since the last ordinary write.
	current map[catalog.Lease]bool
}

// WriteBehind makes a note durable, unless checkLease fails. It is only for SQLite.
func (d *Database) WriteBehind(ctx context.Context, n Note, checkLease Work) error {
	return d.followed(ctx, "write", func(ctx context.Context, work Work) error {
		return d.writer.submit(ctx, d.writer.short, &write{work: work, note: &n})
	}, checkLease)
}

// ApplyBacklog implements [Reader].
func (d *Database) ApplyBacklog(ctx context.Context) error {
	if d.Remote() || !d.writer.backlog.pending.Load() {
		return nil
	}
	return d.Write(ctx, func(*Session) {})
}

// drain applies the backlog, and empties its table.
func (b *backlog) drain(s *Session) {
	if rows := Collect(s, ScanValue[[]byte], `SELECT notes FROM backlog ORDER BY number`); len(rows) > 0 {
		b.apply(s, slices.Concat(rows...))
		s.Exec(`DELETE FROM backlog`)
	}
	b.bytes, b.rows, b.rowsByKey = 0, 0, nil
}

// add stores the notes of the writes whose leases are current, and reports whether the backlog is then too large.
func (b *backlog) add(s *Session, writes []*write) (full bool) {
	if b.current == nil {
		b.current = map[catalog.Lease]bool{}
	}
	if b.rowsByKey == nil {
		b.rowsByKey = map[string]int{}
	}
	var notes []byte
	for _, w := range writes {
		n := w.note
		if !b.current[n.Lease] {
			if w.isolate(s); w.err != nil || s.Failed() {
				continue
			}
			b.current[n.Lease] = true
		}
		notes = append(notes, n.Bytes...)
		if more := n.Rows - b.rowsByKey[n.Key]; more > 0 {
			b.rowsByKey[n.Key], b.rows = n.Rows, b.rows+more
		}
	}
	if len(notes) > 0 {
		b.pending.Store(true)
		s.Exec(`INSERT INTO backlog (notes) VALUES ($1)`, notes)
	}
	b.bytes += len(notes)
	return b.bytes >= maxBacklogBytes || b.rows >= maxBacklogRows
}

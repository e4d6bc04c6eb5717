// Package txnsql implements [txn.Store]. It calls package groupsql to resolve a transaction's pending offsets.
package txnsql

import (
	"context"
	"reflect"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables/groupsql"
)

type transactions struct {
	db      db.ReadWriter
	sighted *atomic.Pointer[sighting]
}

// New returns the tables of transactions.
func New(d db.ReadWriter) txn.Store { return transactions{d, new(atomic.Pointer[sighting])} }

const transactionColumns = `id, producer_id, epoch, previous_id, previous_epoch, marking_id, marking_epoch,
	timeout_ms, state, number, has_offsets, began, changed`

const selectTransaction = `SELECT ` + transactionColumns + ` FROM transactions WHERE id = $1`

func scanTransaction(row db.Row, t *txn.Transaction) error { return scanWith(row, t) }

func scanWith(row db.Row, t *txn.Transaction, more ...any) error {
	var id []byte
	err := row.Scan(append([]any{
		&id, &t.Producer.ID, &t.Epoch, &t.Previous.ID, &t.Previous.Epoch, &t.Marking.ID, &t.Marking.Epoch,
		(*db.Millis)(&t.Timeout), (*string)(&t.State), &t.Number, &t.Offsets, &t.Began, &t.Changed,
	}, more...)...)
	t.ID = string(id)
	return err
}

// queueLoad fills t for t.ID with one statement. With two and no lock, one transaction could get the next one's streams.
func queueLoad(s *db.Session, t *txn.Transaction) {
	s.Queue(func(row db.Row) error {
		var stream catalog.StreamID
		var decision []byte
		err := scanWith(row, t, (*int64)(&stream), &decision)
		if decision != nil {
			t.Decision = decision
		}
		if stream != 0 {
			t.Streams = append(t.Streams, stream)
		}
		return err
	}, `
		SELECT `+transactionColumns+`, coalesce(stream, 0),
			CASE WHEN state = $2 AND stream = (SELECT min(stream) FROM transaction_streams WHERE id = $1) THEN (`+selectDecision+`) END
		FROM transactions LEFT JOIN transaction_streams USING (id) WHERE id = $1 ORDER BY stream`, []byte(t.ID), string(txn.PrepareCommit))
}

// lockTransaction locks the row by writing it. The commit then waits for the standby, so no response depends on an
// earlier commit that only the primary has.
func lockTransaction(s *db.Session, id string) txn.Transaction {
	t, query := txn.Transaction{ID: id}, selectTransaction
	if s.Postgres {
		query = `UPDATE transactions SET number = number WHERE id = $1 RETURNING ` + transactionColumns
	}
	s.Queue(func(row db.Row) error { return scanTransaction(row, &t) }, query, []byte(id))
	s.Queue(db.AppendTo(&t.Streams, db.ScanValue[catalog.StreamID]), `SELECT stream FROM transaction_streams WHERE id = $1 ORDER BY stream`, []byte(id))
	s.Queue(func(row db.Row) error { return row.Scan(&t.Decision) }, selectDecision, []byte(id))
	s.Flush()
	if t.State == "" {
		return txn.Transaction{ID: id} // no row was locked, so any streams belong to a concurrent write
	}
	return t
}

func (c transactions) Load(ctx context.Context, id string) (t txn.Transaction, err error) {
	err = c.db.Read(ctx, func(s *db.Session) {
		t = txn.Transaction{ID: id}
		queueLoad(s, &t)
	})
	if err != nil {
		return txn.Transaction{}, err
	}
	return t, nil
}

func (c transactions) Update(ctx context.Context, id string, step func(*txn.Transaction) error) (after txn.Transaction, err error) {
	err = c.db.Write(ctx, func(s *db.Session) {
		before := lockTransaction(s, id)
		after = before
		s.Do(func() error { return step(&after) })
		switch {
		case sameRow(before, after):
		case before.State == "":
			s.IfRoom(func(s *db.Session) { saveTransaction(s, after, true) })
		default:
			saveTransaction(s, after, false)
		}
		added := slices.DeleteFunc(slices.Clone(after.Streams), before.Has)
		s.QueueAll(db.ForEach(s, added, `INSERT INTO transaction_streams (id, stream) SELECT $1, $2 /* FROM each */`,
			func(stream catalog.StreamID) []any { return []any{[]byte(id), int64(stream)} }))
		committed := after.State == txn.PrepareCommit || after.State == txn.CompleteCommit
		var offsets []catalog.DecidedOffset
		if before.Offsets && !after.Offsets {
			offsets = groupsql.ResolvePending(s, []byte(id), committed)
		}
		switch {
		case !committed:
			after.Decision = nil
		case before.State == txn.Ongoing:
			after.Decision = addCommit(s, after, offsets)
		}
		s.JournalDecision(after.Decision) // for a repeat too, since the first attempt may have had no answer
	})
	return after, err
}

func (c transactions) TryAdd(ctx context.Context, id string, p txn.Producer, stream catalog.StreamID, now int64) (txn.Transaction, error) {
	const ofProducer = `id = $1 AND producer_id = $2 AND epoch = $3`
	var t txn.Transaction
	key := []byte(id)
	err := c.db.Write(ctx, func(s *db.Session) {
		var lock string
		if s.Postgres {
			lock = `FOR SHARE` // this keeps out a decision, and lets other nodes' adds share a sync
		}
		s.Queue(nil, `
			UPDATE transactions SET state = $4, number = number + 1, began = $5, changed = $5, busy = TRUE, due = $5 + timeout_ms
			WHERE `+ofProducer+` AND NOT busy`, key, p.ID, p.Epoch, string(txn.Ongoing), now)
		s.Queue(nil, `
				INSERT INTO transaction_streams (id, stream) SELECT id, $5 FROM transactions
				WHERE `+ofProducer+` AND state = $4 AND (SELECT count(*) FROM transaction_streams WHERE id = $1) < `+strconv.Itoa(txn.MaxPartitions)+`
				`+lock+` ON CONFLICT DO NOTHING`, key, p.ID, p.Epoch, string(txn.Ongoing), int64(stream))
		t = txn.Transaction{ID: id}
		queueLoad(s, &t)
	})
	return t, err
}

// sameRow reports whether two transactions differ in nothing but their streams and decisions, which have tables of their own.
func sameRow(a, b txn.Transaction) bool {
	a.Streams, b.Streams, a.Decision, b.Decision = nil, nil, nil, nil
	return reflect.DeepEqual(a, b)
}

// saveTransaction fails for a new id if a concurrent write inserted it first, since a new id has no row to lock.
func saveTransaction(s *db.Session, t txn.Transaction, isNew bool) {
	query := `
		UPDATE transactions SET producer_id = $2, epoch = $3, previous_id = $4, previous_epoch = $5, marking_id = $6, marking_epoch = $7,
			timeout_ms = $8, state = $9, number = $10, has_offsets = $11, began = $12, changed = $13, busy = $14, due = $15 WHERE id = $1`
	if isNew {
		query = `INSERT INTO transactions (` + transactionColumns + `, busy, due) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)`
	}
	due, busy := t.Due()
	s.Queue(nil, query, []byte(t.ID), t.Producer.ID, t.Epoch, t.Previous.ID, t.Previous.Epoch, t.Marking.ID, t.Marking.Epoch,
		t.Timeout.Milliseconds(), string(t.State), t.Number, t.Offsets, t.Began, t.Changed, busy, due)
}

// RemoveMarked puts its conditions in its statements, so that it takes one round trip.
func (c transactions) RemoveMarked(ctx context.Context, t txn.Transaction, streams []catalog.StreamID) (complete bool, err error) {
	const stillDecided = `id = $1 AND number = $2 AND state = $3`
	id, completed := []byte(t.ID), t
	completed.State = t.State.Completed()
	due, busy := completed.Due()
	err = c.db.Write(ctx, func(s *db.Session) {
		complete = false
		s.CommitWithoutSync()
		if s.Postgres {
			// Without the lock, two nodes could each see the other's stream, and neither would complete the transaction.
			s.Queue(nil, `SELECT FROM transactions WHERE id = $1 FOR NO KEY UPDATE`, id)
		}
		s.QueueAll(db.ForList(s, streams, `
			DELETE FROM transaction_streams WHERE id = $1 AND EXISTS (SELECT 1 FROM transactions WHERE `+stillDecided+`) AND stream IN (...)`,
			id, t.Number, string(t.State)))
		s.Queue(func(row db.Row) error { return row.Scan(&complete) }, `
			UPDATE transactions SET state = $4, busy = $5, due = $6
			WHERE `+stillDecided+` AND NOT EXISTS (SELECT 1 FROM transaction_streams WHERE id = $1) RETURNING TRUE`,
			id, t.Number, string(t.State), string(completed.State), busy, due)
	})
	return complete && err == nil, err
}

func (c transactions) Busy(ctx context.Context, after txn.Deadline, limit int) ([]txn.Deadline, error) {
	return db.List(ctx, c.db, func(row db.Row, d *txn.Deadline) error { return row.Scan(&d.At, &d.ID) },
		`SELECT due, id FROM transactions WHERE busy = TRUE AND (due, id) > ($1, $2) ORDER BY due, id LIMIT $3`, after.At, []byte(after.ID), limit)
}

func (c transactions) List(ctx context.Context, after string, limit int) ([]txn.Transaction, error) {
	return db.List(ctx, c.db, scanTransaction, `SELECT `+transactionColumns+` FROM transactions WHERE id > $1 ORDER BY id LIMIT $2`,
		[]byte(after), limit)
}

func (c transactions) OfProducer(ctx context.Context, producerID int64) ([]string, error) {
	return db.List(ctx, c.db, db.ScanValue[string], `SELECT id FROM transactions WHERE busy = TRUE AND (producer_id = $1 OR marking_id = $1)`,
		producerID)
}

func (c transactions) Expire(ctx context.Context, usedBy int64, limit int) (int, error) {
	const idle = `SELECT id FROM transactions WHERE busy = FALSE AND due <= $1 LIMIT $2`
	// An idle node should not take the writer.
	if found, err := db.List(ctx, c.db, db.ScanValue[string], idle, usedBy, 1); len(found) == 0 {
		return 0, err
	}
	return db.Get(ctx, c.db.Write, func(s *db.Session) int {
		return int(s.Exec(`DELETE FROM transactions WHERE busy = FALSE AND due <= $1 AND id IN (`+idle+`)`, usedBy, limit))
	})
}

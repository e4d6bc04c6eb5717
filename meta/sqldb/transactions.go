package sqldb

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/core"
)

// Transactions is the tables of Kafka's transactions, for Pico's own server.
func (db *DB) Transactions() txn.Store { return transactions{db} }

type transactions struct{ db *DB }

const transactionColumns = `id, producer_id, epoch, previous_id, previous_epoch, marking_id, marking_epoch,
	timeout_ms, state, number, has_offsets, began, changed`

func scanTransaction(row scanner, t *txn.Transaction) error {
	var timeoutMillis int64
	err := row.Scan(&t.ID, &t.Producer.ID, &t.Epoch, &t.Previous.ID, &t.Previous.Epoch, &t.Marking.ID, &t.Marking.Epoch,
		&timeoutMillis, (*string)(&t.State), &t.Number, &t.Offsets, &t.Began, &t.Changed)
	t.Timeout = time.Duration(timeoutMillis) * time.Millisecond
	return err
}

func loadTransaction(s *session, id string) (txn.Transaction, error) {
	t := txn.Transaction{ID: id}
	err := ifNoRow(scanTransaction(s.row(`SELECT `+transactionColumns+` FROM transactions WHERE id = $1`, []byte(id)), &t), nil)
	if _, busy := t.Due(); err == nil && busy {
		t.Streams, err = collect(s, func(row scanner, stream *core.StreamID) error { return row.Scan((*int64)(stream)) },
			`SELECT stream FROM transaction_streams WHERE id = $1 ORDER BY stream`, []byte(id))
	}
	return t, err
}

// lockTransaction writes, so that no answer rests on an earlier commit that is on the primary alone.
func lockTransaction(s *session, id string) (txn.Transaction, error) {
	if s.postgres {
		if locked, err := s.exec(`UPDATE transactions SET number = number WHERE id = $1`, []byte(id)); err != nil || locked == 0 {
			return txn.Transaction{ID: id}, err
		}
	}
	return loadTransaction(s, id)
}

func (c transactions) Load(ctx context.Context, id string) (t txn.Transaction, err error) {
	err = c.db.snapshot(ctx, func(s *session) (err error) {
		t, err = loadTransaction(s, id)
		return err
	})
	return t, err
}

func (c transactions) Update(ctx context.Context, id string, step func(*txn.Transaction) error) (after txn.Transaction, err error) {
	err = c.db.write(ctx, func(s *session) error {
		before, err := lockTransaction(s, id)
		if after = before; err == nil {
			err = step(&after)
		}
		if err != nil || reflect.DeepEqual(before, after) {
			return err
		}
		if isNew := before.State == ""; isNew {
			err = c.db.disk.ifRoom(s, func(s *session) error { return saveTransaction(s, after, true) })
		} else {
			err = saveTransaction(s, after, false)
		}
		if err != nil {
			return err
		}
		err = execEach(s, slices.DeleteFunc(slices.Clone(after.Streams), before.Has), `INSERT INTO transaction_streams (id, stream) SELECT $1, $2 /* FROM each */`,
			func(stream core.StreamID) []any { return []any{[]byte(id), int64(stream)} })
		if err != nil {
			return err
		}
		if before.Offsets && !after.Offsets {
			return settlePending(s, id, after.State == txn.PrepareCommit || after.State == txn.CompleteCommit)
		}
		return nil
	})
	return after, err
}

// saveTransaction had no row to lock for a new id, and so fails if another has come first.
func saveTransaction(s *session, t txn.Transaction, isNew bool) error {
	query := `
		UPDATE transactions SET producer_id = $2, epoch = $3, previous_id = $4, previous_epoch = $5, marking_id = $6, marking_epoch = $7,
			timeout_ms = $8, state = $9, number = $10, has_offsets = $11, began = $12, changed = $13, busy = $14, due = $15 WHERE id = $1`
	if isNew {
		query = `INSERT INTO transactions (` + transactionColumns + `, busy, due) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)`
	}
	due, busy := t.Due()
	_, err := s.exec(query, []byte(t.ID), t.Producer.ID, t.Epoch, t.Previous.ID, t.Previous.Epoch, t.Marking.ID, t.Marking.Epoch,
		t.Timeout.Milliseconds(), string(t.State), t.Number, t.Offsets, t.Began, t.Changed, busy, due)
	return err
}

func (c transactions) RemoveMarked(ctx context.Context, id string, number int64, streams []core.StreamID) (complete bool, err error) {
	err = c.db.write(ctx, func(s *session) error {
		t, err := lockTransaction(s, id)
		if complete = t.Number != number || !t.State.Decided(); err != nil || complete {
			return err
		}
		struck, err := s.execAll(overList(s, streams, `DELETE FROM transaction_streams WHERE id = $1 AND stream IN (...)`, []byte(id)))
		if complete = int(struck) == len(t.Streams); err != nil || !complete {
			return err
		}
		t.State = t.State.Completed()
		return saveTransaction(s, t, false)
	})
	return complete && err == nil, err
}

func (c transactions) Busy(ctx context.Context, after txn.Deadline, limit int) ([]txn.Deadline, error) {
	return list(ctx, c.db, func(row scanner, d *txn.Deadline) error { return row.Scan(&d.At, &d.ID) },
		`SELECT due, id FROM transactions WHERE busy = TRUE AND (due, id) > ($1, $2) ORDER BY due, id LIMIT $3`, after.At, []byte(after.ID), limit)
}

func (c transactions) List(ctx context.Context, after string, limit int) ([]txn.Transaction, error) {
	return list(ctx, c.db, scanTransaction, `SELECT `+transactionColumns+` FROM transactions WHERE id > $1 ORDER BY id LIMIT $2`, []byte(after), limit)
}

func (c transactions) OfProducer(ctx context.Context, producerID int64) ([]string, error) {
	return list(ctx, c.db, scanValue[string], `SELECT id FROM transactions WHERE busy = TRUE AND (producer_id = $1 OR marking_id = $1)`, producerID)
}

func (c transactions) Expire(ctx context.Context, usedBy int64, limit int) (count int, _ error) {
	const idle = `SELECT id FROM transactions WHERE busy = FALSE AND due <= $1 LIMIT $2`
	// An idle node should not take the writer.
	if found, err := list(ctx, c.db, scanValue[string], idle, usedBy, 1); len(found) == 0 {
		return 0, err
	}
	err := c.db.write(ctx, func(s *session) error {
		deleted, err := s.exec(`DELETE FROM transactions WHERE busy = FALSE AND due <= $1 AND id IN (`+idle+`)`, usedBy, limit)
		count = int(deleted)
		return err
	})
	if err != nil {
		return 0, err
	}
	return count, nil
}

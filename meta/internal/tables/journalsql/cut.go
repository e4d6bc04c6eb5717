package journalsql

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
)

var errBehind = fmt.Errorf("%w: it has lost changes that it had committed; use the current database", catalog.ErrOld)

// Cut implements [catalog.Journal]. It takes the oldest keys of the outbox, up to [tables.RowsPerCommit] of them.
func (j *Journal) Cut(ctx context.Context, have catalog.Link, stored int64) (catalog.Cut, error) {
	return db.Get(ctx, j.db.WriteUnfollowed, func(s *db.Session) (cut catalog.Cut) {
		var version int64
		var oldest outboxRange
		lockJournal(s)
		queueState(s, &cut.JournalState, &version)
		oldest.queueRead(s)
		s.Flush()
		before := cut.JournalState
		if have.Number >= before.Last.Number && have != before.Last {
			s.Fail(errBehind)
		}
		cut.Stored, cut.Complete = max(cut.Stored, stored), oldest.count <= tables.RowsPerCommit
		if from := max(have.Number, cut.Stored); from < before.Last.Number {
			s.Query(db.AppendTo(&cut.Deltas, scanDelta), `
				SELECT number, token, previous_token, cut_time, complete, page FROM journal_deltas WHERE number > $1 ORDER BY number`, from)
			if from == have.Number && len(cut.Deltas) > 0 && cut.Deltas[0].PreviousToken != have.Token {
				s.Fail(errBehind)
			}
		}
		if !cut.Complete {
			oldest.last-- // this leaves a key, so that another delta must follow
		}
		if oldest.count > 0 {
			page := readChanges(s, j.schemaAt(s, version), oldest)
			addDelta(s, &cut, page)
			s.Queue(nil, `DELETE FROM journal_outbox WHERE id <= $1`, oldest.last)
		}
		if cut.Stored > before.Stored {
			s.Queue(nil, `DELETE FROM journal_deltas WHERE number <= $1`, cut.Stored)
		}
		if cut.JournalState != before {
			s.Queue(nil, `UPDATE journal SET last = $1, token = $2, stored = $3, bytes = $4`, cut.Last.Number, cut.Last.Token, cut.Stored, cut.Bytes)
		}
		return cut
	})
}

// An outboxRange is the keys of the outbox up to the id last.
type outboxRange struct {
	last, count int64
	// tables has the numbers of their tables.
	tables []int64
}

func (r *outboxRange) queueRead(s *db.Session) {
	s.Queue(func(row db.Row) error {
		var table, last, count int64
		err := row.Scan(&table, &last, &count)
		r.tables, r.last, r.count = append(r.tables, table), max(r.last, last), r.count+count
		return err
	}, `
		SELECT table_number, max(id), count(*) FROM (SELECT id, table_number FROM journal_outbox ORDER BY id LIMIT $1) AS oldest
		GROUP BY table_number`, tables.RowsPerCommit+1)
}

// readChanges returns the rows whose keys are in a range of the outbox.
func readChanges(s *db.Session, c *schema, r outboxRange) catalog.Page {
	var w pageWriter
	for _, t := range c.tables {
		if slices.Contains(r.tables, t.number) {
			s.Queue(func(row db.Row) error { return w.addChange(t, row) }, selectChanges(s, t), r.last)
		}
	}
	s.Flush()
	return w.finish()
}

// selectChanges returns the query for a table's changed rows. It has the table's columns, which apart from the key are NULL for a
// deleted row, and then whether the row exists.
func selectChanges(s *db.Session, t *table) string {
	outboxKey, err := t.outboxKey()
	if err != nil {
		s.Fail(err)
		return ""
	}
	matches := fmt.Sprintf(`(%s) = (%s)`, namesOf("t.", t.key()), namesOf("o.", outboxKey))
	join := t.name + ` AS t ON ` + matches
	if s.Postgres { // the limit keeps a plan that was made for a small table from reading all of a large one
		join = `LATERAL (SELECT * FROM ` + t.name + ` AS t WHERE ` + matches + ` LIMIT 1) AS t ON TRUE`
	}
	selected := strings.TrimSuffix(namesOf("o.", outboxKey)+", "+namesOf("t.", t.columns[t.keyCount:]), ", ")
	return fmt.Sprintf(`
		SELECT %s, t.%s IS NOT NULL
		FROM (SELECT DISTINCT %s FROM journal_outbox WHERE id <= $1 AND table_number = %d) AS o LEFT JOIN %s`,
		selected, t.columns[0].name, namesOf("", outboxKey), t.number, join)
}

// addChange adds a row of [selectChanges].
func (w *pageWriter) addChange(t *table, row db.Row) error {
	var exists bool
	start := w.beginEntry(t, presentRow)
	if err := row.Scan(append(w.destinations, &exists)...); err != nil || exists {
		return err
	}
	key := slices.Clone((&valueReader{rest: w.out[start:]}).skip(t.keyCount))
	w.out = w.out[:start-kindBytes]
	w.beginEntry(t, deletedRow)
	w.out = append(w.out, key...)
	return nil
}

func addDelta(s *db.Session, cut *catalog.Cut, page catalog.Page) {
	d := catalog.Delta{
		Link:          catalog.Link{Number: cut.Last.Number + 1, Token: rand.Int64()}, //nolint:gosec // it is no secret
		PreviousToken: cut.Last.Token, Time: s.Now().UnixMilli(), Complete: cut.Complete, Rows: page,
	}
	cut.Deltas, cut.Last, cut.Bytes = append(cut.Deltas, d), d.Link, cut.Bytes+int64(len(page))
	// It is not queued, since a batch of statements must be small.
	s.Exec(`INSERT INTO journal_deltas (number, token, previous_token, cut_time, complete, page) VALUES ($1, $2, $3, $4, $5, $6)`,
		d.Number, d.Token, d.PreviousToken, d.Time, d.Complete, []byte(page))
}

func scanDelta(row db.Row, d *catalog.Delta) error {
	return row.Scan(&d.Number, &d.Token, &d.PreviousToken, &d.Time, &d.Complete, (*[]byte)(&d.Rows))
}

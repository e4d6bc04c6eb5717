package journalsql

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"iter"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/tables"
)

// pageBytes is the size at which a dump's page is full, before compression.
const pageBytes = 1 << 20

// Dump implements [catalog.Journal].
func (j *Journal) Dump(ctx context.Context, set catalog.TableSet) iter.Seq2[catalog.Page, error] {
	return func(yield func(catalog.Page, error) bool) {
		found, err := j.readSchema(ctx)
		if err != nil {
			yield(nil, err)
			return
		}
		var w pageWriter
		for _, t := range found.tablesIn(set) {
			for after, more := []any(nil), true; more; more = after != nil {
				if after, err = j.dumpRows(ctx, &w, t, after); err != nil {
					yield(nil, err)
					return
				}
				if len(w.out) >= pageBytes && !yield(w.finish(), nil) {
					return
				}
			}
		}
		yield(w.finish(), nil)
	}
}

// dumpRows adds some of the rows after a key, or with a nil key the first rows. It returns the last row's key, or nil at the table's end.
func (j *Journal) dumpRows(ctx context.Context, w *pageWriter, t *table, after []any) (last []any, _ error) {
	var condition string
	if after != nil {
		condition = fmt.Sprintf(`WHERE (%s) > (%s)`, namesOf("", t.key()), parameters(t.keyCount))
	}
	query := fmt.Sprintf(`SELECT %s FROM %s %s ORDER BY %s LIMIT %d`,
		namesOf("", t.columns), t.name, condition, namesOf("", t.key()), tables.RowsPerCommit)
	var count, lastStart int
	err := j.db.Read(ctx, func(s *db.Session) {
		s.Query(func(row db.Row) error {
			if count > 0 && len(w.out) >= pageBytes {
				count = tables.RowsPerCommit
				return db.ErrEnough
			}
			count, lastStart = count+1, w.beginEntry(t, presentRow)
			return row.Scan(w.destinations...)
		}, query, after...)
	})
	if err != nil || count < tables.RowsPerCommit {
		return nil, err
	}
	return argumentsOf(t.key(), bytes.Clone(w.out[lastStart:])), nil
}

// argumentsOf decodes a value for each of the columns, with the type that its column takes.
func argumentsOf(columns []column, values []byte) []any {
	r, arguments := valueReader{rest: values}, make([]any, len(columns))
	for i, c := range columns {
		switch v := r.next(); {
		case c.kind == numberColumn && v.isNull:
			arguments[i] = sql.NullInt64{}
		case c.kind == numberColumn:
			arguments[i] = v.number
		case c.kind == booleanColumn:
			arguments[i] = v.number != 0
		case c.kind == textColumn && v.isNull:
			arguments[i] = sql.NullString{}
		case c.kind == textColumn:
			arguments[i] = string(v.bytes)
		default:
			arguments[i] = v.bytes
		}
	}
	return arguments
}

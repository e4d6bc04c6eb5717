package journalsql

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/internal/lastwrite"
	"github.com/pico/pico/meta/internal/db"
)

// One commit of a load has up to this many rows, or bytes of them.
const loadRows, loadBytes = 16 << 10, 8 << 20

// stampLeap keeps an incarnation's stamps clear of those that the nodes of the last one can still store.
const stampLeap = 1 << 20

// Replace is [catalog.Restorer.Load], but leaves the derived tables empty. It first finds the last version of each row, since
// only those are sure to satisfy the tables' constraints.
func (j *Journal) Replace(ctx context.Context, pages iter.Seq2[catalog.Page, error], progress func(done, total int64)) error {
	found, err := j.readSchema(ctx)
	if err != nil {
		return err
	}
	l := loader{schema: found}
	defer l.rows.Close()
	for page, err := range pages {
		if err == nil {
			err = l.add(page)
		}
		if err != nil {
			return err
		}
	}
	// The first commit both empties the tables and names the cluster, so the catalog is never without its cluster's id.
	pending := commit{empties: found}
	progress(0, 0)
	for row, err := range l.rows.Sorted() {
		if err != nil {
			return err
		}
		if len(row.Value) > 0 {
			index, size := binary.Uvarint(row.Value)
			pending.add(l.layouts[index], row.Value[size:])
		}
		if pending.rows == loadRows || pending.bytes >= loadBytes {
			if err := j.db.WriteUnfollowed(ctx, pending.write); err != nil {
				return err
			}
			pending = commit{}
			progress(l.rows.Progress())
		}
	}
	return j.db.WriteUnfollowed(ctx, pending.write)
}

// A loader gathers the last version of each row, in the order of the tables and their keys. A row's value is the index of
// its layout and then its encoded columns. A deleted row's value is empty.
type loader struct {
	*schema
	rows    lastwrite.Sorter
	layouts []*layout
}

// A layout is the columns that a section has of a table. It lacks the columns that were added to the table later.
type layout struct {
	*table
	names  []string
	stored []column
}

func (l *loader) add(page catalog.Page) (err error) {
	var current *heading
	var index int
	var key, row []byte
	for e, err := range entriesOf(page) {
		if err == nil && e.heading != current {
			current = e.heading
			index, err = l.layoutOf(current)
		}
		if err != nil {
			return err
		}
		key, row = appendSortKey(key[:0], l.layouts[index].table, e.values), row[:0]
		if !e.deleted {
			row = append(binary.AppendUvarint(row, uint64(index)), e.values...)
		}
		if err := l.rows.Put(key, row); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) layoutOf(h *heading) (index int, _ error) {
	if i := slices.IndexFunc(l.layouts, func(y *layout) bool { return y.name == h.table && slices.Equal(y.names, h.columns) }); i >= 0 {
		return i, nil
	}
	errNewer := fmt.Errorf("%w: the journal's table %q needs a newer Pico", errors.ErrUnsupported, h.table)
	t := slices.IndexFunc(l.tables, func(t *table) bool { return t.name == h.table && t.keyCount == h.keyCount })
	if t < 0 {
		return 0, errNewer
	}
	added := &layout{table: l.tables[t], names: h.columns}
	for _, name := range h.columns {
		c := slices.IndexFunc(added.columns, func(c column) bool { return c.name == name })
		if c < 0 {
			return 0, errNewer
		}
		added.stored = append(added.stored, added.columns[c])
	}
	l.layouts = append(l.layouts, added)
	return len(l.layouts) - 1, nil
}

// appendSortKey encodes a row's table and key so that rows sort by table, and numbers sort by their values.
func appendSortKey(key []byte, t *table, values []byte) []byte {
	key = binary.BigEndian.AppendUint16(key, uint16(t.number))
	r := valueReader{rest: values}
	for range t.keyCount {
		if v := r.next(); v.isNumber {
			key = binary.BigEndian.AppendUint64(key, uint64(v.number))
		} else {
			key = append(binary.AppendUvarint(key, uint64(len(v.bytes))), v.bytes...)
		}
	}
	return key
}

// A commit is the rows that one transaction of a load inserts.
type commit struct {
	// empties, unless nil, has the tables to empty first.
	empties     *schema
	inserts     []insert
	rows, bytes int
}

type insert struct {
	*layout
	rows [][]any
}

func (c *commit) add(l *layout, values []byte) {
	if len(c.inserts) == 0 || c.inserts[len(c.inserts)-1].layout != l {
		c.inserts = append(c.inserts, insert{layout: l})
	}
	last := &c.inserts[len(c.inserts)-1]
	last.rows, c.rows, c.bytes = append(last.rows, argumentsOf(l.stored, slices.Clone(values))), c.rows+1, c.bytes+len(values)
}

func (c *commit) write(s *db.Session) {
	if c.empties != nil {
		emptyTables(s, c.empties)
	}
	for _, i := range c.inserts {
		values := s.ValuesOfEach(parameters(len(i.stored)))
		if i.name == "group_offsets" { // on SQLite a deleted topic's offsets can outlast its streams
			values = fmt.Sprintf(`SELECT %s FROM streams /* , each */ WHERE number = $%d`, parameters(len(i.stored)), slices.Index(i.names, "stream")+1)
		}
		db.ExecEach(s, i.rows, `INSERT INTO `+i.name+` (`+namesOf("", i.stored)+`) `+values, slices.Clip)
	}
}

// emptyTables also drops the triggers.
func emptyTables(s *db.Session, c *schema) {
	for _, t := range c.tablesIn(catalog.Journaled) {
		dropTriggers(s, t)
	}
	names := db.Map(c.tables, func(t *table) string { return t.name })
	if s.Postgres {
		s.Script(`TRUNCATE ` + strings.Join(names, ", "))
	} else {
		slices.Reverse(names)
		s.Script(`DELETE FROM ` + strings.Join(names, "; DELETE FROM "))
	}
	s.Script(`DELETE FROM journal; INSERT INTO journal (only_row) VALUES (1)`)
}

// BeginIncarnation implements [catalog.Restorer].
func (j *Journal) BeginIncarnation(ctx context.Context, incarnation int64) error {
	err := j.db.WriteUnfollowed(ctx, func(s *db.Session) {
		s.Exec(`UPDATE counters SET last = $1 WHERE name = 'marker'`, incarnation+stampLeap)
		s.Exec(`UPDATE journal SET incarnation = $1`, incarnation)
	})
	if err != nil {
		return err
	}
	return j.CreateTriggers(ctx)
}

package journalsql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/meta/internal/db"
)

// A schema is the tables of journal_tables, in order of number, as of one version of the migrations.
type schema struct {
	version int64
	tables  []*table
}

// A table has the columns of its primary key first.
type table struct {
	number   int64
	name     string
	set      catalog.TableSet
	columns  []column
	keyCount int
}

type column struct {
	name string
	kind columnKind
}

type columnKind int

const (
	numberColumn columnKind = iota
	booleanColumn
	textColumn
	bytesColumn
)

var columnKinds = map[string]columnKind{
	"integer": numberColumn, "bigint": numberColumn, "boolean": booleanColumn, "text": textColumn, "bytea": bytesColumn,
}

// These list each column with its type, and its place in the primary key counted from 1, or 0.
const (
	selectSQLiteColumns = `
		SELECT t.number, t.name, t.kind, c.name, lower(c.type), c.pk
		FROM journal_tables AS t, pragma_table_info(t.name) AS c ORDER BY t.number, c.pk = 0, c.pk, c.cid`
	selectPostgresColumns = `
		SELECT t.number, t.name, t.kind, attname::TEXT, format_type(atttypid, NULL), coalesce(array_position(conkey, attnum), 0)
		FROM journal_tables AS t
		JOIN pg_attribute ON attrelid = to_regclass(t.name) AND attnum > 0 AND NOT attisdropped
		LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p'
		ORDER BY t.number, array_position(conkey, attnum) NULLS LAST, attnum`
)

// schemaAt returns the schema, and reads it if the cached one has another version.
func (j *Journal) schemaAt(s *db.Session, version int64) *schema {
	if known := j.known.Load(); known != nil && known.version == version {
		return known
	}
	query, found := selectSQLiteColumns, &schema{version: version}
	if s.Postgres {
		query = selectPostgresColumns
	}
	s.Query(found.addColumn, query)
	if !s.Failed() {
		j.known.Store(found)
	}
	return found
}

func (j *Journal) readSchema(ctx context.Context) (*schema, error) {
	return db.Get(ctx, j.db.Snapshot, func(s *db.Session) *schema {
		var version int64
		s.Row(`SELECT max(version_id) FROM migrations`).Scan(&version)
		return j.schemaAt(s, version)
	})
}

func (c *schema) addColumn(row db.Row) error {
	var of table
	var name, typeName string
	var placeInKey int
	if err := row.Scan(&of.number, &of.name, (*string)(&of.set), &name, &typeName, &placeInKey); err != nil {
		return err
	}
	kind, known := columnKinds[typeName]
	if !known {
		return fmt.Errorf("the journal cannot store %s.%s, whose type is %s", of.name, name, typeName)
	}
	if len(c.tables) == 0 || c.tables[len(c.tables)-1].number != of.number {
		c.tables = append(c.tables, &of)
	}
	t := c.tables[len(c.tables)-1]
	t.columns = append(t.columns, column{name, kind})
	if placeInKey > 0 {
		t.keyCount++
	}
	return nil
}

func (c *schema) tablesIn(set catalog.TableSet) []*table {
	return slices.DeleteFunc(slices.Clone(c.tables), func(t *table) bool { return t.set != set })
}

func (t *table) key() []column { return t.columns[:t.keyCount] }

// namesOf lists columns for a statement, each after a prefix such as "OLD.".
func namesOf(prefix string, columns []column) string {
	return strings.Join(db.Map(columns, func(c column) string { return prefix + c.name }), ", ")
}

// parameters lists count parameters, numbered from 1.
func parameters(count int) string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint("$", i+1)
	}
	return strings.Join(names, ", ")
}

// outboxKey returns the columns of journal_outbox that hold the table's key, in the key's order.
func (t *table) outboxKey() (columns []column, _ error) {
	free := map[columnKind][]string{numberColumn: {"first_key", "second_key"}, textColumn: {"text_key"}, bytesColumn: {"bytes_key"}}
	for _, c := range t.key() {
		if len(free[c.kind]) == 0 {
			return nil, fmt.Errorf("journal_outbox has no column for %s.%s", t.name, c.name)
		}
		columns, free[c.kind] = append(columns, column{free[c.kind][0], c.kind}), free[c.kind][1:]
	}
	if len(columns) == 0 {
		return nil, fmt.Errorf("the table %s is journaled, and has no primary key", t.name)
	}
	return columns, nil
}

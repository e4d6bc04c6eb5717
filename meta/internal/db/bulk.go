package db

import (
	"database/sql"
	"fmt"
	"iter"
	"slices"
	"strings"
)

// A statement costs SQLite a function call, but costs Postgres a round trip. So a statement for many rows is written
// in one of two forms, from which each dialect gets what suits it:
//
//   - With "IN (...)", for a list of numbers. Postgres gets one array. SQLite gets listLength numbers at a time, so
//     that one prepared statement serves any list.
//   - For one row, with /* FROM each */, /* USING each */ or /* , each */ where the other rows join. SQLite runs it
//     for each row. Postgres runs it once, with an array for each argument.
//
// A session builds its dialect's text on first use, and keeps it.
const listLength = 64

// ForList yields the statements and arguments that cover numbers, for a query with "IN (...)".
func ForList[N ~int | ~int32 | ~int64](s *Session, numbers []N, query string, args ...any) iter.Seq2[string, []any] {
	return func(yield func(string, []any) bool) {
		if len(numbers) == 0 || s.Failed() {
			return
		}
		if s.expanded[query] == "" {
			s.expanded[query] = expandList(query, len(args)+1, s.Postgres)
		}
		if s.Postgres {
			yield(s.expanded[query], append(args, Map(numbers, func(n N) int64 { return int64(n) })))
			return
		}
		for chunk := range slices.Chunk(numbers, listLength) {
			all := slices.Grow(slices.Clip(args), listLength)
			for i := range listLength {
				all = append(all, int64(chunk[min(i, len(chunk)-1)]))
			}
			if !yield(s.expanded[query], all) {
				return
			}
		}
	}
}

// expandList replaces "IN (...)" with parameters that are numbered from first.
func expandList(query string, first int, isPostgres bool) string {
	if isPostgres {
		return strings.Replace(query, "IN (...)", fmt.Sprintf("= ANY($%d::BIGINT[])", first), 1)
	}
	names := make([]string, listLength)
	for i := range names {
		names[i] = fmt.Sprint("$", first+i)
	}
	return strings.Replace(query, "...", strings.Join(names, ","), 1)
}

// ForEach yields the statements and arguments that cover items, for a query that is written for one row.
func ForEach[T any](s *Session, items []T, query string, arguments func(T) []any) iter.Seq2[string, []any] {
	return func(yield func(string, []any) bool) {
		if len(items) == 0 || s.Failed() {
			return
		}
		if !s.Postgres {
			for _, item := range items {
				if !yield(query, arguments(item)) {
					return
				}
			}
			return
		}
		rows := Map(items, arguments)
		if s.expanded[query] == "" {
			s.expanded[query] = expandEach(query, rows[0])
		}
		columns := make([]any, len(rows[0]))
		for c := range columns {
			columns[c] = Map(rows, func(row []any) any { return row[c] })
		}
		yield(s.expanded[query], columns)
	}
}

// expandEach turns a statement for one row into Postgres's statement for an array of each of the row's arguments.
func expandEach(query string, row []any) string {
	var arrays, names, pairs []string
	for i, argument := range row {
		name := fmt.Sprint("c", i+1)
		arrays, names = append(arrays, fmt.Sprintf("$%d::%s[]", i+1, typeOf(argument))), append(names, name)
		pairs = slices.Insert(pairs, 0, fmt.Sprint("$", i+1), "given."+name) // $10 must be tried before $1
	}
	given := fmt.Sprintf(" unnest(%s) AS given (%s)", strings.Join(arrays, ", "), strings.Join(names, ", "))
	pairs = append(pairs, "/* FROM each */", "FROM"+given, "/* USING each */", "USING"+given, "/* , each */", ","+given)
	return strings.NewReplacer(pairs...).Replace(query)
}

// ValuesOfEach returns the row of an INSERT for [ForEach]. SQLite gets VALUES, because for INSERT ... SELECT it copies
// every page that the statement touches.
func (s *Session) ValuesOfEach(values string) string {
	if s.Postgres {
		return `SELECT ` + values + ` /* FROM each */`
	}
	return `VALUES (` + values + `)`
}

func typeOf(argument any) string {
	switch argument.(type) {
	case int, int32, int64, sql.NullInt64:
		return "BIGINT"
	case string, sql.NullString:
		return "TEXT"
	case []byte:
		return "BYTEA"
	case bool:
		return "BOOLEAN"
	}
	panic(fmt.Sprintf("no column has the type %T", argument))
}

// execAll runs the statements, and returns how many rows they changed.
func (s *Session) execAll(statements iter.Seq2[string, []any]) (changed int64) {
	for query, args := range statements {
		changed += s.Exec(query, args...)
	}
	return changed
}

// QueryAll calls visit on every row of the queries.
func (s *Session) QueryAll(visit func(Row) error, queries iter.Seq2[string, []any]) {
	for query, args := range queries {
		s.Query(visit, query, args...)
	}
}

// ExecEach runs a statement for each item, and returns how many rows changed.
func ExecEach[T any](s *Session, items []T, query string, arguments func(T) []any) int64 {
	return s.execAll(ForEach(s, items, query, arguments))
}

// ExecList runs a statement that has "IN (...)", and returns how many rows changed.
func ExecList[N ~int | ~int64](s *Session, numbers []N, query string, args ...any) int64 {
	return s.execAll(ForList(s, numbers, query, args...))
}

// OneArgument returns an item as the only argument of its row.
func OneArgument[T any](item T) []any { return []any{item} }

// Map converts each item.
func Map[T, U any](items []T, convert func(T) U) []U {
	all := make([]U, len(items))
	for i, item := range items {
		all[i] = convert(item)
	}
	return all
}

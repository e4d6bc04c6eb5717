package sqldb

import (
	"database/sql"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A statement costs SQLite a function call, and Postgres a round trip. So work on many rows
// is written once, in one of two forms, and Postgres gets it as one statement with arrays.
//
// One form has a list, "IN (...)". The other is for one row, with a comment where Postgres is
// to join them all: /* FROM each */, /* USING each */ or /* , each */.

// listLength is how many numbers SQLite gets at a time, so that one prepared statement serves.
const listLength = 64

var (
	eachMark    = regexp.MustCompile(`/\* (FROM|USING|,) each \*/`)
	placeholder = regexp.MustCompile(`\$(\d+)`)
)

// overList yields a query and its arguments, as often as it takes to cover the numbers.
func overList[N ~int | ~int64](s *session, numbers []N, query string, args ...any) iter.Seq2[string, []any] {
	return func(yield func(string, []any) bool) {
		if len(numbers) == 0 {
			return
		}
		if s.postgres {
			array := make([]int64, len(numbers))
			for i, number := range numbers {
				array[i] = int64(number)
			}
			yield(strings.Replace(query, "IN (...)", fmt.Sprintf("= ANY($%d::BIGINT[])", len(args)+1), 1), append(args, array))
			return
		}
		list := make([]string, listLength)
		for i := range list {
			list[i] = "$" + strconv.Itoa(len(args)+1+i)
		}
		query := strings.Replace(query, "...", strings.Join(list, ","), 1)
		for chunk := range slices.Chunk(numbers, listLength) {
			all := slices.Grow(slices.Clip(args), listLength)
			for i := range listLength {
				all = append(all, int64(chunk[min(i, len(chunk)-1)]))
			}
			if !yield(query, all) {
				return
			}
		}
	}
}

// overEach is [overList] for a statement on one row, whose arguments come from each item.
func overEach[T any](s *session, items []T, query string, arguments func(T) []any) iter.Seq2[string, []any] {
	return func(yield func(string, []any) bool) {
		if !s.postgres || len(items) == 0 {
			for i := 0; i < len(items) && yield(query, arguments(items[i])); i++ {
			}
			return
		}
		var columns []any
		var arrays, names []string
		rows := make([][]any, len(items))
		for i, item := range items {
			rows[i] = arguments(item)
		}
		for c, first := range rows[0] {
			column := make([]any, len(rows))
			for i, row := range rows {
				column[i] = row[c]
			}
			columns, arrays, names = append(columns, column), append(arrays, fmt.Sprintf("$%d::%s[]", c+1, typeOf(first))), append(names, fmt.Sprint("c", c+1))
		}
		joined := placeholder.ReplaceAllString(query, "given.c$1")
		at := eachMark.FindStringSubmatchIndex(joined)
		yield(fmt.Sprintf("%s %s unnest(%s) AS given (%s) %s",
			joined[:at[0]], joined[at[2]:at[3]], strings.Join(arrays, ", "), strings.Join(names, ", "), joined[at[1]:]), columns)
	}
}

// valuesOfEach is the row of an INSERT, for [overEach]. For a SELECT, SQLite would copy each page that it touches.
func (s *session) valuesOfEach(values string) string {
	if s.postgres {
		return `SELECT ` + values + ` /* FROM each */`
	}
	return `VALUES (` + values + `)`
}

func typeOf(argument any) string {
	switch argument.(type) {
	case int, int32, int64, sql.NullInt64:
		return "BIGINT"
	case string:
		return "TEXT"
	case []byte:
		return "BYTEA"
	case bool:
		return "BOOLEAN"
	}
	panic(fmt.Sprintf("no column has the type %T", argument))
}

// execAll returns how many rows the statements changed.
func (s *session) execAll(statements iter.Seq2[string, []any]) (total int64, _ error) {
	for query, args := range statements {
		changed, err := s.exec(query, args...)
		if total += changed; err != nil {
			return 0, err
		}
	}
	return total, nil
}

// eachOfAll calls visit on every row of the queries.
func (s *session) eachOfAll(visit func(scanner) error, queries iter.Seq2[string, []any]) error {
	for query, args := range queries {
		if err := s.each(visit, query, args...); err != nil {
			return err
		}
	}
	return nil
}

// execEach runs a statement for each item.
func execEach[T any](s *session, items []T, query string, arguments func(T) []any) error {
	_, err := s.execAll(overEach(s, items, query, arguments))
	return err
}

// execList runs a statement with a list.
func execList[N ~int | ~int64](s *session, numbers []N, query string, args ...any) error {
	_, err := s.execAll(overList(s, numbers, query, args...))
	return err
}

func only[T any](item T) []any { return []any{item} }

func mapped[T, U any](items []T, convert func(T) U) []U {
	all := make([]U, len(items))
	for i, item := range items {
		all[i] = convert(item)
	}
	return all
}

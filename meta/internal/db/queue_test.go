package db

import (
	"slices"
	"strings"
	"testing"

	"github.com/pico/pico/internal/checktest"
)

func TestQueuedStatementsKeepTheirOrderAmongOthers(t *testing.T) {
	onEachDialect(t, func(t *testing.T, db *Database) {
		const next = `INSERT INTO notes SELECT coalesce(max(number), 0) * 10 + $1 FROM notes`
		checktest.NoError(t, db.Write(t.Context(), func(s *Session) {
			s.Queue(nil, next, 1)
			s.Queue(nil, next, 2)
			s.Exec(next, 3)
			s.Queue(nil, next, 4)
		}))
		got := checktest.Must(List(t.Context(), db, ScanValue[int], `SELECT number FROM notes ORDER BY number`))
		if want := []int{1, 12, 123, 1234}; !slices.Equal(got, want) {
			t.Errorf("the notes are %v, want %v", got, want)
		}
	})
}

func TestAQueuedStatementThatFailsStopsTheCommitBehindIt(t *testing.T) {
	onEachDialect(t, func(t *testing.T, db *Database) {
		err := db.Write(t.Context(), func(s *Session) {
			for _, number := range []int{1, -1, 2} {
				s.Queue(nil, `INSERT INTO notes VALUES ($1)`, number)
			}
		})
		if err == nil || !strings.Contains(err.Error(), "positive") {
			t.Errorf("the write returned %v", err)
		}
		checktest.NoError(t, db.Write(t.Context(), func(*Session) {}))
		if left := checktest.Must(List(t.Context(), db, ScanValue[int], `SELECT number FROM notes`)); len(left) > 0 {
			t.Errorf("the failed write left %v", left)
		}
	})
}

func TestOnlyStatementsThatFitInAPacketTravelTogether(t *testing.T) {
	onEachDialect(t, func(t *testing.T, db *Database) {
		checktest.NoError(t, db.Write(t.Context(), func(s *Session) {
			var ran []int
			for _, count := range []int{1, 2, 1000, 3} {
				for query, args := range ForList(s, make([]int, count), `SELECT 1 WHERE 0 IN (...)`) {
					s.Queue(func(Row) error {
						ran = slices.Compact(append(ran, count))
						return nil
					}, query, args...)
				}
				if want := map[int][]int{1000: {1, 2}, 3: {1, 2, 1000}}[count]; s.Postgres && !slices.Equal(ran, want) {
					t.Errorf("with the list of %d queued, the lists of %v have run, want %v", count, ran, want)
				}
			}
			s.Flush()
			if want := []int{1, 2, 1000, 3}; !slices.Equal(ran, want) {
				t.Errorf("the lists of %v have run, want %v", ran, want)
			}
		}))
	})
}

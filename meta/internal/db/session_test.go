package db

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pico/pico/internal/pgtest"
)

var errDerived = errors.New("an error that the work derives from an empty result")

// onEachDialect runs a test on a database that has an empty table, notes.
func onEachDialect(t *testing.T, test func(*testing.T, *Database)) {
	t.Helper()
	for name, url := range map[string]func(testing.TB) string{
		"sqlite":   func(t testing.TB) string { return "sqlite:" + filepath.Join(t.TempDir(), "meta.db") },
		"postgres": pgtest.URL,
	} {
		t.Run(name, func(t *testing.T) {
			db, err := Open(t.Context(), url(t), Options{})
			if err != nil {
				t.Fatal(err)
			}
			defer db.Close()
			db.Exec(`CREATE TABLE notes (number BIGINT CONSTRAINT positive CHECK (number > 0))`)
			test(t, db)
		})
	}
}

// A failure is one way for work to fail, with a text that its error has.
type failure struct {
	cause Work
	text  string
}

func failures(isPostgres bool) map[string]failure {
	all := map[string]failure{
		"prepare":   {func(s *Session) { s.Exec(`DELETE FROM missing`) }, "missing"},
		"exec":      {func(s *Session) { s.Exec(`INSERT INTO notes VALUES (-1)`) }, "positive"},
		"query":     {func(s *Session) { s.Row(`INSERT INTO notes VALUES (-1) RETURNING number`).Find(new(int)) }, "positive"},
		"scan":      {func(s *Session) { s.Row(`SELECT 'text'`).Scan(new(int)) }, "Scan error"},
		"no row":    {func(s *Session) { s.Row(`SELECT number FROM notes WHERE number = 0`).Scan(new(int)) }, "no rows"},
		"rejection": {func(s *Session) { s.ExecOr(errors.New("rejected"), `DELETE FROM notes WHERE number = 0`) }, "rejected"},
		"step":      {func(s *Session) { s.Do(func() error { return errors.New("rejected") }) }, "rejected"},
	}
	if !isPostgres {
		// SQLite ends the transaction itself here, as it can on a full disk, so a later statement would commit on its own.
		all["rolled back"] = failure{func(s *Session) { s.Exec(`INSERT OR ROLLBACK INTO notes VALUES (-1)`) }, "positive"}
	}
	return all
}

// around returns work that writes before and after the failure. With derive it makes an error of each empty result.
func (f failure) around(t *testing.T, derive bool) Work {
	return func(s *Session) {
		s.Exec(`INSERT INTO notes VALUES (1)`)
		f.cause(s)
		changed := s.Exec(`INSERT INTO notes VALUES (2)`) + ExecEach(s, []int{3}, `INSERT INTO notes SELECT $1 /* FROM each */`, OneArgument)
		if changed > 0 || s.Row(`SELECT 1`).Find(new(int)) || Collect(s, ScanValue[int], `SELECT 1`) != nil {
			t.Error("a statement ran after the failure")
		}
		s.Do(func() error {
			t.Error("a step ran after the failure")
			return nil
		})
		if derive {
			s.ExecOr(errDerived, `UPDATE notes SET number = 4`)
			s.Row(`SELECT 1`).ScanOr(errDerived, new(int))
			s.Fail(errDerived)
		}
	}
}

func TestTheFirstFailureIsReturnedAndNothingIsCommitted(t *testing.T) {
	onEachDialect(t, func(t *testing.T, db *Database) {
		for name, f := range failures(db.Remote()) {
			for _, derive := range []bool{false, true} {
				t.Run(fmt.Sprint(name, ",derive=", derive), func(t *testing.T) {
					errs := []error{db.Write(t.Context(), f.around(t, derive)), db.WriteMany(t.Context(), f.around(t, derive))}
					if !db.Remote() {
						errs = append(errs, db.WriteWithoutCascades(t.Context(), f.around(t, derive)))
					}
					for _, err := range errs {
						if err == nil || errors.Is(err, errDerived) || !strings.Contains(err.Error(), f.text) {
							t.Errorf("got error %v, want one about %q", err, f.text)
						}
					}
					if stored := db.Count(`SELECT count(*) FROM notes`); stored != 0 {
						t.Errorf("%d rows were committed", stored)
					}
				})
			}
		}
		for range cap(db.main.idle) { // no session keeps an earlier call's failure
			db.Exec(`INSERT INTO notes VALUES (1)`)
		}
	})
}

func TestAFailedWriteDoesNotAffectTheOthersInItsCommit(t *testing.T) {
	db, err := Open(t.Context(), "sqlite::memory:", Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	db.Exec(`CREATE TABLE notes (number BIGINT CONSTRAINT positive CHECK (number > 0))`)
	for name, f := range failures(false) {
		db.Exec(`DELETE FROM notes`)
		insert := func(s *Session) { s.Exec(`INSERT INTO notes VALUES (10)`) }
		writes := Map([]Work{insert, f.around(t, true), insert}, func(work Work) *write { return &write{work: work, done: make(chan struct{})} })
		db.writer.commit(writes)
		if err := writes[1].err; err == nil || errors.Is(err, errDerived) || !strings.Contains(err.Error(), f.text) {
			t.Errorf("%s: got error %v, want one about %q", name, err, f.text)
		}
		lost, want := name == "rolled back", 20
		if lost {
			want = 0
		}
		sum := db.Count(`SELECT coalesce(sum(number), 0) FROM notes`)
		if sum != want || (writes[0].err != nil) != lost || (writes[2].err != nil) != lost {
			t.Errorf("%s: the notes add up to %d, and the other writes returned %v and %v", name, sum, writes[0].err, writes[2].err)
		}
	}
}

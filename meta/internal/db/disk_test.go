package db

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/pico/pico/engine/vfs"
)

// smallDisk says that it has the space that a test gives it.
type smallDisk struct {
	vfs.FS
	space vfs.Space
}

func (d *smallDisk) Space() (vfs.Space, error) { return d.space, nil }

func TestANearlyFullDiskAllowsChangesAndLittleGrowth(t *testing.T) {
	const margin = 8 << 20
	db, err := Open(t.Context(), "sqlite:"+filepath.Join(t.TempDir(), "meta.db"), Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	db.Exec(`CREATE TABLE notes (number INTEGER PRIMARY KEY, text TEXT)`)
	disk := &smallDisk{db.Disk().Folder, vfs.Space{Free: margin * 5 / 4, Total: 12 * margin}}
	db.Disk().Folder = disk
	save := func(number int) error {
		return db.WriteIfRoom(t.Context(), func(s *Session) {
			s.Exec(`INSERT INTO notes VALUES ($1, $2) ON CONFLICT DO UPDATE SET text = excluded.text`, number, strings.Repeat(fmt.Sprint(number%10), 100_000))
		})
	}

	saved := 0
	for ; err == nil && saved < 100; saved++ {
		err = save(saved)
	}
	if stored := db.Count(`SELECT count(*) FROM notes`); !errors.Is(err, syscall.ENOSPC) || stored != 10 {
		t.Fatalf("%d rows were stored, and then the error was %v; want the 10 that fit an eighth of the margin", stored, err)
	}
	db.Exec(`DELETE FROM notes WHERE number < 2`)
	if err := errors.Join(save(5), save(50)); err != nil {
		t.Fatalf("a write that needs no new page: %v", err)
	}
	disk.space.Free = 3 * margin
	if err := errors.Join(save(51), save(52), save(53)); err != nil {
		t.Fatalf("with space again: %v", err)
	}
}

// Count runs a query for one number.
func (db *Database) Count(query string) (count int) {
	if err := db.Read(context.Background(), func(s *Session) { s.Row(query).Scan(&count) }); err != nil {
		panic(err)
	}
	return count
}

// Exec runs a statement as a write.
func (db *Database) Exec(statement string) {
	if err := db.Write(context.Background(), func(s *Session) { s.Exec(statement) }); err != nil {
		panic(err)
	}
}

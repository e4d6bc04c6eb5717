package sqldb

import (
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
	db, err := Open(t.Context(), "sqlite:"+filepath.Join(t.TempDir(), "meta.db"))
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	db.Exec(`CREATE TABLE notes (number INTEGER PRIMARY KEY, text TEXT)`)
	disk := &smallDisk{db.disk.folder, vfs.Space{Free: margin * 5 / 4, Total: 12 * margin}}
	db.disk.folder = disk
	save := func(number int) error {
		return db.writeIfRoom(t.Context(), func(s *session) error {
			_, err := s.exec(`INSERT INTO notes VALUES ($1, $2) ON CONFLICT DO UPDATE SET text = excluded.text`, number, strings.Repeat(fmt.Sprint(number%10), 100_000))
			return err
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

// CrowdDisk leaves the database no room to grow that it would give to anything new.
func (db *DB) CrowdDisk() {
	db.disk.folder = &smallDisk{db.disk.folder, vfs.Space{Free: 32 << 20, Total: 100 << 30}}
}

package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	_ "modernc.org/sqlite" // the driver

	"github.com/pico/pico/engine/vfs"
)

const (
	inMemory      = ":memory:"
	sqliteReaders = 4
	// The settings are in the DSN because a PRAGMA statement reaches only one connection.
	sqliteSettings = "_pragma=foreign_keys(1)&_pragma=busy_timeout(10000)&_txlock=immediate"
	sqliteDurable  = "&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=fullfsync(1)&_pragma=journal_size_limit(67108864)"
)

// sqlitePath is empty for a URL of another kind.
func sqlitePath(url string) string {
	if scheme, path, _ := strings.Cut(strings.TrimSpace(url), ":"); strings.EqualFold(scheme, "sqlite") {
		return strings.TrimPrefix(path, "//")
	}
	return ""
}

func openSQLite(ctx context.Context, path string) (*DB, error) {
	if strings.EqualFold(path, inMemory) {
		handle, err := sql.Open("sqlite", "file::memory:?"+sqliteSettings)
		if err != nil {
			return nil, err
		}
		handle.SetMaxOpenConns(1) // a second connection would be a second database
		only := newSQLitePool(handle, 1)
		return &DB{location: "memory", sql: handle, readers: only, writers: only}, nil
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	folder := vfs.Dir(filepath.Dir(path))
	if err := folder.MkdirAll("."); err != nil {
		return nil, fmt.Errorf("create the database's folder: %w", err)
	}
	lock, err := folder.Lock(filepath.Base(path) + ".lock")
	if errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("the database %s is %w: stop that one, or use another database", path, err)
	} else if err != nil {
		return nil, fmt.Errorf("lock the database: %w", err)
	}
	handle, err := openSQLiteFile(ctx, path)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open the database %s: %w", path, err), lock.Close())
	}
	return &DB{location: path, sql: handle, lock: lock, readers: newSQLitePool(handle, sqliteReaders), writers: newSQLitePool(handle, 1)}, nil
}

func openSQLiteReadOnly(ctx context.Context, path string) (*DB, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		return nil, fmt.Errorf("find the database: %w", err)
	}
	if err := checkOwnLog(ctx, path); err != nil {
		return nil, fmt.Errorf("open the database %s: %w", path, err)
	}
	handle, err := sql.Open("sqlite", sqliteFileURL(path)+"&_pragma=query_only(1)")
	if err != nil {
		return nil, err
	}
	readers := newSQLitePool(handle, sqliteReaders)
	return &DB{location: path, sql: handle, readers: readers, writers: readers}, nil
}

func sqliteFileURL(path string) string {
	return "file:" + (&url.URL{Path: filepath.ToSlash(path)}).EscapedPath() + "?" + sqliteSettings
}

// openSQLiteFile reads the settings back, since SQLite ignores one that it cannot honour.
func openSQLiteFile(ctx context.Context, path string) (*sql.DB, error) {
	if err := makeSQLitePrivate(path); err != nil {
		return nil, err
	}
	if err := checkOwnLog(ctx, path); err != nil {
		return nil, err
	}
	handle, err := sql.Open("sqlite", sqliteFileURL(path)+sqliteDurable)
	if err != nil {
		return nil, err
	}
	var journal string
	var synchronous int
	err = handle.QueryRowContext(ctx, `SELECT * FROM pragma_journal_mode, pragma_synchronous`).Scan(&journal, &synchronous)
	if full := 2; err == nil && (journal != "wal" || synchronous != full) {
		err = errors.New("its file system cannot keep a synced write-ahead log; put it on a local disk")
	}
	if err != nil {
		return nil, errors.Join(err, handle.Close())
	}
	return handle, nil
}

// makeSQLitePrivate lets only the owner read the database, which has the keys of passwords. SQLite
// would create the file for everyone to read, and gives a new -wal or -shm file the database's mode.
func makeSQLitePrivate(path string) error {
	// An existing file is not opened, as closing it would release the locks that this process has on it.
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			return err
		}
	}
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	for _, suffix := range []string{"", "-wal", "-shm"} {
		vfs.KeepPrivate(target + suffix)
	}
	return nil
}

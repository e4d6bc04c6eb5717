// Package sqlite opens a SQLite database safely: locked against other processes, private, synced, and not mixed with
// another file's write-ahead log. It also limits the file's growth on a full disk. It knows none of Pico's tables.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	_ "modernc.org/sqlite" // the driver

	"github.com/pico/pico/engine/vfs"
)

const (
	// InMemory is the path of a database that has no file.
	InMemory = ":memory:"
	// The settings are in the DSN because a PRAGMA statement reaches only one connection. Without temp_store, each write
	// that shares a commit would copy its pages to a temporary file, for its savepoint.
	settings        = "_pragma=foreign_keys(1)&_pragma=busy_timeout(10000)&_pragma=temp_store(MEMORY)&_txlock=immediate"
	durableSettings = "&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=fullfsync(1)&_pragma=journal_size_limit(67108864)"
)

// Path returns the path in a sqlite: URL, or "" for any other URL.
func Path(url string) string {
	if scheme, path, _ := strings.Cut(strings.TrimSpace(url), ":"); strings.EqualFold(scheme, "sqlite") {
		return strings.TrimPrefix(path, "//")
	}
	return ""
}

// File is an open SQLite database.
type File struct {
	Handle *sql.DB
	// Location is an absolute path, or "memory".
	Location string
	InMemory bool
	// Lock and Disk are nil unless this process writes to a file.
	Lock io.Closer
	Disk *Disk
}

// Open opens a database for writing, creates it if necessary, and locks other processes out.
func Open(ctx context.Context, path string) (File, error) {
	if strings.EqualFold(path, InMemory) {
		handle, err := sql.Open("sqlite", "file::memory:?"+settings)
		if err == nil {
			handle.SetMaxOpenConns(1) // a second connection would be a second database
		}
		return File{Handle: handle, Location: "memory", InMemory: true}, err
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return File{}, err
	}
	f, folder := File{Location: path, Disk: openDisk(path)}, vfs.Dir(filepath.Dir(path))
	if err := folder.MkdirAll("."); err != nil {
		return File{}, fmt.Errorf("create the database's folder: %w", err)
	}
	f.Lock, err = folder.Lock(filepath.Base(path) + ".lock")
	if errors.Is(err, vfs.ErrLocked) {
		return File{}, fmt.Errorf("the database %s is %w: stop that one, or use another database", path, err)
	} else if err != nil {
		return File{}, fmt.Errorf("lock the database: %w", err)
	}
	if f.Handle, err = openFile(ctx, path); err != nil {
		return File{}, errors.Join(fmt.Errorf("open the database %s: %w", path, err), f.Lock.Close())
	}
	return f, nil
}

// OpenReadOnly opens an existing file, which another process may be writing.
func OpenReadOnly(ctx context.Context, path string) (File, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		return File{}, fmt.Errorf("find the database: %w", err)
	}
	if err := checkOwnLog(ctx, path); err != nil {
		return File{}, fmt.Errorf("open the database %s: %w", path, err)
	}
	handle, err := sql.Open("sqlite", fileURL(path)+"&_pragma=query_only(1)")
	return File{Handle: handle, Location: path}, err
}

func fileURL(path string) string {
	return "file:" + (&url.URL{Path: filepath.ToSlash(path)}).EscapedPath() + "?" + settings
}

// openFile reads the settings back, because SQLite silently ignores a setting that it cannot honour.
func openFile(ctx context.Context, path string) (*sql.DB, error) {
	if err := makePrivate(path); err != nil {
		return nil, err
	}
	if err := checkOwnLog(ctx, path); err != nil {
		return nil, err
	}
	handle, err := sql.Open("sqlite", fileURL(path)+durableSettings)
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

// makePrivate lets only the file's owner read the database, which holds password verifiers. SQLite would create the
// file readable by everyone. It gives a new -wal or -shm file the database's mode.
func makePrivate(path string) error {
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

// After a crash, SQLite applies the leftover write-ahead log to whatever file has the database's name. If an operator
// has put a backup there, old and new rows get mixed, and nothing shows that the result is behind the store.
//
// To prevent that, Pico gives every database that it writes an application id and a very high schema version, in the
// file's header. SQLite's backup copies the id but restarts the version. So a file with the id and a low version has
// not been opened by Pico since it was copied, and any log beside it belongs to another file.
const (
	applicationID     = 0x5069636f // "Pico"
	liveSchemaVersion = 1 << 30
)

type header struct{ application, schemaVersion int64 }

func (h header) isBackup() bool {
	return h.application == applicationID && h.schemaVersion < liveSchemaVersion
}

func readHeader(ctx context.Context, handle *sql.DB) (h header, err error) {
	if err = handle.QueryRowContext(ctx, `PRAGMA application_id`).Scan(&h.application); err == nil {
		err = handle.QueryRowContext(ctx, `PRAGMA schema_version`).Scan(&h.schemaVersion)
	}
	return h, err
}

// checkOwnLog rejects a backup that has another file's write-ahead log beside it. It must run before SQLite opens the
// database, and reads the file without the log.
func checkOwnLog(ctx context.Context, path string) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	if log, err := os.Stat(path + "-wal"); err != nil || log.Size() == 0 {
		return nil
	}
	handle, err := sql.Open("sqlite", fileURL(path)+"&immutable=1")
	if err != nil {
		return err
	}
	defer handle.Close()
	// A file that a crash has left half written may need its log to be read at all.
	if h, err := readHeader(ctx, handle); err == nil && h.isBackup() {
		return fmt.Errorf("it is a backup, and the write-ahead log beside it is from the database that it has replaced; "+
			"delete %[1]s-wal and %[1]s-shm, and then run pico restore", path)
	}
	return nil
}

// MarkLive sets the header of a new database, or of a backup that goes into use. For a backup the header must reach
// the main file before any other write, or its own log would later be mistaken for another file's.
func MarkLive(ctx context.Context, handle *sql.DB) error {
	h, err := readHeader(ctx, handle)
	if err != nil || h.schemaVersion >= liveSchemaVersion {
		return err
	}
	_, err = handle.ExecContext(ctx, fmt.Sprintf(`BEGIN; PRAGMA schema_version = %d; PRAGMA application_id = %d; COMMIT`,
		liveSchemaVersion, applicationID))
	if err != nil || !h.isBackup() {
		return err
	}
	var busy, frames, copied int
	if err := handle.QueryRowContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`).Scan(&busy, &frames, &copied); err != nil || busy == 0 {
		return err
	}
	return errors.New("another program is reading it; close that one")
}

package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// SQLite applies the write-ahead log that a crash has left to whatever file has the database's name. If
// that is now a backup, the result has old rows and new ones mixed, and nothing in it shows that it is behind the storage.
//
// So a database that Pico writes is marked in its header, with an application id and a high schema version. SQLite's
// backup copies the id, and starts the version again. A file that has the id and a low version has therefore
// not been opened by Pico since it was copied, and a log beside it is another file's.
const (
	applicationID     = 0x5069636f // "Pico"
	liveSchemaVersion = 1 << 30
)

type sqliteHeader struct{ application, schemaVersion int64 }

func (h sqliteHeader) isBackup() bool {
	return h.application == applicationID && h.schemaVersion < liveSchemaVersion
}

func readHeader(ctx context.Context, handle *sql.DB) (h sqliteHeader, err error) {
	if err = handle.QueryRowContext(ctx, `PRAGMA application_id`).Scan(&h.application); err == nil {
		err = handle.QueryRowContext(ctx, `PRAGMA schema_version`).Scan(&h.schemaVersion)
	}
	return h, err
}

// checkOwnLog must come before SQLite opens the database, and so reads the file without its log.
func checkOwnLog(ctx context.Context, path string) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	if log, err := os.Stat(path + "-wal"); err != nil || log.Size() == 0 {
		return nil
	}
	handle, err := sql.Open("sqlite", sqliteFileURL(path)+"&immutable=1")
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

// markLive marks a new database, or a backup that is put to use. A backup's own file must
// have the mark before anything else is written, or its log would later be taken for another's.
func markLive(ctx context.Context, handle *sql.DB) error {
	h, err := readHeader(ctx, handle)
	if err != nil || h.schemaVersion >= liveSchemaVersion {
		return err
	}
	_, err = handle.ExecContext(ctx, fmt.Sprintf(`BEGIN; PRAGMA schema_version = %d; PRAGMA application_id = %d; COMMIT`, liveSchemaVersion, applicationID))
	if err != nil || !h.isBackup() {
		return err
	}
	var busy, frames, copied int
	if err := handle.QueryRowContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`).Scan(&busy, &frames, &copied); err != nil || busy == 0 {
		return err
	}
	return errors.New("another program is reading it; close that one")
}

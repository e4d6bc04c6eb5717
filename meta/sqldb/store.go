package sqldb

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"math"
	"strings"

	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/meta/internal/db"
	"github.com/pico/pico/meta/internal/postgres"
)

const listedPerPage = 1000

// storeSchema turns compression off: most records are already compressed, and an entry lives for only a minute.
const storeSchema = `
	CREATE TABLE log_store (key TEXT COLLATE "C" PRIMARY KEY, data BYTEA NOT NULL);
	ALTER TABLE log_store ALTER data SET STORAGE EXTERNAL`

// Store is a [storage.Store] in a table of Postgres. It suits a log, whose entries must be
// durable quickly and are soon deleted.
type Store struct {
	url      string
	sql      *sql.DB
	sessions *db.Pool
}

// OpenStore opens the store in a Postgres database, and creates its table if need be.
func OpenStore(ctx context.Context, url string) (*Store, error) {
	target, err := postgres.Parse(url)
	if err != nil {
		return nil, err
	}
	handle, err := target.Connect(ctx, false, nil)
	if err != nil {
		return nil, err
	}
	exists := func() (found bool) {
		return handle.QueryRowContext(ctx, `SELECT to_regclass('log_store') IS NOT NULL`).Scan(&found) == nil && found
	}
	if !exists() {
		err = postgres.WithSchemaLock(ctx, handle, func() (err error) {
			if !exists() {
				_, err = handle.ExecContext(ctx, storeSchema)
			}
			return err
		})
	}
	if err == nil {
		err = postgres.CloseToWebAPIs(ctx, handle, postgres.TablesIn(storeSchema))
	}
	if err != nil {
		_ = handle.Close() // it has no connection
		return nil, fmt.Errorf("create the log's table in %s: %w", target.Location, err)
	}
	return &Store{url: target.Location, sql: handle, sessions: db.NewPostgresPool(handle, target.Connections)}, nil
}

// Close waits for the calls in progress. Later calls fail.
func (t *Store) Close() error {
	t.sessions.Close()
	return t.sql.Close()
}

// Info returns the store's URL, without its password.
func (t *Store) Info() storage.StoreInfo { return storage.StoreInfo{URL: t.url} }

// Put stores an object in one commit. A repeat writes again, because the first attempt may not have reached the
// standby.
func (t *Store) Put(ctx context.Context, key string, parts [][]byte) error {
	if err := checkKeys(key); err != nil {
		return err
	}
	data := append([]byte{}, bytes.Join(parts, nil)...)
	return t.sessions.Use(ctx, func(s *db.Session) {
		s.Exec(`INSERT INTO log_store (key, data) VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET data = excluded.data`, key, data)
	})
}

// Get reads a range of an object.
func (t *Store) Get(ctx context.Context, key string, offset, length int64) (data []byte, err error) {
	if err := checkKeys(key); err != nil {
		return nil, err
	}
	if offset < 0 || length > math.MaxInt64-offset {
		return nil, fmt.Errorf("get %s: %w: the range from %d", key, fs.ErrInvalid, offset)
	}
	const most = math.MaxInt32 / 2 // larger than any value
	wanted := min(length, most)
	if length < 0 {
		wanted = most
	}
	var size int64
	err = t.sessions.Use(ctx, func(s *db.Session) {
		s.Row(`SELECT length(data), substr(data, $2, $3) FROM log_store WHERE key = $1`, key, min(offset, most)+1, wanted).
			ScanOr(fs.ErrNotExist, &size, &data)
	})
	if err == nil && (offset > size || length > size-offset) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, fmt.Errorf("get %s: %w", key, err)
	}
	return data, nil
}

// List yields objects in key order.
func (t *Store) List(ctx context.Context, prefix string) iter.Seq2[storage.StoredObject, error] {
	return func(yield func(storage.StoredObject, error) bool) {
		if folder, ends := strings.CutSuffix(prefix, "/"); prefix != "" && (!ends || checkKeys(folder) != nil) {
			yield(storage.StoredObject{}, fmt.Errorf("%w: the prefix %q", fs.ErrInvalid, prefix))
			return
		}
		for after := prefix; ; {
			page, err := db.Get(ctx, t.sessions.Use, func(s *db.Session) []storage.StoredObject {
				return db.Collect(s, func(row db.Row, o *storage.StoredObject) error { return row.Scan(&o.Key, &o.Size) },
					`SELECT key, length(data) FROM log_store WHERE key > $1 ORDER BY key LIMIT $2`, after, listedPerPage)
			})
			if err != nil {
				yield(storage.StoredObject{}, err)
				return
			}
			for _, o := range page {
				after = o.Key
				if !strings.HasPrefix(o.Key, prefix) || !yield(o, nil) {
					return
				}
			}
			if len(page) < listedPerPage {
				return
			}
		}
	}
}

// Delete deletes objects in one commit.
func (t *Store) Delete(ctx context.Context, keys []string) error {
	if err := checkKeys(keys...); err != nil {
		return err
	}
	return t.sessions.Use(ctx, func(s *db.Session) {
		s.Exec(`DELETE FROM log_store WHERE key = ANY($1)`, keys)
	})
}

func checkKeys(keys ...string) error {
	for _, key := range keys {
		if key == "." || !fs.ValidPath(key) {
			return fmt.Errorf("%w: the key %q", fs.ErrInvalid, key)
		}
	}
	return nil
}

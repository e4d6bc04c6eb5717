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
	"sync"

	"github.com/pico/pico/engine/storage"
)

const listedPerPage = 1000

// storeSchema does not try to compress: records mostly are already, and an entry lives for a minute.
const storeSchema = `
	CREATE TABLE log_store (key TEXT COLLATE "C" PRIMARY KEY, data BYTEA NOT NULL);
	ALTER TABLE log_store ALTER data SET STORAGE EXTERNAL`

// Store is a [storage.Store] in a table of Postgres. It suits a log, whose entries must be
// durable quickly and are soon deleted.
type Store struct {
	url      string
	sql      *sql.DB
	sessions *pool
	closing  sync.Once
}

// OpenStore opens the store in a Postgres database, and creates its table if need be.
func OpenStore(ctx context.Context, url string) (*Store, error) {
	place, err := parsePostgres(url)
	if err != nil {
		return nil, err
	}
	handle, err := place.connect(ctx, false, nil)
	if err != nil {
		return nil, err
	}
	exists := func() (found bool) {
		return handle.QueryRowContext(ctx, `SELECT to_regclass('log_store') IS NOT NULL`).Scan(&found) == nil && found
	}
	if !exists() {
		err = withSchemaLock(ctx, handle, func() (err error) {
			if !exists() {
				_, err = handle.ExecContext(ctx, storeSchema)
			}
			return err
		})
	}
	if err == nil {
		err = closeToWebAPIs(ctx, handle, tablesIn(storeSchema))
	}
	if err != nil {
		_ = handle.Close() // it has no connection
		return nil, fmt.Errorf("create the log's table in %s: %w", place.location, err)
	}
	return &Store{url: place.location, sql: handle, sessions: newRemotePool(&watchdog{sql: handle}, place.connections, session{postgres: true})}, nil
}

// Close waits for the calls under way, and fails later ones.
func (t *Store) Close() error {
	t.closing.Do(t.sessions.close)
	return t.sql.Close()
}

// Info has a URL with no password.
func (t *Store) Info() storage.StoreInfo { return storage.StoreInfo{URL: t.url} }

// Put is one commit. A repeat writes too, as the first may be on the primary alone.
func (t *Store) Put(ctx context.Context, key string, parts [][]byte) error {
	if err := checkKeys(key); err != nil {
		return err
	}
	data := append([]byte{}, bytes.Join(parts, nil)...)
	return t.sessions.use(ctx, func(s *session) error {
		_, err := s.exec(`INSERT INTO log_store (key, data) VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET data = excluded.data`, key, data)
		return err
	})
}

// Get reads only the range from the table.
func (t *Store) Get(ctx context.Context, key string, offset, length int64) (data []byte, err error) {
	if err := checkKeys(key); err != nil {
		return nil, err
	}
	if offset < 0 || length > math.MaxInt64-offset {
		return nil, fmt.Errorf("get %s: %w: the range from %d", key, fs.ErrInvalid, offset)
	}
	const most = math.MaxInt32 / 2 // a value is smaller
	wanted := min(length, most)
	if length < 0 {
		wanted = most
	}
	var size int64
	err = t.sessions.use(ctx, func(s *session) error {
		return s.row(`SELECT length(data), substr(data, $2, $3) FROM log_store WHERE key = $1`, key, min(offset, most)+1, wanted).Scan(&size, &data)
	})
	if err = ifNoRow(err, fs.ErrNotExist); err == nil && (offset > size || length > size-offset) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, fmt.Errorf("get %s: %w", key, err)
	}
	return data, nil
}

// List goes in the order of the keys.
func (t *Store) List(ctx context.Context, prefix string) iter.Seq2[storage.StoredObject, error] {
	return func(yield func(storage.StoredObject, error) bool) {
		if folder, ends := strings.CutSuffix(prefix, "/"); prefix != "" && (!ends || checkKeys(folder) != nil) {
			yield(storage.StoredObject{}, fmt.Errorf("%w: the prefix %q", fs.ErrInvalid, prefix))
			return
		}
		for after := prefix; ; {
			var page []storage.StoredObject
			err := t.sessions.use(ctx, func(s *session) (err error) {
				page, err = collect(s, func(row scanner, o *storage.StoredObject) error { return row.Scan(&o.Key, &o.Size) },
					`SELECT key, length(data) FROM log_store WHERE key > $1 ORDER BY key LIMIT $2`, after, listedPerPage)
				return err
			})
			if err != nil {
				yield(storage.StoredObject{}, err)
				return
			}
			for _, o := range page {
				if after = o.Key; !strings.HasPrefix(o.Key, prefix) || !yield(o, nil) {
					return
				}
			}
			if len(page) < listedPerPage {
				return
			}
		}
	}
}

// Delete is one commit.
func (t *Store) Delete(ctx context.Context, keys []string) error {
	if err := checkKeys(keys...); err != nil {
		return err
	}
	return t.sessions.use(ctx, func(s *session) error {
		_, err := s.exec(`DELETE FROM log_store WHERE key = ANY($1)`, keys)
		return err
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

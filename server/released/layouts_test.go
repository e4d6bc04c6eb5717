package released

import (
	"context"
	"database/sql"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/engine/objstore"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/pgtest"
	"github.com/pico/pico/meta/sqldb"
	"github.com/pico/pico/server"
)

// A layout is where a node keeps things.
type layout interface {
	open(t *testing.T) server.Overrides
	// save copies all that the node has stored into a folder.
	save(t *testing.T, n *node, folder string)
	database() *sql.DB
}

// layouts each begin with what was saved in a folder, which may be empty. A data set's name ends with that of its layout.
var layouts = map[string]func(t *testing.T, saved string) layout{
	"sqlite": func(_ *testing.T, saved string) layout { return inFolder(saved) },
	"postgres": func(t *testing.T, saved string) layout {
		url := pgtest.URL(t)
		if dump, err := os.ReadFile(filepath.Join(saved, "dump.sql")); err == nil {
			pgtest.Exec(t, url, string(dump))
		}
		return inCluster{url, saved}
	},
}

// inFolder is a node alone, on SQLite and a directory.
type inFolder string

func (f inFolder) open(t *testing.T) server.Overrides {
	return server.Overrides{
		Store: checktest.Must(objstore.Open(t.Context(), filepath.Join(string(f), "objects"))),
		DB:    checktest.Must(sqldb.Open(t.Context(), "sqlite:"+filepath.Join(string(f), "meta.db"))),
	}
}

func (f inFolder) save(t *testing.T, _ *node, folder string) {
	check(os.CopyFS(filepath.Join(folder, "objects"), os.DirFS(filepath.Join(string(f), "objects"))))
	db := f.database()
	defer db.Close()
	checktest.Must(db.ExecContext(t.Context(), `VACUUM INTO $1`, filepath.Join(folder, "meta.db")))
	wantEverything(t, db, `SELECT group_concat(name, ' ') FROM sqlite_schema WHERE type = 'table' AND name NOT IN ('nodes', 'changes')`)
}

func (f inFolder) database() *sql.DB {
	return checktest.Must(sql.Open("sqlite", filepath.Join(string(f), "meta.db")))
}

// inCluster is a node of a cluster on Postgres, which has its log too, and a bucket.
type inCluster struct{ url, saved string }

// named is a store that is found at the same URL by every test, as a log's row requires.
type named struct {
	storage.Store
	url string
}

func (s named) Info() storage.StoreInfo { return storage.StoreInfo{URL: s.url} }

// deaf hears no hints, as a wait on a real socket would stop the bubble's clock.
type deaf struct{ cluster.Store }

func (deaf) Listen(ctx context.Context, _ func(cluster.Hint)) error {
	<-ctx.Done()
	return ctx.Err()
}

func (c inCluster) open(t *testing.T) server.Overrides {
	bucket, objects := objstore.NewMemory(), os.DirFS(filepath.Join(c.saved, "objects"))
	_ = fs.WalkDir(objects, ".", func(key string, entry fs.DirEntry, err error) error { // a new cluster has none
		if err == nil && !entry.IsDir() {
			check(bucket.Put(t.Context(), key, [][]byte{checktest.Must(fs.ReadFile(objects, key))}))
		}
		return err
	})
	db, log := checktest.Must(sqldb.Open(t.Context(), c.url)), checktest.Must(sqldb.OpenStore(t.Context(), c.url))
	t.Cleanup(func() { check(log.Close()) })
	return server.Overrides{Store: named{bucket, "s3://bucket"}, LogStore: named{log, "postgres://pico@database:5432/pico"}, DB: db, Nodes: deaf{db.Nodes()}}
}

func (c inCluster) save(t *testing.T, n *node, folder string) {
	for object, err := range n.Store.List(t.Context(), "") {
		check(err)
		path := filepath.Join(folder, "objects", object.Key)
		check(os.MkdirAll(filepath.Dir(path), 0o700))
		check(os.WriteFile(path, checktest.Must(n.Store.Get(t.Context(), object.Key, 0, object.Size)), 0o600))
	}
	check(os.WriteFile(filepath.Join(folder, "dump.sql"), []byte(pgtest.Dump(t, c.url)), 0o600))
	db := c.database()
	defer db.Close()
	wantEverything(t, db, `SELECT string_agg(tablename, ' ') FROM pg_tables WHERE schemaname = current_schema()`)
}

func (c inCluster) database() *sql.DB { return checktest.Must(sql.Open("pgx", c.url)) }

// wantEverything wants a row in every table, so that a new kind of state cannot be forgotten.
func wantEverything(t *testing.T, db *sql.DB, namingTables string) {
	var tables string
	check(db.QueryRowContext(t.Context(), namingTables).Scan(&tables))
	for _, rows := range append(strings.Fields(tables), "extents WHERE folded IS NOT NULL") {
		var count int
		if check(db.QueryRowContext(t.Context(), `SELECT count(*) FROM `+rows).Scan(&count)); count == 0 {
			t.Errorf("the data set has nothing in %s", rows)
		}
	}
}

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
	"sqlite":   func(_ *testing.T, saved string) layout { return inFolder(saved) },
	"postgres": func(t *testing.T, saved string) layout { return inCluster{url: loadDump(t, saved), saved: saved} },
	"lanes": func(t *testing.T, saved string) layout {
		return inCluster{url: loadDump(t, saved), saved: saved, twoLanes: true}
	},
}

func loadDump(t *testing.T, saved string) (url string) {
	url = pgtest.URL(t)
	if dump, err := os.ReadFile(filepath.Join(saved, "dump.sql")); err == nil {
		pgtest.Exec(t, url, string(dump))
	}
	return url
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
	return checktest.Must(sql.Open("sqlite", filepath.Join(string(f), "meta.db")+"?_pragma=busy_timeout(10000)"))
}

// rebuilt is a node alone, on SQLite and another node's store.
type rebuilt struct {
	inFolder
	store storage.Store
}

func (r rebuilt) open(t *testing.T) server.Overrides {
	overrides := r.inFolder.open(t)
	overrides.Store = r.store
	return overrides
}

// inCluster is a node of a cluster on Postgres and a bucket. Its log has two lanes, or else is all in Postgres.
type inCluster struct {
	url, saved string
	twoLanes   bool
}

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
	db := checktest.Must(sqldb.Open(t.Context(), c.url))
	overrides := server.Overrides{Store: named{bucket, "s3://bucket"}, DB: db, Nodes: deaf{db.Nodes()}}
	if !c.twoLanes {
		log := checktest.Must(sqldb.OpenStore(t.Context(), c.url))
		t.Cleanup(func() { check(log.Close()) })
		overrides.LogStore = named{log, "postgres://pico@database:5432/pico"}
	}
	return overrides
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
	wantEverything(t, db, `SELECT string_agg(tablename, ' ') FROM pg_tables WHERE schemaname = current_schema() AND tablename <> 'deferred_writes'`)
	wantLogObject(t, folder, "*.trail")
	if c.twoLanes {
		wantLogObject(t, folder, "*.staged")
		wantRows(t, db, "log_locks")
		wantRows(t, db, `(TABLE log_entries_0 UNION TABLE log_entries_1 UNION TABLE log_entries_2 UNION TABLE log_entries_3) AS entries`)
	}
}

func wantLogObject(t *testing.T, folder, pattern string) {
	if found := checktest.Must(filepath.Glob(filepath.Join(folder, "objects", storage.LogPrefix, "*", pattern))); len(found) == 0 {
		t.Errorf("the data set has no log with an object %s", pattern)
	}
}

func (c inCluster) database() *sql.DB { return checktest.Must(sql.Open("pgx", c.url)) }

// wantEverything wants a row in every table, so that a new kind of state cannot be forgotten. It leaves out the tables
// that only a log with two lanes uses, and those whose rows last for a moment.
func wantEverything(t *testing.T, db *sql.DB, namingTables string) {
	var tables string
	check(db.QueryRowContext(t.Context(), namingTables).Scan(&tables))
	for _, rows := range append(strings.Fields(tables), "extents WHERE folded IS NOT NULL") {
		if rows != "log_locks" && !strings.HasPrefix(rows, "log_entries_") && rows != "commits" && !strings.HasPrefix(rows, "journal_") {
			wantRows(t, db, rows)
		}
	}
}

func wantRows(t *testing.T, db *sql.DB, from string) {
	var count int
	if check(db.QueryRowContext(t.Context(), `SELECT count(*) FROM `+from).Scan(&count)); count == 0 {
		t.Errorf("the data set has nothing in %s", from)
	}
}

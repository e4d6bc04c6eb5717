package sqldb_test

import (
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/meta/sqldb"
)

func wantRefusal(t *testing.T, url, mention string) {
	t.Helper()
	_, err := sqldb.Open(t.Context(), url)
	if err == nil || !strings.Contains(err.Error(), mention) || strings.Contains(err.Error(), "secret") {
		t.Fatalf("%s: got %v, want an error that mentions %q", url, err, mention)
	}
}

func TestADatabaseKeepsItsIdentityAndAdmitsOneProcess(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new folder", "100% mine?#.db")
	db := openURL(t, "sqlite:"+path)
	id := checktest.Must(db.Catalog().Cluster(t.Context())).ID
	wantRefusal(t, "sqlite:"+path, "locked by another process")
	if err := db.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := db.Catalog().Logs(t.Context()); err == nil {
		t.Fatal("a closed database answered")
	}
	checktest.Must(os.Stat(path))
	db = openURL(t, " SQLite://"+path+"\r\n")
	if again := checktest.Must(db.Catalog().Cluster(t.Context())).ID; again != id || len(id) != 22 || db.Location() != path {
		t.Fatalf("cluster %q became %q at %s", id, again, db.Location())
	}
}

func TestUnusableURLs(t *testing.T) {
	text := filepath.Join(t.TempDir(), "notes.txt")
	if err := os.WriteFile(text, []byte(strings.Repeat("not a database\n", 100)), 0o600); err != nil {
		t.Fatal(err)
	}
	wantRefusal(t, "sqlite:"+text, "not a database")
	wantRefusal(t, "sqlite:", "sqlite:PATH")
	wantRefusal(t, "mysql://me:secret@localhost/db", "sqlite:PATH")
	wantRefusal(t, "postgres://me:sec%ret:secret@127.0.0.1/db", "malformed")
	wantRefusal(t, "postgres://me:secret@127.0.0.1/db?pool_max_conns=0", "pool_max_conns")
}

func TestADatabaseFromANewerPicoIsRefused(t *testing.T) {
	for mention, statement := range map[string]string{
		"version 9999": `INSERT INTO migrations (version_id, is_applied) VALUES (9999, TRUE)`,
		"format 3":     `UPDATE cluster SET format = 3`,
	} {
		path := filepath.Join(t.TempDir(), "meta.db")
		_ = openURL(t, "sqlite:"+path).Close()
		raw := checktest.Must(sql.Open("sqlite", path))
		checktest.Must(raw.ExecContext(t.Context(), statement))
		_ = raw.Close()
		wantRefusal(t, "sqlite:"+path, mention)
	}
}

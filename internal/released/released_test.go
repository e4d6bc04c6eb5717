package released

import (
	"archive/zip"
	"database/sql"
	"flag"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

var name = flag.String("make", "", "add a data set of this name, from this version")

var killedAt = time.Date(2000, 1, 1, 0, 10, 30, 0, time.UTC)

// inBubble first empties every sync.Pool, as a zstd decoder's channel belongs to the bubble that made it.
func inBubble(t *testing.T, test func(*testing.T)) {
	runtime.GC()
	runtime.GC()
	synctest.Test(t, test)
}

func TestWhatEachReleaseStoredOpensWhole(t *testing.T) {
	archives := must(filepath.Glob("testdata/*.zip"))
	if len(archives) == 0 {
		t.Fatal("there is no data set")
	}
	for _, path := range archives {
		t.Run(filepath.Base(path), func(t *testing.T) { checkDataSet(t, strings.TrimSuffix(path, ".zip")) })
	}
}

func TestThisVersionCanMakeADataSet(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new")
	if *name != "" {
		path = filepath.Join("testdata", *name)
	}
	inBubble(t, func(t *testing.T) {
		folder, copied := t.TempDir(), t.TempDir()
		n := start(t, folder)
		token := n.fill()
		synctest.Wait()
		check(os.CopyFS(filepath.Join(copied, "objects"), os.DirFS(filepath.Join(folder, "objects"))))
		copyDatabase(t, filepath.Join(folder, "meta.db"), filepath.Join(copied, "meta.db"))
		check(os.WriteFile(filepath.Join(copied, "token"), []byte(token), 0o600))

		file := must(os.OpenFile(path+".zip", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600))
		archive := zip.NewWriter(file)
		check(archive.AddFS(os.DirFS(copied)))
		check(archive.Close())
		check(file.Close())
		check(os.WriteFile(path+".txt", []byte(n.survey(token)), 0o600))
	})
	checkDataSet(t, path)
}

// copyDatabase wants a row in every table, so that a new kind of state cannot be forgotten.
func copyDatabase(t *testing.T, from, to string) {
	db := must(sql.Open("sqlite", from))
	defer db.Close()
	must(db.ExecContext(t.Context(), `VACUUM INTO $1`, to))
	var tables string
	check(db.QueryRowContext(t.Context(), `SELECT group_concat(name, ' ') FROM sqlite_schema WHERE type = 'table'`).Scan(&tables))
	onlyInClusters := map[string]bool{"nodes": true, "changes": true}
	for table := range strings.FieldsSeq(tables) {
		var rows int
		if check(db.QueryRowContext(t.Context(), `SELECT count(*) FROM `+table).Scan(&rows)); rows == 0 && !onlyInClusters[table] {
			t.Errorf("the data set has nothing in %s", table)
		}
	}
}

func checkDataSet(t *testing.T, path string) {
	folder, archive := t.TempDir(), must(zip.OpenReader(path+".zip"))
	defer archive.Close()
	check(os.CopyFS(folder, archive))
	inBubble(t, func(t *testing.T) {
		time.Sleep(time.Until(killedAt) + time.Second)
		n := start(t, folder)
		got, want := n.survey(string(must(os.ReadFile(filepath.Join(folder, "token"))))), string(must(os.ReadFile(path+".txt")))
		if n.fsck(); got != want {
			t.Errorf("the node serves\n%s\nand the one that made the data set served\n%s", got, want)
		}
	})
}

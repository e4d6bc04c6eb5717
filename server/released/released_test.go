package released

import (
	"archive/zip"
	"flag"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/pico/pico/internal/bubbletest"
	"github.com/pico/pico/internal/checktest"
)

var name = flag.String("make", "", "add the data sets of this name, from this version")

var killedAt = time.Date(2000, 1, 1, 0, 30, 30, 0, time.UTC)

// inBubble first empties every sync.Pool, as a zstd decoder's channel belongs to the bubble that made it.
func inBubble(t *testing.T, test func(*testing.T)) {
	runtime.GC()
	runtime.GC()
	bubbletest.Run(t, test)
}

func TestWhatEachReleaseStoredOpensWhole(t *testing.T) {
	archives := checktest.Must(filepath.Glob("testdata/*.zip"))
	if len(archives) == 0 {
		t.Fatal("there is no data set")
	}
	for _, path := range archives {
		t.Run(filepath.Base(path), func(t *testing.T) { checkDataSet(t, strings.TrimSuffix(path, ".zip"), false) })
		t.Run(filepath.Base(path)+" rebuilt", func(t *testing.T) { checkDataSet(t, strings.TrimSuffix(path, ".zip"), true) })
	}
}

func TestThisVersionCanMakeADataSet(t *testing.T) {
	if testing.Short() {
		t.Skip("making each kind is slow")
	}
	for kind, lay := range layouts {
		t.Run(kind, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "new-"+kind)
			if *name != "" {
				path = filepath.Join("testdata", *name+"-"+kind)
			}
			makeDataSet(t, lay(t, t.TempDir()), path)
			checkDataSet(t, path, false)
		})
	}
}

func makeDataSet(t *testing.T, where layout, path string) {
	inBubble(t, func(t *testing.T) {
		n, saved := start(t, where), t.TempDir()
		token := n.fill()
		synctest.Wait()
		where.save(t, n, saved)
		check(os.WriteFile(filepath.Join(saved, "token"), []byte(token), 0o600))

		file := checktest.Must(os.OpenFile(path+".zip", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600))
		archive := zip.NewWriter(file)
		check(archive.AddFS(os.DirFS(saved)))
		check(archive.Close())
		check(file.Close())
		check(os.WriteFile(path+".txt", []byte(n.survey(token)), 0o600))
	})
}

// checkDataSet surveys a node that has started on the data set, or with rebuild a node on a database that is rebuilt after that start.
func checkDataSet(t *testing.T, path string, rebuild bool) {
	folder, archive := t.TempDir(), checktest.Must(zip.OpenReader(path+".zip"))
	defer archive.Close()
	check(os.CopyFS(folder, archive))
	where := layouts[path[strings.LastIndex(path, "-")+1:]](t, folder)
	inBubble(t, func(t *testing.T) {
		time.Sleep(time.Until(killedAt) + time.Second)
		n := start(t, where)
		if rebuild {
			n = n.rebuild()
		}
		got, want := n.survey(string(checktest.Must(os.ReadFile(filepath.Join(folder, "token"))))), string(checktest.Must(os.ReadFile(path+".txt")))
		if n.fsck(); got != want {
			t.Errorf("the node serves other things (+) than the one that made the data set (-):\n%s", cmp.Diff(want, got))
		}
	})
}

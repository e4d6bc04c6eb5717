//go:build unix

package cli

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func check(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

// readableByOthers reports whether the group or anyone else can reach a file from the working directory, and read it.
func readableByOthers(t *testing.T, path string) bool {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false // a running node has removed it
	}
	check(t, err)
	return info.Mode()&0o077 != 0 && (filepath.Dir(path) == "." || readableByOthers(t, filepath.Dir(path)))
}

func TestOnlyTheOwnerReadsANodesFiles(t *testing.T) {
	isolate(t)
	eachFile := func(visit func(path string, entry fs.DirEntry)) {
		check(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
			if err == nil {
				visit(path, entry)
			}
			return nil // the node may have removed it
		}))
	}
	for _, folder := range []string{"data", "objects"} {
		check(t, os.Mkdir(folder, 0o700))
	}
	for range 2 { // the second time, there are files that all could read
		eachFile(func(path string, _ fs.DirEntry) { check(t, os.Chmod(path, 0o755)) })
		node := serve(t, "--wal=file://./log")
		run(t, "create /wages --endpoint "+node.place("http"), "").wantOutput("")
		wantCall(t, "POST", node.place("http")+"/wages", "secret", 200, "")
		eachFile(func(path string, entry fs.DirEntry) {
			holdsData := entry.Type().IsRegular() && !strings.HasSuffix(path, "reserve")
			if info, err := entry.Info(); err == nil && holdsData && info.Size() > 0 && readableByOthers(t, path) {
				t.Errorf("%s has the mode %v", path, info.Mode())
			}
		})
		node.stop()
	}
}

func TestOnlyTheOwnerReadsAFileWithAToken(t *testing.T) {
	isolate(t)
	serveSecured(t)
	for _, line := range []string{"auth generate", "auth issue shop --allow monitor", "auth issue till --allow monitor --json"} {
		file, err := os.Create("saved.token")
		check(t, err)
		check(t, file.Chmod(0o644))
		p := launchIn(t, Process{Args: strings.Fields(line), Stdout: file})
		p.wantOutput("")
		if check(t, file.Close()); readableByOthers(t, "saved.token") {
			t.Errorf("others can read what %s has written", line)
		}
	}

	t.Setenv("PICO_CONFIG", "copied.json")
	run(t, "config set prod", "").wantOutput("")
	check(t, os.Chmod("copied.json", 0o644))
	if run(t, "ls", "").wantOutput(""); readableByOthers(t, "copied.json") {
		t.Error("others can read the profiles")
	}
}

package frameworks

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func TestMain(m *testing.M) {
	// As a process of its own, franz-go can be killed like the other clients.
	programs := map[string]func([]string) error{franzCommand: runFranz, relayCommand: runRelay}
	if len(os.Args) > 1 && programs[os.Args[1]] != nil {
		if err := programs[os.Args[1]](os.Args[2:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	harness.Main(m)
}

// differs is [equal] for what has yet to come true.
func differs[T any](what string, got, want T) error {
	if reflect.DeepEqual(got, want) {
		return nil
	}
	return difference{what: what, got: got, want: want}
}

// difference is explained only when it is shown, since cmp is too slow to call in a loop.
type difference struct {
	what      string
	got, want any
}

func (d difference) Error() string {
	return fmt.Sprintf("%s (-want +got):\n%.4000s", d.what, cmp.Diff(d.want, d.got))
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	checktest.NoError(t, err)
	return content
}

// wholeLines leaves out a last line that is still being written.
func wholeLines(text string) []string {
	lines := strings.Split(text, "\n")
	return lines[:len(lines)-1]
}

// The files that pin versions. The bank's clients are those of package clients.
const (
	streamsPom   = "testdata/streams-pom.xml"
	connectPom   = "testdata/connect-pom.xml"
	java2Pom     = "../clients/testdata/java/pom.xml"
	requirements = "../clients/testdata/python/requirements.txt"
)

func classPath(t testing.TB, pom string) string {
	t.Helper()
	return harness.ClassPath(t, readFile(t, pom))
}

// propertiesFile returns the path of a new file of name=value pairs.
func propertiesFile(t testing.TB, settings ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "settings.properties")
	checktest.NoError(t, os.WriteFile(path, []byte(strings.Join(settings, "\n")), 0o644))
	return path
}

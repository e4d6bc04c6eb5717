// Package pgtest gives tests empty databases in a real Postgres, which it runs on loopback. The tests of one package
// share one server.
package pgtest

import (
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/internal/checktest"
)

const timeout = time.Minute

// shared starts the server on first use. The server runs until the test process ends.
var shared = sync.OnceValues(func() (*Server, error) { return start("", "", []string{"max_connections=300"}) })

// URL returns the URL of a new, empty schema. It skips the test if Postgres is not installed.
func URL(t testing.TB) string {
	t.Helper()
	require(t, missing())
	server, err := shared()
	checktest.NoError(t, err)
	schema := "s" + strings.ToLower(rand.Text())
	Exec(t, server.URL, `CREATE SCHEMA `+schema)
	return server.URL + "&search_path=" + schema
}

// Exec runs statements on a connection of their own.
func Exec(t testing.TB, url, statements string) {
	t.Helper()
	checktest.NoError(t, run(url, statements))
}

// serverSpecific matches the lines of a dump that depend on the server and schema that it came from.
var serverSpecific = regexp.MustCompile(`(?m)^(--|\\|SET |SELECT pg_catalog\.set_config|CREATE SCHEMA ).*\n`)

// Dump returns statements that recreate the tables and rows of a schema from [URL] in any other schema.
func Dump(t testing.TB, url string) string {
	t.Helper()
	database, schema, _ := strings.Cut(url, "&search_path=")
	dump, err := exec.Command(filepath.Join(programs(), "pg_dump"),
		"--column-inserts", "--rows-per-insert=500", "--no-owner", "--schema", schema, database).Output()
	checktest.NoError(t, err)
	return strings.ReplaceAll(serverSpecific.ReplaceAllString(string(dump), ""), schema+".", "")
}

func run(url, statements string) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, url)
	if err == nil {
		_, err = conn.Exec(ctx, statements)
		_ = conn.Close(ctx)
	}
	return err
}

// require skips the test, or fails it under PICO_REQUIRE_PROGRAMS=1, unless lacking is empty.
func require(t testing.TB, lacking string) {
	t.Helper()
	if lacking == "" {
		return
	}
	if os.Getenv("PICO_REQUIRE_PROGRAMS") == "1" {
		t.Fatal("needs", lacking)
	}
	t.Skip("needs", lacking)
}

func missing() string {
	if programs() == "" {
		return "postgres, which is neither on the PATH nor where Debian puts it"
	}
	if _, err := exec.LookPath("runuser"); err != nil && os.Geteuid() == 0 {
		return "runuser, as Postgres does not run as root"
	}
	return ""
}

func programs() string {
	if path, err := exec.LookPath("postgres"); err == nil {
		path, _ = filepath.EvalSymlinks(path) // the other programs may have no links
		return filepath.Dir(path)
	}
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1])
	}
	return ""
}

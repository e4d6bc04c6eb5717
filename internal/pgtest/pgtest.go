// Package pgtest gives tests empty databases, in one real Postgres for all those of a package.
package pgtest

import (
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

const patience = time.Minute

// shared lasts until the tests end.
var shared = sync.OnceValues(func() (*Server, error) { return start("", "", []string{"max_connections=300"}) })

// URL returns that of a new, empty schema. It skips the test if there is no Postgres to run.
func URL(t testing.TB) string {
	t.Helper()
	require(t, missing())
	server, err := shared()
	if err != nil {
		t.Fatal(err)
	}
	schema := "s" + strings.ToLower(rand.Text())
	Exec(t, server.URL, `CREATE SCHEMA `+schema)
	return server.URL + "&search_path=" + schema
}

// Exec runs statements on a connection of their own.
func Exec(t testing.TB, url, statements string) {
	t.Helper()
	if err := run(url, statements); err != nil {
		t.Fatal(err)
	}
}

func run(url, statements string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, url)
	if err == nil {
		_, err = conn.Exec(ctx, statements)
		_ = conn.Close(ctx)
	}
	return err
}

// require skips the test if it lacks a program.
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

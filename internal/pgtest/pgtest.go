// Package pgtest gives tests empty databases, in one real Postgres for all those of a package.
package pgtest

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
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

// script ends the server when its input does, and so however the tests end.
const script = `
	data=$(mktemp -d) && trap 'rm -rf "$data"' EXIT && cd "$data" || exit
	"$1/initdb" --no-sync --auth=trust --username=pico --encoding=UTF8 --locale=C . >/dev/null || exit
	"$1/postgres" -D . -h 127.0.0.1 -p "$2" -k '' -c max_connections=300 -c log_min_messages=fatal -c log_min_error_statement=fatal &
	read -r _
	kill -QUIT $! && wait`

var server = sync.OnceValues(start)

// input is kept, or the collector would close it.
var input *os.File //nolint:unused // It is only held.

// URL returns that of a new, empty schema. It skips the test if there is no Postgres to run.
func URL(t testing.TB) string {
	t.Helper()
	if lacking := missing(); lacking != "" {
		if os.Getenv("PICO_REQUIRE_PROGRAMS") == "1" {
			t.Fatal("needs", lacking)
		}
		t.Skip("needs", lacking)
	}
	url, err := server()
	if err != nil {
		t.Fatal(err)
	}
	schema := "s" + strings.ToLower(rand.Text())
	Exec(t, url, `CREATE SCHEMA `+schema)
	return url + "&search_path=" + schema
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

func start() (url string, _ error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	_ = listener.Close()
	args := []string{"sh", "-c", script, "sh", programs(), port}
	if os.Geteuid() == 0 { // which Postgres refuses
		args = append([]string{"runuser", "-u", "nobody", "--"}, args...)
	}
	cmd := exec.Command(args[0], args[1:]...)
	if cmd.Stdin, input, err = os.Pipe(); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return "", err
	}
	url = "postgres://pico@127.0.0.1:" + port + "/postgres?sslmode=disable"
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if err := run(url, `SELECT`); err == nil {
			return url, nil
		} else if time.Since(began) > patience {
			return "", fmt.Errorf("start Postgres: %w", err)
		}
	}
}

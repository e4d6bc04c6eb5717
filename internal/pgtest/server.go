package pgtest

import (
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pico/pico/internal/checktest"
)

// postgresScript takes the folder of the programs, a port, a primary's URL or "", a folder of files or "", and the
// server's arguments. It stops the server when its standard input closes, which happens even if the tests crash.
const postgresScript = `
	bin=$1 port=$2 primary=$3 files=$4 && shift 4
	umask 077 && data=$(mktemp -d) && trap 'rm -rf "$data"' EXIT && cd "$data" || exit
	if [ -n "$primary" ]; then
		"$bin/pg_basebackup" --no-sync --checkpoint=fast --write-recovery-conf --dbname="$primary" --pgdata=. || exit
	else
		"$bin/initdb" --no-sync --auth=trust --username=pico --encoding=UTF8 --locale=C . >/dev/null || exit
	fi
	[ -z "$files" ] || cp "$files"/* . || exit
	"$bin/postgres" -D . -h 127.0.0.1 -p "$port" -k '' -c log_min_messages=fatal -c log_min_error_statement=fatal "$@" &
	read -r _
	kill -QUIT $! && wait`

// Server is a running Postgres or PgBouncer.
type Server struct {
	// URL is for the superuser, pico, who needs no password.
	URL string
	// Stop ends the server, and waits for that.
	Stop func()
}

// StartServer starts a Postgres for one test, with files in its data folder and with name=value settings.
func StartServer(t testing.TB, files map[string]string, settings ...string) *Server {
	t.Helper()
	require(t, missing())
	folder := ""
	if len(files) > 0 {
		folder = writeFiles(t, files)
	}
	server, err := start("", folder, settings)
	return forTest(t, server, err)
}

// StartStandby starts a server that replicates another.
func StartStandby(t testing.TB, primary *Server) *Server {
	t.Helper()
	server, err := start(primary.URL, "", nil)
	return forTest(t, server, err)
}

const pgbouncerScript = `
	cd "$2" || exit
	"$1" --quiet pgbouncer.ini &
	read -r _
	kill -KILL $! && wait`

// StartPgBouncer starts a PgBouncer with name=value settings in front of a server, and returns the URL to reach it.
func StartPgBouncer(t testing.TB, serverURL string, settings ...string) string {
	t.Helper()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		if program, err = exec.LookPath("/usr/sbin/pgbouncer"); err != nil {
			require(t, "pgbouncer, which is neither on the PATH nor where Debian puts it")
		}
	}
	u, err := url.Parse(serverURL)
	checktest.NoError(t, err)
	port, err := freePort()
	checktest.NoError(t, err)
	folder := writeFiles(t, map[string]string{"pgbouncer.ini": fmt.Sprintf(
		"[databases]\npostgres = host=127.0.0.1 port=%s user=pico\n[pgbouncer]\nlisten_addr=127.0.0.1\nlisten_port=%s\nunix_socket_dir=\nauth_type=any\n%s\n",
		u.Port(), port, strings.Join(settings, "\n"))})
	server, err := serve(port, pgbouncerScript, program, folder)
	forTest(t, server, err)
	u.Host = "127.0.0.1:" + port
	return u.String()
}

func forTest(t testing.TB, server *Server, err error) *Server {
	t.Helper()
	checktest.NoError(t, err)
	t.Cleanup(server.Stop)
	return server
}

// writeFiles returns a folder that any user can read. The server may run as nobody, who cannot read t.TempDir.
func writeFiles(t testing.TB, files map[string]string) string {
	t.Helper()
	folder, err := os.MkdirTemp("", "pico-pgtest-")
	checktest.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	checktest.NoError(t, os.Chmod(folder, 0o755))
	for name, text := range files {
		checktest.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644))
	}
	return folder
}

func freePort() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return port, listener.Close()
}

func start(primaryURL, files string, settings []string) (*Server, error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	args := []string{programs(), port, primaryURL, files}
	for _, setting := range settings {
		args = append(args, "-c", setting)
	}
	return serve(port, postgresScript, args...)
}

// serve runs a script, and waits until it answers on a port.
func serve(port, script string, args ...string) (_ *Server, err error) {
	args = append([]string{"sh", "-c", script, "sh"}, args...)
	if os.Geteuid() == 0 { // Postgres and PgBouncer refuse to run as root
		args = append([]string{"runuser", "-u", "nobody", "--"}, args...)
	}
	cmd := exec.Command(args[0], args[1:]...)
	var input io.Closer
	if input, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	server := &Server{URL: "postgres://pico@127.0.0.1:" + port + "/postgres?sslmode=disable", Stop: sync.OnceFunc(func() {
		_ = input.Close()
		_ = cmd.Wait() // it ends by a signal
	})}
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if err := run(server.URL, `SELECT`); err == nil {
			return server, nil
		} else if time.Since(began) > timeout {
			server.Stop()
			return nil, fmt.Errorf("start a server: %w", err)
		}
	}
}

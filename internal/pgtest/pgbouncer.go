package pgtest

import (
	"fmt"
	"net/url"
	"os/exec"
	"strings"
	"testing"
)

const pgbouncerScript = `
	cd "$2" || exit
	"$1" --quiet pgbouncer.ini &
	read -r _
	kill -KILL $! && wait`

// StartPgBouncer returns a [URL] as it is through a new PgBouncer, which has the name=value settings.
func StartPgBouncer(t testing.TB, serverURL string, settings ...string) string {
	t.Helper()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		if program, err = exec.LookPath("/usr/sbin/pgbouncer"); err != nil {
			require(t, "pgbouncer, which is neither on the PATH nor where Debian puts it")
		}
	}
	u, err := url.Parse(serverURL)
	if err != nil {
		t.Fatal(err)
	}
	port, err := freePort()
	if err != nil {
		t.Fatal(err)
	}
	folder := writeFiles(t, map[string]string{"pgbouncer.ini": fmt.Sprintf(
		"[databases]\npostgres = host=127.0.0.1 port=%s user=pico\n[pgbouncer]\nlisten_addr=127.0.0.1\nlisten_port=%s\nunix_socket_dir=\nauth_type=any\n%s\n",
		u.Port(), port, strings.Join(settings, "\n"))})
	server, err := serve(port, pgbouncerScript, program, folder)
	forTest(t, server, err)
	u.Host = "127.0.0.1:" + port
	return u.String()
}

package harness

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/internal/checktest"
)

const pgbouncerConfig = `[databases]
pico = host=%s port=%s user=pico
[pgbouncer]
listen_addr = %s
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = session
default_pool_size = 60
`

// StartPgBouncer starts a pooler in session mode for the database pico, and returns its address. It ends with the test.
func (p *Postgres) StartPgBouncer() (address string) {
	p.t.Helper()
	program, err := exec.LookPath("/usr/sbin/pgbouncer") // where Debian puts it, which is not on every user's PATH
	if err != nil {
		program = Program(p.t, "pgbouncer")
	}
	address = FreeAddress(p.t)
	serverHost, serverPort, _ := net.SplitHostPort(p.Address)
	host, port, _ := net.SplitHostPort(address)
	config := filepath.Join(filepath.Dir(p.data), "pgbouncer-"+port+".ini")
	checktest.NoError(p.t, os.WriteFile(config, fmt.Appendf(nil, pgbouncerConfig, serverHost, serverPort, host, port), 0o644))
	cmd := exec.Command(program, config)
	avoidRoot(cmd)
	Start(p.t, cmd).Await(func() error {
		conn, err := pgx.Connect(p.t.Context(), strings.Replace(p.URL("pico"), p.Address, address, 1))
		if err == nil {
			err = conn.Close(p.t.Context())
		}
		return err
	})
	return address
}

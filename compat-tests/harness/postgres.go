package harness

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/internal/checktest"
)

// Postgres is a real server, which keeps its address and its data over restarts.
type Postgres struct {
	*Process // the latest

	Address string // host:port

	t              testing.TB
	programs, data string
	settings       []string
}

// StartPostgres starts a server with an empty database, pico, and the name=value settings that are given.
func StartPostgres(t testing.TB, settings ...string) *Postgres {
	t.Helper()
	p := &Postgres{t: t, Address: FreeAddress(t), settings: settings}
	if debians, _ := filepath.Glob("/usr/lib/postgresql/*/bin"); len(debians) > 0 {
		p.programs = debians[len(debians)-1]
	} else {
		p.programs = filepath.Dir(Program(t, "postgres"))
	}
	folder, err := os.MkdirTemp("", "pico-postgres-") // Postgres may run as nobody, who cannot read t.TempDir
	checktest.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	checktest.NoError(t, os.Chmod(folder, 0o777|os.ModeSticky))
	p.data = filepath.Join(folder, "data")
	p.Create()
	return p
}

// Create starts a new server with an empty database, pico. After [Postgres.Destroy], it takes the lost server's address.
func (p *Postgres) Create() {
	p.t.Helper()
	Run(p.t, p.Command("initdb", "--no-sync", "--auth=trust", "--username=pico", "--encoding=UTF8", "--locale=C", p.data))
	p.Start()
	p.Exec("postgres", `CREATE DATABASE pico`)
}

// Destroy crashes the server, and deletes its files.
func (p *Postgres) Destroy() {
	p.t.Helper()
	p.Crash()
	checktest.NoError(p.t, os.RemoveAll(p.data))
}

// Dump returns a backup of the database pico.
func (p *Postgres) Dump() string {
	p.t.Helper()
	return Run(p.t, p.Command("pg_dump", p.URL("pico")))
}

// Load fills an empty database from a backup that [Postgres.Dump] returned.
func (p *Postgres) Load(database, dump string) {
	p.t.Helper()
	psql := p.Command("psql", "--quiet", "--set=ON_ERROR_STOP=1", p.URL(database))
	psql.Stdin = strings.NewReader(dump)
	Run(p.t, psql)
}

// Command returns a command that runs one of Postgres's programs, as a user other than root.
func (p *Postgres) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(p.programs, program), args...)
	cmd.Dir, cmd.Env = filepath.Dir(p.data), environmentWithout("PG")
	avoidRoot(cmd)
	return cmd
}

// URL names one of the server's databases.
func (p *Postgres) URL(database string) string {
	return "postgres://pico@" + p.Address + "/" + database + "?sslmode=disable"
}

// Start starts the server again, and waits until it serves.
func (p *Postgres) Start() {
	p.t.Helper()
	host, port, _ := net.SplitHostPort(p.Address)
	// Postgres does not exit while a stalled link holds a connection that has yet to log in.
	args := []string{"-D", p.data, "-h", host, "-p", port, "-k", "", "-c", "authentication_timeout=20s"}
	for _, setting := range p.settings {
		args = append(args, "-c", setting)
	}
	process := Start(p.t, p.Command("postgres", args...))
	p.Process = process
	p.t.Cleanup(func() { stopPostgres(process) })
	p.Await(func() error {
		conn, err := pgx.Connect(p.t.Context(), p.URL("postgres"))
		if err == nil {
			err = conn.Close(p.t.Context())
		}
		return err
	})
}

// Crash ends all the server's processes at once, so that its next start must recover.
func (p *Postgres) Crash() { stopPostgres(p.Process) }

func stopPostgres(p *Process) {
	_ = p.cmd.Process.Signal(syscall.SIGQUIT) // it may have exited already
	p.Wait()
}

// Connect returns a connection that ends with the test.
func (p *Postgres) Connect(database string) *pgx.Conn {
	p.t.Helper()
	conn, err := pgx.Connect(Context(p.t), p.URL(database))
	checktest.NoError(p.t, err)
	p.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// Exec runs statements, one by one.
func (p *Postgres) Exec(database string, statements ...string) {
	p.t.Helper()
	conn := p.Connect(database)
	defer conn.Close(p.t.Context())
	for _, statement := range statements {
		_, err := conn.Exec(Context(p.t), statement)
		checktest.NoError(p.t, err)
	}
}

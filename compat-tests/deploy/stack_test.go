package deploy

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

var hostAndPort = regexp.MustCompile(`([\w.-]+):(\d+)\b`)

// stack does for a compose file what Docker would, with processes.
type stack struct {
	t        *testing.T
	services map[string]service

	listeners map[string]string // from service:port to its place on loopback
	volumes   map[string]string // from a name to its folder
	running   map[string]container
}

type container struct {
	*harness.Process
	// exec returns a command as it would run inside.
	exec func(args []string) *exec.Cmd
}

func newStack(t *testing.T, services map[string]service) *stack {
	s := &stack{t: t, services: services, listeners: map[string]string{}, volumes: map[string]string{}, running: map[string]container{}}
	for name, each := range services {
		for variable, value := range each.Environment {
			if strings.HasSuffix(variable, "_LISTEN") || variable == "RUSTFS_ADDRESS" {
				port, reachable := strings.CutPrefix(value, "0.0.0.0:")
				if !reachable {
					t.Fatalf("%s: %s=%s is out of reach from outside the container", name, variable, value)
				}
				s.listeners[name+":"+port] = harness.FreeAddress(t)
			}
		}
		for _, volume := range each.Volumes {
			s.volumes[volume.Source] = t.TempDir()
		}
	}
	return s
}

// nodes returns the names of the services that run Pico's image.
func (s *stack) nodes() (names []string) {
	for name, each := range s.services {
		if each.Build != nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// up starts the nodes together, after what they depend on, and waits until they are healthy.
func (s *stack) up() {
	for _, name := range s.nodes() {
		s.start(name)
	}
	for _, name := range s.nodes() {
		s.awaitHealthy(name)
	}
}

// stopNodes forgets all that has ended, so that the next [stack.up] runs it anew.
func (s *stack) stopNodes() {
	for _, name := range s.nodes() {
		if code := s.running[name].Terminate(); code != 0 {
			s.t.Fatalf("%s stopped with exit code %d", name, code)
		}
		if s.healthCheck(name) == nil {
			s.t.Fatalf("%s has stopped, and its health check passes", name)
		}
	}
	for name, c := range s.running {
		if !c.Running() {
			delete(s.running, name)
		}
	}
}

func (s *stack) start(name string) {
	if _, started := s.running[name]; started {
		return
	}
	each := s.services[name]
	for other, dependency := range each.DependsOn {
		switch s.start(other); dependency.Condition {
		case "service_healthy":
			s.awaitHealthy(other)
		case "service_completed_successfully":
			if code := s.running[other].Wait(); code != 0 {
				s.t.Fatalf("%s ended with exit code %d", other, code)
			}
		default:
			s.t.Fatalf("%s does not wait for %s", name, other)
		}
	}
	switch {
	case each.Build != nil:
		s.running[name] = s.startPico(name)
	case each.Entrypoint != nil:
		s.running[name] = container{Process: harness.Start(s.t, s.command(name, slices.Concat(each.Entrypoint, each.Command)))}
	case strings.HasPrefix(each.Image, "postgres:"):
		s.running[name] = s.startPostgres(name)
	case strings.HasPrefix(each.Image, "rustfs/rustfs:"):
		s.running[name] = s.startMinIO(name)
	default:
		s.t.Fatalf("nothing stands in for %s", each.Image)
	}
}

func (s *stack) awaitHealthy(name string) {
	s.running[name].Await(func() error { return s.healthCheck(name) })
}

func (s *stack) healthCheck(name string) error {
	test := s.services[name].Healthcheck.Test
	if len(test) < 2 || test[0] != "CMD" {
		s.t.Fatalf("%s: the health check is %q, want a CMD", name, test)
	}
	if output, err := s.running[name].exec(test[1:]).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %q: %w: %s", name, test, err, output)
	}
	return nil
}

// place puts, for each address in a service's text, the one on loopback that stands for it.
func (s *stack) place(name, text string) string {
	return hostAndPort.ReplaceAllStringFunc(text, func(address string) string {
		if placed, found := s.listeners[address]; found {
			return placed
		}
		host, port, _ := strings.Cut(address, ":")
		if host == "0.0.0.0" || host == "127.0.0.1" {
			host = name
		}
		placed, found := s.listeners[host+":"+port]
		if !found {
			s.t.Fatalf("%s: nothing listens on %s", name, address)
		}
		return placed
	})
}

// command has a service's variables, and only the PATH of the user's.
func (s *stack) command(name string, args []string) *exec.Cmd {
	var cmd *exec.Cmd
	if args[0] == "pico" {
		cmd = exec.Command(harness.Binary(s.t))
	} else {
		cmd = exec.Command(harness.Program(s.t, args[0]))
	}
	for _, arg := range args[1:] {
		cmd.Args = append(cmd.Args, s.place(name, arg))
	}
	cmd.Dir = s.t.TempDir()
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + cmd.Dir}
	for variable, value := range s.services[name].Environment {
		// What Kafka advertises is left for the client's network to resolve.
		if !strings.HasSuffix(variable, "_ADVERTISE") {
			value = s.place(name, value)
		}
		cmd.Env = append(cmd.Env, variable+"="+value)
	}
	return cmd
}

// volume returns the folder that is mounted on a path, or else a new one.
func (s *stack) volume(name, path string) string {
	for _, volume := range s.services[name].Volumes {
		if volume.Target == path {
			return s.volumes[volume.Source]
		}
	}
	return s.t.TempDir()
}

func (s *stack) startPico(name string) container {
	var entrypoint []string
	checktest.NoError(s.t, json.Unmarshal([]byte(imageSetting(s.t, "ENTRYPOINT")), &entrypoint))
	serve := s.command(name, append(entrypoint, s.services[name].Command...))
	serve.Dir = s.volume(name, imageSetting(s.t, "WORKDIR"))
	return container{harness.Start(s.t, serve), func(args []string) *exec.Cmd {
		cmd := s.command(name, args)
		cmd.Env = append(cmd.Env, "PICO_ADMIN_ENDPOINT="+s.place(name, "127.0.0.1:9090")) // the default
		return cmd
	}}
}

// startPostgres makes the user and the database as the image would, and asks for the password.
func (s *stack) startPostgres(name string) container {
	variables, server := s.services[name].Environment, harness.StartPostgres(s.t)
	s.listeners[name+":5432"] = server.Address
	user, database := pgx.Identifier{variables["POSTGRES_USER"]}.Sanitize(), pgx.Identifier{variables["POSTGRES_DB"]}.Sanitize()
	if variables["POSTGRES_USER"] != "pico" {
		server.Exec("postgres", "CREATE ROLE "+user)
	}
	var rules string
	checktest.NoError(s.t, server.Connect("postgres").QueryRow(s.t.Context(), "SHOW hba_file").Scan(&rules))
	checktest.NoError(s.t, os.WriteFile(rules, []byte("host postgres pico 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"), 0o600))
	server.Exec("postgres", "SELECT pg_reload_conf()", "ALTER ROLE "+user+" LOGIN PASSWORD '"+variables["POSTGRES_PASSWORD"]+"'",
		"DROP DATABASE pico", "CREATE DATABASE "+database+" OWNER "+user)
	return container{server.Process, func(args []string) *exec.Cmd {
		cmd := server.Command(args[0])
		for _, arg := range args[1:] {
			cmd.Args = append(cmd.Args, s.place(name, arg))
		}
		return cmd
	}}
}

// startMinIO has the address, the keys and the volume that RustFS would.
func (s *stack) startMinIO(name string) container {
	variables := s.services[name].Environment
	server := s.command(name, []string{"minio", "server", "--quiet", "--address", variables["RUSTFS_ADDRESS"]})
	server.Args = append(server.Args, s.volume(name, variables["RUSTFS_VOLUMES"]))
	server.Env = append(server.Env, "MINIO_ROOT_USER="+variables["RUSTFS_ACCESS_KEY"], "MINIO_ROOT_PASSWORD="+variables["RUSTFS_SECRET_KEY"],
		"MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off")
	return container{harness.Start(s.t, server), func(args []string) *exec.Cmd {
		cmd := s.command(name, args)
		for i, arg := range cmd.Args {
			cmd.Args[i] = strings.Replace(arg, "/health/ready", "/minio/health/cluster", 1) // its name for the same
		}
		return cmd
	}}
}

// network leads from the addresses that work in some place to where they are on loopback.
type network map[string]string

// host is the network of the machine, which has only the published ports.
func (s *stack) host() network {
	published := network{}
	for name, each := range s.services {
		for _, port := range each.Ports {
			address := port.HostIP + ":" + port.Published
			if published[address] != "" {
				s.t.Fatalf("%s is published twice", address)
			}
			published[address] = s.place(name, fmt.Sprint(name, ":", port.Target))
		}
	}
	return published
}

// containers is the network on which services know each other by name.
func (s *stack) containers() network { return s.listeners }

func (n network) dial(ctx context.Context, protocol, address string) (net.Conn, error) {
	if n[address] == "" {
		return nil, fmt.Errorf("%s is not on this network", address)
	}
	return new(net.Dialer).DialContext(ctx, protocol, n[address])
}

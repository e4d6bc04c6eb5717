package cli

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/pico/pico/internal/logtest"
)

// isolate gives the test an empty working directory, which it returns, and
// variables that keep every command on free loopback ports.
func isolate(t *testing.T) string {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "PICO_") || strings.HasPrefix(name, "AWS_") || name == "GOMEMLIMIT" {
			t.Setenv(name, "")
		}
	}
	directory := t.TempDir()
	t.Chdir(directory)
	for name, value := range map[string]string{
		"PICO_CONFIG": filepath.Join(t.TempDir(), "config.json"), "PICO_ENDPOINT": "127.0.0.1:0",
		"PICO_LISTEN": "127.0.0.1:0", "PICO_KAFKA_LISTEN": "127.0.0.1:0", "PICO_ADMIN_LISTEN": "127.0.0.1:0",
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_CONFIG_FILE": filepath.Join(directory, "none"), "AWS_SHARED_CREDENTIALS_FILE": filepath.Join(directory, "none"),
	} {
		t.Setenv(name, value)
	}
	return directory
}

// pico is one run of the command.
type pico struct {
	t      *testing.T
	signal func()

	ready       chan struct{} // closed once these two are set
	banner      string
	memoryLimit int64

	exited         chan struct{} // closed once code is set
	code           int
	stdout, stderr logtest.Buffer
}

func (p *pico) Write(data []byte) (int, error) {
	if strings.HasPrefix(string(data), "Pico is ready.\n") {
		p.banner = string(data)
		close(p.ready)
	}
	return p.stderr.Write(data)
}

func launch(t *testing.T, args ...string) *pico { return launchIn(t, Process{Args: args}) }

// launchIn fills in what the process lacks.
func launchIn(t *testing.T, process Process) *pico {
	ctx, cancel := context.WithCancel(context.Background())
	p := &pico{t: t, signal: cancel, ready: make(chan struct{}), exited: make(chan struct{})}
	process.Stdout, process.Stderr = cmp.Or[io.Writer](process.Stdout, &p.stdout), p
	process.AvailableMemory = 8 << 30
	process.LimitMemory = func(bytes int64) { p.memoryLimit = bytes }
	go func() {
		defer close(p.exited)
		p.code = Run(ctx, process)
	}()
	t.Cleanup(func() {
		cancel()
		<-p.exited
	})
	return p
}

func serve(t *testing.T, flags ...string) *pico {
	t.Helper()
	return launch(t, append([]string{"serve"}, flags...)...).wantReady()
}

func (p *pico) wantReady() *pico {
	p.t.Helper()
	select {
	case <-p.ready:
	case <-p.exited:
		p.t.Fatalf("exited with %d: %s", p.code, &p.stderr)
	}
	return p
}

// place is what the banner says after label.
func (p *pico) place(label string) string {
	for line := range strings.Lines(p.banner) {
		if rest, ok := strings.CutPrefix(line, "  "+label+" "); ok {
			return strings.TrimSpace(rest)
		}
	}
	return ""
}

// costNotice is what a node on SQLite and a bucket logs at its start.
var costNotice = regexp.MustCompile(`(?m)^.*The write-ahead log is in the bucket.*\n`)

// stop signals, and expects a clean end with nothing else in the log.
func (p *pico) stop() {
	p.t.Helper()
	p.signal()
	<-p.exited
	if p.code != 0 || costNotice.ReplaceAllString(p.stderr.String(), "") != p.banner || p.stdout.Len() != 0 {
		p.t.Errorf("exited with %d: %s%s", p.code, &p.stdout, &p.stderr)
	}
}

// wantRefusal runs pico serve, and expects it to exit with one line.
func wantRefusal(t *testing.T, code int, flags []string, mentions ...string) {
	t.Helper()
	p := launch(t, append([]string{"serve"}, flags...)...)
	select {
	case <-p.ready:
		t.Errorf("%q started", flags)
		return
	case <-p.exited:
	}
	line := p.stderr.String()
	t.Log(strings.TrimSpace(line))
	if p.code != code || !strings.HasPrefix(line, "pico: ") || strings.Count(line, "\n") != 1 || p.stdout.Len() != 0 {
		t.Errorf("%q: exit code %d and %q, want %d and one line", flags, p.code, line, code)
	}
	for _, mention := range mentions {
		if !strings.Contains(line, mention) {
			t.Errorf("%q: %q does not mention %q", flags, line, mention)
		}
	}
}

func wantNoFiles(t *testing.T) {
	t.Helper()
	if entries, err := os.ReadDir("."); err != nil || len(entries) > 0 {
		t.Errorf("the directory has %v (%v), want nothing", entries, err)
	}
}

// call returns 0 and the error's text if there is no answer.
func call(t *testing.T, method, url, body string) (status int, answer string) {
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(data)
}

func wantCall(t *testing.T, method, url, body string, wantStatus int, mention string) {
	t.Helper()
	if status, answer := call(t, method, url, body); status != wantStatus || !strings.Contains(answer, mention) {
		t.Errorf("%s %s: %d %q, want %d with %q", method, url, status, answer, wantStatus, mention)
	}
}

func takePort(t *testing.T) net.Listener {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

// fakeS3 has one bucket, named data.
type fakeS3 struct {
	endpoint string

	mu   sync.Mutex
	gate func(*http.Request)
}

func startS3(t *testing.T) *fakeS3 {
	backend := s3mem.New()
	if err := backend.CreateBucket("data"); err != nil {
		t.Fatal(err)
	}
	s, handler := &fakeS3{}, gofakes3.New(backend).Server()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Authorization"), "Credential=test/") {
			w.WriteHeader(http.StatusForbidden)
			_, _ = io.WriteString(w, "<Error><Code>InvalidAccessKeyId</Code></Error>")
			return
		}
		s.mu.Lock()
		gate := s.gate
		s.mu.Unlock()
		if gate != nil {
			gate(r)
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	s.endpoint = server.URL
	return s
}

func (s *fakeS3) flag(bucket string) string {
	return "--storage=s3://" + bucket + "?batchInterval=0&endpoint=" + s.endpoint
}

// hold makes the requests that match wait. held is closed at the first.
func (s *fakeS3) hold(t *testing.T, match func(*http.Request) bool) (held <-chan struct{}, release func()) {
	first, released := make(chan struct{}), make(chan struct{})
	arrive, release := sync.OnceFunc(func() { close(first) }), sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gate = func(r *http.Request) {
		if match(r) {
			arrive()
			<-released
		}
	}
	return first, release
}

package cli

import (
	"encoding/json"
	"io"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pico/pico/cmd/pico/internal/bench"
	"github.com/pico/pico/internal/logtest"
)

// serveClients starts a node in memory, and points the commands at it.
func serveClients(t *testing.T, flags ...string) *pico {
	isolate(t)
	node := serve(t, append(flags, "--storage=mem://")...)
	t.Setenv("PICO_ENDPOINT", node.place("http"))
	return node
}

// run runs a command line, whose arguments have no spaces, to its end.
func run(t *testing.T, line, input string) *pico {
	p := launchIn(t, Process{Args: strings.Fields(line), Stdin: strings.NewReader(input)})
	<-p.exited
	return p
}

func (p *pico) wantOutput(want string) {
	p.t.Helper()
	<-p.exited
	if got := p.stdout.String(); p.code != 0 || got != want {
		p.t.Errorf("exit code %d and %d bytes %.300q, want %d bytes %.300q\n%s", p.code, len(got), got, len(want), want, &p.stderr)
	}
}

func (p *pico) wantFailure(code int, mention string) {
	p.t.Helper()
	<-p.exited
	if loggedError := p.stderr.String(); p.code != code || !strings.Contains(loggedError, mention) || p.stdout.Len() > 0 {
		p.t.Errorf("exit code %d and %q, want %d with %q", p.code, loggedError, code, mention)
	}
}

// await returns once the command has put text in an output.
func (p *pico) await(output *logtest.Buffer, text string) {
	p.t.Helper()
	for deadline := time.Now().Add(time.Minute); !strings.Contains(output.String(), text); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("no %q in %.300q: %s", text, output, &p.stderr)
		}
	}
}

func TestReading(t *testing.T) {
	serveClients(t)
	run(t, "create t", "").wantOutput("")
	run(t, "append t --json", "a\nb\nc\n").wantOutput(`{"records":3,"bytes":3}` + "\n")
	for line, want := range map[string]string{
		"read /t": "0\ta\n1\tb\n2\tc\n", "read t --from 1 -n 1": "1\tb\n", "read t --since 1h --bodies": "a\nb\nc\n", "read t --raw": "abc",
		"read t --from now": "", "tail t -n 2": "1\tb\n2\tc\n", "tail t -n 0": "", "ls": "/t\n", "ls --prefix u": "",
	} {
		run(t, line, "").wantOutput(want)
	}
	run(t, "trim t --seq 2", "").wantOutput("")
	if got := run(t, "read t --json", "").stdout.String(); !regexp.MustCompile(`^{"seq":2,"timestamp":\d+,"key":null,"headers":{},"body":"c"}\n$`).MatchString(got) {
		t.Errorf("got %s", got)
	}
}

func TestPartitionsByCommand(t *testing.T) {
	serveClients(t)
	run(t, "create t --partitions 3", "").wantOutput("")
	run(t, "append t -p 2 -k key", "a").wantOutput("")
	run(t, "read t", "").wantFailure(exitUsage, "--partition")
	run(t, "read t -p 3", "").wantFailure(exitUsage, "from 0 to 2")
	run(t, "close t", "").wantOutput("")
	run(t, "tail t -p 2 -f", "").wantOutput("0\ta\n")
	run(t, "tail t -p 1 -f", "").wantOutput("")
}

func TestExitCodes(t *testing.T) {
	node := serveClients(t, "--max-request-size=100")
	for _, command := range []string{"read", "tail -f", "head", "append", "close", "delete", "trim --seq 0"} {
		run(t, command+" missing", "a").wantFailure(exitNotFound, "/missing: no such topic")
	}
	run(t, "create t", "").wantOutput("")
	run(t, "create t --json", "").wantOutput(`{"name":"/t","created":false}` + "\n")
	run(t, "create t --ttl 5", "").wantFailure(exitConflict, "expiry")
	run(t, "read t --from x", "").wantFailure(exitUsage, "seq must be")
	run(t, "read http://localhost/t", "").wantFailure(exitUsage, "--endpoint")
	run(t, "append t missing.txt", "").wantFailure(ExitFailure, "missing.txt")
	run(t, "append t --batch 1", "a\n"+strings.Repeat("x", 101)+"\nb\n").wantFailure(ExitFailure, "stored exactly 1 record")
	run(t, "close t", "").wantOutput("")
	run(t, "append t", "late").wantFailure(exitConflict, "closed")
	run(t, "read t --raw", "").wantOutput("a")
	node.stop()
	run(t, "head t", "").wantFailure(exitUnavailable, "no answer from http://127.0.0.1:")
}

func TestDurableStreamsByCommand(t *testing.T) {
	node := serveClients(t, "--ds-listen=127.0.0.1:0")
	ds := "--protocol DS --endpoint " + node.place("ds")
	run(t, ds+" create text --content-type text/plain", "").wantOutput("")
	run(t, ds+" append text --batch 2", "a\r\nb\nc").wantOutput("")
	run(t, ds+" close text", "").wantOutput("")
	run(t, ds+" read text", "").wantOutput("a\nb\nc\n")
	run(t, ds+" create json --content-type application/json", "").wantOutput("")
	run(t, ds+" append json", "{\"a\": 1}\n[2]\n").wantOutput("")
	run(t, ds+" append json", "3,4\n").wantFailure(exitUsage, "JSON")
	run(t, ds+" read json --json", "").wantOutput("{\"a\":1}\n[2]\n")
	run(t, "read json", "").wantOutput("0\t{\"a\": 1}\n1\t[2]\n")
	run(t, ds+" ls", "").wantFailure(exitUsage, "no listing")
	run(t, "--protocol ds head json", "").wantFailure(ExitFailure, "--protocol")
	run(t, "--endpoint "+node.place("ds")+" head json", "").wantFailure(ExitFailure, "--protocol")
}

// gatedOutput holds up its writer until the test takes what is written.
type gatedOutput chan string

func (g gatedOutput) Write(data []byte) (int, error) {
	g <- string(data)
	<-g
	return len(data), nil
}

func TestTailSaysWhatItHasMissed(t *testing.T) {
	serveClients(t)
	run(t, "create t", "").wantOutput("")
	run(t, "append t", "a").wantOutput("")
	output := make(gatedOutput)
	tail := launchIn(t, Process{Args: strings.Fields("tail t -f"), Stdout: output})
	for _, meanwhile := range [][]string{{"append t", "trim t --seq 3"}, {"delete t", "create t", "append t", "append t"}} {
		<-output
		for _, line := range meanwhile {
			run(t, line, "b\nc\nd").wantOutput("")
		}
		output <- ""
	}
	tail.wantFailure(exitNotFound, "from 1 to 2 were dropped before they were read\npico: /t: the topic was deleted")
}

func TestRecordsCannotSteerATerminal(t *testing.T) {
	serveClients(t)
	const record = "\x1b[2J\u009b\xffé"
	run(t, "create t", "").wantOutput("")
	run(t, "append t", record).wantOutput("")
	run(t, "read t --raw", "").wantOutput(record)
	launchIn(t, Process{Args: []string{"read", "t", "--raw"}, StdoutIsTerminal: true}).wantOutput(`\x1b[2J\u009b\xffé`)
}

type failingOutput struct{ error }

func (f failingOutput) Write([]byte) (int, error) { return 0, f.error }

func TestOnlyAClosedPipeEndsQuietly(t *testing.T) {
	serveClients(t)
	run(t, "create t", "").wantOutput("")
	run(t, "append t", "a").wantOutput("")
	for _, line := range []string{"tail t -f", "read t", "ls", "head t --json"} {
		p := launchIn(t, Process{Args: strings.Fields(line), Stdout: failingOutput{syscall.EPIPE}})
		if p.wantOutput(""); p.stderr.Len() > 0 {
			t.Errorf("%s said %s", line, &p.stderr)
		}
		launchIn(t, Process{Args: strings.Fields(line), Stdout: failingOutput{io.ErrShortWrite}}).wantFailure(ExitFailure, "write the output")
	}
	launchIn(t, Process{Args: []string{"serve", "--help"}, Stdout: failingOutput{syscall.EPIPE}}).wantOutput("")
}

func TestProfiles(t *testing.T) {
	endpoint := serveClients(t).place("http")
	t.Setenv("PICO_ENDPOINT", "")
	run(t, "config set first --endpoint 127.0.0.1:0 --token secret", "").wantOutput("")
	run(t, "config set second --http2 --endpoint "+endpoint, "").wantOutput("")
	run(t, "ls", "").wantFailure(exitUnavailable, "127.0.0.1:0")
	run(t, "--profile second create t", "").wantOutput("")
	run(t, "config get --json", "").wantOutput(`{"name":"first","in_use":true,"endpoint":"127.0.0.1:0","protocol":"pico","http2":false,"has_token":true}` + "\n")
	run(t, "config set first --endpoint localhost:0", "").wantOutput("")
	if shown := run(t, "config get --json", "").stdout.String(); !strings.Contains(shown, `"has_token":false`) {
		t.Errorf("the token went with the profile to another node: %s", shown)
	}
	for _, step := range []struct {
		flags    string
		hasAdmin bool
	}{{"--admin-endpoint localhost:1", true}, {"--endpoint localhost:2", true}, {"--endpoint localhost:3", false}} {
		run(t, "config set third "+step.flags, "").wantOutput("")
		if shown := run(t, "config get third --json", "").stdout.String(); strings.Contains(shown, "localhost:1") != step.hasAdmin {
			t.Errorf("after %s: %s", step.flags, shown)
		}
	}
	run(t, "config rm third", "").wantOutput("")
	run(t, "config use second", "").wantOutput("")
	run(t, "config rm first", "").wantOutput("")
	run(t, "config use first", "").wantFailure(exitNotFound, "no such profile")
	run(t, "config ls", "").wantOutput("second  " + endpoint + " (in use)\n")

	path := os.Getenv("PICO_CONFIG")
	run(t, "config path", "").wantOutput(path + "\n")
	saved, err := os.ReadFile(path)
	if err == nil {
		err = os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(string(saved), "\n", "\r\n")), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	run(t, "ls", "").wantOutput("/t\n")
}

func TestBench(t *testing.T) {
	node := serveClients(t, "--ds-listen=127.0.0.1:0")
	for _, flags := range []string{"", "--http2 --connections 2", "--protocol ds --endpoint " + node.place("ds"), "--kafka " + node.place("kafka")} {
		p := run(t, "bench -d 0.5 -t 1 -n 4 --streams 2 --json "+flags, "")
		var report bench.Report
		if err := json.Unmarshal([]byte(p.stdout.String()), &report); err != nil {
			t.Fatalf("%s: %v: %s", flags, err, &p.stderr)
		}
		if w := report.Write; w.Records == 0 || w.Records > 512 || report.Read.Records != w.Records || w.P50Ms <= 0 || w.MaxMs < w.P50Ms {
			t.Errorf("%s: %s", flags, &p.stdout)
		}
	}
	run(t, "ls", "").wantOutput("")
}

func TestCreateTakesTimesAndLimitsAsTheServersFlagsDo(t *testing.T) {
	node := serveClients(t, "--default-retention", "1h")
	run(t, "create t --ttl 1h --retention 0s --retention-bytes 0", "").wantOutput("")
	run(t, "create t --ttl 3600 --retention 0s --retention-bytes 0", "").wantOutput("")
	for _, unlimited := range []string{`"retentionMs":-1`, `"retentionBytes":-1`} {
		wantCall(t, "GET", node.place("http")+"/_streams/t", "", 200, unlimited)
	}
	run(t, "create u --retention 1us", "").wantFailure(exitUsage, "at least 1ms")
}

func TestFlagsThatWouldBeIgnoredOrSweepingAreRefused(t *testing.T) {
	isolate(t)
	run(t, "serve --token secret", "").wantFailure(exitUsage, "--auth-bootstrap-token-file")
	run(t, "serve --tls-ca ca.pem", "").wantFailure(exitUsage, "--tls-client-ca")
	run(t, "migrate abandon --to 127.0.0.1:0", "").wantFailure(exitUsage, "--topics")
}

func TestAdminStreamKeepsTwoSlashes(t *testing.T) {
	t.Setenv("PICO_ADMIN_ENDPOINT", serveClients(t).place("admin"))
	run(t, "create /a/b", "").wantOutput("")
	run(t, "admin stream /a//b", "").wantFailure(exitNotFound, "no such topic")
}

func TestDurationsTakeDaysAndWeeks(t *testing.T) {
	serveClients(t)
	run(t, "create t --ttl 168h --retention 336h", "").wantOutput("")
	for _, flags := range []string{"--ttl 7d --retention 2w", "--ttl 1W --retention 13d24h", "--ttl 1week --retention 14days"} {
		run(t, "create t "+flags, "").wantOutput("")
	}
	for _, typed := range []string{"1M", "1month", "7", "99999999w"} {
		run(t, "create u --retention "+typed, "").wantFailure(exitUsage, "not a duration")
	}
	serve(t, "--default-retention", "7d", "--meta-url", "sqlite:other.db", "--storage", "file://./other").stop()
}

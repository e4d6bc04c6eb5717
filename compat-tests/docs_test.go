package compat

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

var (
	consoleBlock = regexp.MustCompile("(?s)```console(\n.*?)```")
	// An example is a command, which may go on after a backslash, and its output.
	example      = regexp.MustCompile(`(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?:[^$\n].*)?\n)*)`)
	usualHeaders = regexp.MustCompile(`(?m)^(Cache-Control|Content-.*|Cross-Origin-.*|Date|Etag|Pico-Cursor|Pico-Stream-Id|X-.*): .*\r\n`)
)

// TestDocsExamples runs each page's examples in order, on a new node. In the
// output that a page shows, … is any part of a line.
func TestDocsExamples(t *testing.T) {
	t.Parallel()
	harness.Program(t, "curl")
	for _, name := range []string{"http.md", "durable-streams.md", "commands.md"} {
		t.Run(name, func(t *testing.T) {
			durable := harness.FreeAddress(t)
			term := newTerminal(t, "--ds-listen", durable)
			term.runExamples(term.page("reference/"+name, "localhost:4438", durable))
		})
	}
}

func TestDocsTasksOnOneNode(t *testing.T) {
	t.Parallel()
	harness.Program(t, "curl")
	harness.Program(t, "kcat")
	for _, name := range []string{"try-it.md", "monitor.md"} {
		t.Run(name, func(t *testing.T) {
			term := newTerminal(t)
			term.runExamples(term.page("tasks/"+name, "$ pico admin ", "$ pico admin --admin-endpoint "+term.node.Admin+" "))
		})
	}
}

func TestDocsSecuritySetUp(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"curl", "kcat", "openssl"} {
		harness.Program(t, program)
	}
	term := terminal{t: t, home: t.TempDir(), node: harness.NewNode(t, harness.Store{})}
	before, rest, _ := strings.Cut(term.page("tasks/secure.md"), "```sh\n")
	serve, after, _ := strings.Cut(rest, "```")
	term.runExamples(before)
	cmd := term.command("exec " + serve)
	cmd.Env = append(cmd.Env, "PICO_LISTEN="+term.node.HTTP, "PICO_KAFKA_LISTEN="+term.node.Kafka, "PICO_ADMIN_LISTEN="+term.node.Admin)
	term.node.Process = harness.Start(t, cmd)
	term.node.AwaitReady()
	term.node.HTTP = "" // the page names the endpoint itself
	term.runExamples(after)
}

// page returns a page under docs/, with the test node's addresses in place of the default ones.
// more has further pairs of old and new text.
func (term terminal) page(name string, more ...string) string {
	page, err := os.ReadFile("../docs/" + name)
	checktest.NoError(term.t, err)
	return strings.NewReplacer(append(more, "localhost:4437", term.node.HTTP, "localhost:9092", term.node.Kafka, "localhost:9090", term.node.Admin)...).Replace(string(page))
}

func (term terminal) runExamples(text string) {
	ran := 0
	for _, block := range consoleBlock.FindAllStringSubmatch(text, -1) {
		for _, e := range example.FindAllStringSubmatch(block[1], -1) {
			got := term.run(`exec 2>&1; curl() { command curl --silent --show-error "$@"; }; ` + e[1])
			got = strings.TrimSpace(strings.ReplaceAll(usualHeaders.ReplaceAllString(got, ""), "\r\n", "\n"))
			want := strings.TrimSpace(e[2])
			if ran++; !regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(want), "…", ".*") + "$").MatchString(got) {
				term.t.Errorf("%s\nprinted:\n%s\nand the page has:\n%s", e[1], got, want)
			}
		}
	}
	checktest.Equal(term.t, "examples run", ran, max(1, strings.Count(text, "\n$ ")))
}

package compat

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/pico/pico/compat-tests/harness"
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
			page, err := os.ReadFile("../docs/" + name)
			check(t, err)
			durable := harness.FreeAddress(t)
			term := newTerminal(t, "--ds-listen", durable)
			addresses := strings.NewReplacer("localhost:4437", term.node.HTTP, "localhost:4438", durable, "localhost:9092", term.node.Kafka)
			ran := 0
			for _, block := range consoleBlock.FindAllStringSubmatch(addresses.Replace(string(page)), -1) {
				for _, e := range example.FindAllStringSubmatch(block[1], -1) {
					got := term.run(`exec 2>&1; curl() { command curl --silent --show-error "$@"; }; ` + e[1])
					got = strings.TrimSpace(strings.ReplaceAll(usualHeaders.ReplaceAllString(got, ""), "\r\n", "\n"))
					want := strings.TrimSpace(e[2])
					if ran++; !regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(want), "…", ".*") + "$").MatchString(got) {
						t.Errorf("%s\nprinted:\n%s\nand the page has:\n%s", e[1], got, want)
					}
				}
			}
			equal(t, "examples run", ran, max(1, strings.Count(string(page), "\n$ ")))
		})
	}
}

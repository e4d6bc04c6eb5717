package compat

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// A terminal runs what a user types, with pico on the PATH and pointed at a node.
type terminal struct {
	t    *testing.T
	home string
	node *harness.Node
}

func newTerminal(t *testing.T, flags ...string) terminal {
	return terminal{t, t.TempDir(), harness.StartNode(t, harness.Directory(t.TempDir()), flags...)}
}

func (term terminal) command(line string) *exec.Cmd {
	cmd := exec.Command(harness.Program(term.t, "bash"), "-o", "pipefail", "-c", line)
	cmd.Dir, cmd.Env = term.home, []string{
		"PATH=" + filepath.Dir(harness.Binary(term.t)) + string(os.PathListSeparator) + os.Getenv("PATH"),
		"HOME=" + term.home, "PICO_ENDPOINT=" + term.node.HTTP,
	}
	return cmd
}

func (term terminal) run(line string) string {
	term.t.Helper()
	return harness.RunWithin(term.t, 3*harness.Timeout, term.command(line))
}

// numbered is how the commands print the records from `seq 1 N`.
func numbered(from, to int) string {
	var text strings.Builder
	for seq := from; seq < to; seq++ {
		fmt.Fprintf(&text, "%d\t%d\n", seq, seq+1)
	}
	return text.String()
}

func awaitOutput(p *harness.Process, ending string) {
	p.Await(func() error {
		if !strings.HasSuffix(p.Stdout(), ending) {
			return fmt.Errorf("its output does not end in %.100q", ending)
		}
		return nil
	})
}

// It keeps both cores busy for a minute, and so runs alone.
func TestCommandsAsTyped(t *testing.T) {
	term := newTerminal(t)
	term.run("pico create /streams/orders --content-type text/plain")
	term.run("seq 1 1000 | pico append /streams/orders --batch 100")
	checktest.Equal(t, "read", term.run("pico read /streams/orders"), numbered(0, 1000))
	tail := harness.Start(t, term.command("pico tail /streams/orders -f"))
	awaitOutput(tail, numbered(990, 1000))
	term.run("pico close /streams/orders && pico delete /streams/orders")
	checktest.Equal(t, "exit code of tail", tail.Wait(), 0)
	report := term.run("pico --http2 bench -b 1024 -w 512 --connections 4 --streams 4 -d 60")
	counts := regexp.MustCompile(`p99 ms.*\nwrite +([1-9]\d*) .*\nread +(\d+) `).FindStringSubmatch(report)
	if t.Log(report); counts == nil || counts[1] != counts[2] {
		t.Error("the report does not have as many reads as writes")
	}
	checktest.Equal(t, "streams left", term.run("pico ls"), "")
}

func TestCommandsRideThroughCrashes(t *testing.T) {
	t.Parallel()
	const rounds, perRound = 5, 20_000
	term := newTerminal(t)
	term.run("pico create /t")
	tail, appending := harness.Start(t, term.command("pico tail /t -f -n 1000000")), term.command("pico append /t --batch 50")
	input, typed, err := os.Pipe()
	checktest.NoError(t, err)
	defer input.Close()
	appending.Stdin = input
	appender := harness.Start(t, appending)
	for round := range rounds {
		var lines strings.Builder
		for i := range perRound {
			fmt.Fprintln(&lines, round*perRound+i+1)
		}
		_, err := typed.WriteString(lines.String())
		checktest.NoError(t, err)
		tail.Await(func() error {
			if strings.Count(tail.Stdout(), "\n") <= round*perRound {
				return errors.New("the round has not begun")
			}
			return nil
		})
		term.node.Crash()
		term.node.Start()
	}
	checktest.NoError(t, typed.Close())
	checktest.Equal(t, "exit code of append", appender.Wait(), 0)
	term.run("pico close /t")
	checktest.Equal(t, "exit code of tail", tail.Wait(), 0)
	checktest.Equal(t, "tail", tail.Stdout(), numbered(0, rounds*perRound))
	checktest.Equal(t, "into a pipe that closes", term.run("(pico read /t | head -n 1) 2>&1"), numbered(0, 1))

	term.node.Crash()
	term.node.Start()
	err = newFranz(t, term.node).ProduceSync(harness.Context(t), &kgo.Record{Topic: "t"}).FirstErr()
	if refusal, ok := errors.AsType[*kerr.Error](err); !ok || refusal.Retriable {
		t.Errorf("a Kafka producer got %v from a closed stream", err)
	}
}

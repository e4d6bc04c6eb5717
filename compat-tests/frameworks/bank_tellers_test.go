package frameworks

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// client is a Kafka client in a program, which has two uses:
//
//	BROKERS read PARTITIONS  prints the partition, key and value of each committed record of the ledger
//	BROKERS write ID         takes a step from each line of its input, and prints "ok" after it
//
// The steps are init, begin, send PARTITION KEY VALUE, flush, offset NUMBER, commit and abort.
// ID is the transactional id, and the group whose offset is set. Any error ends the program.
type client struct {
	name    string
	command func(t testing.TB, args ...string) *exec.Cmd

	kip890       bool // it speaks the newer protocol
	lacksOffsets bool // it commits offsets only as a member of the group
}

var bankClients = []client{
	{name: "franz-go", kip890: true, lacksOffsets: true, command: func(t testing.TB, args ...string) *exec.Cmd {
		self, err := os.Executable()
		checktest.NoError(t, err)
		return exec.Command(self, append([]string{franzCommand}, args...)...)
	}},
	{name: "java", kip890: true, command: func(t testing.TB, args ...string) *exec.Cmd {
		return harness.Java(t, "testdata/Teller.java", args...)
	}},
	{name: "java-2", command: func(t testing.TB, args ...string) *exec.Cmd {
		return harness.JavaWith(t, classPath(t, java2Pom), "testdata/Teller.java", args...)
	}},
	{name: "librdkafka", command: func(t testing.TB, args ...string) *exec.Cmd {
		return harness.Python(t, readFile(t, requirements), "testdata/teller.py", args...)
	}},
}

func entryLine(r *kgo.Record) string { return fmt.Sprintf("%d %s %s", r.Partition, r.Key, r.Value) }

// teller is one run of a client's program that writes.
type teller struct {
	*harness.Process
	client

	t      testing.TB
	input  io.Writer
	asked  int  // steps
	fenced bool // so it cannot have committed what it did not confirm
}

// startTeller does not wait for the program, so that several can start at once.
func startTeller(t testing.TB, c cluster, client client) *teller {
	t.Helper()
	cmd := client.command(t, c.bootstrap, "write", client.name)
	input, err := cmd.StdinPipe()
	checktest.NoError(t, err)
	w := &teller{Process: harness.Start(t, cmd), client: client, t: t, input: input}
	w.ask("init")
	return w
}

// ask does not wait for the steps to be taken.
func (w *teller) ask(steps ...string) {
	w.t.Helper()
	if _, err := io.WriteString(w.input, strings.Join(steps, "\n")+"\n"); err != nil {
		w.t.Fatalf("%s has ended: %v", w.name, err)
	}
	w.asked += len(steps)
}

// taken returns how many steps the teller has confirmed.
func (w *teller) taken() int { return strings.Count(w.Stdout(), "ok\n") }

func (w *teller) awaitSteps() {
	w.t.Helper()
	w.Await(func() error { return differs("steps that "+w.name+" has taken", w.taken(), w.asked) })
}

var fencing = regexp.MustCompile(`ProducerFencedException|InvalidProducerEpochException|PRODUCER_FENCED|INVALID_PRODUCER_EPOCH|_FENCED`)

// awaitFencing requires that the teller fails, and learns why.
func (w *teller) awaitFencing() {
	w.t.Helper()
	w.fenced = true
	harness.Eventually(w.t, func() error {
		if w.taken() == w.asked {
			w.t.Fatalf("a zombie of %s has committed", w.name)
		}
		return differs("a zombie of "+w.name+" runs", w.Running(), false)
	})
	if !fencing.MatchString(w.Stderr()) {
		w.t.Fatalf("a zombie of %s was not told that it is fenced:\n%s", w.name, w.Stderr())
	}
}

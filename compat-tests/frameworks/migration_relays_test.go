package frameworks

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const relayCommand = "franz-relay"

// relayPrograms take BROKERS and a NAME. They write each line of their input to the topic of that name,
// idempotently, and print and commit what they read of it in the group of that name. All else is at its default.
var relayPrograms = map[string]func(t testing.TB, args ...string) *exec.Cmd{
	"java": func(t testing.TB, args ...string) *exec.Cmd { return harness.Java(t, "testdata/Relay.java", args...) },
	"librdkafka": func(t testing.TB, args ...string) *exec.Cmd {
		return harness.Python(t, readFile(t, requirements), "testdata/relay.py", args...)
	},
	"franz": func(t testing.TB, args ...string) *exec.Cmd {
		self, err := os.Executable()
		checktest.NoError(t, err)
		return exec.Command(self, append([]string{relayCommand}, args...)...)
	},
}

func runRelay(args []string) error {
	// It keeps its idle connections, as a new one could send no record over a link that loses the answers.
	client, err := kgo.NewClient(kgo.SeedBrokers(args[0]), kgo.ConnIdleTimeout(15*time.Minute),
		kgo.DefaultProduceTopic(args[1]), kgo.ConsumeTopics(args[1]), kgo.ConsumerGroup(args[1]), kgo.DisableAutoCommit())
	if err != nil {
		return err
	}
	defer client.Close()
	ctx := context.Background()
	go func() {
		for fetches := client.PollFetches(ctx); !fetches.IsClientClosed(); fetches = client.PollFetches(ctx) {
			fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })
			fetches.EachRecord(func(r *kgo.Record) { fmt.Printf("%s\n", r.Value) })
			if err := client.CommitUncommittedOffsets(ctx); err != nil {
				log.Print(err)
			}
		}
	}()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		client.Produce(ctx, kgo.KeyStringRecord(lines.Text(), lines.Text()), func(_ *kgo.Record, err error) {
			if err != nil {
				log.Fatal(err)
			}
		})
	}
	return client.Flush(ctx)
}

// A relay is one such program, over all its runs.
type relay struct {
	*harness.Process
	t                      testing.TB
	program, name, brokers string
	restarts               bool

	input      io.WriteCloser
	sent, read []string
	// mayRepeatFrom is the first value that a consumer which was left running could fetch before it
	// learns that it is no member, and so cannot commit.
	mayRepeatFrom string
}

func (r *relay) start() {
	cmd := relayPrograms[r.program](r.t, r.brokers, r.name)
	var err error
	r.input, err = cmd.StdinPipe()
	checktest.NoError(r.t, err)
	r.Process = harness.Start(r.t, cmd)
}

func (r *relay) stop() {
	checktest.NoError(r.t, r.input.Close())
	checktest.Equal(r.t, r.name+"'s exit code", r.Wait(), 0)
	r.read = append(r.read, wholeLines(r.Stdout())...)
}

func (r *relay) send(count int) {
	for range count {
		r.sent = append(r.sent, fmt.Sprintf("%05d", len(r.sent)))
		_, err := fmt.Fprintln(r.input, r.sent[len(r.sent)-1])
		checktest.NoError(r.t, err)
	}
}

// awaitEachOnce waits until it has read all that it was sent, and no more.
func (r *relay) awaitEachOnce() {
	r.t.Helper()
	r.Await(func() error {
		read, distinct := slices.Sorted(slices.Values(slices.Concat(r.read, wholeLines(r.Stdout())))), []string{}
		for i, value := range read {
			if i == 0 || value != read[i-1] || r.mayRepeatFrom == "" || value < r.mayRepeatFrom {
				distinct = append(distinct, value)
			}
		}
		return differs("what "+r.name+" has read", distinct, r.sent)
	})
}

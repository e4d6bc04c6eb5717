//go:build linux

package benchmark

import (
	"errors"
	"math"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sys/unix"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// firehose produces as fast as the node takes records, in batches of up to 1 MB with 64 MiB outstanding.
// It also returns the seconds up to the last acknowledgement.
func (on target) firehose(more func(sent int) bool) (written tally, taken float64) {
	taken = seconds(func() {
		written = on.produceWhile(noise(), more, kgo.ProducerBatchMaxBytes(1_000_000), kgo.MaxBufferedRecords(64*mebibyte/recordBytes))
	})
	return written, taken
}

func (c *comparison) firehose(b *testing.B) {
	c.interleave(b, []side{pico, bucketLog}, func(t turn) {
		s := newLinkedSite(t.B, 0)
		var flags []string
		if t.side == bucketLog {
			flags = []string{"--wal", s.Store.URL}
		}
		on := s.start(1, 12, flags...)
		began, sentBefore, cpuBefore := time.Now(), s.link.SentBytes(), ownCPU(t.B)
		written, taken := on.firehose(during(scaledTime(laneRun)))
		puts, size := float64(len(s.model.putDelays(began, time.Now()))), mebibytesOf(written.records)
		t.report(firehoseRate, size/taken)
		t.report(firehosePuts, puts/taken)
		t.report(firehoseCost, puts/size*gibibyte/mebibyte)
		t.report(firehoseInline, 100*float64(s.link.SentBytes()-sentBefore)/mebibyte/size)
		t.report(benchmarkCPU, (ownCPU(t.B)-cpuBefore).Seconds()/taken)
		on.readBack(written)
	})
}

// ownCPU is what the benchmark's process has used, which the node could not.
func ownCPU(t testing.TB) time.Duration {
	var usage unix.Rusage
	checktest.NoError(t, unix.Getrusage(unix.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// untuned runs other clients' producers with their default settings.
func (c *comparison) untuned(b *testing.B) {
	raised := []string{"--wal-budget", "64MiB"}
	for _, run := range []struct {
		name       string
		command    func(target) *exec.Cmd
		partitions int
		flags      []string
	}{
		{"java-1", target.endlessJava, 1, nil},
		{"java-raised", target.endlessJava, 1, raised},
		{"java-4", target.endlessJava, 4, nil},
		{"java-12", target.endlessJava, 12, nil},
		{"java-32", target.endlessJava, 32, nil},
		{"kcat-1", target.endlessKcat, 1, nil},
		{"kcat-raised", target.endlessKcat, 1, raised},
	} {
		b.Run(run.name, func(b *testing.B) {
			if run.flags != nil {
				requireFlag(b, run.flags[0])
			}
			c.interleave(b, []side{pico}, func(t turn) {
				on := newSite(t.B).start(1, run.partitions, run.flags...)
				t.report(clientRate(run.name), on.steadyRate(run.command(on)))
			})
		})
	}
}

// requireFlag lets the other workloads run when PICO_BINARY names a release that lacks the flag.
func requireFlag(t testing.TB, name string) {
	help := harness.Run(t, harness.Pico(t, "serve", "--help"))
	if !strings.Contains(help, name) {
		t.Skipf("the binary has no %s", name)
	}
}

func (on target) endlessJava() *exec.Cmd { return on.producerCommand(math.MaxInt32) }

func (on target) endlessKcat() *exec.Cmd {
	cmd := exec.Command(harness.Program(on, "kcat"), "-P", "-b", on.address, "-t", on.topic)
	cmd.Stdin = &repeater{text: events().lines()}
	return cmd
}

// A repeater is a reader that gives its text again and again.
type repeater struct {
	text []byte
	next int
}

func (r *repeater) Read(buffer []byte) (int, error) {
	n := copy(buffer, r.text[r.next:])
	r.next = (r.next + n) % len(r.text)
	return n, nil
}

// steadyRate starts a producer that never ends, and returns the MiB/s by which the topic grows once the
// producer has warmed up. It then kills the producer, and reads back the records that it has counted.
func (on target) steadyRate(cmd *exec.Cmd) float64 {
	const warmUp = 4 * time.Second
	client := on.client()
	defer client.Close()
	producer := harness.Start(on, cmd)
	producer.Await(func() error {
		if on.acknowledged(client) == 0 {
			return errors.New("the producer has written nothing")
		}
		return nil
	})
	time.Sleep(scaledTime(warmUp))
	first, began := on.acknowledged(client), time.Now()
	time.Sleep(scaledTime(laneRun))
	last, taken := on.acknowledged(client), time.Since(began)
	if !producer.Running() {
		on.Fatalf("the producer has ended:\n%s", producer.Stdout())
	}
	producer.Kill()

	reader := on.consumer()
	defer reader.Close()
	_, err := consume(reader, last)
	if !errors.Is(err, errExtraRecords) { // the requests that were in flight may have added some
		checktest.NoError(on, err)
	}
	return mebibytesOf(last-first) / taken.Seconds()
}

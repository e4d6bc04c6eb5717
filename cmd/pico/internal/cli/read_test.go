package cli

import (
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/broker/brokertest"
	"github.com/pico/pico/engine/core"
	picohttp "github.com/pico/pico/http"
	"github.com/pico/pico/internal/batch"
)

func TestTailEndsWhenItsTopicIsRecreatedWithFewerRecords(t *testing.T) {
	serveClients(t)
	run(t, "create t", "").wantOutput("")
	run(t, "append t", "a\nb").wantOutput("")
	output := make(gatedOutput)
	tail := launchIn(t, Process{Args: strings.Fields("tail t -f"), Stdout: output})
	<-output
	run(t, "delete t", "").wantOutput("")
	run(t, "create t", "").wantOutput("")
	output <- ""
	tail.wantFailure(exitNotFound, "deleted and recreated")
}

func TestReadSaysThatItsFirstRecordsAreGone(t *testing.T) {
	serveClients(t)
	run(t, "create t", "").wantOutput("")
	run(t, "append t", "a\nb\nc").wantOutput("")
	run(t, "trim t --seq 2", "").wantOutput("")
	for line, warns := range map[string]bool{"read t --from 1": true, "read t": false, "tail t": false} {
		p := run(t, line, "")
		if p.wantOutput("2\tc\n"); strings.Contains(p.stderr.String(), "were dropped") != warns {
			t.Errorf("%s said %q", line, &p.stderr)
		}
	}
}

func TestTailCountsRecordsAcrossAGap(t *testing.T) {
	isolate(t)
	node := brokertest.Start(t, brokertest.Options{})
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("PICO_ENDPOINT", listener.Addr().String())
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	serving.Go(func() {
		_ = picohttp.Serve(t.Context(), picohttp.Listeners{Pico: listener}, picohttp.Config{Broker: node.Broker, MaxRequestBytes: 1 << 20, LongPollTimeout: time.Hour, Logger: slog.Default()})
	})
	run(t, "create t", "").wantOutput("")
	run(t, "append t", "a\nb\nc").wantOutput("")
	found, err := node.Broker.Topics().Find(t.Context(), auth.Trusted(), auth.Describe, "t")
	if err == nil {
		_, err = node.Engine.Append(t.Context(), found.Streams[0], core.Append{Batch: batch.Gap(1e12), KeepOffsets: true})
	}
	if err != nil {
		t.Fatal(err)
	}
	run(t, "tail t -n 2", "").wantOutput("1\tb\n2\tc\n")
	tail := launch(t, "tail", "t", "-n", "1", "-f", "--bodies")
	tail.await(&tail.stdout, "c\n")
	run(t, "append t", "d\ne").wantOutput("")
	run(t, "close t", "").wantOutput("")
	tail.wantOutput("c\nd\ne\n")
	run(t, "tail t -n 3 --bodies", "").wantOutput("c\nd\ne\n")
}

package cli

import (
	"strings"
	"testing"
)

func TestTailEndsWhenItsStreamIsMadeAgainWithFewerRecords(t *testing.T) {
	serveClients(t)
	run(t, "create t", "").wantOutput("")
	run(t, "append t", "a\nb").wantOutput("")
	output := make(gatedOutput)
	tail := launchIn(t, Process{Args: strings.Fields("tail t -f"), Stdout: output})
	<-output
	run(t, "delete t", "").wantOutput("")
	run(t, "create t", "").wantOutput("")
	output <- ""
	tail.wantFailure(exitNotFound, "is now a new stream")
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

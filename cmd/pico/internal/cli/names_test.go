package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
)

func TestHiddenCharactersInNamesAreEscaped(t *testing.T) {
	const name = "/a\u202e\u200btxt"
	node := serveClients(t)
	t.Setenv("PICO_ADMIN_ENDPOINT", node.place("admin"))
	if created := run(t, "create "+name, ""); created.stderr.String() != `Created /a\u202e\u200btxt.`+"\n" {
		t.Errorf("pico create says %+q", &created.stderr)
	}
	run(t, "ls --prefix /a", "").wantOutput(`/a\u202e\u200btxt` + "\n")
	listed := run(t, "ls --prefix /a --json", "").stdout.String()
	var decoded struct{ Name string }
	if err := json.Unmarshal([]byte(listed), &decoded); err != nil || decoded.Name != name || strings.Contains(listed, "\u202e") {
		t.Errorf("pico ls --json prints %+q: %v", listed, err)
	}
	run(t, "head "+name+"2", "").wantFailure(exitNotFound, `/a\u202e\u200btxt2`)

	const body = "\u202e\x1b\xff"
	wantCall(t, "POST", node.place("http")+name, body, 200, "")
	run(t, "read --raw "+name, "").wantOutput(body)
	launchIn(t, Process{Args: []string{"read", "--raw", name}, StdoutIsTerminal: true}).wantOutput(`\u202e\x1b\xff`)

	fallBehind(t, node)
	for _, group := range []string{"g\x1b", `g\x1b`} {
		if err := connectKafka(t, node).CommitAllOffsets(t.Context(), group, kadm.OffsetsList{{Topic: "orders", At: 2, LeaderEpoch: -1}}.Offsets()); err != nil {
			t.Fatal(err)
		}
	}
	_, scrape := call(t, "GET", node.place("admin")+"/metrics", "")
	for _, sample := range []string{`pico_group_lag{group="g\\x1b"} 1`, `pico_group_lag{group="g\\x5cx1b"} 1`} {
		if !strings.Contains(scrape, sample) || strings.Contains(scrape, "\x1b") {
			t.Errorf("the metrics have a raw ESC, or lack %s", sample)
		}
	}
}

func TestHiddenCharactersInTheLogAreEscaped(t *testing.T) {
	for _, format := range []logFormat{textLog, jsonLog} {
		var out strings.Builder
		newNodeLog(&out, format, 0).Info("a group has rebalanced", "group", "a\x1b\x7f\u009b\u202e")
		if line := out.String(); strings.ContainsAny(line, "\x1b\x7f\u009b\u202e") || !strings.Contains(line, `\u202e`) {
			t.Errorf("the %s log has %+q", format, line)
		}
	}
}

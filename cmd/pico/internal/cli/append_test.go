package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
)

func TestInputAsPeopleBringIt(t *testing.T) {
	serveClients(t)
	long := strings.Repeat("я", 5_000_000)
	const clean = "één\n 二 \n\x00\xff\n"
	for i, c := range []struct{ flags, input, want string }{
		{"", clean, clean},
		{"", "één\r\n 二 \r\n\x00\xff", clean},
		{"--batch 1", "\ufefféén\n\n\r\n 二 \n\x00\xff\r\n\n", clean},
		{"", "", ""},
		{"", "a\n" + long + "\r\nb", "a\n" + long + "\nb\n"},
		{"--whole", "\ufeffa\r\n\nb", "\ufeffa\r\n\nb\n"},
	} {
		run(t, fmt.Sprint("create ", i), "").wantOutput("")
		run(t, fmt.Sprint("append ", i, " ", c.flags), c.input).wantOutput("")
		run(t, fmt.Sprint("read --bodies ", i), "").wantOutput(c.want)
	}
	run(t, "append 3", "\xff\xfea\x00\n\x00").wantFailure(ExitFailure, "UTF-16")
	run(t, "append 3", "a\rb\r").wantFailure(ExitFailure, "CR alone")
	run(t, "read 3", "").wantOutput("")
}

func TestAppendSendsWhenItsInputPauses(t *testing.T) {
	serveClients(t)
	run(t, "create t", "").wantOutput("")
	input, typed := io.Pipe()
	defer typed.Close()
	appender := launchIn(t, Process{Args: []string{"append", "t"}, Stdin: input, StderrIsTerminal: true})
	tail := launch(t, "tail", "t", "-f")
	fmt.Fprint(typed, "one\ntw")
	tail.await(&tail.stdout, "0\tone\n")
	appender.await(&appender.stderr, "4 B") // its progress
	fmt.Fprint(typed, "o\nunfinished")
	tail.await(&tail.stdout, "1\ttwo\n")
	appender.signal()
	appender.wantFailure(exitInterrupted, "stored exactly 2 records")
	tail.signal()
	tail.wantOutput("0\tone\n1\ttwo\n")
}

// A proxy loses some requests, and the answers to others.
func TestAppendRetriesInOrderAndWithoutDuplicates(t *testing.T) {
	node, err := url.Parse(serveClients(t).place("http"))
	if err != nil {
		t.Fatal(err)
	}
	var posts atomic.Int32
	onward := httputil.NewSingleHostReverseProxy(node)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch count := posts.Add(1); {
		case count%25 == 0:
			w.WriteHeader(http.StatusServiceUnavailable)
		case count%7 == 0:
			onward.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		default:
			onward.ServeHTTP(w, r)
		}
	}))
	defer proxy.Close()
	var lines strings.Builder
	for i := range 400 {
		fmt.Fprintln(&lines, i)
	}
	run(t, "create t", "").wantOutput("")
	run(t, "append t --batch 10 --endpoint "+proxy.URL, lines.String()).wantOutput("")
	run(t, "read t --bodies", "").wantOutput(lines.String())
}

func TestAppendOutlastsNewPartitionsButNotAnInterrupt(t *testing.T) {
	node := serveClients(t)
	run(t, "create t", "").wantOutput("")
	input, typed := io.Pipe()
	defer typed.Close()
	appender, tail := launchIn(t, Process{Args: strings.Fields("append t --retry-for 1h"), Stdin: input}), launch(t, "tail", "t", "-f", "-p", "0")
	for _, line := range []string{"one\n", "two\n"} {
		fmt.Fprint(typed, line)
		tail.await(&tail.stdout, line)
		wantCall(t, http.MethodPatch, node.place("http")+"/_streams/t", `{"partitions":100}`, http.StatusOK, "")
	}
	node.stop()
	fmt.Fprint(typed, "three\n")
	appender.await(&appender.stderr, "trying again")
	appender.signal()
	appender.wantFailure(exitInterrupted, "stored at least")
}

func TestAppendKeepsWhatCameBeforeAFaultOfItsInput(t *testing.T) {
	serveClients(t)
	run(t, "create t", "").wantOutput("")
	input, typed := io.Pipe()
	appender := launchIn(t, Process{Args: []string{"append", "t"}, Stdin: input})
	fmt.Fprint(typed, "one\ncut")
	typed.CloseWithError(errors.New("bad disk"))
	appender.wantFailure(ExitFailure, "line 2 of the input: bad disk; stored exactly 1 record")
	run(t, "read t --raw", "").wantOutput("one")
}

// A proxy answers for the second batch itself, as a node does that then loses it.
func TestAppendSaysThatAcknowledgedRecordsAreLost(t *testing.T) {
	node, err := url.Parse(serveClients(t).place("http"))
	if err != nil {
		t.Fatal(err)
	}
	onward := httputil.NewSingleHostReverseProxy(node)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Pico-Producer-Seq") != "1" {
			onward.ServeHTTP(w, r)
		}
	}))
	defer proxy.Close()
	run(t, "create t", "").wantOutput("")
	appender := run(t, "append t --batch 1 --endpoint "+proxy.URL, "a\nb\nc")
	appender.wantFailure(exitConflict, "has lost the last 1 of the 2 batches")
	if loggedError := appender.stderr.String(); strings.Contains(loggedError, "stored exactly") || !strings.Contains(loggedError, "2 records had been acknowledged") {
		t.Errorf("it said %q", loggedError)
	}
}

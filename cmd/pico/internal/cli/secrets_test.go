package cli

import (
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestNoUsageErrorRepeatsASecret(t *testing.T) {
	isolate(t)
	const password = "hunter2"
	token := run(t, "auth generate", "").token()
	_, secret, _ := strings.Cut(token, ".")
	wantSilence := func(line string) {
		t.Helper()
		p := run(t, line, "")
		loggedError := p.stdout.String() + p.stderr.String()
		if t.Log(strings.TrimSpace(loggedError)); p.code == 0 || strings.Contains(loggedError, password) || strings.Contains(loggedError, secret) {
			t.Errorf("%s: exited with %d: %s", line, p.code, loggedError)
		}
	}
	for _, line := range []string{
		password, "serve " + password, "serve --no-admin " + token, "auth ls " + token, "serve --tokn=" + password, "serve --token" + password,
		"serve --http-address=http://pico:" + password + "@node:4437", "serve --http-address=https://node/?key=" + password,
		"serve --listen=" + password + "@127.0.0.1:0", "serve --cors-origin=" + password, "serve --node-id " + password, "serve --no-admin=" + password,
		"serve --upkeep-interval=1" + password, "serve --log-level=" + password, "serve --wal-cache-size=" + password,
		"read http://pico:" + password + "@node/orders", "ls --profile " + token, "ls --tls-ca " + token, "auth generate " + token,
	} {
		wantSilence(line)
	}
	t.Setenv("PICO_HTTP_ADDRESS", "http://pico:"+password+"@node")
	wantSilence("serve")
}

func TestAUsageErrorSaysWhichArgumentIsWrong(t *testing.T) {
	isolate(t)
	run(t, "serve --no-admin stray", "").wantFailure(exitUsage, "unexpected argument at position 3")
	run(t, "serv", "").wantFailure(exitUsage, `did you mean "serve"`)
	run(t, "serve --lisen=:1", "").wantFailure(exitUsage, `unknown flag --lisen, did you mean "--listen"`)
	run(t, "serve --listen=4437", "").wantFailure(exitUsage, "--listen: the value is not an address")
	run(t, "serve --upkeep-interval=1y", "").wantFailure(exitUsage, "--upkeep-interval: the value is not a duration: write a number and a unit")
}

func TestReadyLeavesTheDetailToTheLog(t *testing.T) {
	isolate(t)
	s3 := startS3(t)
	node := serve(t, s3.flag("data"), "--shutdown-timeout-sec=1")
	wantCall(t, "PUT", node.place("http")+"/t", "", 201, "")
	wantCall(t, "POST", node.place("http")+"/t", "first", 200, "")
	s3.mu.Lock()
	s3.gate = func(*http.Request) { panic(http.ErrAbortHandler) }
	s3.mu.Unlock()
	go call(t, "POST", node.place("http")+"/t", "x")

	status, answer := 200, ""
	for deadline := time.Now().Add(time.Minute); status == 200 && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		status, answer = call(t, "GET", node.place("admin")+"/ready", "")
	}
	if status != 503 || !strings.Contains(answer, "log says why") || strings.Contains(answer, "logs/") {
		t.Fatalf("/ready says %d %s", status, answer)
	}
	if log := node.stderr.String(); !regexp.MustCompile("The node is not ready.*logs/").MatchString(log) {
		t.Errorf("the log has only %s", log)
	}
}

//go:build unix

package main

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// asPico is the variable that makes the test binary run main.
const asPico = "RUN_AS_PICO"

func TestMain(m *testing.M) {
	if os.Getenv(asPico) != "" {
		main()
	}
	m.Run()
}

// start runs a node in memory, and returns its HTTP address.
func start(t *testing.T) (*exec.Cmd, string) {
	pico := exec.CommandContext(t.Context(), os.Args[0], "serve", "--storage=mem://", "--no-admin",
		"--listen=127.0.0.1:0", "--kafka-listen=127.0.0.1:0", "--shutdown-timeout-sec=600")
	pico.Env = []string{asPico + "=1"}
	stderr, err := pico.StderrPipe()
	if err == nil {
		err = pico.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if _, address, ok := strings.Cut(lines.Text(), "http://"); ok {
			return pico, address
		}
	}
	t.Fatalf("it did not start: %v", pico.Wait())
	return nil, ""
}

func signalAndWait(t *testing.T, pico *exec.Cmd, signals ...os.Signal) (exitCode int) {
	for _, signal := range signals {
		if err := pico.Process.Signal(signal); err != nil {
			t.Fatal(err)
		}
	}
	_ = pico.Wait()
	return pico.ProcessState.ExitCode()
}

func TestSignalIsACleanStop(t *testing.T) {
	for _, signal := range []os.Signal{syscall.SIGTERM, syscall.SIGINT} {
		pico, _ := start(t)
		if code := signalAndWait(t, pico, signal); code != 0 {
			t.Errorf("%s: exit code %d", signal, code)
		}
	}
}

func TestSecondSignalDoesNotWaitForTheDrain(t *testing.T) {
	pico, address := start(t)
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	// An append whose body never comes holds the drain open.
	fmt.Fprint(conn, "PUT /t HTTP/1.1\r\nHost: pico\r\n\r\n",
		"POST /t HTTP/1.1\r\nHost: pico\r\nContent-Length: 1\r\nExpect: 100-continue\r\n\r\n")
	replies := bufio.NewReader(conn)
	for _, want := range []int{http.StatusCreated, http.StatusContinue} {
		response, err := http.ReadResponse(replies, nil)
		if err != nil || response.StatusCode != want {
			t.Fatalf("got %v, %v; want %d", response, err, want)
		}
		response.Body.Close()
	}
	if code := signalAndWait(t, pico, syscall.SIGTERM, syscall.SIGINT); code != 1 {
		t.Errorf("exit code %d, want 1", code)
	}
}

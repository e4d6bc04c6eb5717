package harness

import (
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/logtest"
)

// reportedLines is how much of a process's standard error a failed test shows.
const reportedLines = 30

// Process is a program that a test has started.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr logtest.Buffer
	exited         chan struct{}
	frozen         bool
}

// Start starts cmd and collects its output. The process is killed when the test
// ends, and if the test has failed the end of its standard error is logged.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := launch(t, cmd)
	t.Cleanup(p.finish)
	return p
}

// Run runs cmd to its end, and returns its standard output. It must succeed.
func Run(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	return RunWithin(t, Timeout, cmd)
}

// RunWithin is [Run] for a command that may need longer than [Timeout].
func RunWithin(t testing.TB, timeout time.Duration, cmd *exec.Cmd) string {
	t.Helper()
	p := launch(t, cmd)
	defer p.Kill()
	if code := p.WaitWithin(timeout); code != 0 {
		t.Fatalf("%v: exit code %d\n%s%s", cmd, code, p.Stdout(), p.Stderr())
	}
	return p.Stdout()
}

func launch(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	dieWithParent(cmd)
	checktest.NoError(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
		close(p.exited)
	}()
	return p
}

func (p *Process) finish() {
	p.Kill()
	if p.t.Failed() && p.Stderr() != "" {
		p.t.Logf("%s said:\n%s", filepath.Base(p.cmd.Path), p.stderrTail())
	}
}

func (p *Process) stderrTail() string {
	lines := strings.SplitAfter(p.Stderr(), "\n")
	return strings.Join(lines[max(0, len(lines)-reportedLines):], "")
}

// Stdout returns what the process has written to standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns what the process has written to standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Await calls check until it returns nil, and fails the test if the process
// exits first.
func (p *Process) Await(check func() error) {
	p.t.Helper()
	Eventually(p.t, func() error {
		p.t.Helper()
		running := p.Running()
		err := check()
		if err != nil && !running {
			p.t.Fatalf("%s ended (%v): %v", filepath.Base(p.cmd.Path), p.cmd.ProcessState, err)
		}
		return err
	})
}

// Wait waits for the process to exit, and returns its exit code: -1 if a signal
// ended it.
func (p *Process) Wait() int {
	p.t.Helper()
	return p.WaitWithin(Timeout)
}

// WaitWithin is [Process.Wait] for a process that may need longer than [Timeout].
func (p *Process) WaitWithin(timeout time.Duration) int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(timeout):
		p.t.Fatalf("%v is still running after %v:\n%s", p.cmd, timeout, p.stderrTail())
	}
	return p.cmd.ProcessState.ExitCode()
}

// Terminate sends SIGTERM, and returns the exit code.
func (p *Process) Terminate() int {
	p.t.Helper()
	if err := p.AskToStop(); err != nil {
		p.t.Fatalf("terminate %s: %v", filepath.Base(p.cmd.Path), err)
	}
	return p.Wait()
}

// AskToStop sends SIGTERM, and does not wait.
func (p *Process) AskToStop() error { return p.cmd.Process.Signal(syscall.SIGTERM) }

// Kill sends SIGKILL, and waits until the process is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have exited already
	<-p.exited
}

// Freeze suspends or resumes the process.
func (p *Process) Freeze(frozen bool) {
	p.t.Helper()
	freeze(p.t, p.cmd.Process, frozen)
	p.frozen = frozen
}

// Usage is what a process has consumed since it started.
type Usage struct {
	CPU                              time.Duration // user and system, on all cores
	ResidentBytes, PeakResidentBytes int64
	OpenFiles                        int
}

// Usage measures a running process. Where the system cannot, it skips the test.
func (p *Process) Usage() Usage {
	p.t.Helper()
	return readUsage(p.t, p.cmd.Process.Pid)
}

// WrittenBytes is what a process that has exited sent to disks.
func (p *Process) WrittenBytes() int64 {
	p.t.Helper()
	return writtenBytes(p.t, p.cmd.ProcessState)
}

package harness

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pico/pico/internal/checktest"
)

// dieWithParent covers a test binary that panics or times out, and so runs no cleanup.
func dieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}

func avoidRoot(cmd *exec.Cmd) {
	const nobody = 65534
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
}

func freeze(t testing.TB, p *os.Process, frozen bool) {
	t.Helper()
	err := p.Signal(map[bool]os.Signal{true: syscall.SIGSTOP, false: syscall.SIGCONT}[frozen])
	if err != nil && !errors.Is(err, os.ErrProcessDone) { // a node that was taken over ends by itself
		t.Fatal(err)
	}
	// Wait until it has really stopped: its threads keep running until one of them handles the signal.
	for frozen && errors.Is(unix.Waitid(unix.P_PID, p.Pid, nil, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
}

// readUsage reads /proc, since the peak that wait4 reports starts from the
// parent's size at the fork.
func readUsage(t testing.TB, pid int) Usage {
	t.Helper()
	const clockTick = 10 * time.Millisecond
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	checktest.NoError(t, err)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	checktest.NoError(t, err)
	files, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	checktest.NoError(t, err)
	afterName := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var userTicks, systemTicks, pages, peakKiB int64
	numbers := strings.Join([]string{afterName[11], afterName[12], afterName[21], peak}, " ")
	if _, err := fmt.Sscan(numbers, &userTicks, &systemTicks, &pages, &peakKiB); err != nil {
		t.Fatalf("usage of process %d: %v", pid, err)
	}
	return Usage{
		CPU:           time.Duration(userTicks+systemTicks) * clockTick,
		ResidentBytes: pages * int64(os.Getpagesize()), PeakResidentBytes: peakKiB << 10, OpenFiles: len(files),
	}
}

func writtenBytes(_ testing.TB, state *os.ProcessState) int64 {
	const sectorBytes = 512
	return state.SysUsage().(*syscall.Rusage).Oublock * sectorBytes
}

// ReadBytes is what a running process has read from disks.
func (p *Process) ReadBytes() (read int64) {
	p.t.Helper()
	counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", p.cmd.Process.Pid))
	checktest.NoError(p.t, err)
	_, line, _ := bytes.Cut(counts, []byte("read_bytes:"))
	_, err = fmt.Sscan(string(line), &read)
	checktest.NoError(p.t, err)
	return read
}

// ResetPeak restarts the measurement of peak resident memory.
func (p *Process) ResetPeak() {
	p.t.Helper()
	checktest.NoError(p.t, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", p.cmd.Process.Pid), []byte("5"), 0o200))
}

// AwaitPeak waits for the process to exit, and returns the peak of its resident memory just before.
func (p *Process) AwaitPeak() (peakBytes int64) {
	for ; p.Running(); time.Sleep(10 * time.Millisecond) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid)) // it may have gone
		_, line, _ := bytes.Cut(status, []byte("VmHWM:"))
		var kibibytes int64
		_, _ = fmt.Sscan(string(line), &kibibytes)
		peakBytes = max(peakBytes, kibibytes<<10)
	}
	return peakBytes
}

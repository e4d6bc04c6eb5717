//go:build !linux

package harness

import (
	"os"
	"os/exec"
	"testing"
)

func dieWithParent(*exec.Cmd) {}

func readUsage(t testing.TB, _ int) Usage {
	t.Helper()
	t.Skip("needs Linux's /proc to measure a process")
	return Usage{}
}

func writtenBytes(t testing.TB, _ *os.ProcessState) int64 {
	t.Helper()
	t.Skip("needs Linux to count a process's writes")
	return 0
}

func avoidRoot(*exec.Cmd) {}

func freeze(t testing.TB, _ *os.Process, _ bool) { t.Skip("needs Linux, to freeze a process") }

//go:build !linux

package harness

import (
	"os/exec"
	"testing"
)

func dieWithParent(*exec.Cmd) {}

func readUsage(t testing.TB, _ int) Usage {
	t.Helper()
	t.Skip("needs Linux's /proc to measure a process")
	return Usage{}
}

// Package compat tests the built pico binary from outside, through real clients,
// on a directory and on MinIO. In this folder:
//
//	go test -count=1 -run Crash -seed 7 .        the crash test, killing at other moments
//
// Without -count=1, Go would repeat an old result after Pico's source has changed.
// The tests need kcat, curl, minio, and java, javac and mvn on the PATH; one whose
// program is missing is skipped. Package harness starts the processes.
package compat

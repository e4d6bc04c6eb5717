// Command pico serves durable streams over Kafka's protocol and HTTP.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/mattn/go-isatty"

	"github.com/pico/pico/cmd/pico/internal/cli"
)

func main() {
	ctx, stop := context.WithCancel(context.Background())
	signal.Ignore(syscall.SIGPIPE) // a closed pipe is then an error, which a command can end on
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		stop()
		<-signals
		fmt.Fprintln(os.Stderr, "pico: stopped at once by a second signal; nothing that was acknowledged is lost")
		os.Exit(cli.ExitFailure)
	}()
	os.Exit(cli.Run(ctx, cli.Process{
		Args: os.Args[1:], Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, LimitMemory: limitMemory,
		StdoutIsTerminal: isatty.IsTerminal(os.Stdout.Fd()), StderrIsTerminal: isatty.IsTerminal(os.Stderr.Fd()),
	}))
}

// limitMemory also collects early, which is cheap as records hold no pointers. A
// heap that runs into its limit gives pages back, only to fault them in again.
func limitMemory(bytes int64) {
	debug.SetMemoryLimit(bytes)
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
}

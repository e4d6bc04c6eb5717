// Command pico serves topics over Kafka's protocol and HTTP. It only hands the process's arguments and signals to package cli.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/mattn/go-isatty"

	"github.com/pico/pico/cmd/pico/internal/cli"
	"github.com/pico/pico/cmd/pico/internal/heap"
)

func main() {
	ctx, stop := context.WithCancel(context.Background())
	signal.Ignore(syscall.SIGPIPE) // writing to a closed pipe then returns an error, and the command ends cleanly
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		stop()
		<-signals
		fmt.Fprintln(os.Stderr, "pico: stopped at once by a second signal; nothing that was acknowledged is lost")
		os.Exit(cli.ExitFailure)
	}()
	available, byDefault := heap.Sizes()
	os.Exit(cli.Run(ctx, cli.Process{
		Args: os.Args[1:], Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, AddThreads: addThreads,
		AvailableMemory: available, DefaultMemory: byDefault, LimitMemory: heap.Limit, PaceCollector: heap.Pace,
		StdoutIsTerminal: isatty.IsTerminal(os.Stdout.Fd()), StderrIsTerminal: isatty.IsTerminal(os.Stderr.Fd()),
	}))
}

// addThreads keeps uploads to a bucket from delaying small requests. While all of Go's threads are busy, Go looks at
// its sockets only every 10 ms, whereas the kernel gives a core to a thread that wakes. Under a container's CPU limit
// more threads would only be throttled sooner.
func addThreads() {
	const least = 4
	if cores := runtime.NumCPU(); os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) == cores && cores < least {
		runtime.GOMAXPROCS(least)
	}
}

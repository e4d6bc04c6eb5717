// Package cli is the pico command: its flags, what it prints and how it exits.
package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"github.com/alecthomas/kong"
)

// The exit codes other than success.
const (
	ExitFailure = 1
	ExitUsage   = 2
)

// Process is what a command may use of the process that it runs in.
type Process struct {
	Args           []string
	Stdout, Stderr io.Writer
	// LimitMemory asks the garbage collector to stay under so many bytes.
	LimitMemory func(bytes int64)
}

type commands struct {
	Serve   serveCommand   `cmd:"" help:"Serve streams over Kafka's protocol and HTTP."`
	Version versionCommand `cmd:"" help:"Print the version."`
}

// Run runs the command line and returns its exit code. The end of ctx asks a
// server to stop, which is no failure.
func Run(ctx context.Context, process Process) int {
	helped := false
	parser := newParser(&commands{},
		kong.Writers(process.Stdout, process.Stderr),
		kong.Exit(func(int) { helped = true }),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Bind(process),
	)
	args := process.Args
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if helped {
		return 0
	}
	if err != nil {
		fmt.Fprintf(process.Stderr, "pico: %s (see --help)\n", oneLine(err))
		return ExitUsage
	}
	if err := command.Run(); err != nil {
		fmt.Fprintf(process.Stderr, "pico: %s\n", oneLine(err))
		return ExitFailure
	}
	return 0
}

func newParser(into *commands, options ...kong.Option) *kong.Kong {
	return kong.Must(into, append(options,
		kong.Name("pico"),
		kong.Description("Durable streams on object storage, over Kafka's protocol and HTTP."),
		kong.DefaultEnvars("PICO"),
		kong.Resolvers(kong.ResolverFunc(defaultForEmptyVariable)),
		kong.WithHyphenPrefixedParameters(true), // as in --storage -2@file://./objects
	)...)
}

// defaultForEmptyVariable makes an empty variable count as unset, which is what
// a template with a blank in it means.
func defaultForEmptyVariable(_ *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
	for _, name := range flag.Envs {
		if value, set := os.LookupEnv(name); set && value == "" {
			return flag.Default, nil
		}
	}
	return nil, nil
}

// oneLine keeps what a store or a user put in an error from breaking the line
// or steering the terminal.
func oneLine(err error) string {
	return strings.Join(strings.FieldsFunc(err.Error(), unicode.IsControl), " ")
}

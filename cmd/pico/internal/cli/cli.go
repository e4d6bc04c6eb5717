// Package cli is the pico command: its flags, its output and its exit codes. It runs and repairs a node through
// package server, and talks to a running node through package client.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/alecthomas/kong"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/client"
	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/internal/printable"
)

// Process is what a command may use of the process that it runs in.
type Process struct {
	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// These say whether each output goes to a terminal.
	StdoutIsTerminal, StderrIsTerminal bool
	// LimitMemory asks the garbage collector to stay under the limit.
	LimitMemory func(bytes int64)
	// AvailableMemory is the container's or the machine's, and DefaultMemory is the default of --memory. Both are 0 if the
	// system does not tell.
	AvailableMemory, DefaultMemory int64
	// PaceCollector, unless nil, lets the heap use the room under that limit while the process is busy.
	PaceCollector func()
	// AddThreads, if set, lets more goroutines run at once on a machine with few cores.
	AddThreads func()
}

type commands struct {
	globals

	Serve serveCommand `cmd:"" help:"Run a node, which serves topics over Kafka's protocol and HTTP."`

	Create createCommand `cmd:"" help:"Create a topic."`
	Append appendCommand `cmd:"" help:"Append each line of the input as a record."`
	Read   readCommand   `cmd:"" help:"Print a partition's records."`
	Tail   tailCommand   `cmd:"" help:"Print a partition's last records. With -f, keep printing new ones."`
	Head   headCommand   `cmd:"" help:"Describe a topic."`
	Ls     listCommand   `cmd:"" help:"List topics."`
	Trim   trimCommand   `cmd:"" help:"Delete a partition's oldest records."`
	Close  closeCommand  `cmd:"" help:"Close a topic or a partition to further appends."`
	Delete deleteCommand `cmd:"" help:"Delete a topic."`

	Admin       adminCommand       `cmd:"" help:"Inspect the cluster and its groups, and move shards."`
	Auth        authCommand        `cmd:"" help:"Issue, list and revoke tokens."`
	Migrate     migrateCommand     `cmd:"" help:"Move topics from Kafka, with every offset intact."`
	Restore     restoreCommand     `cmd:"" help:"Rebuild the metadata database from the store."`
	CopyStorage copyStorageCommand `cmd:"" help:"Copy a store to another directory or bucket."`
	Fsck        fsckCommand        `cmd:"" help:"Check the database against the store, and verify every checksum."`
	Inspect     inspectCommand     `cmd:"" help:"Print what a stored file holds."`

	Config  configCommand  `cmd:"" help:"Save connection flags in named profiles."`
	Bench   benchCommand   `cmd:"" help:"Measure throughput and latency."`
	Version versionCommand `cmd:"" help:"Print the version."`
}

// Run runs the command line and returns its exit code. The end of ctx asks the command to stop. For a command that
// runs until stopped, such as serve, that counts as success.
func Run(ctx context.Context, process Process) int {
	helped, parsed := false, &commands{}
	parser := newParser(parsed,
		kong.Writers(process.Stdout, process.Stderr),
		kong.Exit(func(int) { helped = true }),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Bind(process, &parsed.globals),
	)
	args := process.Args
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if helped || errors.Is(err, syscall.EPIPE) {
		return 0
	}
	if err != nil {
		fmt.Fprintf(process.Stderr, "pico: %s (see --help)\n", oneLine(withoutValues(err, args)))
		return exitUsage
	}
	err = command.Run()
	if err == nil || errors.Is(err, errOutput) && errors.Is(err, syscall.EPIPE) {
		return 0
	}
	if _, logged := errors.AsType[loggedError](err); !logged {
		fmt.Fprintf(process.Stderr, "pico: %s\n", oneLine(err))
	}
	return exitCode(err)
}

func newParser(into *commands, options ...kong.Option) *kong.Kong {
	return kong.Must(into, append(options,
		kong.Name("pico"),
		kong.Description("Durable streams on object storage, over Kafka's protocol and HTTP."),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
		kong.Help(printHelp),
		kong.TypeMapper(reflect.TypeFor[time.Duration](), kong.MapperFunc(decodeDuration)),
		kong.PostBuild(nameVariables),
		kong.Resolvers(kong.ResolverFunc(defaultForEmptyVariable)),
		kong.WithHyphenPrefixedParameters(true), // as in --storage -2@file://./objects
	)...)
}

// nameVariables gives a PICO_* environment variable to each connection flag and each flag of pico serve. Other flags
// have none, because they apply to a single run of a command.
func nameVariables(k *kong.Kong) error {
	flags := k.Model.Flags
	for _, command := range k.Model.Children {
		if command.Name == "serve" {
			flags = slices.Concat(flags, command.Flags)
		}
	}
	for _, flag := range flags {
		if flag.Name != "help" {
			flag.Envs = []string{"PICO_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))}
			flag.Tag.Envs = flag.Envs
		}
	}
	return nil
}

// defaultForEmptyVariable treats an empty environment variable as unset, because a template with a blank value
// produces one.
func defaultForEmptyVariable(_ *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
	for _, name := range flag.Envs {
		if value, set := os.LookupEnv(name); set && value == "" {
			return flag.Default, nil
		}
	}
	return nil, nil
}

// oneLine formats an error for printing. It hides secrets, and removes line breaks and terminal escapes that a store
// or a user may have put in the message.
func oneLine(err error) string {
	return printable.Text(strings.Join(strings.FieldsFunc(auth.WithoutSecrets(err.Error()), unicode.IsControl), " "))
}

// printHelp hides the connection flags in the help of pico serve. The exception is --protocol, which serve also takes,
// and which is shown among its HTTP flags.
func printHelp(options kong.HelpOptions, line *kong.Context) error {
	if serve := line.Selected(); serve != nil && serve.Name == "serve" {
		for _, flag := range line.Model.Flags {
			if flag.Name == "protocol" {
				own, first := *flag, slices.IndexFunc(serve.Flags, func(f *kong.Flag) bool { return f.Name == "ds-listen" })
				own.Group, own.Help = serve.Flags[first].Group, "The protocol on --listen: pico (the default) or ds for Durable Streams."
				serve.Flags = slices.Insert(serve.Flags, first, &own)
			}
			flag.Hidden = flag.Name != "help"
		}
	}
	return kong.DefaultHelpPrinter(options, line)
}

// The exit codes other than success.
const (
	ExitFailure     = 1
	exitUsage       = 2
	exitNotFound    = 3
	exitConflict    = 4
	exitUnavailable = 5
	exitDamaged     = 6
	exitDenied      = 7
	exitInterrupted = 130
)

var (
	errInterrupted = errors.New("interrupted")
	errOutput      = errors.New("write the output")
)

// usageError is a mistake in the arguments that the parser could not see.
type usageError struct{ error }

func usage(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func exitCode(err error) int {
	_, misused := errors.AsType[usageError](err)
	switch status := client.Status(err); {
	case errors.Is(err, errInterrupted), errors.Is(err, context.Canceled):
		return exitInterrupted
	case misused, errors.Is(err, client.ErrNotInProtocol), status == http.StatusBadRequest, status == http.StatusMethodNotAllowed:
		return exitUsage
	case status == http.StatusNotFound, errors.Is(err, errNoProfile), errors.Is(err, client.ErrRecreated):
		return exitNotFound
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return exitDenied
	case status == http.StatusConflict:
		return exitConflict
	case errors.Is(err, core.ErrDamaged):
		return exitDamaged
	case client.Retryable(err):
		return exitUnavailable
	}
	return ExitFailure
}

type versionCommand struct{ jsonFlag }

type version struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// Run prints the version that the Go toolchain stamped on the binary.
func (c *versionCommand) Run(process Process) error {
	v := version{Version: "(devel)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		v.Version = build.Main.Version
	}
	if c.JSON {
		return printJSON(process, v)
	}
	return printText(process, fmt.Sprintf("pico %s %s %s\n", v.Version, v.Go, v.Platform))
}

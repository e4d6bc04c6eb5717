// Package cli is the pico command: its flags, what it prints and how it exits.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/alecthomas/kong"

	"github.com/pico/pico/broker/auth"
)

// Process is what a command may use of the process that it runs in.
type Process struct {
	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// These say which of them a person is watching.
	StdoutIsTerminal, StderrIsTerminal bool
	// LimitMemory asks the garbage collector to stay under so many bytes.
	LimitMemory func(bytes int64)
}

type commands struct {
	globals

	Serve serveCommand `cmd:"" help:"Serve streams over Kafka's protocol and HTTP."`

	Create createCommand `cmd:"" help:"Create a stream."`
	Append appendCommand `cmd:"" help:"Append each line of the input as a record."`
	Read   readCommand   `cmd:"" help:"Print a stream's records."`
	Tail   tailCommand   `cmd:"" help:"Print a stream's last records, and with -f those that follow."`
	Head   headCommand   `cmd:"" help:"Describe a stream."`
	Ls     listCommand   `cmd:"" help:"List streams."`
	Trim   trimCommand   `cmd:"" help:"Drop a stream's oldest records."`
	Close  closeCommand  `cmd:"" help:"Make a stream take no more records."`
	Delete deleteCommand `cmd:"" help:"Delete a stream."`

	Admin   adminCommand   `cmd:"" help:"Look at the cluster, and move shards."`
	Auth    authCommand    `cmd:"" help:"Issue, list and revoke tokens."`
	Migrate migrateCommand `cmd:"" help:"Move topics from Kafka, with every offset intact."`
	Restore restoreCommand `cmd:"" help:"Bring a database from a backup up to date with the storage."`
	Fsck    fsckCommand    `cmd:"" help:"Check the database against the storage, and every checksum."`
	Inspect inspectCommand `cmd:"" help:"Print what a stored file holds."`

	Config  configCommand  `cmd:"" help:"Keep connection flags in named profiles."`
	Bench   benchCommand   `cmd:"" help:"Measure throughput and latency."`
	Version versionCommand `cmd:"" help:"Print the version."`
}

// Run runs the command line and returns its exit code. The end of ctx asks a
// command to stop, which for one that has no end of its own is no failure.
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
	if _, logged := errors.AsType[said](err); !logged {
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

// nameVariables gives one to each flag of the server and of the connection. The
// other flags belong to one run of one command.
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
// or steering the terminal, and hides any secret in it.
func oneLine(err error) string {
	return tame(strings.Join(strings.FieldsFunc(auth.WithoutSecrets(err.Error()), unicode.IsControl), " "))
}

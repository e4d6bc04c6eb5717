package cli

import (
	"slices"

	"github.com/alecthomas/kong"
)

// printHelp leaves the flags of the commands that connect to a node out of the help of pico serve.
// That takes only --protocol, which it shows with its own.
func printHelp(options kong.HelpOptions, line *kong.Context) error {
	if serve := line.Selected(); serve != nil && serve.Name == "serve" {
		for _, flag := range line.Model.Flags {
			if flag.Name == "protocol" {
				own, first := *flag, slices.IndexFunc(serve.Flags, func(f *kong.Flag) bool { return f.Name == "ds-listen" })
				own.Group, own.Help = serve.Flags[first].Group, "What --listen speaks: Pico's own protocol, the default, or Durable Streams."
				serve.Flags = slices.Insert(serve.Flags, first, &own)
			}
			flag.Hidden = flag.Name != "help"
		}
	}
	return kong.DefaultHelpPrinter(options, line)
}

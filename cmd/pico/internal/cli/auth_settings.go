package cli

import (
	"context"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/server"
)

// databaseFlag is for the commands that change what a database remembers of its nodes' flags.
type databaseFlag struct {
	MetaURL string `env:"PICO_META_URL" placeholder:"URL" help:"The metadata database, as for pico serve. With SQLite, stop the node first."`
}

func (f databaseFlag) change(ctx context.Context, settings auth.Settings) error {
	data, err := server.ChooseData(f.MetaURL, "", "")
	if err != nil {
		return usageError{err}
	}
	return server.ChangeSettings(ctx, data, settings)
}

type disableCommand struct{ databaseFlag }

func (*disableCommand) Help() string {
	return `A node that then starts without --auth required serves every record to anyone. Running nodes
go on as they are, tokens and ACLs are kept, and the next start with --auth required undoes this.

  pico auth disable --meta-url postgres://pico@db/pico`
}

func (c *disableCommand) Run(ctx context.Context, process Process) error {
	if err := c.change(ctx, auth.Settings{Auth: auth.Off}); err != nil {
		return err
	}
	process.say("Nodes can now start without --auth required, until one starts with it.")
	return nil
}

type setClientNameCommand struct {
	Part word `arg:"" help:"dn for a certificate's whole subject, or cn for its common name."`
	databaseFlag
}

func (*setClientNameCommand) Help() string {
	return `First add ACLs, the denials too, for the clients' new names. Afterwards restart each node with the new --tls-client-name.

  pico auth set-client-name cn --meta-url postgres://pico@db/pico`
}

func (c *setClientNameCommand) Run(ctx context.Context, process Process) error {
	if c.Part != "dn" && c.Part != "cn" {
		return usage("the part that names a client must be dn or cn")
	}
	if err := c.change(ctx, auth.Settings{ClientName: string(c.Part)}); err != nil {
		return err
	}
	process.say("Nodes with --tls-client-ca now need --tls-client-name %s to start.", c.Part)
	return nil
}

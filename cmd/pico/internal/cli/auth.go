package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/client"
	"github.com/pico/pico/client/adminapi"
	"github.com/pico/pico/server"
)

type authCommand struct {
	Generate generateCommand `cmd:"" help:"Print a new bootstrap token. No node needs to be running."`
	Issue    issueCommand    `cmd:"" help:"Create a token and print it. It cannot be shown again."`
	Ls       tokensCommand   `cmd:"" help:"List the tokens."`
	Revoke   revokeCommand   `cmd:"" help:"Revoke a token and the tokens issued under it, and close their connections."`
	Public   publicCommand   `cmd:"" help:"Show or set the topics that anyone may read."`

	Disable       disableCommand       `cmd:"" help:"Let nodes start without auth on a database that requires it."`
	SetClientName setClientNameCommand `cmd:"" help:"Let nodes start with a different --tls-client-name."`
}

func (*authCommand) Help() string {
	return `If you redirect a token to a file, pico makes that file readable only by you.

  pico auth generate > root.token
  pico serve --auth required --auth-bootstrap-token-file root.token
  PICO_TOKEN=$(cat root.token) pico auth issue shop --prefix /orders/ --allow read,write`
}

type generateCommand struct {
	ID string `arg:"" optional:"" default:"root" help:"The token's id, which is its user name for Kafka clients."`
}

func (*generateCommand) Help() string { return "  pico auth generate > root.token" }

func (c *generateCommand) Run(process Process) error {
	token, err := auth.GenerateToken(c.ID)
	if err != nil {
		return usageError{err}
	}
	process.keepOutputPrivate()
	return printText(process, token+"\n")
}

type issueCommand struct {
	ID          string   `arg:"" help:"The token's id, which is its user name for Kafka clients and in ACLs."`
	Allow       []string `required:"" placeholder:"OPERATION" help:"What the token may do: read, write, create, delete, alter, describe, issue, monitor or admin."`
	Prefix      []string `sep:"none" placeholder:"PREFIX" help:"A prefix of the topics that the token covers, such as /orders/. Without the last slash, /orders also covers /orders-private. / covers all. Can be repeated."`
	GroupPrefix []string `sep:"none" placeholder:"PREFIX" help:"A prefix of the group ids and transactional ids that the token covers. /orders/ also covers ids that begin with 'orders.', and / covers all. Default: the Kafka form of --prefix."`
	TTL         *seconds `placeholder:"SECONDS" help:"How long the token is valid, such as 3600 or 720h. Default: as long as its issuer."`
	jsonFlag
}

func (*issueCommand) Help() string {
	return `A token can never do more than the token that issues it. Two operations are not limited by --prefix: monitor can
describe the cluster and every topic, and admin can change ACLs, and so can grant itself anything.

  pico auth issue shop --prefix /orders/ --allow read,write --ttl 720h`
}

func (c *issueCommand) Run(ctx context.Context, process Process, g *globals) error {
	issue := adminapi.Issue{ID: c.ID, Scope: adminapi.Scope{Prefixes: c.Prefix, GroupPrefixes: c.GroupPrefix, Operations: c.Allow}}
	issue.TTLSeconds = (*int64)(c.TTL)
	if c.TTL != nil && *c.TTL == 0 {
		return usage("--ttl must be above 0s")
	}
	process.keepOutputPrivate()
	err := runAdmin(process, g, c.JSON, func(node *client.Client) (adminapi.Token, error) { return node.IssueToken(ctx, issue) },
		func(t adminapi.Token) [][]string { return [][]string{{t.Token}} })
	if err == nil {
		warnOfOpenPrefixes(process, c.Prefix)
	}
	return err
}

// warnOfOpenPrefixes points out each prefix that looks like one topic's name but also covers longer names.
func warnOfOpenPrefixes(process Process, prefixes []string) {
	for _, prefix := range prefixes {
		if strings.TrimRight(prefix, "/.-_") == prefix {
			process.say("--prefix %s covers every name with that prefix, %[1]s-private too. %[1]s/ covers only the topics under it.", prefix)
		}
	}
}

type tokensCommand struct{ jsonFlag }

func (*tokensCommand) Help() string { return "  pico auth ls" }

func (c *tokensCommand) Run(ctx context.Context, process Process, g *globals) error {
	list := func(node *client.Client) (adminapi.Tokens, error) { return node.Tokens(ctx) }
	return runAdmin(process, g, c.JSON, list, func(all adminapi.Tokens) [][]string {
		rows := [][]string{{"ID", "ISSUER", "EXPIRES", "GRANTS"}}
		for _, t := range all.Tokens {
			expires := "never"
			if !t.ExpiresAt.IsZero() {
				expires = t.ExpiresAt.Format(time.RFC3339)
			}
			rows = append(rows, row(t.ID, cmp.Or(t.Issuer, "-"), expires, strings.Join(grantTexts(t.Grants), "; ")))
		}
		return rows
	})
}

func grantTexts(grants []adminapi.Grant) (texts []string) {
	for _, g := range grants {
		text := strings.Join(g.Operations, ",") + " " + g.Resource + " " + g.Name
		if g.Prefix {
			text += "*"
		}
		if g.Host != auth.Wildcard {
			text += " from " + g.Host
		}
		if g.Deny {
			text = "not " + text
		}
		texts = append(texts, text)
	}
	return texts
}

func column(cells []string) [][]string { return slices.Collect(slices.Chunk(cells, 1)) }

type revokeCommand struct {
	ID string `arg:"" help:"The token's id."`
	jsonFlag
}

func (*revokeCommand) Help() string {
	return "Prints the ids of the revoked tokens.\n\n  pico auth revoke shop"
}

func (c *revokeCommand) Run(ctx context.Context, process Process, g *globals) error {
	if id, err := auth.TokenID(strings.TrimSpace(c.ID)); err == nil {
		c.ID = id // the user gave the whole token, and its secret must not go in a URL
	}
	return runAdmin(process, g, c.JSON, func(node *client.Client) (adminapi.Revoked, error) { return node.RevokeToken(ctx, c.ID) },
		func(r adminapi.Revoked) [][]string { return column(r.Revoked) })
}

type publicCommand struct {
	Prefix []string `sep:"none" xor:"change" placeholder:"PREFIX" help:"Let anyone read the topics with this prefix. It replaces the current list. Can be repeated."`
	None   bool     `xor:"change" help:"Make no topic public."`
	jsonFlag
}

func (*publicCommand) Help() string { return "  pico auth public --prefix /news/" }

func (c *publicCommand) Run(ctx context.Context, process Process, g *globals) error {
	return runAdmin(process, g, c.JSON, func(node *client.Client) (adminapi.Public, error) {
		if c.None || len(c.Prefix) > 0 {
			public, err := node.SetPublic(ctx, c.Prefix)
			if err == nil {
				warnOfOpenPrefixes(process, c.Prefix)
			}
			return public, err
		}
		return node.Public(ctx)
	}, func(p adminapi.Public) [][]string { return column(grantTexts(p.Grants)) })
}

// databaseFlag is for the commands that change the security settings stored in the database.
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
	return `After this, a node that starts without --auth required serves every record to anyone. Running nodes are not
affected, and tokens and ACLs are kept. The next start with --auth required turns the requirement back on.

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
	return `First add ACLs, including deny rules, for the clients' new names. Then run this command, and restart each node with the new --tls-client-name.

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

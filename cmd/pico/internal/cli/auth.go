package cli

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/pico/pico/broker/auth"
	"github.com/pico/pico/client"
	"github.com/pico/pico/client/adminapi"
)

type authCommand struct {
	Generate generateCommand `cmd:"" help:"Print a new bootstrap token. It needs no node."`
	Issue    issueCommand    `cmd:"" help:"Make a token, and print it once."`
	Ls       tokensCommand   `cmd:"" help:"List the tokens."`
	Revoke   revokeCommand   `cmd:"" help:"End a token, those issued under it, and their connections."`
	Public   publicCommand   `cmd:"" help:"Show or set the streams that anyone may read."`

	Disable       disableCommand       `cmd:"" help:"Let nodes start without auth on a database that requires it."`
	SetClientName setClientNameCommand `cmd:"" help:"Let nodes start with another --tls-client-name."`
}

func (*authCommand) Help() string {
	return `Only its owner can read a file that a token is redirected to.

  pico auth generate > root.token
  pico serve --auth required --auth-bootstrap-token-file root.token
  PICO_TOKEN=$(cat root.token) pico auth issue shop --prefix /orders/ --allow read,write`
}

type generateCommand struct {
	ID string `arg:"" optional:"" default:"root" help:"Its id, which is its user name over Kafka."`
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
	ID          string   `arg:"" help:"Its id, which is its user name over Kafka and in ACLs."`
	Allow       []string `required:"" placeholder:"OPERATION" help:"What it may do: read, write, create, delete, alter, describe, issue, monitor or admin."`
	Prefix      []string `sep:"none" placeholder:"PREFIX" help:"How the names of its streams begin, such as /orders/. Without the last slash, /orders also covers /orders-private. / is all. It can be repeated."`
	GroupPrefix []string `sep:"none" placeholder:"PREFIX" help:"How the ids of its groups and transactions begin. /orders/ is both that and orders., and / is all. Default: as the Kafka names of --prefix."`
	TTL         *seconds `placeholder:"SECONDS" help:"How long it lasts, such as 3600 or 720h. Default: as long as its issuer."`
	jsonFlag
}

func (*issueCommand) Help() string {
	return `It can never do more than the token that issues it. Two rights reach past --prefix: monitor describes the
cluster and every stream, and admin changes ACLs, so it can grant itself anything.

  pico auth issue shop --prefix /orders/ --allow read,write --ttl 720h`
}

func (c *issueCommand) Run(ctx context.Context, process Process, g *globals) error {
	issue := adminapi.Issue{ID: c.ID, Scope: adminapi.Scope{Prefixes: c.Prefix, GroupPrefixes: c.GroupPrefix, Operations: c.Allow}}
	if issue.TTLSeconds = (*int64)(c.TTL); c.TTL != nil && *c.TTL == 0 {
		return usage("--ttl must be above 0s")
	}
	process.keepOutputPrivate()
	err := administer(process, g, c.JSON, func(node *client.Client) (adminapi.Token, error) { return node.IssueToken(ctx, issue) },
		func(t adminapi.Token) [][]string { return [][]string{{t.Token}} })
	if err == nil {
		sayOpenEnded(process, c.Prefix)
	}
	return err
}

// sayOpenEnded points out the prefixes that look like one stream's name, and cover its neighbours too.
func sayOpenEnded(process Process, prefixes []string) {
	for _, prefix := range prefixes {
		if strings.TrimRight(prefix, "/.-_") == prefix {
			process.say("--prefix %s covers every name that begins so, %[1]s-private too. %[1]s/ covers only the streams under it.", prefix)
		}
	}
}

type tokensCommand struct{ jsonFlag }

func (*tokensCommand) Help() string { return "  pico auth ls" }

func (c *tokensCommand) Run(ctx context.Context, process Process, g *globals) error {
	return administer(process, g, c.JSON, func(node *client.Client) (adminapi.Tokens, error) { return node.Tokens(ctx) }, func(all adminapi.Tokens) [][]string {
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

func column(cells []string) (rows [][]string) {
	for _, cell := range cells {
		rows = append(rows, []string{cell})
	}
	return rows
}

type revokeCommand struct {
	ID string `arg:"" help:"The token's id."`
	jsonFlag
}

func (*revokeCommand) Help() string {
	return "It prints the ids that it has revoked.\n\n  pico auth revoke shop"
}

func (c *revokeCommand) Run(ctx context.Context, process Process, g *globals) error {
	if id, err := auth.TokenID(strings.TrimSpace(c.ID)); err == nil {
		c.ID = id // the token itself must not go in a path
	}
	return administer(process, g, c.JSON, func(node *client.Client) (adminapi.Revoked, error) { return node.RevokeToken(ctx, c.ID) },
		func(r adminapi.Revoked) [][]string { return column(r.Revoked) })
}

type publicCommand struct {
	Prefix []string `sep:"none" xor:"change" placeholder:"PREFIX" help:"Let anyone read the streams whose names begin so, and no others. It can be repeated."`
	None   bool     `xor:"change" help:"Let nobody in without a credential."`
	jsonFlag
}

func (*publicCommand) Help() string { return "  pico auth public --prefix /news/" }

func (c *publicCommand) Run(ctx context.Context, process Process, g *globals) error {
	return administer(process, g, c.JSON, func(node *client.Client) (adminapi.Public, error) {
		if c.None || len(c.Prefix) > 0 {
			public, err := node.SetPublic(ctx, c.Prefix)
			if err == nil {
				sayOpenEnded(process, c.Prefix)
			}
			return public, err
		}
		return node.Public(ctx)
	}, func(p adminapi.Public) [][]string { return column(grantTexts(p.Grants)) })
}

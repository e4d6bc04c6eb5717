package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/server"
)

var lossTexts = map[core.LossKind]string{
	core.LossGone:     "missing from the store",
	core.LossUnknown:  "of a topic or partition that is newer than the database; set aside",
	core.LossDetached: "separated from the earlier records by a gap; set aside",
	core.LossAborted:  "a transaction that was still open; aborted",
}

type restoreCommand struct {
	MetaURL        string `env:"PICO_META_URL" placeholder:"URL" help:"The database that has been restored from a backup."`
	Storage        string `env:"PICO_STORAGE" placeholder:"URL" help:"The store that holds the records, as for pico serve."`
	WAL            string `env:"PICO_WAL" placeholder:"URL" help:"The store of the write-ahead logs. Needed only if its URL has a password."`
	NodeTimeoutSec int    `env:"PICO_NODE_TIMEOUT_SEC" default:"5" help:"Seconds to watch for a node that is still running."`
	AbandonLogs    bool   `help:"Continue without the write-ahead logs whose store cannot be reached."`
	jsonFlag
}

func (*restoreCommand) Help() string {
	return `Stop every node first. For each topic in the backup, it recovers the records written since the backup. It sets aside
the records of newer topics, and prints what is lost. It is safe to run again.

  pico restore --meta-url postgres://pico@db/pico --storage s3://my-bucket/pico`
}

type shownLoss struct {
	Loss      core.LossKind `json:"loss"`
	Location  string        `json:"location,omitempty"`
	Stream    core.StreamID `json:"stream"`
	Topic     string        `json:"topic,omitempty"`
	Partition *int          `json:"partition,omitempty"`
	StartSeq  int64         `json:"start_seq"`
	NextSeq   int64         `json:"next_seq"`
}

type shownRestore struct {
	Streams  int64 `json:"streams"`
	Offsets  int64 `json:"offsets"`
	SetAside int64 `json:"set_aside"`
	Losses   int64 `json:"losses"`

	AuthRequired bool `json:"auth_required"`
}

func (c *restoreCommand) Run(ctx context.Context, process Process) error {
	if c.NodeTimeoutSec < 1 {
		return usage("--node-timeout-sec must be at least 1")
	}
	data, err := server.ChooseData(c.MetaURL, c.Storage, c.WAL)
	if err != nil {
		return usageError{err}
	}
	var outputErr error
	summary, err := server.Restore(ctx, server.RestoreConfig{
		Data: data, NodeTimeout: time.Duration(c.NodeTimeoutSec) * time.Second, AbandonLogs: c.AbandonLogs,
		Lost: func(l server.Loss) { outputErr = cmp.Or(outputErr, c.print(process, l)) },
	})
	if err != nil {
		return err
	}
	if c.JSON {
		return cmp.Or(outputErr, printJSON(process, shownRestore{
			summary.Streams, summary.Offsets, summary.SetAside, summary.Losses, summary.AuthRequired,
		}))
	}
	process.say("Recovered %s in %s, and set %s aside under %s.", english.Plural(int(summary.Offsets), "offset", ""),
		english.Plural(int(summary.Streams), "partition", ""), english.Plural(int(summary.SetAside), "object", ""), core.AsidePrefix)
	process.say("Each partition skips 1,000,000,000,000 offsets, so that no offset is used twice.")
	process.say("Topics, configs and group offsets are as in the backup. " +
		"Restart transactional producers, and raise the epochs of HTTP producers.")
	if summary.AuthRequired {
		process.say("Auth is required. Tokens, users, ACLs and public access are as in the backup. " +
			"Repeat the changes made since, starting with revocations.")
	} else {
		process.say("Auth is not required: a node that starts without --auth required serves every record to anyone.")
	}
	return outputErr
}

func (c *restoreCommand) print(process Process, l server.Loss) error {
	shown := shownLoss{Loss: l.Kind, Location: l.Location, Stream: l.Stream, Topic: l.Topic, StartSeq: l.Start, NextSeq: l.End}
	if l.Topic != "" {
		shown.Partition = &l.Partition
	}
	if c.JSON {
		return printJSON(process, shown)
	}
	if l.Kind == core.LossLog {
		return printText(process, "a log is missing from "+l.Location+"; records that were only in that log are lost\n")
	}
	return printText(process, fmt.Sprintf("%s: %s\n", nameOffsets(l.Stream, l.Topic, l.Partition, l.Start, l.End), lossTexts[l.Kind]))
}

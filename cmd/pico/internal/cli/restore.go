package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/server"
)

// shownPerKind is how many losses of each kind are printed as text. A log can have a million partitions.
const shownPerKind = 100

type restoreCommand struct {
	MetaURL        string `env:"PICO_META_URL" placeholder:"URL" help:"The database to fill, as for pico serve. It is empty, or is a backup of the same cluster. With a bucket it has no default."`
	Storage        string `env:"PICO_STORAGE" placeholder:"URL" help:"The store that holds the records, as for pico serve."`
	WAL            string `env:"PICO_WAL" placeholder:"URL" help:"The nodes' --wal, if they have one."`
	DryRun         bool   `help:"Say what a restore would bring back, and change neither the store nor the database."`
	NodeTimeoutSec int    `env:"PICO_NODE_TIMEOUT_SEC" default:"5" help:"Seconds to watch for a node that is still running."`
	StopNodes      bool   `help:"Continue even if nodes are still writing to the store. They then stop by themselves."`
	AbandonLogs    bool   `help:"Continue without the write-ahead logs that are missing or cannot be reached."`
	jsonFlag
}

func (*restoreCommand) Help() string {
	return `It needs no backup: the store has a journal of everything in the database. Stop every node first. It prints what may be
missing, and is safe to run again. After a clean stop nothing is missing, so it also moves a node from SQLite to Postgres.

  pico restore --dry-run --storage s3://my-bucket/pico
  pico restore --meta-url postgres://pico@db/pico --storage s3://my-bucket/pico`
}

type shownLoss struct {
	Loss            repair.LossKind `json:"loss"`
	Node            int32           `json:"node,omitempty"`
	Location        string          `json:"location,omitempty"`
	After           time.Time       `json:"after,omitzero"`
	TransactionalID string          `json:"transactional_id,omitempty"`
	Stream          core.StreamID   `json:"stream"`
	Topic           string          `json:"topic,omitempty"`
	Partition       *int            `json:"partition,omitempty"`
	StartSeq        int64           `json:"start_seq"`
	NextSeq         int64           `json:"next_seq"`
}

type shownRestore struct {
	Topics       int64     `json:"topics"`
	Streams      int64     `json:"streams"`
	Groups       int64     `json:"groups"`
	Offsets      int64     `json:"offsets"`
	Losses       int64     `json:"losses"`
	Exact        bool      `json:"exact"`
	Repeated     bool      `json:"repeated,omitempty"`
	AsOf         time.Time `json:"as_of"`
	AuthRequired bool      `json:"auth_required"`
	DryRun       bool      `json:"dry_run,omitempty"`
}

// A restoreReport prints a restore's progress and its losses.
type restoreReport struct {
	process Process
	json    bool
	counts  map[repair.LossKind]int
	err     error

	step    repair.RestoreStep
	share   atomic.Int64
	stopBar func()
}

func (c *restoreCommand) Run(ctx context.Context, process Process) error {
	if c.NodeTimeoutSec < 1 {
		return usage("--node-timeout-sec must be at least 1")
	}
	data, err := server.ChooseData(c.MetaURL, c.Storage, c.WAL)
	if err != nil {
		return usageError{err}
	}
	if data.InBucket() && strings.TrimSpace(c.MetaURL) == "" && !c.DryRun {
		return usage("give --meta-url, the database to fill: afterwards no node can use the bucket with any other; or try --dry-run")
	}
	if c.DryRun {
		process.say("This is a dry run, into a temporary database. It reports what you would have if the nodes and the database died now.")
	}
	report := &restoreReport{process: process, json: c.JSON, counts: map[repair.LossKind]int{}, stopBar: func() {}}
	done, err := server.Restore(ctx, server.RestoreConfig{
		Data: data, NodeTimeout: time.Duration(c.NodeTimeoutSec) * time.Second, StopNodes: c.StopNodes, AbandonLogs: c.AbandonLogs,
		DryRun: c.DryRun, Lost: report.printLoss, Progress: report.showProgress,
	})
	report.stopBar()
	switch {
	case err != nil && ctx.Err() != nil && !c.DryRun:
		return fmt.Errorf("%w; run the restore again, since nodes may refuse to start until it has finished", errInterrupted)
	case err != nil:
		return err
	case c.JSON:
		return cmp.Or(report.err, printJSON(process, shownRestore{
			done.Topics, done.Streams, done.Groups, done.Offsets, done.Losses, done.Exact && !done.Repeated, done.Repeated, done.Time.UTC(),
			done.AuthRequired, c.DryRun,
		}))
	}
	report.summarize(done, c.DryRun)
	return report.err
}

func (r *restoreReport) showProgress(step repair.RestoreStep, done, total int64) {
	if step != r.step {
		r.stopBar()
		r.process.say("%s.", step)
		r.step, r.stopBar = step, startProgress(r.process, barScale, r.share.Load, func(share int64) string {
			return fmt.Sprintf("%d%%", 100*share/barScale)
		})
	}
	r.share.Store(barShare(done, total))
}

func (r *restoreReport) printLoss(l repair.Loss, partitionOf func() (string, int)) {
	if r.counts[l.Kind]++; r.counts[l.Kind] > shownPerKind && !r.json {
		return
	}
	r.stopBar() // or the bar would overwrite the line
	shown := shownLoss{
		Loss: l.Kind, Node: l.Node, Location: l.Location, After: l.After.UTC(), TransactionalID: l.TransactionalID,
		Stream: l.Stream, StartSeq: l.Start, NextSeq: l.End,
	}
	topic, partition := partitionOf()
	if topic != "" {
		shown.Topic, shown.Partition = topic, &partition
	}
	if r.json {
		r.err = cmp.Or(r.err, printJSON(r.process, shown))
		return
	}
	place, line := namePartition(l.Stream, topic, partition), ""
	switch l.Kind {
	case repair.LossLog:
		line = fmt.Sprintf("node %d: the end of its write-ahead log may be lost", l.Node)
		if !l.After.IsZero() {
			line += ", after its write of " + nameTime(l.After)
		}
	case repair.LossGone:
		line = fmt.Sprintf("%s: any records from offset %d on are lost", place, l.Start)
	case repair.LossAborted:
		line = fmt.Sprintf("%s: the transaction that was open from offset %d is aborted", place, l.Start)
	case repair.LossPartial:
		line = fmt.Sprintf("%s: may lack records of a transaction that %q had committed", place, l.TransactionalID)
	}
	r.err = cmp.Or(r.err, printText(r.process, line+"\n"))
}

func nameTime(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 MST") }

func count(n int64, noun string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(n), noun, "")
}

func (r *restoreReport) summarize(done server.Restored, dryRun bool) {
	say, verb := r.process.say, "Restored"
	if dryRun {
		verb = "Nothing has been changed. A restore would bring back"
	}
	say("%s %s with %s, and %s.", verb, count(done.Topics, "topic"), count(done.Streams, "partition"), count(done.Groups, "consumer group"))
	if !dryRun {
		say("The database is %s.", done.Database)
	}
	switch {
	case done.Repeated:
		say("No node has run since an earlier restore. Nothing is missing but what that restore reported.")
	case done.Exact:
		say("Every node had stopped cleanly, so nothing is missing.")
	default:
		r.sayWhatMayBeMissing(done)
	}
	if done.AuthRequired {
		say("Auth is required, so start the nodes with --auth required.")
	} else {
		say("Auth is not required: a node that starts without --auth required serves every record to anyone.")
	}
}

func (r *restoreReport) sayWhatMayBeMissing(done server.Restored) {
	say := r.process.say
	if skipped := int64(r.counts[repair.LossGone]); skipped > 0 {
		say("The newest records may be missing from %s. Each skips 1,000,000,000,000 offsets, so that no offset is used twice.", count(skipped, "partition"))
	}
	if r.counts[repair.LossLog] > 0 {
		say("A topic that was created in the last 5 s before the loss may be missing with its records.")
	} else {
		say("No acknowledged record is missing.")
	}
	if r.counts[repair.LossPartial] > 0 {
		say("Where a committed transaction may lack records, its groups' offsets are as they were before it.")
	}
	for _, kind := range []repair.LossKind{repair.LossLog, repair.LossGone, repair.LossAborted, repair.LossPartial} {
		if r.counts[kind] > shownPerKind {
			say("Only the first %d of %s are shown. --json shows them all.", shownPerKind, count(int64(r.counts[kind]), string(kind)+" line"))
		}
	}
	say("Topics, configs and credentials are as of %s. A later change is missing if it was made in the last 5 s before the loss.", nameTime(done.Time))
	say("Offsets that groups committed outside transactions may be up to a minute old. Restart transactional producers.")
}

type copyStorageCommand struct {
	From string `required:"" placeholder:"URL" help:"The store to copy, as for --storage."`
	To   string `required:"" placeholder:"URL" help:"An empty directory, or an empty prefix of a bucket."`
}

func (*copyStorageCommand) Help() string {
	return `Stop every node cleanly first. It leaves the source as it is. If it is interrupted, run it again, and it goes on where it was.

  pico copy-storage --from file://./objects --to 's3://my-bucket/pico?region=us-east-1'`
}

func (c *copyStorageCommand) Run(ctx context.Context, process Process) error {
	var share, copied atomic.Int64
	stop := startProgress(process, barScale, share.Load, func(int64) string { return humanize.IBytes(uint64(copied.Load())) })
	summary, err := server.CopyStorage(ctx, strings.TrimSpace(c.From), strings.TrimSpace(c.To), func(done, total int64) {
		copied.Store(done)
		share.Store(barShare(done, total))
	})
	stop()
	switch {
	case err == nil:
		process.say("The copy is complete, with %s (%s).", count(summary.Objects, "object"), humanize.IBytes(uint64(summary.Bytes)))
	case ctx.Err() != nil:
		return fmt.Errorf("%w; run the copy again, and it goes on where it was", errInterrupted)
	}
	return err
}

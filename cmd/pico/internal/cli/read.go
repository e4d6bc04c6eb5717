package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/pico/pico/client"
	"github.com/pico/pico/internal/printable"
)

const (
	// readRetryTimeout is how long a read that has begun keeps retrying while the node is unavailable.
	readRetryTimeout = time.Minute
	defaultTailCount = 10
)

type recordFlags struct {
	JSON   bool `xor:"form" help:"Print each record as a line of JSON, with its time, key and headers."`
	Bodies bool `xor:"form" help:"Print each body on a line, without its offset."`
	Raw    bool `xor:"form" help:"Print only the bodies, with nothing between them."`
}

type readCommand struct {
	partitionArguments
	From  string `xor:"start" placeholder:"SEQ" help:"The offset of the first record. Default: the partition's start."`
	Since string `xor:"start" placeholder:"TIME" help:"Start at a time such as 2030-01-31T12:00:00Z, or an age such as 15m."`
	Count *int64 `short:"n" placeholder:"N" help:"The maximum number of records to print."`
	recordFlags
}

func (*readCommand) Help() string {
	return `It prints each record as its offset (seq), a tab and its body, up to the partition's end.

  pico read /orders --from 500
  pico read /orders --since 15m --json`
}

func (c *readCommand) Run(ctx context.Context, process Process, g *globals) error {
	if c.Count != nil && *c.Count < 1 {
		return usage("--count must be at least 1")
	}
	return g.withClient(c.Topic, func(node *client.Client) error {
		info, err := c.inspectOne(ctx, node)
		if err != nil {
			return err
		}
		r := newReader(process, node, c.target(), c.recordFlags)
		r.query, r.end = client.Query{From: strings.TrimSpace(c.From), Since: c.Since, JSON: c.JSON}, info.NextSeq
		var total int64
		if from, _ := strconv.ParseInt(r.query.From, 10, 64); info.NextSeq != nil && c.Since == "" {
			total = *info.NextSeq - max(from, *info.StartSeq)
		}
		if c.Count != nil {
			r.query.Count, total = *c.Count, min(total, *c.Count)
		}
		// Records that scroll by on a terminal show progress enough.
		process.StderrIsTerminal = process.StderrIsTerminal && !process.StdoutIsTerminal
		defer startProgress(process, total, r.printed.Load, func(done int64) string { return humanize.Comma(done) + " records" })()
		return r.run(ctx)
	})
}

type tailCommand struct {
	partitionArguments
	Follow bool   `short:"f" help:"Keep printing new records until the partition is closed, even across restarts of the node."`
	Count  *int64 `short:"n" placeholder:"N" help:"How many of the last records to print. Default: 10."`
	recordFlags
}

func (*tailCommand) Help() string {
	return "  pico tail /orders -f\n  pico tail /orders -n 100 --bodies"
}

func (c *tailCommand) Run(ctx context.Context, process Process, g *globals) error {
	count := *cmp.Or(c.Count, new(int64(defaultTailCount)))
	return g.withClient(c.Topic, func(node *client.Client) error {
		info, err := c.inspectOne(ctx, node)
		if err != nil {
			return err
		}
		r := newReader(process, node, c.target(), c.recordFlags)
		r.query = client.Query{From: info.NextOffset, JSON: c.JSON, Wait: c.Follow}
		switch {
		case count < 0:
			return usage("--count cannot be negative")
		case info.NextSeq == nil && (!c.Follow || c.Count != nil && count > 0):
			return usage("Durable Streams cannot count back from the end; use -f alone to start at the end")
		case info.NextSeq == nil: // Durable Streams, which follows from NextOffset
		case count > 0:
			r.query.Last = count
		case c.Follow:
			r.query.From = strconv.FormatInt(*info.NextSeq, 10)
		default:
			return nil
		}
		if c.Follow {
			r.retryFor = math.MaxInt64
		} else {
			r.query.Count = count
		}
		if err := r.run(ctx); !c.Follow || ctx.Err() == nil {
			return err
		}
		return nil
	})
}

// reader prints page after page.
type reader struct {
	node     *client.Client
	target   client.Target
	query    client.Query
	retryFor time.Duration
	// end, if set, is where the partition ended when the read began. Stopping there lets a read of a busy topic
	// finish.
	end     *int64
	printed atomic.Int64

	form    recordFlags
	process Process
	out     *bufio.Writer
}

func newReader(process Process, node *client.Client, target client.Target, form recordFlags) *reader {
	out := bufio.NewWriterSize(process, 64<<10)
	return &reader{node: node, target: target, retryFor: readRetryTimeout, form: form, process: process, out: out}
}

func (r *reader) run(ctx context.Context) error {
	retry := retryFor(r.process, r.retryFor)
	for {
		var page client.Page
		err := retry.Do(ctx, func() (err error) {
			page, err = r.node.Read(ctx, r.target, r.query)
			return err
		})
		if err == nil {
			r.warnOfDropped(page)
			r.query.TopicID = page.TopicID
			err = r.print(page.Records)
		}
		if err != nil {
			return err
		}
		r.printed.Add(int64(len(page.Records)))
		next, _ := strconv.ParseInt(page.Next, 10, 64)
		if page.Closed || page.UpToDate && !r.query.Wait || r.end != nil && next >= *r.end {
			return nil
		}
		r.query.From = page.Next
		if r.query.Count > 0 {
			r.query.Count -= int64(len(page.Records))
			if r.query.Count <= 0 {
				return nil
			}
		}
	}
}

// warnOfDropped tells the user if the page starts later than requested.
func (r *reader) warnOfDropped(page client.Page) {
	if from, err := strconv.ParseInt(r.query.From, 10, 64); err == nil && page.Start != nil && *page.Start > from {
		r.process.say("pico: the records from %d to %d were dropped before they were read", from, *page.Start-1)
	}
}

// print escapes a body only if the output is a terminal.
func (r *reader) print(records []client.Record) error {
	for _, record := range records {
		body := record.Body
		switch {
		case r.form.JSON && record.Unframed:
			return usage("--json needs records, and Durable Streams keeps record boundaries only in a topic of application/json")
		case r.form.JSON:
			var line bytes.Buffer
			_ = json.Compact(&line, body) // the client has parsed it
			body = []byte(printable.JSON(line.String()))
		case r.process.StdoutIsTerminal:
			body = []byte(printable.Text(string(body)))
		}
		if record.Seq >= 0 && !r.form.Bodies && !r.form.Raw {
			_, _ = r.out.Write(append(strconv.AppendInt(r.out.AvailableBuffer(), record.Seq, 10), '\t'))
		}
		_, _ = r.out.Write(body)
		if !r.form.Raw && !record.Unframed {
			_ = r.out.WriteByte('\n')
		}
	}
	return r.out.Flush()
}

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/pico/pico/client"
)

type appendCommand struct {
	partitionArguments
	File     string        `arg:"" optional:"" help:"The input. Default: standard input."`
	Batch    int           `default:"1000" help:"The most records in one request."`
	Key      *string       `short:"k" placeholder:"KEY" help:"The key of every record."`
	Whole    bool          `help:"Append all the input as one record, byte for byte."`
	RetryFor time.Duration `default:"1m" help:"How long to keep trying while the node is away."`
	jsonFlag
}

func (*appendCommand) Help() string {
	return `Lines end in LF or CRLF, and empty ones are skipped. Records are stored in order and once each, also across a restart of the node.

  seq 1 1000 | pico append /streams/orders --batch 100
  tail -f app.log | pico append /logs/app
  pico append /photos cat.jpg --whole`
}

// appended is what has been acknowledged.
type appended struct {
	Records int64 `json:"records"`
	Bytes   int64 `json:"bytes"`
}

func (c *appendCommand) Run(ctx context.Context, process Process, g *globals) error {
	if c.Batch < 1 {
		return usage("--batch must be at least 1")
	}
	input, total := process.Stdin, int64(0)
	if c.File != "" && c.File != "-" {
		file, err := os.Open(c.File)
		if err != nil {
			return err
		}
		defer file.Close()
		input = file
	}
	if file, ok := input.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			total = info.Size()
		}
	}
	return g.on(c.Stream, func(node *client.Client) error {
		info, err := c.inspect(ctx, node)
		if err != nil {
			return err
		}
		// The node's own choice would move if the stream got more partitions.
		if c.Partition == nil && !node.Durable() && (c.Key == nil || info.Partitions == 1) {
			c.Partition = new(rand.IntN(info.Partitions)) //nolint:gosec // it only spreads load
		}
		var progress atomic.Int64
		stop := startProgress(process, total, progress.Load, func(done int64) string { return humanize.IBytes(uint64(done)) })
		done, err := c.send(ctx, process, node, c.template(info), input, &progress)
		stop()
		return c.report(process, done, err)
	})
}

func (c *appendCommand) template(info client.Info) client.Batch {
	b := client.Batch{ContentType: info.ContentType}
	if !c.Whole {
		b.Terminator = "\n"
	}
	if c.Key != nil {
		b.Key = []byte(*c.Key)
	}
	return b
}

// send stops reading when ctx ends, and still finishes what it has sent.
func (c *appendCommand) send(
	ctx context.Context, process Process, node *client.Client, template client.Batch, input io.Reader, progress *atomic.Int64,
) (done appended, _ error) {
	reading, stop := context.WithCancel(ctx)
	defer stop()
	chunks := c.read(reading, input)
	var inputErr error
	batches := func(yield func(client.Batch) bool) {
		for {
			select {
			case next, open := <-chunks:
				if template.Bodies, inputErr = next.bodies, next.err; !open || inputErr != nil || !yield(template) {
					return
				}
			case <-reading.Done():
				inputErr = errInterrupted
				return
			}
		}
	}
	retry := client.Retry{For: c.RetryFor, Abandon: ctx.Done(), Notify: func(err error) { process.say("pico: %s; trying again", oneLine(err)) }}
	err := node.Pipeline(context.WithoutCancel(ctx), c.target(), batches, retry, func(b client.Batch) {
		for _, body := range b.Bodies {
			done.Records, done.Bytes = done.Records+1, done.Bytes+int64(len(body))
		}
		progress.Store(done.Bytes + done.Records)
	}, stop)
	return done, cmp.Or(err, inputErr)
}

// read has a goroutine of its own, since a read of a pipe cannot be interrupted.
func (c *appendCommand) read(ctx context.Context, input io.Reader) <-chan chunk {
	chunks := make(chan chunk)
	emit := func(next chunk) bool {
		select {
		case chunks <- next:
			return true
		case <-ctx.Done():
			return false
		}
	}
	go func() {
		if c.Whole {
			readWhole(input, emit)
		} else {
			readLines(input, c.Batch, emit)
		}
		if ctx.Err() == nil {
			close(chunks)
		}
	}()
	return chunks
}

// report says how far it got, also after a failure.
func (c *appendCommand) report(process Process, done appended, err error) error {
	switch records := english.Plural(int(done.Records), "record", ""); {
	case errors.Is(err, client.ErrForgotten):
		err = fmt.Errorf("%w; %s had been acknowledged, and none after those is stored", err, records)
	case errors.Is(err, client.ErrUncertain):
		err = fmt.Errorf("%w; stored at least %s", err, records)
	case err != nil:
		err = fmt.Errorf("%w; stored exactly %s", err, records)
	case !c.JSON:
		process.say("Appended %s to %s.", records, c.Stream)
	}
	if c.JSON {
		return cmp.Or(err, printJSON(process, done))
	}
	return err
}

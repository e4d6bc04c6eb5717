package cli

import (
	"bufio"
	"bytes"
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
	"github.com/pico/pico/internal/lines"
	"github.com/pico/pico/server"
)

type appendCommand struct {
	partitionArguments
	File     string        `arg:"" optional:"" help:"The file to read. Default: standard input."`
	Batch    int           `default:"1000" help:"The maximum number of records in one request."`
	Key      *string       `short:"k" placeholder:"KEY" help:"The key of every record."`
	Whole    bool          `help:"Append all the input as one record, byte for byte."`
	RetryFor time.Duration `default:"1m" help:"How long to keep retrying while the node is unavailable."`
	jsonFlag
}

func (*appendCommand) Help() string {
	return `Lines end in LF or CRLF. Empty lines are skipped. Records are stored in order and exactly once, even if the node restarts.

  seq 1 1000 | pico append /orders --batch 100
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
	return g.withClient(c.Topic, func(node *client.Client) error {
		info, err := c.inspect(ctx, node)
		if err != nil {
			return err
		}
		// Pick the partition here, because the node's choice would change if the topic gained partitions.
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

// send stops reading the input when ctx ends, but waits for the batches that it has already sent.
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
				template.Bodies, inputErr = next.bodies, next.err
				if !open || inputErr != nil || !yield(template) {
					return
				}
			case <-reading.Done():
				inputErr = errInterrupted
				return
			}
		}
	}
	err := node.Pipeline(ctx, c.target(), batches, retryFor(process, c.RetryFor), func(b client.Batch) {
		done.Records += int64(len(b.Bodies))
		done.Bytes += int64(b.Bytes())
		progress.Store(done.Bytes + done.Records) // each line had a line feed
	}, stop)
	return done, cmp.Or(err, inputErr)
}

// read reads in a goroutine, because a read of a pipe cannot be interrupted.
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

// report says how many records were stored, even after a failure.
func (c *appendCommand) report(process Process, done appended, err error) error {
	switch records := english.Plural(int(done.Records), "record", ""); {
	case errors.Is(err, client.ErrAckedLost):
		err = fmt.Errorf("%w; %s had been acknowledged, and no later record is stored", err, records)
	case errors.Is(err, client.ErrUncertain):
		err = fmt.Errorf("%w; stored at least %s", err, records)
	case err != nil:
		err = fmt.Errorf("%w; stored exactly %s", err, records)
	case !c.JSON:
		process.say("Appended %s to %s.", records, c.Topic)
	}
	if c.JSON {
		return cmp.Or(err, printJSON(process, done))
	}
	return err
}

const (
	// batchBytes ends a batch, whatever its number of records.
	batchBytes     = 1 << 20
	maxRecordBytes = server.MaxRequestBytes
)

// A chunk is some of the input's records, or the error that ended the input.
type chunk struct {
	bodies [][]byte
	err    error
}

// readWhole makes one record of all the input.
func readWhole(input io.Reader, emit func(chunk) bool) {
	body, err := io.ReadAll(io.LimitReader(input, maxRecordBytes+1))
	if len(body) > maxRecordBytes {
		err = fmt.Errorf("the input is over the %d MiB limit for a record", maxRecordBytes>>20)
	}
	emit(chunk{bodies: [][]byte{body}, err: err})
}

// readLines makes a record of each line that is not empty. It emits a chunk when the chunk is full, and also when the
// next line is not buffered yet, because the input may be about to pause.
func readLines(input io.Reader, perChunk int, emit func(chunk) bool) {
	in := bufio.NewReaderSize(input, batchBytes)
	var c chunk
	for number, size := 1, 0; ; number++ {
		line, err := readLine(in)
		if number == 1 {
			first, encodingErr := lines.Begin(line)
			line, err = first, cmp.Or(encodingErr, err)
		}
		if err != nil && !errors.Is(err, io.EOF) {
			emit(chunk{err: fmt.Errorf("line %d of the input: %w", number, err)})
			return
		}
		line = lines.Record(line)
		if len(line) > 0 {
			c.bodies, size = append(c.bodies, line), size+len(line)
		}
		buffered, _ := in.Peek(in.Buffered())
		if len(c.bodies) > 0 && (len(c.bodies) >= perChunk || size >= batchBytes || bytes.IndexByte(buffered, '\n') < 0) {
			if !emit(c) {
				return
			}
			c.bodies, size = nil, 0
		}
		if err != nil {
			return
		}
	}
}

func readLine(in *bufio.Reader) (line []byte, _ error) {
	for {
		part, err := in.ReadSlice('\n')
		line = append(line, part...)
		if len(line) > maxRecordBytes {
			return line, fmt.Errorf("it is over the %d MiB limit for a record", maxRecordBytes>>20)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
}

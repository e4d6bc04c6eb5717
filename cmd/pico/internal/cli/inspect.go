package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/server"
)

type inspectCommand struct {
	File    string `arg:"" help:"A data object, or a segment or an entry of a write-ahead log."`
	Storage string `placeholder:"URL" help:"Read the file from this store. The argument is then its key."`
	Records bool   `help:"Print each run's records too."`
	jsonFlag
}

func (*inspectCommand) Help() string {
	return `It lists the file's runs and verifies their checksums. A run is consecutive records of one partition. It needs no database.

  pico inspect objects/logs/*/00000000000000000001.seg --records
  pico inspect --storage s3://my-bucket/pico data/5QO3LXCMZ7RJ2DFHVK4WYT6ABN`
}

type shownRun struct {
	Entry      int64         `json:"entry,omitempty"`
	Stream     core.StreamID `json:"stream"`
	StartSeq   int64         `json:"start_seq"`
	NextSeq    int64         `json:"next_seq"`
	Position   int64         `json:"position"`
	Bytes      int64         `json:"bytes"`
	AppendTime int64         `json:"append_time"`
	Error      string        `json:"error,omitempty"`
	Records    []shownRecord `json:"records,omitempty"`
}

type shownRecord struct {
	Seq       int64         `json:"seq"`
	Timestamp int64         `json:"timestamp"`
	Key       []byte        `json:"key_b64"`
	Headers   []shownHeader `json:"headers,omitempty"`
	Body      []byte        `json:"body_b64"`
}

type shownHeader struct {
	Key   string `json:"name"`
	Value []byte `json:"value_b64"`
}

func (c *inspectCommand) Run(ctx context.Context, process Process) (damage error) {
	read := os.ReadFile
	if c.Storage != "" {
		read = func(key string) ([]byte, error) { return server.ReadObject(ctx, c.Storage, key) }
	}
	file, err := read(c.File)
	if err != nil {
		return err
	}
	for run, err := range core.Describe(file) {
		if err != nil {
			return fmt.Errorf("%s: %w", c.File, err)
		}
		shown, err := c.show(run)
		damage = cmp.Or(damage, err)
		if err := cmp.Or(ctx.Err(), c.print(process, shown)); err != nil {
			return err
		}
	}
	return damage
}

func (c *inspectCommand) show(run core.StoredRun) (shownRun, error) {
	shown := shownRun{
		Entry: run.Entry, Stream: run.Stream, StartSeq: run.Start, NextSeq: run.End,
		Position: run.Position, Bytes: run.Length, AppendTime: run.AppendTime,
	}
	for r, err := range (core.Page{Batches: run.Batches}).Records(0) {
		run.Err = err
		if err != nil || !c.Records {
			break
		}
		record := shownRecord{Seq: r.Offset, Timestamp: r.Timestamp, Key: r.Key, Body: r.Value}
		for _, h := range r.Headers {
			record.Headers = append(record.Headers, shownHeader(h))
		}
		shown.Records = append(shown.Records, record)
	}
	if run.Err != nil {
		shown.Error = oneLine(run.Err)
	}
	return shown, run.Err
}

func (c *inspectCommand) print(process Process, run shownRun) error {
	if c.JSON {
		return printJSON(process, run)
	}
	var text []byte
	if run.Entry > 0 {
		text = fmt.Appendf(text, "entry %d, ", run.Entry)
	}
	text = fmt.Appendf(text, "stream %d, offsets %d up to %d: %d bytes at %d, appended %s\n",
		run.Stream, run.StartSeq, run.NextSeq, run.Bytes, run.Position, time.UnixMilli(run.AppendTime).UTC().Format(time.RFC3339))
	if run.Error != "" {
		text = fmt.Appendf(text, "  %s\n", run.Error)
	}
	for _, r := range run.Records {
		text = fmt.Appendf(text, "  %d\t%s\t%s\n", r.Seq, quoted(r.Key), quoted(r.Body))
	}
	return printText(process, string(text))
}

func quoted(data []byte) string {
	if data == nil {
		return "null"
	}
	return fmt.Sprintf("%q", data)
}

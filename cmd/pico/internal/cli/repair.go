package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/engine/repair"
	"github.com/pico/pico/server"
)

// barScale is the total of a progress bar whose real total is not known at the start.
const barScale = 1000

func barShare(done, total int64) int64 {
	return int64(barScale * float64(done) / float64(max(total, 1)))
}

type fsckCommand struct {
	MetaURL string `env:"PICO_META_URL" placeholder:"URL" help:"The metadata database, as for pico serve."`
	Storage string `env:"PICO_STORAGE" placeholder:"URL" help:"The store that holds the records, as for pico serve."`
	jsonFlag
}

func (*fsckCommand) Help() string {
	return `It reads every object in full. It changes nothing, so it is safe to run while nodes are running.

  pico fsck
  pico fsck --meta-url sqlite:/var/lib/pico/meta.db --storage s3://my-bucket/pico`
}

type shownFault struct {
	Error     string        `json:"error"`
	Object    string        `json:"object,omitempty"`
	Stream    core.StreamID `json:"stream,omitempty"`
	Topic     string        `json:"topic,omitempty"`
	Partition *int          `json:"partition,omitempty"`
	StartSeq  *int64        `json:"start_seq,omitempty"`
	NextSeq   *int64        `json:"next_seq,omitempty"`
}

type shownSummary struct {
	Objects int64    `json:"objects"`
	Bytes   int64    `json:"bytes"`
	Streams int64    `json:"streams"`
	Extents int64    `json:"extents"`
	Faults  int64    `json:"faults"`
	Orphans []string `json:"orphans"`
}

func (c *fsckCommand) Run(ctx context.Context, process Process) error {
	data, err := server.ChooseData(c.MetaURL, c.Storage, "")
	if err != nil {
		return usageError{err}
	}
	var share, read atomic.Int64
	var outputErr error
	stop := startProgress(process, barScale, share.Load, func(int64) string { return humanize.IBytes(uint64(read.Load())) })
	printFault := func(f server.Fault) { outputErr = cmp.Or(outputErr, c.print(process, f)) }
	summary, err := server.Check(ctx, data, printFault, func(done, total int64) {
		read.Store(done)
		share.Store(barShare(done, total))
	})
	stop()
	if err != nil {
		return err
	}
	if c.JSON {
		outputErr = cmp.Or(outputErr, printJSON(process, shownSummary{
			summary.Objects, summary.Bytes, summary.Streams, summary.Extents, summary.Faults, append([]string{}, summary.Orphans...),
		}))
	} else {
		for _, key := range summary.Orphans {
			process.say("%s is an orphan: nothing uses it.", key)
		}
		process.say("Checked %s (%s) and %s.", english.Plural(int(summary.Objects), "object", ""),
			humanize.IBytes(uint64(summary.Bytes)), english.Plural(int(summary.Streams), "partition", ""))
	}
	if summary.Faults > 0 {
		return fmt.Errorf("%w: %s", core.ErrDamaged, english.Plural(int(summary.Faults), "fault", ""))
	}
	return outputErr
}

func (c *fsckCommand) print(process Process, f server.Fault) error {
	shown, place := shownFault{Error: oneLine(f.Err), Object: f.Object, Stream: f.Stream, Topic: f.Topic}, ""
	if f.Stream != 0 {
		shown.StartSeq, shown.NextSeq = &f.Start, &f.End
		place = fmt.Sprintf("%s, offsets %d to %d: ", namePartition(f.Stream, f.Topic, f.Partition), f.Start, f.End-1)
	}
	if f.Topic != "" {
		shown.Partition = &f.Partition
	}
	if c.JSON {
		return printJSON(process, shown)
	}
	return printText(process, place+shown.Error+"\n")
}

func namePartition(stream core.StreamID, topic string, partition int) string {
	if topic == "" {
		return fmt.Sprint("stream ", stream)
	}
	return fmt.Sprintf("topic %q, partition %d", topic, partition)
}

type inspectCommand struct {
	File    string `arg:"" help:"A data object, or a segment, an entry, a trailing copy or a staged object of a write-ahead log."`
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
	Staged     []shownPlace  `json:"staged,omitempty"`
	AppendTime int64         `json:"append_time"`
	Error      string        `json:"error,omitempty"`
	Records    []shownRecord `json:"records,omitempty"`
}

type shownPlace struct {
	Name     string `json:"object"`
	Position int64  `json:"position"`
	Length   int64  `json:"bytes"`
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
	describe := repair.Describe
	if repair.IsStaged(c.File) {
		describe = repair.DescribeStaged
	}
	var runs int
	for run, err := range describe(file) {
		runs++
		if err != nil {
			return fmt.Errorf("%s: %w", c.File, err)
		}
		shown, err := c.show(run)
		damage = cmp.Or(damage, err)
		if err := cmp.Or(ctx.Err(), c.print(process, shown)); err != nil {
			return err
		}
	}
	if runs == 0 {
		process.say("It holds no records.")
	}
	return damage
}

func (c *inspectCommand) show(run repair.StoredRun) (shownRun, error) {
	shown := shownRun{
		Entry: run.Entry, Stream: run.Stream, StartSeq: run.Start, NextSeq: run.End,
		Position: run.Position, Bytes: run.Length, AppendTime: run.AppendTime,
	}
	for _, place := range run.Staged {
		shown.Staged = append(shown.Staged, shownPlace(place))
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
	if run.Stream == 0 {
		text = fmt.Appendf(text, "a staged batch, whose stream and offsets only the log has: %d bytes at %d\n", run.Bytes, run.Position)
	} else {
		text = fmt.Appendf(text, "stream %d, offsets %d up to %d: %d bytes at %d, appended %s\n",
			run.Stream, run.StartSeq, run.NextSeq, run.Bytes, run.Position, time.UnixMilli(run.AppendTime).UTC().Format(time.RFC3339))
	}
	for _, place := range run.Staged {
		text = fmt.Appendf(text, "  one batch is staged: %d bytes at %d in %s\n", place.Length, place.Position, place.Name)
	}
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

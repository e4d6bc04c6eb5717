package cli

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/pico/pico/engine/core"
	"github.com/pico/pico/server"
)

// barScale is the total of a progress bar whose real total is not known at the start.
const barScale = 1000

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
		share.Store(int64(barScale * float64(done) / float64(total)))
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
		shown.StartSeq, shown.NextSeq, place = &f.Start, &f.End, nameOffsets(f.Stream, f.Topic, f.Partition, f.Start, f.End)+": "
	}
	if f.Topic != "" {
		shown.Partition = &f.Partition
	}
	if c.JSON {
		return printJSON(process, shown)
	}
	return printText(process, place+shown.Error+"\n")
}

func nameOffsets(stream core.StreamID, topic string, partition int, start, end int64) string {
	place := fmt.Sprint("stream ", stream)
	if topic != "" {
		place = fmt.Sprintf("topic %q, partition %d", topic, partition)
	}
	return fmt.Sprintf("%s, offsets %d to %d", place, start, end-1)
}

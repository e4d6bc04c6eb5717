package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/pico/pico/internal/retry"
	"github.com/pico/pico/migrate"
)

// reportEvery is how often progress is printed when there is no terminal for a progress bar.
const reportEvery = 10 * time.Second

type migrateCommand struct {
	Copy    copyCommand    `cmd:"" help:"Copy topics with their offsets, along with consumer group offsets and ACLs."`
	Verify  verifyCommand  `cmd:"" help:"Compare the source with Pico, record by record."`
	Cutover cutoverCommand `cmd:"" help:"Once producers have stopped writing to the source, copy the rest and open the topics to producers on Pico."`
	Rescue  rescueCommand  `cmd:"" help:"Append to Pico the records that were written to the source after the cutover."`
	Abandon abandonCommand `cmd:"" help:"Delete Pico's copies of the topics that have not been cut over."`
}

func (*migrateCommand) Help() string {
	return `These commands never write to the source, and each can safely be run again if it is killed. NAMES is a list of names
and of regular expressions that match whole names. An item that matches nothing is an error.

  pico migrate copy --from kafka:9092 --to pico:9092 --follow
  pico migrate verify --from kafka:9092 --to pico:9092
  pico migrate cutover --from kafka:9092 --to pico:9092`
}

// seeds is a bootstrap list.
type seeds []string

func (s *seeds) UnmarshalText(text []byte) error {
	for each := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == ',' || r <= ' ' }) {
		var a address
		if _, rest, found := strings.Cut(each, "://"); found { // as Kafka's own clients allow
			each = rest
		}
		if err := a.UnmarshalText([]byte(each)); err != nil {
			return err
		}
		*s = append(*s, string(a))
	}
	if len(*s) == 0 {
		return fmt.Errorf("%q is not an address: write HOST:PORT", text)
	}
	return nil
}

type targetFlags struct {
	To       seeds  `required:"" placeholder:"HOST:PORT" help:"Pico's Kafka address."`
	ToConfig string `placeholder:"FILE" help:"A Kafka client properties file with the TLS and SASL settings for Pico."`
}

type migrationFlags struct {
	From       seeds  `required:"" placeholder:"HOST:PORT" help:"The Kafka cluster to move from."`
	FromConfig string `placeholder:"FILE" help:"A Kafka client properties file with the TLS and SASL settings for the source."`
	targetFlags
	Topics      migrate.Names     `placeholder:"NAMES" help:"The topics to move. Default: all except Kafka's internal topics."`
	SkipExpired migrate.Names     `placeholder:"NAMES" help:"Topics whose copy may skip records that expired before they were copied. Default: .*-repartition, which Kafka Streams purges as it runs."`
	MovedGroups migrate.Names     `placeholder:"NAMES" help:"Consumer groups that already read from Pico. Their offsets on Pico are left alone."`
	LeaveBehind migrate.Leftovers `placeholder:"KINDS" help:"Kinds of data that cannot be copied, and that verify and cutover should accept as left on the source: topics, expiry, content-types, closures, sequences, hidden."`
}

func (f targetFlags) run(ctx context.Context, process Process, config migrate.Config, work func(*migrate.Migration) error) error {
	config.To, config.Say = migrate.Cluster{Seeds: f.To, Properties: f.ToConfig}, process.say
	m, err := migrate.Open(ctx, config)
	if err != nil {
		return err
	}
	defer m.Close()
	return work(m)
}

func (f migrationFlags) config() migrate.Config {
	return migrate.Config{
		From:   migrate.Cluster{Seeds: f.From, Properties: f.FromConfig},
		Topics: f.Topics.Or(".*"), SkipExpired: f.SkipExpired.Or(".*-repartition"), MovedGroups: f.MovedGroups, LeaveBehind: f.LeaveBehind,
	}
}

type copyCommand struct {
	migrationFlags
	DryRun bool `help:"Copy nothing. Print what would be moved, and what Pico will treat differently."`
	Follow bool `help:"Keep copying until interrupted, including new topics and partitions."`
	Rate   size `placeholder:"SIZE" help:"The most to copy per second, such as 50MiB."`
}

func (c *copyCommand) Run(ctx context.Context, process Process) error {
	config := c.config()
	config.BytesPerSecond = int64(c.Rate)
	if process.LimitMemory != nil {
		process.LimitMemory(migrate.MemoryBytes)
	}
	return c.run(ctx, process, config, func(m *migrate.Migration) error {
		faulty, err := m.Plan(ctx, c.Follow, func(plan []migrate.Planned) error {
			rows := [][]string{{"TOPIC", "PARTITIONS", "OFFSETS TO COPY", "STATE"}}
			for _, t := range plan {
				rows = append(rows, []string{t.Topic, fmt.Sprint(t.Partitions), humanize.Comma(t.Offsets), t.Standing})
			}
			return printTable(process, rows)
		})
		if err != nil || c.DryRun {
			return cmp.Or(err, faulty)
		}
		defer showMigration(process, m, "copied")()
		return m.Copy(ctx, c.Follow)
	})
}

type verifyCommand struct {
	migrationFlags
	Wait time.Duration `default:"10s" help:"How long to wait for a copy that is behind and making no progress."`
}

func (c *verifyCommand) Run(ctx context.Context, process Process) error {
	return c.run(ctx, process, c.config(), func(m *migrate.Migration) error {
		defer showMigration(process, m, "compared")()
		return m.Verify(ctx, c.Wait)
	})
}

type cutoverCommand struct {
	migrationFlags
	QuietFor time.Duration `default:"10s" help:"How long the source must go without a new record or offset commit."`
}

func (c *cutoverCommand) Run(ctx context.Context, process Process) error {
	return c.run(ctx, process, c.config(), func(m *migrate.Migration) error { return m.Cutover(ctx, c.QuietFor) })
}

type rescueCommand struct{ migrationFlags }

func (c *rescueCommand) Run(ctx context.Context, process Process) error {
	return c.run(ctx, process, c.config(), func(m *migrate.Migration) error { return m.Rescue(ctx) })
}

type abandonCommand struct {
	targetFlags
	Topics migrate.Names `required:"" placeholder:"NAMES" help:"The topics whose copies to delete. '.*' means all."`
}

func (c *abandonCommand) Run(ctx context.Context, process Process) error {
	return c.run(ctx, process, migrate.Config{Topics: c.Topics}, func(m *migrate.Migration) error { return m.Abandon(ctx) })
}

// showMigration shows progress until stop is called. The rate is averaged over at least a second.
func showMigration(process Process, m *migrate.Migration, verb string) (stop func()) {
	var mark, perSecond int64
	marked := time.Now()
	describe := func(int64) string {
		bytes, _, lag := m.Progress()
		if since := time.Since(marked); since >= time.Second {
			mark, marked, perSecond = bytes, time.Now(), int64(float64(bytes-mark)/since.Seconds())
		}
		return fmt.Sprintf("%s %s, %s/s, %s offsets behind",
			humanize.IBytes(uint64(bytes)), verb, humanize.IBytes(uint64(perSecond)), humanize.Comma(lag))
	}
	if process.StderrIsTerminal {
		return startProgress(process, barScale, func() int64 {
			_, done, lag := m.Progress()
			return barShare(done, done+lag)
		}, describe)
	}
	return inBackground(func(ctx context.Context) {
		for retry.Sleep(ctx, reportEvery) == nil {
			process.say("%s.", describe(0))
		}
	})
}

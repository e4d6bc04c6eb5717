package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/pico/pico/migrate"
)

// reportEvery is for the progress in a log, which has no bar.
const reportEvery = 10 * time.Second

type migrateCommand struct {
	Copy    copyCommand    `cmd:"" help:"Copy topics with their offsets, groups' offsets and ACLs."`
	Verify  verifyCommand  `cmd:"" help:"Compare both sides, record by record."`
	Cutover cutoverCommand `cmd:"" help:"Copy the rest from a source that has gone quiet, and open the topics to producers."`
	Rescue  rescueCommand  `cmd:"" help:"Append to Pico the records that were written to the source after the cutover."`
	Abandon abandonCommand `cmd:"" help:"Delete Pico's copies of the topics that have not been cut over."`
}

func (*migrateCommand) Help() string {
	return `None of these writes to the source, and each can be run again after a kill. NAMES is a list of names, and of regular
expressions for whole names. One that matches nothing is an error.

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
	ToConfig string `placeholder:"FILE" help:"A Kafka client's properties for Pico, with TLS and SASL settings."`
}

type migrationFlags struct {
	From       seeds  `required:"" placeholder:"HOST:PORT" help:"The Kafka cluster to move from."`
	FromConfig string `placeholder:"FILE" help:"A Kafka client's properties for it, with TLS and SASL settings."`
	targetFlags
	Topics      migrate.Names     `placeholder:"NAMES" help:"The topics to move. Default: all but Kafka's own."`
	SkipExpired migrate.Names     `placeholder:"NAMES" help:"Topics that may go on past records that expired before they were copied. Default: .*-repartition, which Streams empties as it goes."`
	MovedGroups migrate.Names     `placeholder:"NAMES" help:"Groups that read on Pico already, and keep their offsets there."`
	LeaveBehind migrate.Leftovers `placeholder:"KINDS" help:"What cannot be copied, and may stay on the source without failing verify and the cutover: topics, expiry, content-types, closures, sequences, hidden."`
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
	DryRun bool `help:"Only say what would be moved, and what Pico will treat differently."`
	Follow bool `help:"Keep up until interrupted, taking in new topics and partitions."`
	Rate   size `placeholder:"SIZE" help:"Copy no more than this in a second, such as 50MiB."`
}

func (c *copyCommand) Run(ctx context.Context, process Process) error {
	config := c.config()
	if config.BytesPerSecond = int64(c.Rate); process.LimitMemory != nil {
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
	Wait time.Duration `default:"10s" help:"How long to wait for a copy that is behind and does not move."`
}

func (c *verifyCommand) Run(ctx context.Context, process Process) error {
	return c.run(ctx, process, c.config(), func(m *migrate.Migration) error {
		defer showMigration(process, m, "compared")()
		return m.Verify(ctx, c.Wait)
	})
}

type cutoverCommand struct {
	migrationFlags
	QuietFor time.Duration `default:"10s" help:"How long the source must take no record and no new offset."`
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
	Topics migrate.Names `required:"" placeholder:"NAMES" help:"The topics whose copies to delete. '.*' is all."`
}

func (c *abandonCommand) Run(ctx context.Context, process Process) error {
	return c.run(ctx, process, migrate.Config{Topics: c.Topics}, func(m *migrate.Migration) error { return m.Abandon(ctx) })
}

// showMigration gives the rate of the last second or more.
func showMigration(process Process, m *migrate.Migration, verb string) (stop func()) {
	var mark, perSecond int64
	marked := time.Now()
	describe := func(int64) string {
		bytes, _, lag := m.Progress()
		if since := time.Since(marked); since >= time.Second {
			mark, marked, perSecond = bytes, time.Now(), int64(float64(bytes-mark)/since.Seconds())
		}
		return fmt.Sprintf("%s %s, %s/s, %s offsets behind", humanize.IBytes(uint64(bytes)), verb, humanize.IBytes(uint64(perSecond)), humanize.Comma(lag))
	}
	if process.StderrIsTerminal {
		return startProgress(process, wholeBar, func() int64 {
			_, done, lag := m.Progress()
			return int64(wholeBar * float64(done) / float64(max(done+lag, 1)))
		}, describe)
	}
	stopped, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for tick := time.Tick(reportEvery); ; {
			select {
			case <-tick:
				process.say("%s.", describe(0))
			case <-stopped:
				return
			}
		}
	}()
	return func() {
		close(stopped)
		<-done
	}
}

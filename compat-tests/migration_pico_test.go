package compat

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

// A migration has a terminal on each of two nodes.
type migration struct{ from, to terminal }

func newMigration(t *testing.T) migration {
	t.Parallel()
	return migration{newTerminal(t), newTerminal(t)}
}

// expect runs pico migrate, and checks its exit code and what it says.
func (term terminal) expect(code int, line string, words ...string) string {
	term.t.Helper()
	said := term.run("pico migrate " + line + ` 2>&1; echo "exit $?"`)
	for _, want := range append(words, fmt.Sprintf("exit %d\n", code)) {
		if !strings.Contains(said, want) {
			term.t.Fatalf("%s did not say %q:\n%s", line, want, said)
		}
	}
	return said
}

func (m migration) expect(code int, line string, words ...string) string {
	m.to.t.Helper()
	return m.to.expect(code, line+" --from "+m.from.node.Kafka+" --to "+m.to.node.Kafka, words...)
}

func (term terminal) curl(path, options string) string {
	term.t.Helper()
	return term.run("curl --silent --show-error --fail '" + term.node.HTTP + path + "' " + options)
}

func TestMigrationFromPicoNamesWhatItLeavesBehind(t *testing.T) {
	m := newMigration(t)
	for path, options := range map[string]string{
		"/plain/eu": "", "/caf%C3%A9": "", "/sequenced": "", "/closed": "-H 'Pico-Closed: true'", "/typed": "-H 'Content-Type: text/csv'",
		"/idle": "-H 'Pico-TTL: 3600'", "/timed": "-H 'Pico-Expires-At: 2100-01-01T00:00:00Z'",
	} {
		m.from.curl(path, "-X PUT "+options)
	}
	m.from.curl("/sequenced", "-d once -H 'Pico-Producer-Id: till' -H 'Pico-Producer-Epoch: 0' -H 'Pico-Producer-Seq: 0'")
	const kinds = "topics,expiry,content-types,closures,sequences"
	left := []string{`(topics): "café"`, "the TTL of idle.", "the expiry time of timed.", "the content type of typed (text/csv).", "the closure of closed.", "sequences in sequenced."}
	for _, step := range []struct {
		code int
		line string
	}{{0, "copy --dry-run"}, {0, "copy"}, {1, "verify"}, {1, "cutover --quiet-for 0s"}, {1, "verify --leave-behind expiry"}} {
		m.expect(step.code, step.line, append(left, "--leave-behind "+kinds)...)
	}
	checktest.Equal(t, "that a plain topic leaves something behind", strings.Contains(m.expect(0, "cutover --quiet-for 0s --topics plain.eu"), "Left behind"), false)
	m.expect(0, "verify --leave-behind '"+strings.ReplaceAll(kinds, ",", ", ")+"'", left...)
	m.expect(0, "cutover --quiet-for 0s --leave-behind "+kinds, append(left, "Pico now accepts producers for 5 topics")...)
}

func TestMigrationRefusesANameThatDoesNotExist(t *testing.T) {
	m := newMigration(t)
	m.from.curl("/big", "-X PUT")
	m.from.curl("/small", "-X PUT")
	m.expect(0, "copy --topics big --topics small", "of 2 topics")
	for _, command := range []string{"cutover --quiet-for 0s", "copy", "copy --follow", "copy --dry-run", "verify", "rescue"} {
		for _, flag := range []string{"--topics 'big, typo'", "--topics 'big|typo.*'", "--skip-expired big,typo", "--moved-groups typo"} {
			m.expect(1, command+" "+flag, strings.Fields(flag)[0]+` has "typo`)
		}
	}
	m.to.expect(1, "abandon --topics big,typo --to "+m.to.node.Kafka, `--topics has "typo"`, "nothing was deleted")
	m.expect(0, "cutover --quiet-for 0s --topics 'big, small'", "Pico now accepts producers for 2 topics")
}

func TestMigrationRescuesWhatWasWrittenAfterTheCutover(t *testing.T) {
	m := newMigration(t)
	m.from.curl("/t", "-X PUT")
	m.from.curl("/t", "-d copied")
	m.expect(0, "copy")
	m.expect(0, "cutover --quiet-for 0s")
	m.to.curl("/t", "-d own")
	m.from.curl("/t", `-H 'Content-Type: application/vnd.picomq.batch+json' -d '{"records":[{"key":"k","headers":{"trace":"7"},"body_b64":"/woA"}]}'`)
	m.expect(1, "verify", "a producer has written 1 record to the source after the cutover", "pico migrate rescue")
	m.expect(0, "rescue", "Rescued 1 record ")
	m.expect(0, "rescue", "Rescued 0 records ")
	m.expect(0, "verify")
	checktest.Equal(t, "the rescued record", m.to.curl("/t?seq=2", ""), strings.Replace(m.from.curl("/t?seq=1", ""), `"seq":1`, `"seq":2`, 1))
}

func TestMigrationShowsItsRealLag(t *testing.T) {
	m := newMigration(t)
	client, err := kgo.NewClient(kgo.SeedBrokers(m.from.node.Kafka), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(20_000))
	checktest.NoError(t, err)
	defer client.Close()
	_, err = kadm.NewClient(client).CreateTopic(t.Context(), 1, 1, nil, "t")
	records := make([]*kgo.Record, 1000)
	for i := range records {
		records[i] = &kgo.Record{Topic: "t", Value: make([]byte, 1000)}
	}
	checktest.NoError(t, errors.Join(err, client.ProduceSync(t.Context(), records...).FirstErr()))
	metrics := func() string { return m.to.run("curl --silent " + m.to.node.Admin + "/metrics") }
	awaitLag := func(want int) {
		t.Helper()
		harness.Eventually(t, func() error {
			var group struct{ Lag int }
			if err := m.to.node.AskAdmin("/admin/group?id=pico-migrate", &group); err != nil || group.Lag != want {
				return errors.Join(err, fmt.Errorf("the dashboard has a lag of %d, and not %d", group.Lag, want))
			}
			if !strings.Contains(metrics(), fmt.Sprintf("pico_group_lag{group=\"pico-migrate\"} %d\n", want)) {
				return fmt.Errorf("the metrics do not have a lag of %d", want)
			}
			return nil
		})
	}
	// At this rate its first batch takes hours.
	slow := harness.Start(t, harness.Pico(t, "migrate", "copy", "--rate", "1", "--from", m.from.node.Kafka, "--to", m.to.node.Kafka))
	defer func() {
		if slow.Running() {
			slow.Kill()
		}
	}()
	awaitLag(1000)
	slow.Kill()
	m.expect(0, "copy")
	awaitLag(0)
	m.expect(0, "cutover --quiet-for 0s")
	harness.Eventually(t, func() error {
		if strings.Contains(metrics(), `group="pico-migrate"`) {
			return errors.New("the metrics still have the group")
		}
		return nil
	})
}

package frameworks

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

func TestMigrationToOneNode(t *testing.T) {
	if testing.Short() {
		t.Skip("it is long, and much like the one on a cluster")
	}
	t.Parallel()
	testMigration(t, oneNode(t), true)
}

func TestMigrationToACluster(t *testing.T) {
	t.Parallel()
	testMigration(t, threeNodes(t), false)
}

// A move has applications that know their brokers by one address, which leads to Kafka at first.
type move struct {
	t              *testing.T
	source, target cluster
	kafka, pico    *kadm.Client
	relays         []*relay
}

func testMigration(t *testing.T, target cluster, restartStreams bool) {
	kafka, link := harness.NewLinkedKafka(t, "log.cleaner.backoff.ms=200", "offsets.topic.num.partitions=2", "transaction.state.log.num.partitions=2")
	kafka.Start()
	m := &move{t: t, source: cluster{bootstrap: kafka.Address}, target: target, pico: target.admin(t)}
	m.kafka = m.source.admin(t)
	m.source.createTopics(t, shopPartitions, "orders", "payments", "sales", "totals", "minutes")
	s := &shop{t: t, cluster: cluster{bootstrap: link.Address}, commitInterval: time.Second, state: t.TempDir(), feed: newOrderFeed(t, m.source)}
	s.listenTo(m.source)
	m.startRelays(link.Address)
	stopChurn := m.churn()
	s.start()
	stopOrders := s.feed.flow(s.totals.count)

	m.killCopies()
	following := harness.Start(t, m.command("copy", "--follow"))
	following.Await(func() error {
		return differs("the copy has caught up", strings.Contains(following.Stderr(), "Caught up"), true)
	})
	m.target.crash()
	s.awaitProgress()
	m.sendAll(100)
	harness.Run(t, m.command("verify", "--wait=1m"))
	refused := harness.Start(t, m.command("cutover", "--quiet-for=1s"))
	if refused.Wait() != 1 || !strings.Contains(refused.Stderr(), `transactional id "churn"`) {
		t.Fatalf("a cutover under load said:\n%s", refused.Stderr())
	}
	_, err := target.client(t).ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).First()
	checktest.Equal(t, "an early producer's error", errors.Is(err, kerr.PolicyViolation), true)

	stopChurn()
	stopOrders()
	s.awaitResults()
	m.awaitCommits()
	if restartStreams {
		s.app.Terminate()
	}
	m.cutOff(link)
	checktest.Equal(t, "the copy's exit code", following.Terminate(), 0)
	harness.Run(t, m.command("cutover", "--quiet-for=1s"))
	harness.Run(t, m.command("verify"))
	kafka.Kill()
	link.Point(strings.Split(target.bootstrap, ",")[0])
	link.Set(harness.Clear)

	for _, r := range m.relays {
		if r.restarts {
			r.start()
		}
	}
	if restartStreams {
		s.start()
	}
	m.sendAll(100)
	s.feed.producer = target.client(t, kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)))
	s.listenTo(target)
	stopOrders = s.feed.flow(s.totals.count)
	s.awaitProgress()
	s.awaitProgress()
	stopOrders()
	s.awaitResults()
	for _, r := range m.relays {
		r.awaitEachOnce()
		checktest.Equal(t, "the records in "+r.name, total(t, m.pico.ListEndOffsets, r.name), int64(len(r.sent)))
	}
}

func (m *move) command(name string, args ...string) *exec.Cmd {
	return harness.Pico(m.t, append([]string{"migrate", name, "--from", m.source.bootstrap, "--to", m.target.bootstrap}, args...)...)
}

func (m *move) startRelays(brokers string) {
	for program := range relayPrograms {
		for name, restarts := range map[string]bool{program + "-restarted": true, program + "-running": false} {
			r := &relay{t: m.t, program: program, name: name, brokers: brokers, restarts: restarts}
			m.source.createTopics(m.t, 2, name)
			r.start()
			m.relays = append(m.relays, r)
		}
	}
	m.sendAll(100)
}

func (m *move) sendAll(count int) {
	for _, r := range m.relays {
		r.send(count)
	}
}

// churn writes in each codec, and in transactions of which some abort, to a compacted topic and to a
// trimmed one. It returns once Kafka's cleaner has left gaps.
func (m *move) churn() (stop func()) {
	ctx := harness.Context(m.t)
	_, err := m.kafka.CreateTopic(ctx, 1, 1, map[string]*string{"cleanup.policy": new("compact"), "segment.ms": new("300"), "min.cleanable.dirty.ratio": new("0.01")}, "keyed")
	checktest.NoError(m.t, err)
	m.source.createTopics(m.t, 1, "trimmed", "emptied")
	clients := []*kgo.Client{m.source.client(m.t, kgo.TransactionalID("churn"))}
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		clients = append(clients, m.source.client(m.t, kgo.ProducerBatchCompression(codec)))
	}
	write := func(round int, topics ...string) error {
		errs := []error{clients[0].BeginTransaction()}
		for i, client := range clients {
			var records []*kgo.Record
			for j := range 10 * len(topics) {
				records = append(records, &kgo.Record{Topic: topics[j/10], Key: fmt.Append(nil, (round*7+i*j)%300), Value: []byte(strings.Repeat(rand.Text(), 20))})
			}
			errs = append(errs, client.ProduceSync(m.t.Context(), records...).FirstErr())
		}
		return errors.Join(append(errs, clients[0].EndTransaction(m.t.Context(), round%3 > 0))...)
	}
	checktest.NoError(m.t, write(0, "trimmed", "emptied"))
	trimmed, err := m.kafka.DeleteRecords(ctx, kadm.OffsetsList{{Topic: "trimmed", At: 15}, {Topic: "emptied", At: 60}}.Offsets())
	checktest.NoError(m.t, errors.Join(err, trimmed.Error()))

	running, cancel := context.WithCancel(m.t.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		for round := 0; running.Err() == nil; round++ {
			if err := write(round, "keyed", "trimmed"); err != nil && running.Err() == nil {
				m.t.Error(err)
				return
			}
			time.Sleep(100 * time.Millisecond)
		}
	})
	harness.Eventually(m.t, func() error {
		reader := m.source.client(m.t, kgo.ConsumeTopics("keyed"), kgo.KeepControlRecords())
		defer reader.Close()
		time.Sleep(500 * time.Millisecond)
		records := reader.PollFetches(ctx).Records()
		return differs("the cleaner has run", len(records) > 0 && records[len(records)-1].Offset >= int64(len(records)), true)
	})
	return func() {
		cancel()
		writer.Wait()
	}
}

// killCopies kills each once it has written, slowly enough to have more to write.
func (m *move) killCopies() {
	for range 4 {
		before, copying := total(m.t, m.pico.ListEndOffsets, "keyed", "trimmed"), harness.Start(m.t, m.command("copy", "--follow", "--rate=200KiB"))
		copying.Await(func() error {
			return differs("the copy has written", total(m.t, m.pico.ListEndOffsets, "keyed", "trimmed") > before, true)
		})
		copying.Kill()
	}
}

// awaitCommits waits until every group has committed all that there is.
func (m *move) awaitCommits() {
	for _, r := range m.relays {
		r.awaitEachOnce()
	}
	harness.Eventually(m.t, func() error {
		lags, err := m.kafka.Lag(m.t.Context())
		err = errors.Join(err, differs("the shop's lag", lags["shop"].Lag.Total(), 0))
		for _, r := range m.relays {
			err = errors.Join(err, differs(r.name+"'s lag", lags[r.name].Lag.Total(), 0))
		}
		return errors.Join(err, differs("Kafka's last stable offsets", total(m.t, m.kafka.ListCommittedOffsets), total(m.t, m.kafka.ListEndOffsets)))
	})
}

// cutOff stops some relays. Each of the others is left with a record that Kafka has stored and not
// acknowledged, and with more that it has yet to send.
func (m *move) cutOff(link *harness.Link) {
	var running []*relay
	for _, r := range m.relays {
		if r.restarts {
			r.stop()
		} else {
			running = append(running, r)
		}
	}
	link.Set(harness.Mute)
	for _, r := range running {
		r.send(1)
		r.mayRepeatFrom = r.sent[len(r.sent)-1]
	}
	for _, r := range running {
		r.Await(func() error {
			return differs("the records in "+r.name, total(m.t, m.kafka.ListEndOffsets, r.name), int64(len(r.sent)))
		})
	}
	link.Set(harness.Cut)
	for _, r := range running {
		r.send(10)
	}
}

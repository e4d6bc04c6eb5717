package frameworks

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pico/pico/compat-tests/harness"
	"github.com/pico/pico/internal/checktest"
)

const (
	shopPartitions   = 3
	totalsChangelog  = "shop-totals-changelog"
	minutesChangelog = "shop-minutes-changelog"
)

func TestStreamsIsExactThroughKills(t *testing.T) {
	t.Parallel()
	testStreams(t, oneNode(t), 100*time.Millisecond)
}

func TestStreamsIsExactOnACluster(t *testing.T) {
	if testing.Short() {
		t.Skip("it is long, and much like the one on one node")
	}
	t.Parallel()
	// Where a commit takes longer than the interval, as here on a busy machine, Streams does little else.
	testStreams(t, threeNodes(t), time.Second)
}

// testStreams runs testdata/Shop.java. That joins orders with the payments made within 10 s
// of them into sales, repartitions those by customer, and tallies them in all and by minute.
func testStreams(t *testing.T, c cluster, commitInterval time.Duration) {
	c.createTopics(t, shopPartitions, "orders", "payments", "sales", "totals", "minutes")
	s := &shop{t: t, cluster: c, commitInterval: commitInterval, state: t.TempDir(), feed: newOrderFeed(t, c)}
	s.listenTo(c)
	s.start()
	stop := s.feed.flow(s.totals.count)
	s.killAgainAndAgain()
	stop()
	want := s.awaitResults()

	keys := map[string]int{totalsChangelog: len(want.Totals), minutesChangelog: len(want.Minutes)}
	for changelog, count := range keys {
		s.awaitCompaction(changelog, count, len(want.Sales))
	}
	s.app.Kill()
	checktest.NoError(t, os.RemoveAll(s.state))
	c.crash()
	s.start()
	s.app.Await(func() error { return differs("records restored", s.restored(totalsChangelog, minutesChangelog), keys) })

	stop = s.feed.flow(s.totals.count)
	s.awaitProgress()
	c.crash()
	s.awaitProgress()
	stop()
	want = s.awaitResults()

	s.app.Terminate()
	checktest.Equal(t, "what was read at the tail", s.results((*reader).toEnd), want)
	checktest.Equal(t, "what is read afterwards", s.results(func(r *reader) []*kgo.Record {
		return c.readAll(t, r.topic, kgo.ReadCommitted())
	}), want)
}

// shop is the application, with its input and its output.
type shop struct {
	t       testing.TB
	cluster cluster
	state   string           // the application's folder
	app     *harness.Process // the latest

	commitInterval         time.Duration
	feed                   *orderFeed
	sales, totals, minutes *reader
}

// listenTo reads the output from its start.
func (s *shop) listenTo(c cluster) {
	for topic, r := range map[string]**reader{"sales": &s.sales, "totals": &s.totals, "minutes": &s.minutes} {
		*r = c.follow(s.t, topic, kgo.ReadCommitted())
	}
}

func (s *shop) start() {
	s.t.Helper()
	cmd := harness.JavaWith(s.t, classPath(s.t, streamsPom), "testdata/Shop.java", s.cluster.bootstrap, s.state, fmt.Sprint(s.commitInterval.Milliseconds()))
	// A JVM that is killed leaves its copy of RocksDB behind.
	cmd.Env = append(os.Environ(), "ROCKSDB_SHAREDLIB_DIR="+s.t.TempDir())
	s.app = harness.Start(s.t, cmd)
	for _, state := range []string{"REBALANCING", "RUNNING"} {
		s.app.Await(func() error {
			return differs("the application has been "+state, strings.Contains(s.app.Stderr(), "The shop is "+state), true)
		})
	}
}

// killAgainAndAgain goes on until some kill has cut a transaction short.
func (s *shop) killAgainAndAgain() {
	s.t.Helper()
	const minRounds, maxRounds = 3, 10
	written := s.cluster.follow(s.t, "sales", kgo.ReadUncommitted())
	defer written.client.Close()
	repeats := func() int { sales := written.soFar(); return len(sales) - len(valuesByKey(sales)) }

	s.awaitProgress()
	for round := 0; round < minRounds || repeats() == 0; round++ {
		if round == maxRounds {
			s.t.Fatal("no kill has made the application write a sale again")
		}
		for range 3 {
			s.cluster.crash()
			s.awaitProgress()
		}
		s.killInATransaction()
		switch round % 3 {
		case 1:
			s.cluster.crash()
		case 2:
			// Its transactional id goes with the folder, so only a timeout ends its transaction.
			checktest.NoError(s.t, os.RemoveAll(s.state))
		}
		s.start()
		s.awaitProgress()
	}
	s.t.Logf("of %d sales that were written, %d were aborted", len(written.soFar()), repeats())
}

// killInATransaction holds the application still while it looks for an uncommitted sale.
// A kill that just follows a commit would find none.
func (s *shop) killInATransaction() {
	s.t.Helper()
	admin := s.cluster.admin(s.t)
	s.app.Await(func() error {
		s.app.Freeze(true)
		ends := total(s.t, admin.ListEndOffsets, "sales")
		if total(s.t, admin.ListCommittedOffsets, "sales") < ends {
			return nil
		}
		s.app.Freeze(false)
		return errors.New("every sale is committed")
	})
	s.app.Kill()
}

// awaitProgress waits for the application to commit a sale that has yet to be paid for.
func (s *shop) awaitProgress() {
	s.t.Helper()
	count := len(s.feed.expected().Sales)
	s.app.Await(func() error {
		if read := len(s.totals.soFar()); read <= count {
			return fmt.Errorf("%d sales are tallied, and %d were paid for", read, count)
		}
		return nil
	})
}

// awaitResults waits until the output is exactly what the input so far calls for.
func (s *shop) awaitResults() results {
	s.t.Helper()
	want := s.feed.expected()
	s.app.Await(func() error { return differs("results", s.results((*reader).soFar), want) })
	return want
}

func (s *shop) results(read func(*reader) []*kgo.Record) results {
	s.t.Helper()
	return results{Sales: valuesByKey(read(s.sales)), Totals: lastTallies(s.t, read(s.totals)), Minutes: lastTallies(s.t, read(s.minutes))}
}

// awaitCompaction waits until a changelog has one record for each key, and none that was aborted.
func (s *shop) awaitCompaction(changelog string, keys, updates int) {
	s.t.Helper()
	if updates < 2*keys {
		s.t.Fatalf("%d updates of %d keys leave little to compact", updates, keys)
	}
	s.app.Await(func() error {
		return differs("records in "+changelog, len(s.cluster.readAll(s.t, changelog, kgo.ReadUncommitted())), keys)
	})
}

// restored returns from how many records the application has restored each changelog.
func (s *shop) restored(changelogs ...string) map[string]int {
	s.t.Helper()
	type partition struct {
		topic  string
		number int
	}
	// A task that is assigned again restores again, from where it was.
	most := map[partition]int{}
	for _, line := range wholeLines(s.app.Stdout()) {
		var p partition
		var records int
		_, err := fmt.Sscan(line, &p.topic, &p.number, &records)
		checktest.NoError(s.t, err)
		most[p] = max(most[p], records)
	}
	counts := map[string]int{}
	for _, topic := range changelogs {
		for number := range shopPartitions {
			counts[topic] += most[partition{topic, number}]
		}
	}
	return counts
}

package sqldb_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/pico/pico/broker"
	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/topic"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/engine/catalog"
	"github.com/pico/pico/engine/storage"
	"github.com/pico/pico/engine/storetest"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/pgtest"
	"github.com/pico/pico/meta/sqldb"
)

// onPostgres also gives a way to cut all the database's connections.
func onPostgres(t *testing.T) (c contract, url string, disconnect func()) {
	url = pgtest.URL(t)
	db := openURL(t, url+"&application_name="+t.Name())
	return contract{t, db.Catalog(), db}, url, func() {
		pgtest.Exec(t, url, fmt.Sprintf(`SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = '%.63s'`, t.Name()))
	}
}

func TestStoreContract(t *testing.T) {
	pgtest.URL(t)
	storetest.Contract(t, func(t *testing.T) storage.Store {
		store := checktest.Must(sqldb.OpenStore(t.Context(), pgtest.URL(t)))
		t.Cleanup(func() { _ = store.Close() })
		return store
	})
}

func TestNodesThatStartTogetherMigrateOnce(t *testing.T) {
	url, ids := pgtest.URL(t), make([]string, 6)
	var starts sync.WaitGroup
	for i := range ids {
		starts.Go(func() {
			db := checktest.Must(sqldb.Open(t.Context(), url))
			defer db.Close()
			ids[i] = checktest.Must(db.Catalog().Cluster(t.Context())).ID
			_ = checktest.Must(sqldb.OpenStore(t.Context(), url)).Close()
		})
	}
	if starts.Wait(); strings.Join(ids, "") != strings.Repeat(ids[0], len(ids)) {
		t.Fatalf("the nodes are of the clusters %q", ids)
	}
}

func TestNoPasswordIsShown(t *testing.T) {
	url := " PostgreSQL" + strings.Replace(strings.TrimPrefix(pgtest.URL(t), "postgres"), "pico@", "pico:secret@", 1)
	store := checktest.Must(sqldb.OpenStore(t.Context(), url+"\r\n"))
	defer store.Close()
	for _, shown := range []string{openURL(t, url).Location(), store.Info().URL} {
		if strings.Contains(shown, "secret") || !strings.HasPrefix(shown, "postgres://pico@127.0.0.1:") {
			t.Errorf("the place is shown as %s", shown)
		}
	}
	wantRefusal(t, strings.Replace(url, "/postgres?", "/none?", 1), `"none" does not exist`)
}

func TestConnectionsThatDiedIdleCostNoCall(t *testing.T) {
	c, _, disconnect := onPostgres(t)
	log := c.openLog("a")
	for round := range int64(2) {
		for range 20 {
			checktest.Must(c.CreateStream(c.Context()))
			checktest.Must(c.Logs(c.Context()))
		}
		c.is(c.Confirm(c.Context(), log, round), nil)
		disconnect()
	}
	equal(c, checktest.Must(c.Cluster(c.Context())).LastStream, 40)
}

func TestARunningNodeRefusesADatabaseThatHasGoneBack(t *testing.T) {
	c, url, disconnect := onPostgres(t)
	nodes, self, log := c.db.Nodes(), cluster.Node{ID: 1, State: cluster.Up}, c.openLog("a")
	checktest.Must(nodes.Join(c.Context(), self, "first", func([]cluster.Node) error { return nil }))
	c.is(errors.Join(nodes.Heartbeat(c.Context(), self, "first", ""), nodes.Heartbeat(c.Context(), self, "first", "")), nil)
	c.is(nodes.Heartbeat(c.Context(), self, "other", ""), cluster.ErrReplaced)
	disconnect()
	c.is(c.Confirm(c.Context(), log, 1), nil)

	pgtest.Exec(t, url, `UPDATE nodes SET beats = beats - 1`)
	disconnect()
	c.is(c.Confirm(c.Context(), log, 2), catalog.ErrOld)
	c.is(checktest.ErrorOf(c.Logs(c.Context())), catalog.ErrOld)
}

func TestATransactionalIDHasOneFirstStep(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		const ids, steps = 20, 6
		var racers sync.WaitGroup
		for i := range ids * steps {
			racers.Go(func() {
				checktest.Must(c.db.Transactions().Update(c.Context(), fmt.Sprint(i/steps), func(t *txn.Transaction) error {
					t.State, t.Number = txn.Empty, t.Number+1
					return nil
				}))
			})
		}
		racers.Wait()
		for _, each := range checktest.Must(c.db.Transactions().List(c.Context(), "", ids)) {
			equal(c, each.Number, steps)
		}
	})
}

// A checkpoint that passed the delete's look at the stream would leave an extent that nothing drops.
func TestACheckpointThatRacesWithADeleteLeavesNoExtent(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		const rounds = 40
		log := c.openLog("a")
		checktest.Must(c.Claim(c.Context(), log, catalog.AllShards()))
		for round := range int64(rounds) {
			made := checktest.Must(c.db.Topics().CreateTopic(c.Context(), topic.ID{byte(round)}, broker.KafkaSpec("t", 50, nil)))
			cp, deleted := c.checkpoint(log, log, round+1, made.Streams...), make(chan error)
			go func() { deleted <- c.db.Topics().DeleteTopic(c.Context(), made.ID) }()
			c.is(errors.Join(c.Commit(c.Context(), cp), <-deleted), nil)
		}
		c.prune()
		equal(c, []int{c.db.ExtentRows(), c.dead()}, []int{0, rounds})
	})
}

func TestAClusterIsNamedOnlyBeforeItIsUsed(t *testing.T) {
	onEachDatabase(t, func(c contract) {
		c.is(c.NameCluster(c.Context(), "eu"), nil)
		checktest.Must(c.IssueStamp(c.Context(), "t", 0))
		c.is(c.NameCluster(c.Context(), "eu"), nil)
		if err := c.NameCluster(c.Context(), "us"); err == nil || checktest.Must(c.Cluster(c.Context())).ID != "eu" {
			c.Fatalf("a used database took another id: %v", err)
		}
	})
}

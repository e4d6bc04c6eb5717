package sqldb_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pico/pico/broker/cluster"
	"github.com/pico/pico/broker/txn"
	"github.com/pico/pico/internal/checktest"
	"github.com/pico/pico/internal/pgtest"
	"github.com/pico/pico/meta/sqldb"
)

func TestEveryConnectionThatHangsIsReplaced(t *testing.T) {
	t.Parallel()
	proxy := pgtest.StartProxy(t, pgtest.URL(t))
	db, store := openURL(t, proxy.URL), checktest.Must(sqldb.OpenStore(t.Context(), proxy.URL))
	defer store.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	c, nodes, self := contract{t, db.Catalog(), db}, db.Nodes(), cluster.Node{ID: 1, State: cluster.Up}
	log := c.openLog("a")
	checktest.Must(nodes.Join(ctx, self, "first", func([]cluster.Node) error { return nil }))
	callAll := func() {
		var calls sync.WaitGroup
		for name, call := range map[string]func() error{
			"confirmation": func() error { return c.Confirm(ctx, log, 1) },
			"heartbeat":    func() error { return nodes.Heartbeat(ctx, self, "first", "") },
			"read":         func() error { return checktest.ErrorOf(c.Logs(ctx)) },
			"write":        func() error { return checktest.ErrorOf(c.CreateStream(ctx)) },
			"log entry":    func() error { return store.Put(ctx, "entry", [][]byte{{1}}) },
		} {
			calls.Go(func() {
				for range 10 {
					if err := call(); err != nil {
						t.Errorf("%s: %v", name, err)
					}
				}
			})
		}
		calls.Wait()
	}
	callAll()
	listening, ended := make(chan struct{}), make(chan error)
	go func() {
		signal := sync.OnceFunc(func() { close(listening) })
		ended <- nodes.Listen(ctx, func(cluster.Hint) { signal() })
	}()
	<-listening

	proxy.Hang()
	callAll()
	if err := <-ended; ctx.Err() != nil {
		t.Errorf("the listener kept its connection until %v", err)
	}
	equal(c, checktest.Must(c.Cluster(t.Context())).LastStream, 20)
}

func TestATransactionThatHangsFailsAndIsNotRunAgain(t *testing.T) {
	t.Parallel()
	proxy := pgtest.StartProxy(t, pgtest.URL(t))
	db, runs := openURL(t, proxy.URL), 0
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := db.Transactions().Update(ctx, "id", func(t *txn.Transaction) error {
		proxy.Hang()
		t.State, runs = txn.Empty, runs+1
		return nil
	})
	if err == nil || runs != 1 || ctx.Err() != nil {
		t.Fatalf("got %v after %d runs", err, runs)
	}
}

func TestAStatementThatTheServerIsAtWorkOnIsNotCut(t *testing.T) {
	t.Parallel()
	c, url, _ := onPostgres(t)
	rival := checktest.Must(pgx.Connect(c.Context(), url))
	defer rival.Close(c.Context())
	checktest.Must(rival.Exec(c.Context(), `BEGIN; LOCK counters`))
	created := make(chan error)
	go func() { created <- checktest.ErrorOf(c.CreateStream(c.Context())) }()
	checktest.Must(rival.Exec(c.Context(), `SELECT pg_sleep(5); COMMIT`))
	c.is(<-created, nil)
}
